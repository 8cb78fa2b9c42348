"""What is known about vLLM before a model is opened."""

from collections.abc import Mapping
from pathlib import Path

from autotune.errors import Problem
from autotune.files.server_section import ServerSpec
from autotune.host.root import Host
from autotune.servers.kind import Examination, Fit, ImageFacts, Kind
from autotune.servers.kinds.vllm.knobs import vllm_knobs
from autotune.servers.live.reader import LiveReader
from autotune.servers.server import ANY_DEMAND, Parser, Server, parsers_of

PROGRAM = "vllm"
MODULE = "vllm.entrypoints.openai.api_server"  # an older way to start the same server
NO_MODEL = Problem(
    "vLLM has no demo model.",
    "Give --model a folder with config.json and the weights, which `hf download` makes.",
)
HIDDEN_FLAGS = Problem(
    "The flags in vLLM's --config file are hidden from a study, which would override them.",
    "Write them out in server.args, in place of --config.",
)


class VllmKind(Kind):
    title = "vLLM"
    program = PROGRAM
    keys = ("model", "binary", "args", "protocol", "gpus", "ready_path")
    image = ImageFacts("vllm/vllm-openai:v0.36.0")
    packages = ("vllm",)
    process_names = (PROGRAM, MODULE)

    def open(self, spec: ServerSpec, runs_here: bool) -> Server:
        from autotune.servers.kinds.vllm.server import Vllm

        return Vllm(spec, runs_here)

    def parsers(self, spec: ServerSpec | None) -> Mapping[str, Parser]:
        return parsers_of(vllm_knobs(ANY_DEMAND))

    def fit(self, model: Path) -> Fit:
        has_weights = any(model.glob("*.safetensors")) or any(model.glob("pytorch_model*.bin"))
        return Fit.BY_CONTENT if has_weights and (model / "config.json").is_file() else Fit.NO

    def examine(self, spec: ServerSpec, host: Host) -> Examination:
        if not spec.model:
            return Examination(None, problems=[NO_MODEL])
        return super().examine(spec, host)

    def live_reader(self) -> LiveReader:
        from autotune.servers.kinds.vllm.from_live import VllmReader

        return VllmReader(self.process_names)


KIND = VllmKind()
