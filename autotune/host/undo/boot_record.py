"""Reads and writes a private record of original values, which holds only until the next boot."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from autotune.errors import RunFailed
from autotune.host.permissions.private import replace_private, require_private
from autotune.host.root import Host
from autotune.host.undo.journal import later_format

Record = TypeVar("Record")


@dataclass(frozen=True)
class BootRecordFile(Generic[Record]):
    """One kind of such a record: its format, its words in messages, and how it is rebuilt."""

    format: int
    holds: str
    if_damaged: str  # the remedy
    from_fields: Callable[[dict[str, Any]], Record]

    def read(self, host: Host, path: Path) -> Record | None:
        """Returns the record at `path`, or None if it is gone or is from before a reboot."""
        try:
            require_private(path.parent, self.holds)
            require_private(path, self.holds)
            fields = json.loads(path.read_bytes())
            format = fields.pop("format")
            if format > self.format:
                raise later_format(path, format, self.format)
            if fields.pop("boot_id") != host.boot_id():
                return None
            return self.from_fields(fields)
        except FileNotFoundError:
            return None  # reverted just now
        except (ValueError, KeyError, TypeError, AttributeError):
            cause = f"{path}, which holds {self.holds}, is damaged."
            raise RunFailed(cause, self.if_damaged) from None

    def write(self, host: Host, path: Path, fields: dict[str, Any]) -> None:
        """Stores a record's fields at `path`, marked with the format and with this boot."""
        marked = {"format": self.format, "boot_id": host.boot_id(), **fields}
        replace_private(path, json.dumps(marked, indent=2) + "\n", self.holds)
