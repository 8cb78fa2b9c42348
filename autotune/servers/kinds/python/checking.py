"""Imports the user's entry in their interpreter, for `doctor` and a dry run."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from autotune.errors import BadInput, CodeFailed
from autotune.host.process.spawn import account, command_line, environment, write_files
from autotune.launch import Launch, Symbol
from autotune.servers.causes import Cause, log_tail
from autotune.units import format_duration

IMPORT_TIMEOUT_S = 120


def run_check(launch: Launch, explain: Callable[[str], Cause | None]) -> None:
    """Runs a worker that only checks, and raises what it found. `explain` reads its log."""
    with tempfile.TemporaryDirectory() as folder:
        found, log = Path(folder, "found"), Path(folder, "log")
        _run(launch, Path(folder), found, log)
        if not found.stat().st_size:
            cause = explain(log_tail(log)) or Cause("it printed nothing")
            raise BadInput(f"The interpreter ended early: {cause.text}.", cause.remedy)
        if failure := json.loads(found.read_text()):
            raise CodeFailed(*failure)


def _run(launch: Launch, folder: Path, found: Path, log: Path) -> None:
    process, symbols = launch.processes[0], {Symbol.FILES: str(folder)}
    user = account(process)
    with found.open("wb") as stdout, log.open("wb") as stderr:
        write_files(folder, launch, user)
        child = subprocess.Popen(
            command_line(process, symbols),
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env=environment(process, symbols),
            cwd=process.directory,
            user=user.uid if user else None,
            group=user.gid if user else None,
            extra_groups=user.groups if user else None,
            start_new_session=True,
        )
    try:
        child.wait(IMPORT_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise BadInput(
            f"Importing the entry took over {format_duration(IMPORT_TIMEOUT_S)}.",
            'Put what the module runs as a program under `if __name__ == "__main__":`.',
        ) from None
    finally:
        with suppress(ProcessLookupError):  # with whatever the import has started
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
