"""The names of the kinds of server and of the objectives, which are those of their modules.

It lists folders and imports nothing, so that `--help` and the files' records can use it.
"""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import iter_modules

KINDS_FOLDER = Path(__file__).parent / "servers" / "kinds"
_OBJECTIVES_FOLDER = Path(__file__).parent / "study" / "objectives"
ANY_OTHER_KIND = "command"  # for a server that no other kind knows


def _names_in(folder: Path, *first: str) -> list[str]:
    """Lists a folder's modules: those in `first` in that order, then the rest by name."""
    found = {module.name for module in iter_modules([str(folder)])}
    return [*first, *sorted(found - set(first))]


_KINDS = _names_in(KINDS_FOLDER, "tfserving", "triton", "onnxruntime", "ctranslate2", "python")
_SPELT = {"llama_cpp": "llama.cpp"}  # where a kind's name cannot be a module's
KIND_MODULES = {_SPELT.get(module, module): module for module in _KINDS}
NAMED_KINDS = tuple(name for name in KIND_MODULES if name != ANY_OTHER_KIND)
SERVER_KINDS = (*NAMED_KINDS, ANY_OTHER_KIND)
OBJECTIVES = tuple(
    name.replace("_", "-")
    for name in _names_in(_OBJECTIVES_FOLDER, "throughput", "max_rate", "p99", "efficiency", "bulk")
)


def all_of(names: Sequence[str]) -> str:
    """Words a list, like "a, b and c"."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def either(names: Sequence[str]) -> str:
    """Words a choice, like "a, b or c"."""
    return f"{', '.join(names[:-1])} or {names[-1]}"
