"""The demo models: each is built once, in a child process, and cached."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from autotune.errors import BadInput, RunFailed, nearest_name
from autotune.files.study_file import LoadSpec
from autotune.servers.cache import cached, make_once, run_step

PREFIX = "demo:"
VERSION = 1
BUILD_SECONDS = 600
_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_TOKENS: dict[str, tuple[int, ...]] = dict.fromkeys(_TEXT_INPUTS, (17,))
_WORKLOADS = Path(__file__).parent.parent / "workloads"


@dataclass(frozen=True)
class Demo:
    name: str
    builder: str  # a module of workloads/
    library: str  # what the builder imports
    load: LoadSpec
    bulk_load: LoadSpec | None = None

    @property
    def model(self) -> str:
        return PREFIX + self.name

    def base(self) -> Path:
        """The folder of its version folder. A change to the builder gives a new one."""
        digest = hashlib.sha256((_WORKLOADS / f"{self.builder}.py").read_bytes()).hexdigest()
        return cached(Path("models", f"{self.name}-{digest[:8]}"), "load a model")

    def build(self, base: Path, say: Callable[[str], None]) -> None:
        def make(draft: Path, lock: int) -> None:
            say(f"Building {self.model} (once) in {base}")
            builder = [sys.executable, "-m", "autotune.workloads", self.name]
            arguments = [str(draft / str(VERSION)), self.builder]
            if failure := run_step([*builder, *arguments], lock, BUILD_SECONDS):
                raise RunFailed(
                    f"Cannot build {self.model}: {failure}",
                    f"Check that {self.library} imports, and that the cache has free space.",
                )

        make_once(base, make)


_ONE_ROW = LoadSpec(concurrency=32, batch_size=1)  # where batching has most to give
_ONNX = (
    Demo("wide-deep", "onnx_models", "onnx", _ONE_ROW),
    Demo(
        "text",
        "onnx_models",
        "onnx",
        load=LoadSpec(concurrency=16, batch_size=8, shape=_TOKENS),
        bulk_load=LoadSpec(concurrency=50, batch_size=10_000, shape=_TOKENS),
    ),
)
# The first of a kind is its default.
BY_KIND: dict[str, tuple[Demo, ...]] = {
    "tfserving": (
        Demo("wide-deep", "ranking", "TensorFlow", _ONE_ROW),
        Demo("dssm", "ranking", "TensorFlow", LoadSpec(concurrency=48, batch_size=512)),
        Demo("dffm", "ranking", "TensorFlow", LoadSpec(concurrency=32, batch_size=128)),
    ),
    "triton": _ONNX,
    "onnxruntime": _ONNX,
    "ctranslate2": (Demo("translate", "translation", "ctranslate2", LoadSpec()),),
}


def find_demo(kind: str, model: str | None, version: int | None = None) -> Demo | None:
    """The kind's default if no model is named, and None if `model` is a path."""
    model = model or BY_KIND[kind][0].model
    if not model.startswith(PREFIX):
        return None
    known = {demo.model: demo for demo in BY_KIND[kind]}
    if not (demo := known.get(model.lower().replace("_", "-"))):
        raise BadInput(f"There is no demo model {model}.", nearest_name(model, known))
    if version not in (None, VERSION):
        raise BadInput(f"{demo.model} has no version {version}.", "Leave it out.")
    return demo
