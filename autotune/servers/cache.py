"""Folders that are slow to make, so each is made once and kept."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from autotune.errors import BadInput, RunFailed
from autotune.host.permissions.private import open_to_others


def cached(inner: Path, what: str) -> Path:
    """Returns where a folder of the cache is, or will be.

    `what` completes "root will not ... from it".
    """
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    cache = Path(chosen if os.path.isabs(chosen) else os.path.expanduser("~/.cache"))
    if os.geteuid() != 0:
        return cache / "autotune" / inner
    # What is kept here is run as a program, and `sudo` may keep the caller's HOME.
    for base in (cache, Path(os.path.expanduser("~root/.cache"))):
        if not _open_to_others(base / "autotune" / inner):
            return base / "autotune" / inner
    raise BadInput(
        f"Another user can write {cache}, so root will not {what} from it.",
        "Set XDG_CACHE_HOME to a folder that only root can write.",
    )


def _open_to_others(folder: Path) -> bool:
    python = Path(sys.base_prefix).resolve()

    # Thousands of files may be in it, so only the doubtful ones get the check of their whole path.
    def doubtful(path: str) -> bool:
        status = os.lstat(path)
        # A link to the Python that we are already running adds no risk, whoever owns that.
        ours = os.path.islink(path) and Path(path).resolve().is_relative_to(python)
        return bool(status.st_uid or (status.st_mode & 0o022 and not ours))

    inside = (
        os.path.join(top, name) for top, dirs, files in os.walk(folder) for name in dirs + files
    )
    return any(map(open_to_others, (folder, *map(Path, filter(doubtful, inside)))))


def make_once(folder: Path, make: Callable[[Path, int], None]) -> None:
    """Makes a folder unless it exists, so that no one ever sees a part of it.

    `make` fills a draft, which takes the folder's name only when it is whole. It is given the lock,
    to pass to its children: one that outlives us keeps the next one out.
    """
    if folder.is_dir():
        return
    draft = folder.with_name(f".{folder.name}.unfinished")
    try:
        for parent in reversed(folder.parents):
            parent.mkdir(mode=0o755, exist_ok=True)
        with folder.with_name(f".{folder.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if folder.is_dir():
                return
            try:
                shutil.rmtree(draft, ignore_errors=True)
                make(draft, lock.fileno())
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise RunFailed(
            f"Cannot write the cache {folder.parent}: {error.strerror}.",
            "Free some space, or set XDG_CACHE_HOME to another folder.",
        ) from None


def run_step(command: Sequence[str | Path], lock: int | None, seconds: int) -> str | None:
    """Runs a program that fills a draft. Returns why it failed, if it did."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds,
            cwd="/",  # `python -m` would import from the working directory
            umask=0o022,
            pass_fds=[] if lock is None else [lock],
        )
    except subprocess.TimeoutExpired:
        return f"it took over {seconds}s."
    lines = done.stderr.decode(errors="replace").strip().splitlines()
    return (lines[-1] if lines else f"exit code {done.returncode}") if done.returncode else None
