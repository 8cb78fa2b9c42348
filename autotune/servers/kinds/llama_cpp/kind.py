"""What is known about llama.cpp before a model is opened."""

from collections.abc import Mapping
from pathlib import Path

from autotune.files.load_section import LoadSpec
from autotune.files.server_section import ServerSpec
from autotune.files.tokens import Span
from autotune.servers.demos import Demo
from autotune.servers.kind import Fit, ImageFacts, Kind
from autotune.servers.kinds.llama_cpp.knobs import llama_knobs
from autotune.servers.live.reader import LiveReader
from autotune.servers.server import ANY_DEMAND, Parser, Server, parsers_of

PROGRAM = "llama-server"
REPOSITORY = "ghcr.io/ggml-org/llama.cpp"
_DEMO_LOAD = LoadSpec(concurrency=8, prompt_tokens=Span(8, 8), output_tokens=Span(8, 8))
# On one slow core, a run takes half a minute.
DEMOS = (
    Demo("smollm2", "language_model", "Hugging Face", _DEMO_LOAD, budget_s=900, download="270 MB"),
)


class LlamaCppKind(Kind):
    title = "llama.cpp"
    program = PROGRAM
    keys = ("model", "binary", "args", "protocol", "gpus", "ready_path")
    demos = DEMOS
    image = ImageFacts(f"{REPOSITORY}:server", gpu_suffix="-cuda")
    process_names = (PROGRAM,)

    def open(self, spec: ServerSpec, runs_here: bool) -> Server:
        from autotune.servers.kinds.llama_cpp.server import LlamaCpp

        return LlamaCpp(spec, runs_here)

    def parsers(self, spec: ServerSpec | None) -> Mapping[str, Parser]:
        return parsers_of(llama_knobs(1, ANY_DEMAND))

    def fit(self, model: Path) -> Fit:
        if model.suffix.lower() == ".gguf":
            return Fit.BY_NAME
        return Fit.MAYBE if any(model.glob("*.gguf")) else Fit.NO

    def live_reader(self) -> LiveReader:
        from autotune.servers.kinds.llama_cpp.from_live import LlamaCppReader

        return LlamaCppReader(self.process_names)


KIND = LlamaCppKind()
