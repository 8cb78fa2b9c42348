"""A trial's server while it runs."""

import os
import re
import secrets
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from autotune.errors import BadInput, Voided
from autotune.host.cpu_time import CpuCounters
from autotune.host.journal import EndProcess, RemoveFolder, Step
from autotune.host.listener import LOOPBACK, free_port, listeners, sockets_of
from autotune.host.memory import PeakMemory, huge_page_bytes, oom_kills, safe_limit
from autotune.host.processes import MARK_VARIABLE, Family, started_at
from autotune.host.root import Host, read_or_empty
from autotune.host.spawn import Account, account, command_line, environment
from autotune.launch import Launch, Process, Symbol
from autotune.measurement import Disturbance, ServerUsage
from autotune.units import format_size

WATCH_EVERY_S = 0.1
_MOST_TEMP_PATH = 60  # a socket's whole path must fit in 107 bytes
# The server waits here until its pid is in the journal. If the tuner dies first, it never starts.
# The words after this are arguments, which the shell passes on and never reads as code.
_GATE = ("/bin/sh", "-c", 'read -r _ && exec "$@" </dev/null', "autotune")


class Running:
    def __init__(
        self,
        host: Host,
        process: Process,
        child: "subprocess.Popen[bytes]",
        family: Family,
        address: str,
        memory_limit: int | None,
    ) -> None:
        self.address = address
        self._process, self._child, self._family = process, child, family
        self._cpu = CpuCounters(host, process.cpus or frozenset(os.sched_getaffinity(0)))
        self._limit = memory_limit or safe_limit(host)
        self._limit_name = "the memory limit" if memory_limit else "the default memory limit"
        self._peak = PeakMemory()
        self._oom_kills = oom_kills()
        self._mutex = threading.Lock()
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch_memory, daemon=True)
        self._watcher.start()

    @property
    def out_of_memory(self) -> bool:
        return self._peak.bytes > self._limit or self._killed_by_kernel()

    def death(self) -> str | None:
        if self._peak.bytes > self._limit:
            return f"went over {self._limit_name} of {format_size(self._limit)}"
        if self._killed_by_kernel():
            return "ran out of memory, and was killed by the kernel"
        code = self._exit_code()
        if code is None or code >= 0:
            return None if code is None else f"exited with code {code}"
        with suppress(ValueError):
            return f"was killed by {signal.Signals(-code).name}"
        return f"was killed by signal {-code}"

    def listening(self) -> bool:
        found = listeners(self.address)
        if not found:
            return False
        try:
            strangers = found - sockets_of(self._members())
        except PermissionError:
            return True  # a setuid server hides its files, and there is no other way to tell
        if strangers & listeners(self.address):  # again, since ours may just have closed
            raise Voided(f"a process that is not the trial's server listens on {self.address}")
        return not strangers

    def counters(self) -> dict[str, float]:
        with self._mutex:
            return self._cpu.read(self._family.members(), self._family.tuner_processes())

    def usage(
        self, increase: Mapping[str, float], seconds: float
    ) -> tuple[ServerUsage, Disturbance]:
        self._check_memory()
        usage = ServerUsage(
            cpu_s=max(0.0, increase.get("server_cpu_s", 0.0)),
            peak_memory_bytes=self._peak.bytes,
            context_switches=round(increase.get("context_switches", 0)),
            huge_page_bytes=huge_page_bytes(self._members()),
        )
        return usage, self._cpu.disturbance(increase, seconds)

    def missing_preloads(self) -> list[str]:
        """The loader only warns of a library that it cannot load, and goes on without."""
        if not self._process.preload:
            return []
        maps = "".join(read_or_empty(f"/proc/{pid}/maps") for pid in self._members())
        # The file that is mapped may have a longer version than the name that was asked for.
        return [
            library
            for library in self._process.preload
            if "/" + re.sub(r"(?<=\.so).*", "", os.path.basename(library)) not in maps
        ]

    def stop(self) -> None:
        self._stopping.set()
        self._watcher.join()
        self._family.end()
        self._child.poll()

    def _members(self) -> list[int]:
        with self._mutex:
            return self._family.members()

    def _exit_code(self) -> int | None:
        if self._child.returncode is not None:
            return self._child.returncode
        # It is left unreaped, so that its pid names its session until all of that has ended.
        ended = os.waitid(os.P_PID, self._child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended is None:
            return None
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status

    def _killed_by_kernel(self) -> bool:
        killed = (-signal.SIGKILL, 128 + signal.SIGKILL)  # as we see it, and as a wrapper says it
        return self._exit_code() in killed and oom_kills() > self._oom_kills

    def _check_memory(self) -> None:
        with self._mutex:
            self._peak.sample(self._family.members())
            if self._peak.bytes > self._limit:
                self._family.send(signal.SIGKILL)

    def _watch_memory(self) -> None:
        while not self._stopping.wait(WATCH_EVERY_S):
            self._check_memory()


def start_server(
    host: Host,
    launch: Launch,
    log: Path,
    memory_limit: int | None,
    record: Callable[[Iterable[Step]], None],
) -> Running:
    """`record` journals a step before it is taken."""
    (process,) = launch.processes
    user, mark = account(process), secrets.token_hex(8)
    folder = _temp_folder(user) / f"autotune-{mark}"
    record([RemoveFolder(str(folder))])
    _write_files(folder, launch.files, user)
    port, socket = free_port(), folder / "socket"
    symbols = {Symbol.FILES: str(folder), Symbol.SOCKET: str(socket), Symbol.PORT: str(port)}
    if process.directory and not os.path.isdir(process.directory):
        raise BadInput(
            f"The server's folder {process.directory} does not exist.", "Check the path."
        )
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        child = subprocess.Popen(
            [*_GATE, *command_line(process, symbols)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment(process, symbols) | {MARK_VARIABLE: mark},
            cwd=process.directory,
            start_new_session=True,
            user=user.uid if user else None,
            group=user.gid if user else None,
            extra_groups=user.groups if user else None,
        )
    assert child.stdin
    with child.stdin as gate:
        started = started_at(child.pid)
        record([EndProcess(child.pid, started, mark)])
        with suppress(OSError):  # if memory runs out, the kernel picks the trial first
            Path(f"/proc/{child.pid}/oom_score_adj").write_text("1000")
        with suppress(BrokenPipeError):
            gate.write(b"\n")
    address = f"unix:{socket}" if process.address is Symbol.SOCKET else f"{LOOPBACK}:{port}"
    return Running(host, process, child, Family(child.pid, started, mark), address, memory_limit)


def _temp_folder(user: Account | None) -> Path:
    """TMPDIR, unless it would not do in a socket's address, or may be closed to the server."""
    folder = tempfile.gettempdir()
    plain = len(folder) <= _MOST_TEMP_PATH and re.fullmatch(r"[\w/.-]+", folder, re.ASCII)
    return Path(folder if plain and user is None else "/tmp")


def _write_files(folder: Path, files: Mapping[str, str], user: Account | None) -> None:
    folder.mkdir(0o700)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")
    if user:
        for path in (*folder.rglob("*"), folder):
            os.chown(path, user.uid, user.gid)
