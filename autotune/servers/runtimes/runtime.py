"""What the runtimes share: a model or a demo, which autotune's own interpreter runs."""

import hashlib
import os
import re
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path

from autotune.errors import BadInput
from autotune.files.load_section import LoadSpec
from autotune.files.server_section import ServerSpec
from autotune.launch import Process, Template
from autotune.servers import demos
from autotune.servers.causes import Cause
from autotune.servers.kind import Kind
from autotune.servers.model_files import ModelFiles
from autotune.servers.refusals import refuse_remote
from autotune.servers.runtimes.tuned_module import TunedModule
from autotune.servers.server import Engine

_SAMPLED_BYTES = 2**16


class Runtime(TunedModule):
    """A library that runs the model inside the user's own program."""

    def __init__(self, kind: Kind, spec: ServerSpec, runs_here: bool, demo_file: str = "") -> None:
        self.title, self._runs_here = kind.title, runs_here
        refuse_remote(spec)
        self.demo = demos.find_demo(kind.demos, spec.model)
        if self.demo:
            self._base = self.demo.base()
            self.model = self._base / str(demos.VERSION) / demo_file
            model, name = self.demo.model, self.demo.name
        else:
            self.model = Path(os.path.abspath(str(spec.model)))
            if runs_here:
                self.model = self.locate(self.model)
            model, name = str(self.model), self.model.name.removesuffix(".onnx") or "default"
        is_installed = find_spec(spec.kind) is not None
        self.python = sys.executable if is_installed else "python3"
        self.templates = (f"runtimes/tuned_{spec.kind}.py",)
        if runs_here and not is_installed:
            raise BadInput(
                f"{self.title} is not installed beside autotune.",
                f"Install it: {sys.executable} -m pip install {spec.kind}",
            )
        resolved = {"model": model, "model_name": spec.model_name or name, "directory": None}
        self.spec = spec.model_copy(update=resolved)
        about = f"{self.title}, called by its workers directly"
        self.engine = Engine(spec.kind, embedded=False, description=about)

    @abstractmethod
    def locate(self, path: Path) -> Path:
        """Finds the model that the user means, or raises BadInput."""

    @abstractmethod
    def files(self) -> Iterable[Path]:
        """Lists the model's main files, which its fingerprint is made of."""

    @abstractmethod
    def every_file(self) -> dict[str, Path]:
        """Gives all of the model's files, by their names in its folder."""

    def model_files(self) -> ModelFiles:
        return ModelFiles() if self.demo else ModelFiles(self.every_file())

    def prepare(self, say: Callable[[str], None]) -> None:
        if self.demo:
            self.demo.build(self._base, say)
        elif not self._runs_here:  # `doctor` checks the model also where the runtime is absent
            self.model = self.locate(self.model)

    def default_load(self) -> LoadSpec:
        return self.demo.load if self.demo else LoadSpec()

    def fingerprint(self) -> str:
        """Hashes 64 stretches of each of the model's files, which run to gigabytes."""
        if self.demo:
            return self._base.name
        digest = hashlib.sha256()
        for path in sorted(self.files()):
            try:
                with path.open("rb") as file:
                    size = os.fstat(file.fileno()).st_size
                    digest.update(os.fsencode(f"{path.name} {size}"))
                    for start in range(0, size, max(_SAMPLED_BYTES, size // 64)):
                        digest.update(os.pread(file.fileno(), _SAMPLED_BYTES, start))
            except OSError as error:
                raise BadInput(
                    f"Cannot read {path}: {error.strerror}.", "Check the path."
                ) from None
        return digest.hexdigest()[:16]

    def worker(self, module: Template, slot: int) -> Process:
        # Every path is absolute, and `python -m` imports from the working directory first.
        argv = (sys.executable, "-m", "autotune.engines.runtimes", module, str(slot))
        return Process(argv, directory="/")

    def explain(self, log: str) -> Cause | None:
        found = re.search(r"^The worker did not start: (.*)", log, re.MULTILINE)
        if not found:
            return None
        words = found[1][:400].rstrip(".")
        if re.search(r"bad_alloc|allocate memory|out of memory|[Rr]esource temporarily", words):
            return Cause(words, "Free some memory, or use fewer replicas and threads.")
        remedy = f"Check that this {self.title} can load the model, on this host's devices."
        if self.demo:
            remedy = f"Remove {self._base}, and it will be built again."
        return Cause(words, remedy, fatal=True)
