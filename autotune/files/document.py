"""Plain values that remember their lines or flags, checked against a record."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from autotune.errors import BadInput, nearest_name

Key = tuple[str | int, ...]
RecordT = TypeVar("RecordT", bound=BaseModel)

_MAPPING = "expected `key: value` lines under it"
_PLAIN_WORDS = {
    "missing": "is missing",
    "too_short": "is empty",
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "tuple_type": "expected a list, like [a, b]",
}


class Mistake(ValueError):
    """From a validator that knows the remedy, or which key under its value is at fault."""

    def __init__(self, cause: str, remedy: str = "", under: Key = ()) -> None:
        super().__init__(cause)
        self.remedy = remedy
        self.under = under


class UnknownKey(Mistake):
    def __init__(self, name: str, valid: list[str]) -> None:
        self.meant = name.strip().lower().replace("-", "_").replace(" ", "_")
        self.misspelt = self.meant in valid
        super().__init__("unknown key", nearest_name(self.meant, valid), (name,))


@dataclass
class Document:
    """Values from a file, from flags or from both, and where each was written."""

    path: Path | None = None
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[Key, int] = field(default_factory=dict)
    flags: dict[Key, str] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        """What a relative path in it starts from. A pipe lies in no folder."""
        piped = str(self.path).startswith(("/dev/stdin", "/dev/fd/", "/proc/self/fd/"))
        return Path() if self.path is None or piped else self.path.parent

    def override(self, key: tuple[str, ...], value: object, flag: str) -> None:
        parent = self.data
        for depth, name in enumerate(key[:-1], start=1):
            parent[name] = parent.get(name) or {}
            parent = parent[name]
            if not isinstance(parent, dict):
                raise self.error(key[:depth], f"{_MAPPING}, for {flag} to join")
        parent[key[-1]] = value
        self.flags[key] = flag

    def error(self, key: Key, cause: str, remedy: str = "") -> BadInput:
        """An error about the value at `key`, naming its flag or its line."""
        cause = cause.rstrip(".")
        for depth in range(len(key), 0, -1):
            if flag := self.flags.get(key[:depth]):
                return BadInput(f"{flag}: {cause}.", remedy)
        name = ".".join(part for part in key if isinstance(part, str) and part != "[key]")
        name = name if name.isprintable() else ascii(name)
        line = next(
            (self.lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self.lines), 0
        )
        place = f"{self.path}, line {line}" if line else str(self.path or "")
        return BadInput(": ".join(filter(None, (place, name, cause))) + ".", remedy)

    def check(self, record: type[RecordT]) -> RecordT:
        try:
            return record.model_validate(self.data, context=self)
        except ValidationError as errors:
            first = errors.errors()[0]
        key, problem = first["loc"], first.get("ctx", {}).get("error")
        if not isinstance(problem, Mistake):
            raise self.error(key, str(problem or _PLAIN_WORDS.get(first["type"], first["msg"])))
        cause, remedy = str(problem), problem.remedy
        if isinstance(problem, UnknownKey) and (*key, *problem.under) in self.flags:
            cause += f" {problem.under[0]!a}"  # an error names the flag in place of its key
        if isinstance(problem, UnknownKey) and not problem.misspelt:
            # A line that is indented too little or too much lands in another section.
            homes = [path[:-1] for path in _keys_of(record) if path[-1] == problem.meant]
            if homes and self.path:
                home = min((".".join(each) for each in homes), key=len)
                remedy = f"It belongs under {home}." if home else "It belongs at the left margin."
        raise self.error((*key, *problem.under), cause, remedy)


def section_of(data: dict[str, Any], *key: str) -> dict[str, Any]:
    """Finds a mapping. Whatever else stands there is for the document's own check to refuse."""
    for name in key:
        inner = data.get(name)
        data = inner if isinstance(inner, dict) else {}
    return data


def _keys_of(record: type[BaseModel]) -> Iterator[tuple[str, ...]]:
    for name, info in record.model_fields.items():
        yield (name,)
        kinds = get_args(info.annotation) or (info.annotation,)
        if (
            isinstance(kinds[0], type)
            and not get_args(kinds[0])
            and issubclass(kinds[0], BaseModel)
        ):
            yield from ((name, *inner) for inner in _keys_of(kinds[0]))
