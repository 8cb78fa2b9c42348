"""The demo models: each is built once, in a child process, and cached."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from autotune.errors import BadInput, RunFailed, nearest_name
from autotune.files.load_section import LoadSpec
from autotune.servers.cache import cached, make_once, run_step

PREFIX = "demo:"
VERSION = 1
BUILD_SECONDS = 600
_WORKLOADS = Path(__file__).parent.parent / "workloads"


@dataclass(frozen=True)
class Demo:
    """A model that autotune makes, and the load that it is studied under by default."""

    name: str
    builder: str  # a module of workloads/
    library: str  # what the builder imports, or downloads from
    load: LoadSpec
    bulk_load: LoadSpec | None = None
    budget_s: float = 340  # so that the whole command ends within six minutes
    download: str | None = None  # the size of a public model that it is made from

    @property
    def model(self) -> str:
        return PREFIX + self.name

    def base(self) -> Path:
        """Names the folder of its version folder. A change to the builder gives a new one.

        That name is also its fingerprint, so even a reworded comment stops its studies resuming.
        """
        digest = hashlib.sha256((_WORKLOADS / f"{self.builder}.py").read_bytes()).hexdigest()
        return cached(Path("models", f"{self.name}-{digest[:8]}"), "load a model")

    def build(self, base: Path, say: Callable[[str], None]) -> None:
        def make(draft: Path, lock: int) -> None:
            fetched = f", from a download of {self.download}" if self.download else ""
            say(f"Building {self.model} (once) in {base}{fetched}")
            builder = [sys.executable, "-m", "autotune.workloads", self.name]
            arguments = [str(draft / str(VERSION)), self.builder]
            if failure := run_step([*builder, *arguments], lock, BUILD_SECONDS):
                needed = f"{self.library} {'can be reached' if self.download else 'imports'}"
                raise RunFailed(
                    f"Cannot build {self.model}: {failure}",
                    f"Check that {needed}, and that the cache has free space.",
                )

        make_once(base, make)


ONE_ROW = LoadSpec(concurrency=32, batch_size=1)  # where batching has most to give


def find_demo(demos: Sequence[Demo], model: str | None, version: int | None = None) -> Demo | None:
    """Picks one of a kind's demos: the first if no model is named, and None for a path."""
    model = model or demos[0].model
    if not model.startswith(PREFIX):
        return None
    known = {demo.model: demo for demo in demos}
    if not (demo := known.get(model.lower().replace("_", "-"))):
        raise BadInput(f"There is no demo model {model}.", nearest_name(model, known))
    if version not in (None, VERSION):
        raise BadInput(f"{demo.model} has no version {version}.", "Leave it out.")
    return demo
