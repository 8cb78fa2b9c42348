"""Files that are acted on without asking, and that no other user may therefore write."""

import os
import stat
import tempfile
from pathlib import Path

from autotune.errors import BadInput


def open_to_others(path: Path) -> Path | None:
    """The part of `path` through which another user could change or replace it, if any."""
    if os.geteuid() != 0:
        # Where ordinary users keep their files is their choice. They only act on no one else's.
        return path if path.exists() and path.stat().st_uid not in (0, os.geteuid()) else None
    for whole in (Path(os.path.abspath(path)), Path(os.path.realpath(path))):
        for part in (whole, *whole.parents):
            if not os.path.lexists(part):
                continue
            status = part.lstat()
            writable = status.st_mode & (stat.S_IWOTH | (stat.S_IWGRP if status.st_gid else 0))
            # In a sticky folder such as /tmp, others cannot replace what is ours.
            sticky = part != whole and status.st_mode & stat.S_ISVTX
            if writable and not sticky and not stat.S_ISLNK(status.st_mode):
                return part
            if status.st_uid != 0:
                return part
    return None


def require_private(path: Path, what: str) -> None:
    if weak := open_to_others(path):
        raise BadInput(
            f"Another user can write {weak}, so it is no safe place for {what}.",
            "Check what it holds, then make it yours alone (chown, chmod go-w), "
            "or use another folder.",
        )


def private_folder(path: Path, what: str) -> Path:
    for folder in (*reversed(path.parents), path):
        if not folder.is_dir():
            folder.mkdir(0o755, exist_ok=True)  # mkdir(parents=True) would leave it to the umask
    require_private(path, what)
    return path


def replace_file(path: Path, text: str, mode: int = 0o644) -> None:
    """Whole or not at all, also on a full disk or a loss of power."""
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(handle, "w", encoding="utf-8", errors="surrogateescape") as file:
            os.fchmod(handle, mode)
            file.write(text)
            file.flush()
            os.fsync(handle)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
