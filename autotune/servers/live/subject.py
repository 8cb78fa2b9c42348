"""The running server that `init` reads."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from autotune.host.machine.container_facts import ContainerFacts
from autotune.host.machine.processes import status_of
from autotune.host.root import read_or_empty
from autotune.servers.live.process import program_index


@dataclass(frozen=True)
class Subject:
    """A running server, and where the files that it names are on this host."""

    label: str  # how the user named it
    kind: str
    family: list[int]  # the server, then what it started
    argv: list[str]
    env: dict[str, str]
    cwd: str
    container: ContainerFacts | None = None

    @property
    def pid(self) -> int:
        return self.family[0]

    @property
    def program(self) -> str:
        return self.argv[program_index(self.argv)]

    @property
    def executable(self) -> str:
        return os.path.realpath(f"/proc/{self.pid}/exe")

    @property
    def arguments(self) -> list[str]:
        return self.argv[program_index(self.argv) + 1 :]

    def absolute(self, path: str) -> str:
        """Makes a path absolute, as the server sees it."""
        return path if "://" in path else os.path.normpath(os.path.join(self.cwd, path))

    def on_host(self, path: str) -> str | None:
        """Finds one of the server's paths on the host. None for what only its image holds."""
        path = self.absolute(path)
        if not self.container or "://" in path:
            return path
        mounted = any(Path(path).is_relative_to(m.target) for m in self.container.spec.mounts)
        with suppress(OSError):
            if mounted or os.path.samefile(path, self.through_proc(path)):
                return self.container.spec.on_host(path)
        return None

    def through_proc(self, path: str) -> str:
        return f"/proc/{self.pid}/root{self.absolute(path)}"

    def readable(self, path: str) -> str:
        return self.on_host(path) or self.through_proc(path)

    def text_of(self, path: str) -> str:
        """Reads one of the server's files. It is empty if there is none."""
        place = Path(self.readable(path))
        with suppress(OSError, ValueError):
            if place.is_file():
                return place.read_text(errors="replace")
        return ""

    def changed_since_start(self, path: str) -> bool:
        status, uptime = status_of(self.pid), read_or_empty("/proc/uptime").split()
        with suppress(OSError):
            if status and uptime:
                age = float(uptime[0]) - status.started / os.sysconf("SC_CLK_TCK")
                return time.time() - os.stat(path).st_mtime < age - 2
        return False
