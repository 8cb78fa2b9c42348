"""The demo models: each is built once, in a child process, and cached."""

import hashlib
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from autotune.errors import BadInput, RunFailed, nearest_name
from autotune.files.study_file import LoadSpec
from autotune.servers.cache import cached, make_once

PREFIX = "demo:"
VERSION = 1
BUILD_SECONDS = 600
TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_TOKENS: dict[str, tuple[int, ...]] = dict.fromkeys(TEXT_INPUTS, (17,))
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
            self._run_builder(draft / str(VERSION), lock)

        make_once(base, make)

    def _run_builder(self, folder: Path, lock: int) -> None:
        remedy = f"Check that {self.library} imports, and that the cache has free space."
        try:
            done = subprocess.run(
                [sys.executable, "-m", "autotune.workloads", self.name, folder, self.builder],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=BUILD_SECONDS,
                cwd="/",  # `python -m` would import from the working directory
                umask=0o022,
                pass_fds=[lock],
            )
        except subprocess.TimeoutExpired:
            raise RunFailed(f"Building {self.model} took over {BUILD_SECONDS}s.", remedy) from None
        if done.returncode:
            lines = done.stderr.decode(errors="replace").strip().splitlines()
            cause = lines[-1] if lines else f"exit code {done.returncode}"
            raise RunFailed(f"Cannot build {self.model}: {cause}", remedy)


# TF Serving's, with their default loads. One row a request is where batching has most to give.
DEMOS = {
    "wide-deep": LoadSpec(concurrency=32, batch_size=1),
    "dssm": LoadSpec(concurrency=48, batch_size=512),
    "dffm": LoadSpec(concurrency=32, batch_size=128),
}
DEFAULT_DEMO = PREFIX + "wide-deep"
_ONNX = (
    Demo("wide-deep", "onnx_models", "onnx", DEMOS["wide-deep"]),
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
    "tfserving": tuple(Demo(name, "ranking", "TensorFlow", load) for name, load in DEMOS.items()),
    "triton": _ONNX,
    "onnxruntime": _ONNX,
    "ctranslate2": (Demo("translate", "translation", "ctranslate2", LoadSpec()),),
}


def find_demo(kind: str, model: str | None) -> Demo | None:
    """The kind's default if no model is named, and None if `model` is a path."""
    if model is None:
        return BY_KIND[kind][0]
    if not model.startswith(PREFIX):
        return None
    known = {demo.model: demo for demo in BY_KIND[kind]}
    if demo := known.get(model.lower().replace("_", "-")):
        return demo
    raise BadInput(f"There is no demo model {model}.", nearest_name(model, known))


def _tfserving(model: str) -> Demo:
    demo = find_demo("tfserving", PREFIX + model.removeprefix(PREFIX))
    assert demo
    return demo


def demo_name(model: str) -> str:
    return _tfserving(model).name


def demo_base(name: str) -> Path:
    return _tfserving(name).base()


def build_demo(name: str, base: Path, say: Callable[[str], None]) -> None:
    _tfserving(name).build(base, say)
