"""A YAML file as plain text values that remember their lines, checked against a record."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from autotune.errors import BadInput, nearest_name
from autotune.files.text import read_text

MOST_BYTES = 2**20
MOST_DEPTH = 20
MOST_VALUES = 100_000  # aliases can blow a small file up

Key = tuple[str | int, ...]
RecordT = TypeVar("RecordT", bound=BaseModel)


@dataclass
class Document:
    """Values from a file, from flags or from both, and where each was written."""

    path: Path | None = None
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[Key, int] = field(default_factory=dict)
    flags: dict[Key, str] = field(default_factory=dict)

    def override(self, key: tuple[str, ...], value: object, flag: str) -> None:
        parent = self.data
        for depth, name in enumerate(key[:-1], start=1):
            parent = parent.setdefault(name, {})
            if not isinstance(parent, dict):
                raise self.error(key[:depth], "expected `key: value` lines under it")
        parent[key[-1]] = value
        self.flags[key] = flag

    def error(self, key: Key, cause: str, remedy: str = "") -> BadInput:
        """An error about the value at `key`, naming its flag or its line."""
        cause = cause.rstrip(".")
        for depth in range(len(key), 0, -1):
            if flag := self.flags.get(key[:depth]):
                return BadInput(f"{flag}: {cause}.", remedy)
        name = ".".join(part for part in key if isinstance(part, str))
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
        context = first.get("ctx", {})
        key, problem = first["loc"], context.get("error")
        if isinstance(problem, UnknownKey):
            remedy = nearest_name(problem.name, problem.valid)
            raise self.error((*key, problem.name), "unknown key", remedy)
        raise self.error(key, str(problem or _PLAIN_WORDS.get(first["type"], first["msg"])))


class UnknownKey(ValueError):
    def __init__(self, name: str, valid: list[str]) -> None:
        super().__init__(name)
        self.name = name
        self.valid = valid


_PLAIN_WORDS = {
    "missing": "is missing",
    "model_type": "expected `key: value` lines under it",
    "dict_type": "expected `key: value` lines under it",
    "tuple_type": "expected a list, like [a, b]",
    "string_type": 'expected text; put quotes around braces, as in "{port}"',
}


def read_document(path: Path) -> Document:
    text = read_text(path, MOST_BYTES)
    try:
        # BaseLoader leaves scalars as text, so `no` is not False and `010` is not 8.
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise BadInput(
            f"{path}, line {line}: not valid YAML: {cause}.",
            "Check its indentation (spaces, not tabs), quotes and brackets.",
        ) from None
    except (yaml.YAMLError, RecursionError) as error:
        cause = str(error).splitlines()[0]
        raise BadInput(f"{path}: not valid YAML: {cause}.", "Save it as plain text.") from None
    if not isinstance(root, yaml.MappingNode) or not root.value:
        cause = "the file is empty" if root is None or not root.value else "this is not a mapping"
        raise BadInput(f"{path}, line 1: {cause}.", "Write `key: value` lines.")
    document = Document(path)
    document.data = _plain(root, (), document)
    return document


def _plain(node: yaml.Node, key: Key, document: Document) -> Any:
    document.lines.setdefault(key, node.start_mark.line + 1)
    if len(key) > MOST_DEPTH or len(document.lines) > MOST_VALUES:
        raise document.error(key[:1], f"over {MOST_DEPTH} levels or {MOST_VALUES:,} values")
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*key, index), document) for index, item in enumerate(node.value)]
    mapping = {}
    for name, value in node.value:
        if not isinstance(name, yaml.ScalarNode):
            raise document.error(key, "a key must be plain text", "Put quotes around braces.")
        inner = (*key, name.value)
        first = document.lines.get(inner)
        document.lines[inner] = name.start_mark.line + 1
        if first:
            raise document.error(inner, f"repeats the key of line {first}", "Keep one of them.")
        mapping[name.value] = _plain(value, inner, document)
    return mapping


def to_yaml(data: Mapping[str, Any]) -> str:
    return yaml.safe_dump(dict(data), sort_keys=False, allow_unicode=True)
