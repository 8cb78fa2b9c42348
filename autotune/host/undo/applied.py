"""The record of an applied profile and the values from before it. The guard never touches it."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from autotune.host.root import Host, as_root_sees
from autotune.host.undo.boot_record import BootRecordFile
from autotune.host.undo.journal import RestoreKnob
from autotune.knobs import Settings


@dataclass(frozen=True)
class Applied:
    """A profile that is applied to the host, with the steps that restore the earlier values."""

    profile: str
    since: str
    settings: Settings
    originals: Settings
    steps: list[RestoreKnob]


def _from_fields(fields: dict[str, Any]) -> Applied:
    fields["steps"] = [RestoreKnob(**step) for step in fields["steps"]]
    return Applied(**fields)


_FILE = BootRecordFile(
    format=1,
    holds="the applied profile's originals",
    if_damaged="Put its values back by hand, then delete it.",
    from_fields=_from_fields,
)


def _path(host: Host) -> Path:
    return host.state_file("applied.json")


def read_applied(host: Host) -> Applied | None:
    """Returns the record of the applied profile, or None if there is none.

    After a reboot there is none: the kernel has started afresh, and the originals are void.
    """
    path = _path(host)
    if not os.path.exists(path):
        path = _path(as_root_sees(host))  # only root can have applied one
    if not os.path.exists(path):
        return None
    return _FILE.read(host, path)


def write_applied(host: Host, applied: Applied | None) -> None:
    """Stores the record of the applied profile, or deletes it if given None."""
    if applied is None:
        _path(host).unlink(missing_ok=True)
        return
    _FILE.write(host, _path(host), asdict(applied))
