"""ONNX Runtime, inside the user's own workers."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from autotune.errors import BadInput, Problem
from autotune.files.server_section import ServerSpec
from autotune.host.machine.gpus import visible_gpus
from autotune.knobs import BATCH_SIZE, REPLICAS, Choice, IntRange, Knob, Settings, Value
from autotune.load.tensors import Signature
from autotune.load.traffic import Target
from autotune.servers.cores import cores_among
from autotune.servers.kind import Kind
from autotune.servers.model_files import named_from
from autotune.servers.onnx_model import external_data, read_signature
from autotune.servers.runtimes.runtime import Runtime
from autotune.servers.runtimes.tuned_module import MOST_THREADS, rows_knob, splits
from autotune.servers.server import ANY_DEMAND, Demand, Share

INTRA_OP, INTER_OP = "intra_op_num_threads", "inter_op_num_threads"
MODE, LEVEL, ARENA = "execution_mode", "graph_optimization_level", "enable_cpu_mem_arena"
SPINNING, PROVIDER, DEVICE = "allow_spinning", "provider", "device_id"
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL")


def onnx_knobs(cpus: int, cores: int, demand: Demand, gpus: int) -> list[Knob]:
    def threads(name: str, help: str) -> Knob:
        accepts, search = IntRange(0, MOST_THREADS), IntRange(1, max(2, cpus), log=True)
        return Knob(
            name,
            "server",
            accepts,
            search,
            default=0,
            automatic=(0, cores),
            threads_of=(),
            help=help,
        )

    def one_of(name: str, values: tuple[Value, ...], default: Value, help: str) -> Knob:
        return Knob(name, "server", Choice(values), Choice(values), default, help=help)

    return [
        threads(INTRA_OP, "Threads that share one operator; 0 means one for each core"),
        one_of(
            MODE,
            ("ORT_SEQUENTIAL", "ORT_PARALLEL"),
            "ORT_SEQUENTIAL",
            "Whether the graph's branches run side by side",
        ),
        replace(
            threads(INTER_OP, "Threads that run branches; 0 means one for each core"),
            when=(MODE, "ORT_PARALLEL"),
        ),
        replace(
            one_of(LEVEL, _LEVELS, _LEVELS[-1], "How far the graph is rewritten as it loads"),
            search=Choice(_LEVELS[1:]),
        ),
        one_of(SPINNING, (False, True), True, "Idle threads of both pools spin before they sleep"),
        one_of(ARENA, (False, True), True, "Keep freed memory for the next call"),
        rows_knob(demand),
        one_of(PROVIDER, (CPU, CUDA), CPU, "Where the model runs"),
        Knob(
            DEVICE,
            "server",
            accepts=IntRange(0, 1023),
            search=Choice(tuple(range(gpus))),
            default=0,
            when=(PROVIDER, CUDA),
            help="Which of the study's GPUs",
        ),
    ]


KNOBS = {knob.name: knob for knob in onnx_knobs(1, 1, ANY_DEMAND, 1)}


class OnnxRuntime(Runtime):
    def __init__(self, kind: Kind, spec: ServerSpec, runs_here: bool) -> None:
        super().__init__(kind, spec, runs_here, "model.onnx")
        self.target = Target("direct", str(self.spec.model_name))
        self.takes_best_gpu = _built_for_cuda()

    def locate(self, path: Path) -> Path:
        if os.path.isdir(path):
            found = sorted(path.glob("*.onnx")) or sorted(path.glob("*/*.onnx"))
            if len(found) != 1:
                some = f", such as {found[0]}" if found else ""
                held = "several .onnx files" if found else "no .onnx file"
                raise BadInput(
                    f"The folder {path} holds {held}.",
                    f"Give --model one file{some}.",
                )
            path = found[0]
        self._signature = read_signature(path)
        return path

    @cached_property
    def _signature(self) -> Signature:
        return read_signature(self.model)

    def signature(self) -> Signature:
        return self._signature

    def files(self) -> Iterable[Path]:
        # Exporters put the weights of a large model in model.onnx.data or model.onnx_data.
        named = (self.model.with_name(self.model.name + end) for end in ("", ".data", "_data"))
        return filter(os.path.exists, named)

    def every_file(self) -> dict[str, Path]:
        return named_from(self.model.parent, [*self.files(), *external_data(self.model)])

    def knobs(self, cpus: int, demand: Demand, visible_cpus: int = 0) -> list[Knob]:
        gpus = self._gpus if _built_for_cuda() else 0
        left_out = set() if gpus else {PROVIDER, DEVICE}
        if not (self.demo or self._signature.batched):
            left_out.add(BATCH_SIZE)
        knobs = onnx_knobs(cpus, cores_among(max(cpus, visible_cpus)), demand, gpus)
        return [knob for knob in knobs if knob.name not in left_out]

    def first_guesses(self, cpus: int, demand: Demand) -> list[Settings]:
        guesses: list[Settings] = [{PROVIDER: CUDA}] if _built_for_cuda() and self._gpus else []
        guesses += [{REPLICAS: count, INTRA_OP: cpus // count} for count in splits(cpus)]
        guesses.append({INTRA_OP: cpus, SPINNING: False})
        return guesses[:5]

    def constants(self, settings: Mapping[str, Value], share: Share) -> dict[str, object]:
        values = {name: settings.get(name, knob.default) for name, knob in KNOBS.items()}
        # Left at 0, the runtime counts the whole machine's cores, and pins a thread to each.
        cores = len(share.cores) or share.cpus
        options = {INTRA_OP: values[INTRA_OP] or cores, MODE: values[MODE]}
        if values[MODE] == "ORT_PARALLEL":
            options[INTER_OP] = values[INTER_OP] or cores
        device = {DEVICE: values[DEVICE]} if values[PROVIDER] == CUDA else {}
        return {
            "MODEL": str(self.model),
            "BATCH_SIZE": settings.get(BATCH_SIZE, share.demand.usual_rows or share.demand.rows),
            "OPTIONS": options | {name: values[name] for name in (LEVEL, ARENA)},
            "ALLOW_SPINNING": values[SPINNING],
            "PROVIDER": (values[PROVIDER], device),
        }

    def problems(self, demand: Demand | None = None) -> list[Problem]:
        if self._gpus and not _built_for_cuda():
            cause = "This build of ONNX Runtime has no CUDA provider, so the GPU is not tried."
            return [Problem(cause, "Install onnxruntime-gpu in place of onnxruntime.")]
        return []

    @cached_property
    def _gpus(self) -> int:
        return len(visible_gpus(self.spec.gpus, os.environ | self.spec.env))


def _built_for_cuda() -> bool:
    package = find_spec("onnxruntime")
    folders = (package.submodule_search_locations or ()) if package else ()
    return any(Path(each, "capi/libonnxruntime_providers_cuda.so").exists() for each in folders)
