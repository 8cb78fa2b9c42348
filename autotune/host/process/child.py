"""One replica of a trial: its keeper starts first, and the replica once that is in the journal."""

import marshal
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from autotune.host.machine.listener import LOOPBACK
from autotune.host.machine.processes import KEEPER_NAME, MARK_VARIABLE, started_at, status_of
from autotune.host.permissions.sudo import hand_over, make_folder
from autotune.host.process.keeper import PID_BYTES
from autotune.host.process.spawn import account, command_line, environment, names
from autotune.launch import Process, Symbol
from autotune.masking import hidden

# Our package comes last on the path, so that nothing beside it hides the standard library.
_BOOT = "import sys; sys.path += sys.argv[1:2]; import autotune.host.process.keeper as k; k.main()"
_KEEPER = (sys.executable, "-I", "-S", "-c", _BOOT, str(Path(__file__).parents[3]), KEEPER_NAME)
# A shell starts a server, as in an export: it sets PWD, and runs a script that has no #! line.
# The words after this are arguments, which the shell passes on and never reads as code.
_SHELL = ("/bin/sh", "-c", 'exec "$@"', "autotune")
_LONGEST_REPORT = 4096


@dataclass(frozen=True)
class Spent:
    """The resources that a command used until its end, with its descendants that had ended."""

    code: int
    started: float  # by time.monotonic
    ended: float
    cpu_s: float
    peak_memory_bytes: int
    context_switches: int


def _new_log(path: Path) -> BinaryIO:
    """Opens a log that is made anew, so that a link in its place is not written through."""
    make_folder(path.parent)
    path.unlink(missing_ok=True)
    handle = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
    hand_over(path)
    return open(handle, "r+b")


class Child:
    """One replica's keeper, which waits at a gate until `let_through` opens it."""

    def __init__(
        self,
        process: Process,
        symbols: Mapping[Symbol, str],
        mark: str,
        log: Path,
        client: Process | None = None,
    ) -> None:
        """Starts the keeper of `process`, whose output will be in `log`.

        If given, `client` is started in its place, and has an engine start it in a container.
        """
        self.process, self.symbols, self.log = process, symbols, log
        process = client or process
        self.timed = process.address is Symbol.INPUT
        self.spent: Spent | None = None
        piped, user = process.address is Symbol.PIPE, account(process)
        argv = command_line(process, symbols)
        reads_stdin = self.timed and not names(process, Symbol.INPUT)
        writes_stdout = self.timed and not names(process, Symbol.OUTPUT)
        self._job = {
            "argv": argv if self.timed else [*_SHELL, *argv],
            "env": environment(process, symbols) | {MARK_VARIABLE: mark},
            "user": (user.uid, user.gid, user.groups) if user else None,
            "stdin": symbols[Symbol.INPUT] if reads_stdin else None,
            "stdout": symbols[Symbol.OUTPUT] if writes_stdout else None,
            "piped": piped,
            "secrets": hidden(),
            "huge_pages_off": process.traits.huge_pages_off,
            # An engine's client may start helpers that other containers come to rely on.
            "adopts": client is None,
        }
        self._channel, theirs = socket.socketpair()
        with theirs, _new_log(log) as output:
            handles = (theirs.fileno(), output.fileno())
            self.popen = subprocess.Popen(
                [*_KEEPER, *map(str, handles)],
                bufsize=0,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else subprocess.DEVNULL,
                stderr=output,
                pass_fds=handles,
                env=os.environ | {MARK_VARIABLE: mark},
                cwd=process.directory,
                start_new_session=True,
            )
        self.pid, self.started = self.popen.pid, started_at(self.popen.pid)

    @property
    def address(self) -> str:
        """Returns the address that it listens at, which is empty if it does not listen."""
        if self.process.address is Symbol.SOCKET:
            return f"unix:{self.symbols[Symbol.SOCKET]}"
        if self.process.address is Symbol.PORT:
            return f"{self.process.open_at or LOOPBACK}:{self.symbols[Symbol.PORT]}"
        return ""

    def wait_at_gate(self) -> None:
        """Waits until the keeper is ready to start the replica at once."""
        self._channel.recv(1)

    def open_gate(self) -> None:
        """Lets the real program start."""
        with suppress(ConnectionError):
            self._channel.sendall(marshal.dumps(self._job))
            self._channel.shutdown(socket.SHUT_WR)

    def first_process(self) -> tuple[int, int] | None:
        """Waits for the replica to start, and returns its pid and start, unless it has gone."""
        with suppress(ConnectionError):
            pid = int.from_bytes(self._channel.recv(PID_BYTES, socket.MSG_WAITALL), "little")
            if (status := status_of(pid)) and status.parent == self.pid:
                return pid, status.started
        return None

    def turn_back(self) -> None:
        """Closes the gate unopened, so that the keeper ends and nothing starts."""
        self.close()
        self.popen.wait()

    def exit_code(self) -> int | None:
        """Returns the exit code, which is negative for a signal and None while it runs."""
        # The keeper is asked first, since it reports before it ends.
        keepers_code = self._keepers_exit_code()
        if self.spent is None:
            with suppress(OSError, EOFError):  # no report yet, or none to come
                report = self._channel.recv(_LONGEST_REPORT, socket.MSG_DONTWAIT)
                self.spent = Spent(**marshal.loads(report))
        return self.spent.code if self.spent else keepers_code

    def close(self) -> None:
        """Closes the pipes, and reaps the keeper if it has ended."""
        self._channel.close()
        for pipe in filter(None, (self.popen.stdin, self.popen.stdout)):
            pipe.close()
        self.popen.poll()

    def _keepers_exit_code(self) -> int | None:
        if self.popen.returncode is not None:
            return self.popen.returncode
        # It is left unreaped, so that its pid names its session until all of that has ended.
        ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended is None:
            return None
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status


def let_through(children: Sequence[Child]) -> list[tuple[int, int]]:
    """Starts all replicas together, and returns the pid and start of each one's first process."""
    for child in children:
        child.open_gate()
    return [first for child in children if (first := child.first_process())]
