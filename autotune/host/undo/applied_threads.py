"""The record of the process knobs that are applied to running servers, with a file for each.

They are apart from the host's record, since a server's own user writes them without the lock.
"""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from autotune.host.machine.attached import Attached
from autotune.host.root import Host
from autotune.host.undo.boot_record import BootRecordFile
from autotune.host.undo.thread_step import RestoreThreads
from autotune.knobs import Settings


@dataclass(frozen=True)
class AppliedThreads:
    """A profile that is applied to a server's threads, with the steps that lead back."""

    server: Attached
    name: str  # of its process
    profile: str
    since: str
    settings: Settings
    originals: Settings
    steps: list[RestoreThreads]


def _from_fields(fields: dict[str, Any]) -> AppliedThreads:
    fields["server"] = Attached(**fields["server"])
    fields["steps"] = [RestoreThreads(**step) for step in fields["steps"]]
    return AppliedThreads(**fields)


_FILE = BootRecordFile(
    format=1,
    holds="a running server's originals",
    if_damaged="Delete it. The server gets its own settings back when it is restarted.",
    from_fields=_from_fields,
)


def _folder(host: Host) -> Path:
    return host.state_file("applied-threads")


def _path(host: Host, server: Attached) -> Path:
    return _folder(host) / f"{server.pid}-{server.started}.json"


def read_applied_threads(host: Host) -> list[AppliedThreads]:
    """Returns the records in a state folder, but for those from before a reboot."""
    if not os.access(_folder(host), os.R_OK):
        return []
    records = (_FILE.read(host, path) for path in sorted(_folder(host).glob("*.json")))
    return [record for record in records if record]


def write_applied_threads(host: Host, applied: AppliedThreads) -> None:
    _FILE.write(host, _path(host, applied.server), asdict(applied))


def forget_applied_threads(host: Host, server: Attached) -> None:
    _path(host, server).unlink(missing_ok=True)
