"""Writes the flags of a study over its file, so that a flag beats the file."""

from typing import Any

from autotune.choices import OBJECTIVES
from autotune.cli.header_flags import override_headers, replace_secrets
from autotune.cli.load_flags import drop_other_prompts, override_limits, override_load
from autotune.cli.options import spelling
from autotune.cli.output import open_console
from autotune.cli.study_flags import KEYS, StudyFlags
from autotune.errors import BadInput
from autotune.files.client_host import NO_CLIENT_HOST
from autotune.files.document import Document
from autotune.files.study_file import FILL_IN
from autotune.report.terminal import say
from autotune.study.objective import objective_named

# A flag also beats the keys of its own section that would contradict it.
_DISPLACES = {
    "concurrency": (
        "request_rate",
        "burst",
        "request_timestamps",
        "request_intervals",
        "replay_span",
    ),
    "burst": ("request_timestamps", "request_intervals", "replay_span"),
    "request_timestamps": ("concurrency", "burst", "request_intervals"),
    "request_intervals": ("concurrency", "burst", "request_timestamps"),
    "request_rate": ("concurrency",),
    "embedded": ("binary", "image", "container"),
    "server_binary": ("embedded",),
    "model": ("model_version",),
    "image": ("embedded", "binary"),
}
_UNFILLED = {
    ("server", "model"): "Make a local copy of the model, and give it here or with --model.",
    ("load", "concurrency"): "Only you know your clients' load. Give it here, or with "
    "--concurrency or --request-rate. The comments beside it name the keys for the requests.",
}


def override(document: Document, flags: StudyFlags) -> None:
    """Writes each flag that was given over its key. Checking the document then checks them all."""
    given = {name: value for name, value in vars(flags).items() if value not in (None, False, [])}
    if empty := [name for name, value in given.items() if value in ("", [""])]:
        # As from a shell variable that is not set. In a file, an empty value means the default.
        raise BadInput(f"{spelling(empty[0])} is empty.", "Give it a value.")
    drop_displaced(document.data, given)
    _drop_other_client(document, given)
    drop_other_prompts(document, given)
    override_load(document, ("load",), given.pop("shape", None))
    override_limits(document, given.pop("slo", []))
    override_headers(document, given.pop("header", None))
    _spell_out_tls(document, given)
    for name, value in given.items():
        if KEYS[name]:
            document.override(KEYS[name], value, spelling(name))
    if flags.yes and flags.attach is None and not document.data.get("client_host"):
        raise BadInput("--yes does nothing without --attach or --client-host.", "Leave it out.")
    for (section, key), remedy in _UNFILLED.items():
        written = document.data.get(section)
        if isinstance(written, dict) and written.get(key) == FILL_IN:
            raise document.error((section, key), "is yours to fill in", remedy)
    for note in replace_secrets(document):
        say(open_console(stderr=True), note, "yellow")


def drop_displaced(data: dict[str, Any], given: dict[str, Any]) -> None:
    """Drops the keys of a study file that the `given` flags would contradict."""
    for name in given.keys() & _DISPLACES.keys():
        section = data.get(KEYS[name][0])
        if isinstance(section, dict):
            for key in _DISPLACES[name]:
                section.pop(key, None)
    load, objective = data.get("load"), given.get("objective")
    if (
        isinstance(load, dict)
        and objective in OBJECTIVES
        and objective_named(objective).chooses_rate
    ):
        load.pop("request_rate", None)


def _drop_other_client(document: Document, given: dict[str, Any]) -> None:
    """Drops a file's place for the client, where a flag names the other kind of place."""
    if given.get("client_host", NO_CLIENT_HOST).lower() != NO_CLIENT_HOST:
        document.data.pop("client_cpus", None)
    if "client_cpus" in given:
        document.data.pop("client_host", None)


def _spell_out_tls(document: Document, given: dict[str, Any]) -> None:
    """Drops a file's `tls: true`, which has no keys for a flag to join, and says no more."""
    server = document.data.get("server")
    has_flag = any(KEYS[name][:2] == ("server", "tls") for name in given)
    if has_flag and isinstance(server, dict) and not isinstance(server.get("tls"), dict):
        server.pop("tls", None)
