"""The repository that a launch gives Triton: our configs, among links to the user's files."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from tritonclient.grpc.model_config_pb2 import ModelConfig

from autotune.errors import BadInput
from autotune.files.server_section import ServerSpec
from autotune.launch import CopyOf
from autotune.servers.kinds.triton.config import CONFIG, parse_config
from autotune.servers.kinds.triton.edit import edited
from autotune.servers.kinds.triton.folder import find_model
from autotune.servers.kinds.triton.opening import lookup_of
from autotune.servers.kinds.triton.program import MODELS
from autotune.servers.kinds.triton.surroundings import Entry

STRATEGY = "TRITON_BATCH_STRATEGY_PATH"
USUAL_STRATEGY = "batchstrategy.so"  # what Triton looks for in a model that names none
_BYTECODE = "__pycache__"


@dataclass
class Repository:
    """The files and links of one launch's repository.

    Triton's Python writes bytecode beside the code, whatever its environment says. Through a link
    to a whole folder, that would land in the user's repository. So with `shelter`, a folder that
    has Python code is made anew, of links to what it holds.
    """

    spec: ServerSpec
    shelter: bool
    files: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)

    def add_model(self, name: str, folder: Path, entries: Iterable[str], text: str | None) -> None:
        """Adds a model that has these entries of its folder, and `text` as its config."""
        config_file, place = lookup_of(self.spec).config_in(folder), f"{MODELS}/{name}"
        config = parse_config(text).config if text else ModelConfig()
        entries = {*entries, CONFIG} if os.path.exists(folder / CONFIG) else set(entries)
        copied = set(_kept_inside(folder, entries, config))
        for part in self._parts(folder, entries, apart={config_file, *copied}):
            target = str(folder / part)
            if part != config_file:
                self.links[f"{place}/{part}"] = CopyOf(target) if part in copied else target
        if text and (library := self._own_strategy(folder, config)):
            del config.parameters[STRATEGY]
            text = edited(text, config)
            self.links[f"{place}/{USUAL_STRATEGY}"] = library
        if text is not None:
            self.files[f"{place}/{config_file}"] = text

    def add_unchanged(self, entry: Entry) -> None:
        """Adds a file, a folder or a whole other model, as the user has it."""
        path = entry.path
        if entry.is_model and self.shelter and _has_python(path):
            with suppress(BadInput):  # its config cannot be read, so it does not load either way
                file = find_model(path).served_with(lookup_of(self.spec)).file
                self.add_model(entry.name, path, os.listdir(path), file.text if file else None)
                return
        for part in self._parts(path.parent, [entry.name], apart=()):
            self.links[f"{MODELS}/{part}"] = str(path.parent / part)

    def _parts(self, folder: Path, names: Iterable[str], apart: Collection[str]) -> list[str]:
        """Lists what gets a link. A folder that holds one of `apart` gives way to what it holds."""
        opened = {str(parent) for name in apart for parent in PurePosixPath(name).parents}
        found, waiting = [], list(names)
        while waiting:
            name = waiting.pop()
            path = folder / name
            if path.name == _BYTECODE:
                continue
            if name in opened or (self.shelter and _has_python(path)):
                waiting += (f"{name}/{inner}" for inner in os.listdir(path))
            else:
                found.append(name)
        return sorted(found)

    def _own_strategy(self, folder: Path, config: ModelConfig) -> str | None:
        """Finds the batching library that a config names in the model's own folder.

        Newer Tritons refuse that path, as it lies outside the generated folder. The library then
        goes where Triton looks by itself, unless it would find a version's library first.
        """
        if STRATEGY not in config.parameters or config.HasField("sequence_batching"):
            return None
        start = self.spec.container.workdir or self.spec.directory or "/"
        path = os.path.join(start, config.parameters[STRATEGY].string_value)
        library = Path(self.spec.container.on_host(os.path.normpath(path)))
        rivals = (each for each in folder.glob(f"[0-9]*/{USUAL_STRATEGY}") if each != library)
        return str(library) if _lies_in(library, folder) and not any(rivals) else None


def _kept_inside(folder: Path, entries: Collection[str], config: ModelConfig) -> Iterator[str]:
    """Yields the files that newer Tritons refuse as links, since a link leads out of the folder.

    Those are label files, and the library that `runtime` names. One that leaves the user's own
    folder stays a link, so that nothing is copied from elsewhere.
    """
    names = [output.label_filename for output in config.output]
    if config.runtime:
        library = "libtriton_python.so" if config.runtime == "model.py" else config.runtime
        names += [library, *(f"{entry}/{library}" for entry in entries if entry.isdecimal())]
    for name in filter(None, names):
        name = os.path.normpath(name.lstrip("/"))
        if name.partition("/")[0] in entries and _lies_in(folder / name, folder):
            yield name


def _lies_in(file: Path, folder: Path) -> bool:
    return os.path.isfile(file) and file.resolve().is_relative_to(folder.resolve())


def _has_python(path: Path) -> bool:
    return os.path.isdir(path) and any(path.rglob("*.py"))
