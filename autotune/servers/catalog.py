"""The kinds of server, and every knob's name."""

import shutil
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from types import ModuleType

from autotune.errors import BadInput, nearest_name
from autotune.files.document import Document
from autotune.files.study_file import MOST_CONCURRENCY, ServerSpec
from autotune.host.allocator import ALLOCATOR_ACCEPTS
from autotune.host.kernel import KERNEL_KNOBS
from autotune.host.placement import PLACEMENT_ACCEPTS
from autotune.host.replicas import REPLICAS_ACCEPTS
from autotune.knobs import (
    CHUNK_ACCEPTS,
    CHUNK_SIZE,
    IN_FLIGHT,
    REPLICAS,
    AnyValue,
    IntRange,
    Settings,
    Value,
)
from autotune.servers.command import knob_names
from autotune.servers.server import Demand, Server, refuse_keys
from autotune.servers.tfserving_knobs import tfserving_knobs

Parser = Callable[[Value], Value]

PROGRAMS = ("tensorflow_model_server", "tritonserver")
# Each kind's module and class. They are imported on demand, as each brings its own libraries.
_CLASSES = {
    "tfserving": ("tfserving", "TfServing"),
    "triton": ("triton.server", "Triton"),
    "onnxruntime": ("runtimes.onnx", "OnnxRuntime"),
    "ctranslate2": ("runtimes.translation", "CTranslate2"),
    "command": ("command", "CommandServer"),
}
# A command's own placeholder may have one of these names, and is then the user's knob.
_GIVING_WAY: dict[str, Parser] = {
    REPLICAS: REPLICAS_ACCEPTS.parse,
    CHUNK_SIZE: CHUNK_ACCEPTS.parse,
    IN_FLIGHT: IntRange(1, MOST_CONCURRENCY).parse,
}


def _module(kind: str) -> ModuleType:
    return import_module(f"autotune.servers.{_CLASSES[kind][0]}")


def _open(kind: str, spec: ServerSpec, here: bool = True) -> Server:
    server: Server = getattr(_module(kind), _CLASSES[kind][1])(spec, here)
    return server


KINDS: dict[str, Callable[[ServerSpec, bool], Server]] = {
    kind: partial(_open, kind) for kind in _CLASSES
}


def open_server(spec: ServerSpec, here: bool = True) -> Server:
    """`here=False` is for an export: the real server, which this host need not have."""
    if spec.kind != "tfserving":
        refuse_keys(spec, "models_file", "models_config", "batching_file", "batching_config")
    if spec.kind not in ("tfserving", "triton"):
        refuse_keys(spec, "args")
    server = KINDS[spec.kind](spec, here)
    if spec.kind == "command" and (taken := _common_parsers().keys() & knob_names(spec)):
        raise BadInput(
            f"server.command: {{{min(taken)}}} is the name of a built-in knob.",
            "Give the placeholder another name.",
        )
    return server


def find_servers() -> list[tuple[str, str | None]]:
    return [(program, shutil.which(program)) for program in PROGRAMS]


def check_settings(
    values: Mapping[str, Value], spec: ServerSpec | None, document: Document, under: str
) -> Settings:
    """A profile's values, typed and within range. It opens no model."""
    parsers = _GIVING_WAY | _server_parsers(spec) | _common_parsers()
    # These kinds' knobs depend on the model. A profile that names no server may be for any.
    kinds = [k for k in ("triton", "onnxruntime", "ctranslate2") if not spec or spec.kind == k]
    settings = {}
    for name, value in values.items():
        found = (_module(kind).parser_for(name) for kind in kinds)
        parse = parsers.get(name) or next(filter(None, found), None)
        if parse is None:
            names = [*parsers, *(each for kind in kinds for each in _module(kind).KNOB_NAMES)]
            raise document.error((under, name), "unknown knob", nearest_name(name, names))
        try:
            settings[name] = parse(value)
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
    if spec and spec.kind != "tfserving":
        return {}
    demand = Demand(rows=(spec and spec.max_rows) or 1, in_flight=1, concurrency=1)
    return {knob.name: knob.accepts.parse for knob in tfserving_knobs(1, 1, demand, {})}
