"""A protobuf text file once it is read: what it says, where, and what is wrong with it."""

import re
from bisect import bisect_left
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from autotune.errors import BadInput, Problem
from autotune.files.text import decode, read_bytes
from autotune.servers.pbtxt.syntax import BOM, Item, Splice

LARGEST = 2**20
MOST_SHOWN = 50

Key = tuple[str | int, ...]  # such as ("instance_group", 0, "kind")


@dataclass(frozen=True)
class Remark(Problem):
    """A problem with a place."""

    file: str = ""
    line: int | None = None

    def __str__(self) -> str:
        where = f"{self.file}, line {self.line}" if self.line else self.file
        return f"{where}: {super().__str__()}"


@dataclass(frozen=True)
class ProtoFile:
    path: Path
    text: str  # as it was saved
    config: Any  # the message
    mistakes: list[Remark] = field(default_factory=list)
    warnings: list[Remark] = field(default_factory=list)
    mends: list[Splice] = field(default_factory=list)  # of what is plain, but the server refuses
    places: dict[Key, Item] = field(default_factory=dict)
    unread: set[Key] = field(default_factory=set)  # written, but not understood

    @property
    def mended(self) -> str:
        """The text as the server takes it. Every line stays where it was."""
        parts, reached = [], 0
        for start, end, new in sorted(self.mends):
            parts += [self.text[reached:start], new]
            reached = end
        return "".join(parts) + self.text[reached:]

    @cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.text)]

    def remark_at(self, offset: int, cause: str, remedy: str) -> Remark:
        return Remark(cause, remedy, str(self.path), bisect_left(self._line_ends, offset) + 1)

    def remark(self, key: Key, cause: str, remedy: str) -> Remark:
        """Makes a remark on the line of `key`, or of the nearest block around it."""
        while key and key not in self.places:
            key = key[:-1]
        if not key:
            return Remark(cause, remedy, str(self.path))
        return self.remark_at(self.places[key].start, cause, remedy)

    def spelt(self, *key: str | int) -> str:
        """Returns a scalar field as the file spells it."""
        name = next(part for part in reversed(key) if isinstance(part, str))
        item = self.places[key]
        return f"{name}: {self.text[item.start : item.end]}"

    def is_sure(self, *key: str | int) -> bool:
        """Says whether all under `key` was understood.

        Checking what was not would make one mistake look like several.
        """
        return not any(each[: len(key)] == key for each in self.unread)


def read_as_saved(path: Path) -> str:
    """Reads a file with its byte order mark, which a server stops at and a diff must remove."""
    content = read_bytes(path, LARGEST)
    mark = BOM if content.startswith(BOM_UTF8) else ""
    return mark + decode(content, path)


def as_error(mistake: Problem) -> BadInput:
    return BadInput(str(mistake).removesuffix(mistake.remedy).rstrip(), mistake.remedy)


def refuse(mistakes: Sequence[Problem], whose: str = "the model") -> None:
    if len(mistakes) == 1:
        raise as_error(mistakes[0])
    if mistakes:
        lines = [f"{whose} has {len(mistakes)} mistakes.", *map(str, mistakes[:MOST_SHOWN])]
        raise BadInput("\n".join(lines), "Mend them, and try again.")
