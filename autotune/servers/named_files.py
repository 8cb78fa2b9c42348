"""Finds the files that a command names: its scripts with their helpers, its models and configs."""

import ast
import glob
import os
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from autotune.files.server_section import ServerSpec
from autotune.servers.model_files import (
    MOST_FILES,
    files_in,
    is_code,
    is_litter,
    is_weights,
    named_from,
)
from autotune.servers.programs import find_program

_LONGEST_SCRIPT = 2**20
_SCRIPTS = (".py", ".sh", ".js", ".jar")
_BETWEEN_PATHS = re.compile(r"""[\s=,:;&|<>()'"`]+""")
_PLACEHOLDER = re.compile(r"\{[^{}]*\}")
# Options and variables for what a server writes, and for secrets, which are renewed now and then.
_NOT_THE_MODEL = re.compile(
    r"(^|[-_])(logs?|pid|out|output|tmp|temp|cache|secret|password|token|key|cert)"
    r"(file|dir)?($|[-_])",
    re.IGNORECASE,
)
_SYSTEM = re.compile(r"/|/(tmp|var|var/tmp|usr|etc|opt|home|root)|/(dev|proc|sys|run)(/.*)?")


def named_files(spec: ServerSpec) -> dict[str, Path]:
    """Gives the files that the command and its variables name, the scripts first."""
    finder = _Finder(spec)
    found = [*finder.program(), *finder.in_command(), *finder.in_variables()]
    waiting = list(filter(is_code, found))
    used = dict.fromkeys(waiting)
    while waiting and len(used) < MOST_FILES:
        more = [path for path in finder.used_by(waiting.pop()) if path not in used]
        used |= dict.fromkeys(more)
        waiting += filter(is_code, more)
    return named_from(Path(spec.directory or "/"), [*used, *found])


class _Finder:
    """Reads words as the command would: from its folder, and through its container's mounts."""

    def __init__(self, spec: ServerSpec) -> None:
        self._spec = spec
        self._directory = (spec.container.workdir if spec.image else spec.directory) or "/"

    def program(self) -> list[Path]:
        """Gives the program, unless it came with the system or with Python's packages."""
        spec = self._spec
        if spec.image:
            return list(filter(os.path.isfile, self._places(spec.command[0])))
        found = find_program(spec.command[0], self._directory, spec.env.get("PATH", ""))
        if not found:
            return []
        path = Path(found)
        is_installed = path.parent in (Path("/bin"), Path("/usr/bin"))
        is_installed |= os.path.exists(path.with_name("python3"))
        return [] if is_installed and path.suffix not in _SCRIPTS else [path]

    def in_command(self) -> Iterator[Path]:
        command = self._spec.command
        for before, word in pairwise(command):
            option = before if before.startswith("-") and "=" not in before else ""
            if "=" in word:
                option = word.partition("=")[0]
            for path in self._named_by(word):
                is_left_out = _NOT_THE_MODEL.search(option) or is_litter(path)
                if not is_left_out or (os.path.isfile(path) and is_code(path)):
                    yield from self._files_at(path)
        for before, word in pairwise(" ".join(command).split()):
            if before == "-m" or re.fullmatch(r"[\w.-]+:[\w.()]+", word):  # as in app.main:app
                yield from self._modules([word.partition(":")[0]], self._import_path())

    def in_variables(self) -> Iterator[Path]:
        """Gives the files that they name. Most folders that variables name hold no model."""
        for name, value in self._spec.env.items():
            for path in self._named_by(value):
                is_wanted = os.path.isfile(path) or "MODEL" in name.upper()
                if is_wanted and not (_NOT_THE_MODEL.search(name) or is_litter(path)):
                    yield from self._files_at(path)

    def used_by(self, script: Path) -> list[Path]:
        """Gives the modules near a script that it imports, and the scripts and weights it names."""
        found: list[Path] = []
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            source = script.read_bytes() if script.stat().st_size < _LONGEST_SCRIPT else b""
            if b"\0" in source:
                return []
            is_python = script.suffix == ".py" or re.match(rb"#!.*python", source)
            for word in sorted(set(_BETWEEN_PATHS.split(os.fsdecode(source)))):
                if is_weights(Path(word)) or (word.endswith(_SCRIPTS) and not is_python):
                    beside = script.parent / os.path.basename(word)  # as in "$HERE/serve.py"
                    found += filter(os.path.isfile, self._places(word) or [beside])
            if is_python:
                found += self._modules(_imports(source), [script.parent, *self._import_path()])
        return found

    def _named_by(self, text: str) -> list[Path]:
        """Gives what a word names, as a whole or in the parts of an option or a shell's line."""
        whole = self._places(text) or self._places(text.partition("=")[2])
        if whole:
            return whole
        paths = [path for part in _BETWEEN_PATHS.split(text) for path in self._places(part)]
        is_shell_line = " " in text  # which also names programs, and where their output goes
        return [
            path
            for path in paths
            if not is_shell_line or is_weights(path) or (path.suffix and os.path.isfile(path))
        ]

    def _places(self, word: str) -> list[Path]:
        """Gives what the host has under a name. A placeholder in a file's name is any text."""
        is_pattern = bool(_PLACEHOLDER.search(word))
        suffix = Path(word).suffix
        if not word or "\0" in word or (is_pattern and not suffix[1:].isalnum()):
            return []
        path = os.path.normpath(os.path.join(self._directory, word))
        if self._spec.image:
            container = self._spec.container
            if not any(Path(path).is_relative_to(mount.target) for mount in container.mounts):
                return []  # it is the image's, whose digest is pinned
            path = container.on_host(path)
        if is_pattern:
            return sorted(map(Path, glob.glob(_PLACEHOLDER.sub("*", glob.escape(path)))))
        return [Path(path)] if os.path.exists(path) else []

    def _files_at(self, path: Path) -> list[Path]:
        if _SYSTEM.fullmatch(str(path)) or str(path) == tempfile.gettempdir():
            return []
        files = files_in(path)
        if any(own.is_relative_to(path) for own in self._places(".")):
            # Its working folder also holds the study's file, its results, and the user's notes.
            return [file for file in files if is_weights(file) or is_code(file)]
        return files

    def _import_path(self) -> list[Path]:
        entries = [".", *self._spec.env.get("PYTHONPATH", "").split(":")]
        return [path for entry in entries for path in self._places(entry)]

    def _modules(self, names: Iterable[str], folders: list[Path]) -> Iterator[Path]:
        """Gives the code of the modules and packages of these names that lie in `folders`."""
        for top in sorted({name.partition(".")[0] for name in names} - {""}):
            for folder in dict.fromkeys(folders):
                for path in (*files_in(folder / f"{top}.py"), *files_in(folder / top)):
                    if path.suffix == ".py":
                        yield path


def _imports(source: bytes) -> Iterator[str]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are about the user's code
        tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from (alias.name for alias in node.names)
