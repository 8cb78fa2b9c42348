"""TensorFlow Serving: the real tensorflow_model_server, or the embedded engine in its place."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from google.protobuf.text_encoding import CEscape

from autotune.errors import BadInput, Problem
from autotune.files.study_file import LoadSpec, ServerSpec
from autotune.knobs import Knob, Settings, Value, normalise
from autotune.launch import Launch, Process, Symbol, Template
from autotune.load.tensors import DEFAULT_SIGNATURE, Signature
from autotune.load.traffic import Target
from autotune.servers import demos, saved_model, tfserving_log
from autotune.servers.server import (
    Batches,
    Cause,
    Demand,
    Engine,
    Server,
    Share,
    default_concurrency,
    refuse_keys,
)
from autotune.servers.tfserving_knobs import (
    FALLBACKS,
    INTER_OP,
    INTRA_OP,
    ONEDNN,
    tfserving_guesses,
    tfserving_knobs,
)

PROGRAM = "tensorflow_model_server"
PROTOCOL = "tfserving-grpc"
GET_THE_SERVER = (
    "Install the tensorflow-model-server package (tensorflow.org/tfx/serving/setup) or copy the "
    "binary out of the tensorflow/serving image, and put it on PATH or name it with "
    "--server-binary. Or use --embedded, which runs the model in TensorFlow itself."
)
_EMBEDDED = (sys.executable, "-m", "autotune.engines.tfserving")


class TfServing(Server):
    defaults_must_start = True
    default_port = 8500

    def __init__(self, spec: ServerSpec, here: bool = True) -> None:
        _check(spec)
        model = spec.model or demos.DEFAULT_DEMO
        self.is_demo = model.startswith(demos.PREFIX)
        signature = spec.signature
        if self.is_demo:
            self._demo = name = demos.demo_name(model)
            model, self._base, version = demos.PREFIX + name, demos.demo_base(name), demos.VERSION
            if spec.model_version not in (None, version):
                raise BadInput(f"{model} has no version {spec.model_version}.", "Leave it out.")
            signature = signature or DEFAULT_SIGNATURE
        elif here or spec.model_version is None or os.path.exists(model):
            self._base, version = saved_model.locate(Path(model).absolute(), spec.model_version)
            model, name = str(self._base), self._base.name or "default"
        else:
            self._base, version, name = Path(model), spec.model_version, Path(model).name
        self._version, self._signature_name = version, signature
        if here and not self.is_demo:
            signature = self._model.signature_name
        self._program, self.engine = _engine(spec, self.is_demo, here)
        self.target = Target(PROTOCOL, spec.model_name or name, version, signature)
        resolved = {
            "model": model,
            "model_name": self.target.model_name,
            "model_version": version,
            "signature": signature,
            "embedded": self.engine.embedded,
            "directory": None,
        }
        self.spec = spec.model_copy(update=resolved)

    @cached_property
    def _model(self) -> saved_model.SavedModel:
        return saved_model.read_saved_model(self._folder(), self._signature_name)

    def _folder(self) -> Path:
        return saved_model.version_folder(self._base, self._version)

    def prepare(self, say: Callable[[str], None]) -> None:
        if self.is_demo:
            demos.build_demo(self._demo, self._base, say)

    def default_load(self) -> LoadSpec:
        if self.is_demo:
            return demos.DEMOS[self._demo]
        warmup = str(self._model.warmup) if self._model.warmup else None
        return LoadSpec(concurrency=default_concurrency(), input_data=warmup)

    def signature(self) -> Signature:
        return self._model.signature

    def fingerprint(self) -> str:
        # A demo's folder is named for its builder, and two builds differ in random names.
        return self._base.name if self.is_demo else saved_model.fingerprint(self._folder())

    def knobs(self, cpus: int, demand: Demand, visible_cpus: int = 0) -> list[Knob]:
        env = os.environ | self.spec.env
        knobs = tfserving_knobs(cpus, max(cpus, visible_cpus), self._with_max_rows(demand), env)
        return [knob for knob in knobs if self._can_batch() or knob.name in FALLBACKS]

    def first_guesses(self, cpus: int, demand: Demand) -> list[Settings]:
        return tfserving_guesses(cpus, self._with_max_rows(demand), self._can_batch())

    def launch(self, settings: Mapping[str, Value], share: Share) -> Launch:
        visible = max(share.cpus, share.visible_cpus)
        values = normalise(settings, tfserving_knobs(share.cpus, visible, share.demand, {}))
        in_flight = share.demand.in_flight
        files = {"models.config": self._models_config()}
        flags: list[Template] = [
            f"--model_name={self.target.model_name}",
            f"--model_base_path={self._base}",
            ("--model_config_file=", Symbol.FILES, "/models.config"),
            # Its ports open on every interface, so a trial gets a socket and no port.
            *(
                ("--port=0", ("--grpc_socket_path=", Symbol.SOCKET))
                if share.private
                else (("--port=", Symbol.PORT), "--grpc_channel_arguments=grpc.so_reuseport=0")
            ),
            # It refuses calls beyond this limit (4 a CPU by default). A thread is still counted
            # for a moment after it has replied, hence twice the load.
            f"--grpc_max_threads={max(4 * visible, 2 * in_flight + 2)}",
            "--max_num_load_retries=0",  # or a broken model takes five minutes to fail
            f"--{INTRA_OP}={values[INTRA_OP]}",
            f"--{INTER_OP}={values[INTER_OP]}",
        ]
        if values["enable_batching"]:
            flags.append("--enable_batching=true")
            flags.append(("--batching_parameters_file=", Symbol.FILES, "/batching.config"))
            files["batching.config"] = _batching_config(values, in_flight)
        process = Process(
            argv=(*self._program, *flags),
            env={} if values[ONEDNN] == "auto" else {ONEDNN: str(values[ONEDNN])},
            address=Symbol.SOCKET if share.private else Symbol.PORT,
            directory="/",  # every path is absolute, and `python -m` imports from here first
        )
        return Launch((process,), files)

    def batches(self, settings: Mapping[str, Value]) -> Batches:
        if not settings.get("enable_batching"):
            return Batches()
        return Batches(int(settings["max_batch_size"]), int(settings["num_batch_threads"]))

    def caveats(self, settings: Mapping[str, Value]) -> list[str]:
        caveats = [str(problem) for problem in self._inherited()]
        if not settings.get("enable_batching"):
            return caveats
        if rows := settings.get("max_batch_size"):
            caveats.append(
                f"Requests of more than {rows} row{'s' * (rows != 1)} are refused. "
                "If clients send larger ones, study again with --max-rows."
            )
        inputs = self._model.signature.inputs if not self.is_demo and self._base.is_dir() else ()
        if varying := [spec.name for spec in inputs if not spec.shape or -1 in spec.shape[1:]]:
            caveats.append(
                f"Requests whose {', '.join(varying)} differ in length all fail when they meet in "
                "one batch, so clients must pad them to one length."
            )
        return caveats

    def problems(self) -> list[Problem]:
        problems = self._inherited()
        if not self._can_batch():
            cause = "The model cannot batch: not every input and output starts with a free size."
            problems.append(Problem(cause, "Export it with a first dimension of None."))
        return problems

    def explain(self, log: str) -> Cause | None:
        cause = tfserving_log.explain(log)
        if cause and cause.fatal and self.is_demo and self.engine.embedded:
            return replace(cause, remedy=f"Remove {self._base}, and it will be built again.")
        return cause

    def _can_batch(self) -> bool:
        return self.is_demo or self._model.can_batch

    def _with_max_rows(self, demand: Demand) -> Demand:
        # Warm-up goes through the batcher, so a record above the limit stops the model loading.
        warmup_rows = 0 if self.is_demo else self._model.warmup_rows
        rows = max(demand.rows, self.spec.max_rows or 1, warmup_rows)
        return replace(demand, rows=rows, usual_rows=demand.usual_rows or demand.rows)

    def _inherited(self) -> list[Problem]:
        return [
            Problem(
                f"{name} is set in this environment: the server inherits it, but no export does.",
                "Unset it, or put it under server.env.",
            )
            for name in FALLBACKS.values()
            if name in os.environ and name not in self.spec.env
        ]

    def _models_config(self) -> str:
        name, base = (
            CEscape(os.fsencode(text), as_utf8=False)
            for text in (self.target.model_name, self._base)
        )
        return (
            "# Pins the version, and wins over --model_name and --model_base_path.\n"
            "model_config_list {\n"
            "  config {\n"
            f'    name: "{name}"\n'
            f'    base_path: "{base}"\n'
            '    model_platform: "tensorflow"\n'
            f"    model_version_policy {{ specific {{ versions: {self._version} }} }}\n"
            "  }\n"
            "}\n"
        )


def _batching_config(values: Mapping[str, Value], in_flight: int) -> str:
    names = ("max_batch_size", "batch_timeout_micros", "num_batch_threads")
    # A full queue refuses requests, and at worst each one is a batch of its own.
    fields = {name: values[name] for name in names} | {"max_enqueued_batches": max(10, in_flight)}
    return "".join(f"{name} {{ value: {value} }}\n" for name, value in fields.items())


def _check(spec: ServerSpec) -> None:
    refuse_keys(spec, "command", "path")
    if spec.protocol not in (None, PROTOCOL):
        raise BadInput(
            f"A tfserving study speaks {PROTOCOL}, not {spec.protocol}.",
            "Leave server.protocol out, or describe the server with `kind: command`.",
        )
    if spec.model and "://" in spec.model:
        raise BadInput(f"The model {spec.model} is not on this host.", "Give a local copy.")
    if spec.embedded and spec.binary:
        raise BadInput("Both the embedded engine and a binary were asked for.", "Choose one.")


def _engine(spec: ServerSpec, is_demo: bool, here: bool) -> tuple[tuple[str, ...], Engine]:
    found = shutil.which(spec.binary or PROGRAM)
    if here and (spec.embedded or (is_demo and not found and not spec.binary)):
        about = "embedded engine (TensorFlow's runtime and batch scheduler, not the real server)"
        return _EMBEDDED, Engine("embedded", True, about, "loopback only")
    if here and not found and spec.binary:
        raise BadInput(
            f"The server's binary {spec.binary} does not exist, or is not executable.",
            "Check the path and its mode.",
        )
    if here and not found:
        raise BadInput(f"{PROGRAM} is not on PATH.", GET_THE_SERVER)
    program = os.path.abspath(found) if found else spec.binary or PROGRAM
    return (program,), Engine(PROGRAM, False, program, "open on every interface")
