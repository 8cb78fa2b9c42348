"""The demo models: each is built once, in a child process, and cached."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from autotune.errors import BadInput, RunFailed, nearest_name
from autotune.files.study_file import LoadSpec
from autotune.host.private import open_to_others

PREFIX = "demo:"
VERSION = 1
# Each model's default load. One row a request is where batching has most to give Wide & Deep.
DEMOS = {
    "wide-deep": LoadSpec(concurrency=32, batch_size=1),
    "dssm": LoadSpec(concurrency=48, batch_size=512),
    "dffm": LoadSpec(concurrency=32, batch_size=128),
}
DEFAULT_DEMO = PREFIX + "wide-deep"
BUILD_SECONDS = 600
_BUILDER = Path(__file__).parent.parent / "workloads" / "ranking.py"


def demo_name(model: str) -> str:
    name = model.removeprefix(PREFIX).lower().replace("_", "-")
    if name not in DEMOS:
        known = (PREFIX + name for name in DEMOS)
        raise BadInput(f"There is no demo model {model}.", nearest_name(model, known))
    return name


def demo_base(name: str) -> Path:
    """Where the model is, or will be. A change to the builder gives a new folder."""
    inner = Path("autotune", "models", f"{name}-{_builder_digest()}")
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    cache = Path(chosen if os.path.isabs(chosen) else os.path.expanduser("~/.cache"))
    if os.geteuid() != 0:
        return cache / inner
    # A model is a program, and `sudo` may keep the caller's HOME.
    for base in (cache / inner, Path(os.path.expanduser("~root/.cache"), inner)):
        if not any(map(open_to_others, (base, *base.rglob("*")))):
            return base
    raise BadInput(
        f"Another user can write {cache}, so root will not load a model from it.",
        "Set XDG_CACHE_HOME to a folder that only root can write.",
    )


def build_demo(name: str, base: Path, say: Callable[[str], None]) -> None:
    if base.is_dir():
        return
    for folder in reversed(base.parents):
        folder.mkdir(mode=0o755, exist_ok=True)
    unfinished = base.with_name(f".{base.name}.unfinished")
    with base.with_name(f".{base.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if base.is_dir():
            return
        say(f"Building {PREFIX}{name} (once) in {base}")
        try:
            shutil.rmtree(unfinished, ignore_errors=True)
            _run_builder(name, unfinished / str(VERSION), lock.fileno())
            unfinished.rename(base)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)


def _run_builder(name: str, folder: Path, lock: int) -> None:
    remedy = "Check that TensorFlow imports, and that the cache has free space."
    try:
        done = subprocess.run(
            [sys.executable, "-m", "autotune.workloads", name, folder],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=BUILD_SECONDS,
            cwd="/",  # `python -m` would import from the working directory
            umask=0o022,
            pass_fds=[lock],  # a builder that outlives us still keeps the next one out
        )
    except subprocess.TimeoutExpired:
        raise RunFailed(f"Building {PREFIX}{name} took over {BUILD_SECONDS}s.", remedy) from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        cause = lines[-1] if lines else f"exit code {done.returncode}"
        raise RunFailed(f"Cannot build {PREFIX}{name}: {cause}", remedy)


def _builder_digest() -> str:
    return hashlib.sha256(_BUILDER.read_bytes()).hexdigest()[:8]
