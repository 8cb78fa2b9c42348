"""Checks the flags of `study --attach`, and refuses those that need a start or do nothing."""

import re
from collections.abc import Iterator

from autotune.cli.bench_config import OF_A_TARGET, USUAL_PROTOCOLS
from autotune.cli.bench_flags import BenchFlags
from autotune.cli.study_flags import SERIES_FLAGS, StudyFlags
from autotune.errors import BadInput
from autotune.files.document import Document, Key
from autotune.files.server_section import PROTOCOLS
from autotune.files.study_file import StudySpec
from autotune.load.counters.series import NamedSeries
from autotune.load.protocols.access import access_for
from autotune.load.protocols.url import read_url
from autotune.study.attach.setup import OurLoad, RealTraffic

_OF_THE_SERVER = ("kind", "tls", *OF_A_TARGET)
_STARTS_NOTHING = "--attach tunes the server as it runs, and starts none"
# The keys that an attached study has no use for, and why.
_IDLE = {
    "trials": "--attach makes no search, and takes a --time-budget",
    "baseline": "with --attach, the baseline is what the server has now",
    "rows": "--attach runs no bulk job",
    "memory_limit": "--attach never ends a server, and switches nothing that sets its memory",
    "gpu_memory_limit": "--attach never ends a server, and switches nothing that sets its memory",
    "server_cpus": "--attach leaves the server on the CPUs that it has",
    "client_host": "--attach sends its load from this host; for another's, use --metrics",
    "start_timeout": _STARTS_NOTHING,
}
_OF_A_FILE = "Leave it out. --attach needs no study file, and none of what `init` writes in one."
_OF_OUR_LOAD = ("client_cpus", "tolerance")


def refuse_idle_flags(flags: StudyFlags) -> None:
    if flags.server:
        raise BadInput(f"--server: {_STARTS_NOTHING}.", "Leave it out.")
    if given := flags.given("from_", "trust"):
        raise BadInput(f"{given[0]}: --attach makes no search to guide.", "Leave it out.")
    if given := flags.given("storage", "worker_timeout", "storage_wait"):
        raise BadInput(f"{given[0]}: --attach tunes one server, on this host.", "Leave it out.")
    if flags.url and flags.metrics:
        raise BadInput(
            "-u sends a load of ours, and --metrics measures without one.", "Give one of them."
        )
    if not flags.metrics and (given := flags.given(*SERIES_FLAGS)):
        raise BadInput(f"{given[0]} does nothing without --metrics.", "Add --metrics URL.")


def source_of(flags: StudyFlags, document: Document) -> OurLoad | RealTraffic:
    """Says what the server is measured by, once no key is left that would do nothing."""
    for key, cause in _idle_keys(document, has_load=not flags.metrics):
        raise document.error(key, cause, _OF_A_FILE if flags.config else "Leave it out.")
    spec = document.check(StudySpec)
    server = spec.server
    if flags.metrics:
        series = (getattr(flags, name) for name in SERIES_FLAGS)
        return _real_traffic(flags.metrics, spec, NamedSeries(*series))
    if not (flags.url or server.model_name):
        raise BadInput(
            "--attach needs a way to measure the server.",
            "Give -u, -m and --protocol with a --request-rate or --concurrency, or give "
            "--metrics URL to read its own counters under its real traffic.",
        )
    if server.protocol not in (None, *PROTOCOLS):
        raise document.error(("server", "protocol"), "a running server listens", "Name another.")
    target, address = BenchFlags(
        url=flags.url,
        model_name=server.model_name,
        model_version=server.model_version,
        signature=server.signature,
        protocol=server.protocol or USUAL_PROTOCOLS.get(server.kind),
        path=server.path,
        url_prefix=server.url_prefix,
        tls=server.tls,
        load=spec.load,
    ).endpoint()
    return OurLoad(address, target)


def _idle_keys(document: Document, *, has_load: bool) -> Iterator[tuple[Key, str]]:
    written = document.check(StudySpec).model_dump(exclude_unset=True)
    server, load = written["server"], written.get("load", {})
    yield from ((("server", key), _STARTS_NOTHING) for key in server if key not in _OF_THE_SERVER)
    yield from (((key,), cause) for key, cause in _IDLE.items() if key in written)
    if has_load:
        return
    keys: list[Key] = [(key,) for key in _OF_OUR_LOAD if key in written]
    keys += [("server", key) for key in server if key not in ("kind", "model_name", "tls")]
    keys += [("load", key) for key in load if key not in ("duration", "shape", "headers")]
    keys += [("load", "shape", name) for name in load.get("shape", ())]
    yield from ((key, "--metrics sends no load of ours") for key in keys)


def _real_traffic(text: str, spec: StudySpec, named: NamedSeries) -> RealTraffic:
    """Says where the page of metrics is, and how it is reached."""
    if text.startswith("unix:") or "@" in text or not re.fullmatch(r"[!-~]*", text):
        raise BadInput(
            "--metrics: the URL has a login, a socket, a space or a character that is not ASCII.",
            "Write it like http://localhost:8002/metrics, and give a login with -H.",
        )
    url = read_url(text, spec.server.tls)
    access = access_for(spec.load.headers, url.tls, None, grpc=False, host_name=url.host_name)
    return RealTraffic(url.address, f"/{url.path or 'metrics'}", named, access)
