"""Checks the flags of `autotune bench`, ours and perf_analyzer's, and says what they ask for."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from autotune import units
from autotune.cli.bench_config import keys_from
from autotune.cli.header_flags import override_headers
from autotune.cli.load_flags import drop_other_prompts, override_limits, override_load
from autotune.cli.options import spelling
from autotune.errors import BadInput
from autotune.files.document import Document
from autotune.files.fields import Positive, Record, Text, Whole, one_of, within
from autotune.files.llm_keys import check_llm_keys
from autotune.files.load_section import LoadSpec
from autotune.files.server_section import LLM_PROTOCOLS, PROTOCOLS, UNTYPED_PROTOCOLS
from autotune.files.slo import Slo
from autotune.files.tls import TlsSpec
from autotune.load.drive.levels import levels_of
from autotune.load.drive.run import STREAM_TIMEOUT_S, TIMEOUT_S
from autotune.load.inputs.replay import with_replay_settled
from autotune.load.measure.steady import LEAST_WINDOWS, Steadiness
from autotune.load.protocols.access import access_for
from autotune.load.protocols.url import read_url
from autotune.load.traffic import Target

_PORTS = {"kserve-http": 8000, "kserve-grpc": 8001, "tfserving-grpc": 8500, "tfserving-rest": 8501}
_PERF_ANALYZER = {
    ("triton", "http"): "kserve-http",
    ("triton", "grpc"): "kserve-grpc",
    ("tfserving", "grpc"): "tfserving-grpc",
    ("tfserving", "http"): "tfserving-rest",
}
_TLS_FLAGS = {
    "cacert": "cacert",
    "tls_name": "name",
    "insecure": "insecure",
    "cert": "cert",
    "key": "key",
}
_OWN_PATHS = re.compile(r"(^|/)v[12](/models(/|$)|/?$)")  # of KServe and TF Serving
_LOOPS = ("concurrency", "request_rate", "concurrency_range", "request_rate_range")
_PATTERNS = ("burst", "request_timestamps", "request_intervals")


def _milliseconds(value: object) -> float:
    """perf_analyzer's times are bare milliseconds; one with a unit is welcome too."""
    text = str(value).strip()
    return units.parse_duration(f"{text}ms" if text[-1:].isdigit() else text)


def _own_cpus(value: object) -> frozenset[int]:
    cpus, own = units.parse_cpus(str(value)), os.sched_getaffinity(0)
    if not cpus or not cpus <= own:
        raise ValueError(
            f"{value} is not within the CPUs that we may use, {units.format_cpus(own)}"
        )
    return cpus


def _percent(value: object) -> float:
    return units.parse_number(str(value).strip().removesuffix("%").removeprefix("p"))


class BenchFlags(Record):
    url: Text | None = None
    model_name: Text | None = None
    model_version: Whole | None = None
    signature: Text | None = None
    protocol: Annotated[str, one_of(*PROTOCOLS)] | None = None
    transport: Annotated[str, one_of("http", "grpc")] | None = None
    service_kind: Annotated[str, one_of("triton", "tfserving")] | None = None
    path: Text | None = None
    url_prefix: Text | None = None  # a file's, which a path in the URL replaces
    tls: TlsSpec | None = None
    load: LoadSpec = LoadSpec()
    slo: Slo = Slo()
    concurrency_range: Text | None = None
    request_rate_range: Text | None = None
    latency_threshold: Annotated[float, BeforeValidator(_milliseconds)] | None = None
    percentile: Annotated[float, within(_percent, 1, 100)] | None = None
    measurement_interval: Annotated[float, BeforeValidator(_milliseconds), Positive] | None = None
    stability_percentage: Annotated[float, within(_percent, 0, 10_000)] = 10
    max_trials: Annotated[int, within(units.parse_int, 1, 1000)] | None = None
    seed: Whole = 0
    client_cpus: Annotated[frozenset[int], BeforeValidator(_own_cpus)] | None = None
    client_processes: Annotated[int, within(units.parse_int, 1, 256)] | None = None
    csv: Path | None = None
    verbose_csv: bool = False
    force: bool = False

    @property
    def streamed(self) -> bool:
        return self.protocol in LLM_PROTOCOLS

    @property
    def timeout(self) -> float:
        return self.load.timeout or (STREAM_TIMEOUT_S if self.streamed else TIMEOUT_S)

    def endpoint(self) -> tuple[Target, str]:
        """What to load, and its address."""
        protocol = self._protocol()
        if protocol == "http" and not self.url:
            raise BadInput("Plain http has no usual port.", "Give one, like -u localhost:8080.")
        if self.streamed and not self.url:
            raise BadInput(f"{protocol} has no usual port.", "Give one, like -u localhost:8000.")
        if protocol not in UNTYPED_PROTOCOLS and not self.model_name:
            raise BadInput(
                "No model is named.",
                f"Give its served name with -m. If the server does not speak {protocol}, give its "
                "--protocol, such as http for a route of your own, or openai-chat for a language "
                "model.",
            )
        url = read_url(self.url or f"localhost:{_PORTS[protocol]}", self.tls)
        prefix, path = self._prefix_and_path(protocol, url.path)
        if not url.path:
            prefix = self.url_prefix or ""
        if self.signature and not protocol.startswith("tfserving"):
            raise BadInput("Only TF Serving has signatures.", "Leave out --signature.")
        grpc = protocol.endswith("grpc")
        access = access_for(self.load.headers, url.tls, prefix, grpc=grpc, host_name=url.host_name)
        name = self.model_name or ""
        return Target(protocol, name, self.model_version, self.signature, path, access), url.address

    def _prefix_and_path(self, protocol: str, in_url: str) -> tuple[str, str | None]:
        """Takes the URL's path for a prefix, unless plain http has just one to post to."""
        if protocol not in UNTYPED_PROTOCOLS and (self.path or _OWN_PATHS.search(in_url)):
            raise BadInput(
                f"{protocol} has paths of its own, so {self.path or in_url} cannot be used.",
                "Leave the path out, keep only a prefix in the URL, or use --protocol http.",
            )
        if protocol in UNTYPED_PROTOCOLS and not self.load.mix:
            return "", self.path or in_url or None
        return in_url, self.path

    def _protocol(self) -> str:
        if self.protocol and (self.transport or self.service_kind):
            raise BadInput(
                "--protocol says the same as -i and --service-kind.", "Give one or the other."
            )
        kind = self.service_kind or "triton"
        transport = self.transport or ("grpc" if kind == "tfserving" else "http")
        return self.protocol or _PERF_ANALYZER[kind, transport]

    def levels(self) -> list[LoadSpec]:
        has_limit = bool(self.latency_threshold)
        if self.concurrency_range:
            levels = levels_of(self.load, "concurrency", self.concurrency_range, has_limit)
            return [with_replay_settled(level) for level in levels]
        load = with_replay_settled(self.load, chooses_rate=bool(self.request_rate_range))
        if self.request_rate_range:
            return levels_of(load, "request_rate", self.request_rate_range, has_limit)
        if not (load.concurrency or load.request_rate):
            return levels_of(load, "concurrency", "1", has_limit)
        return [load]

    def steadiness(self) -> Steadiness:
        usual = Steadiness()
        most_windows = self.max_trials or (10 if self.measurement_interval else usual.most_windows)
        return Steadiness(
            window_s=self.measurement_interval or usual.window_s,
            tolerance=self.stability_percentage / 100,
            most_windows=max(most_windows, LEAST_WINDOWS),
            percentile=self.percentile,
        )


def check_flags(flags: dict[str, Any]) -> BenchFlags:
    loops = [_flag(name) for name in _LOOPS if flags[name] is not None]
    if len(loops) > 1:
        raise BadInput(f"{' and '.join(loops)} each set the load.", "Give one of them.")
    document = Document()
    if flags["config"]:
        document.data = keys_from(flags["config"], trusted=flags["trust"])
    _drop_displaced(document, flags, has_loop=bool(loops))
    load = {name: flags.get(name) for name in LoadSpec.model_fields}
    if flags["request_rate_range"]:  # as in perf_analyzer, whose flag this is
        load["request_distribution"] = load["request_distribution"] or "constant"
    override_load(document, ("load",), **load)
    override_headers(document, flags["header"])
    override_limits(document, flags["slo"] or [])
    for name in BenchFlags.model_fields:
        if name not in ("tls", "slo") and flags.get(name) is not None:
            document.override((name,), flags[name], _flag(name))
    _override_tls(document, flags)
    checked = document.check(BenchFlags)
    check_llm_keys(document, checked.load, checked.slo, streamed=checked.streamed)
    return checked


def _override_tls(document: Document, flags: dict[str, Any]) -> None:
    if flags["tls"]:
        document.data["tls"] = document.data.get("tls") or {}
    for flag, key in _TLS_FLAGS.items():
        if flags[flag] == "":  # as from a shell variable that is not set
            raise BadInput(f"{_flag(flag)} is empty.", "Give it a value.")
        if flags[flag]:
            document.override(("tls", key), flags[flag], _flag(flag))


def _drop_displaced(document: Document, flags: dict[str, Any], *, has_loop: bool) -> None:
    """Takes out the keys of --config that a flag would contradict."""
    displaced = list(_LOOPS) if has_loop else []
    if any(flags[name] for name in ("concurrency", "concurrency_range", *_PATTERNS)):
        displaced += [*_PATTERNS, "replay_span", "concurrency"]
    for key in displaced:
        document.data.get("load", {}).pop(key, None)
    drop_other_prompts(document, flags)
    if flags["transport"] or flags["service_kind"]:
        document.data.pop("protocol", None)
    if flags["model_name"]:
        document.data.pop("model_version", None)
    if (flags["url"] or "").lower().startswith(("http://", "grpc://")):
        document.data.pop("tls", None)


def _flag(name: str) -> str:
    return "-i" if name == "transport" else spelling(name)
