"""Chooses which tritonserver runs: the user's own, or the embedded one out of NVIDIA's wheel."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelInstanceGroup

from autotune.errors import BadInput
from autotune.files.server_section import ServerSpec
from autotune.launch import Symbol, Template
from autotune.servers.kinds.triton.completion import USUAL_LIMIT
from autotune.servers.kinds.triton.folder import ModelFolder
from autotune.servers.kinds.triton.keys import keys_in
from autotune.servers.kinds.triton.kind import PROGRAM
from autotune.servers.kinds.triton.models import ONNX, Model
from autotune.servers.kinds.triton.wheel import VERSION, Wheel, why_not_here
from autotune.servers.programs import find_binary, wants_embedded
from autotune.servers.server import Engine

MODELS = "models"  # the generated repository, among a launch's files
ONNX_BACKEND = Path(__file__).parents[3] / "engines" / "triton" / "onnx_backend.py"
GET_THE_SERVER = (
    "Name NVIDIA's tritonserver image with --image, or the binary with --server-binary."
)


@dataclass(frozen=True)
class Program:
    """A tritonserver, and what a launch needs in order to start it."""

    engine: Engine
    path: str
    hides_gpus: bool = False

    def prepare(self, say: Callable[[str], None]) -> None:
        """Installs the program if it needs that, reporting progress through `say`."""
        pass

    def argv(self) -> list[Template]:
        """Returns the program's path, followed by the flags that it always needs."""
        return [self.path]

    def env(self, given: Mapping[str, str]) -> dict[str, Template]:
        """Returns the variables that the program needs on top of `given`."""
        return {}

    def links(self) -> dict[str, str]:
        """Returns the links that it needs among a launch's files, each with its target."""
        return {}


class Embedded(Program):
    """The tritonserver of NVIDIA's wheel, which runs ONNX models through its Python backend."""

    def __init__(self, models: Sequence[Model], *, has_others: bool) -> None:
        self._wheel = Wheel.in_cache()
        onnx = any(model.backend == ONNX for model in models)
        how = "ONNX Runtime in its Python backend, not the native one" if onnx else "Python backend"
        about = f"embedded Triton {VERSION} ({how})"
        engine = Engine("embedded", embedded=True, description=about)
        super().__init__(engine, str(self._wheel.program), hides_gpus=onnx)
        # Completing a config starts Python once more for each model, even if nothing is missing.
        self._completes_configs = has_others or any(
            model.backend == "python" or not model.is_complete for model in models
        )
        limits = (m.completion.default_limit for m in models if m.onnx and m.completion.sets_limit)
        self._default_limit = next(limits, USUAL_LIMIT)

    def prepare(self, say: Callable[[str], None]) -> None:
        self._wheel.install(say)

    def argv(self) -> list[Template]:
        words: list[Template] = [
            self.path,
            ("--backend-directory=", Symbol.FILES, "/backends"),
        ]
        if not self._completes_configs:
            words.append("--disable-auto-complete-config")
        return words

    def env(self, given: Mapping[str, str]) -> dict[str, Template]:
        models = (Symbol.FILES, f"/{MODELS}")
        return {
            **self._wheel.environment({**os.environ, **given}),
            "AUTOTUNE_TRITON_MODELS": models,
            "AUTOTUNE_TRITON_DEFAULT_LIMIT": str(self._default_limit),
        }

    def links(self) -> dict[str, str]:
        return {
            "backends/python": str(self._wheel.home / "backends" / "python"),
            f"backends/{ONNX}/model.py": str(ONNX_BACKEND),
        }


def find_program(
    spec: ServerSpec, models: Sequence[Model], is_demo: bool, runs_here: bool
) -> Program:
    """Returns the tritonserver that the spec asks for, or raises BadInput if there is none."""
    if wants_embedded(spec, PROGRAM, is_demo, runs_here):
        if reason := why_not_here():
            raise BadInput(f"{reason}.", GET_THE_SERVER)
        for model in models:
            if reason := _why_not_embedded(model.backend, model.config):
                raise BadInput(
                    f"The embedded Triton cannot run {model.name}: {reason}.", GET_THE_SERVER
                )
        return Embedded(models, has_others=bool(keys_in(spec).repositories))
    remedy = GET_THE_SERVER
    if not any(_why_not_embedded(model.backend, model.config) for model in models):
        remedy += " Or use --embedded, which installs NVIDIA's wheel."
    path, engine = find_binary(spec, PROGRAM, runs_here, remedy)
    return Program(engine, path)


def embedded_can_run(folder: ModelFolder) -> bool:
    config = folder.file.config if folder.file else ModelConfig()
    return _why_not_embedded(folder.backend, config) is None


def _why_not_embedded(backend: str, config: ModelConfig) -> str | None:
    """Returns why the embedded Triton cannot run a model, or None if it can."""
    if backend in ("python", "ensemble"):
        return None
    if backend != ONNX:
        return f"it has no {backend} backend, and runs only ONNX and Python models"
    if any(group.kind == ModelInstanceGroup.KIND_GPU for group in config.instance_group):
        return "its config has a KIND_GPU group, and ONNX models run here on CPUs only"
    native = {
        "batch_input": config.batch_input,
        "batch_output": config.batch_output,
        "allow_ragged_batch": any(each.allow_ragged_batch for each in config.input),
        "sequence_batching.state": config.sequence_batching.state,
        "cpu_execution_accelerator": (
            config.optimization.execution_accelerators.cpu_execution_accelerator
        ),
    }
    return next((f"{name} needs the native ONNX backend" for name in native if native[name]), None)
