"""The kinds of server, and every knob's name."""

import shutil
from collections.abc import Callable, Mapping

from autotune.errors import BadInput, nearest_name
from autotune.files.document import Document
from autotune.files.study_file import ServerSpec
from autotune.host.allocator import ALLOCATOR_ACCEPTS
from autotune.host.kernel import KERNEL_KNOBS
from autotune.host.placement import PLACEMENT_ACCEPTS
from autotune.knobs import AnyValue, Settings, Value
from autotune.servers.command import CommandServer, knob_names
from autotune.servers.server import Demand, Server
from autotune.servers.tfserving import PROGRAM, TfServing
from autotune.servers.tfserving_knobs import tfserving_knobs

Parser = Callable[[Value], Value]

KINDS: dict[str, Callable[[ServerSpec, bool], Server]] = {
    "tfserving": TfServing,
    "command": CommandServer,
}


def open_server(spec: ServerSpec, here: bool = True) -> Server:
    """`here=False` is for an export: the real server, which this host need not have."""
    server = KINDS[spec.kind](spec, here)
    if spec.kind == "command" and (taken := _common_parsers().keys() & knob_names(spec)):
        raise BadInput(
            f"server.command: {{{min(taken)}}} is the name of a built-in knob.",
            "Give the placeholder another name.",
        )
    return server


def find_servers() -> list[tuple[str, str | None]]:
    return [(PROGRAM, shutil.which(PROGRAM))]


def check_settings(
    values: Mapping[str, Value], spec: ServerSpec | None, document: Document, under: str
) -> Settings:
    """A profile's values, typed and within range. It opens no model."""
    parsers = _server_parsers(spec) | _common_parsers()
    settings = {}
    for name, value in values.items():
        if name not in parsers:
            raise document.error((under, name), "unknown knob", nearest_name(name, parsers))
        try:
            settings[name] = parsers[name](value)
        except ValueError as error:
            raise document.error((under, name), str(error)) from None
    return settings


def _common_parsers() -> dict[str, Parser]:
    return (
        {knob.name: knob.accepts.parse for knob in KERNEL_KNOBS}
        | {name: accepts.parse for name, accepts in PLACEMENT_ACCEPTS.items()}
        | {"allocator": ALLOCATOR_ACCEPTS.parse}
    )


def _server_parsers(spec: ServerSpec | None) -> dict[str, Parser]:
    if spec and spec.kind == "command":
        return dict.fromkeys(knob_names(spec), AnyValue().parse)
    demand = Demand(rows=(spec and spec.max_rows) or 1, in_flight=1, concurrency=1)
    return {knob.name: knob.accepts.parse for knob in tfserving_knobs(1, 1, demand, {})}
