"""A trial's server while it runs: all of its replicas, as one."""

import math
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from autotune.errors import Problem, Voided
from autotune.host.machine.cpu_time import CpuCounters, cpu_seconds
from autotune.host.machine.gpus import GpuWatch
from autotune.host.machine.listener import listeners, sockets_of
from autotune.host.machine.memory import PeakMemory, huge_page_bytes, oom_kills, safe_limit
from autotune.host.machine.processes import Family
from autotune.host.process.child import Child, Spent
from autotune.host.process.short_log import end_log
from autotune.host.process.strays import strays_of
from autotune.host.process.trial_threads import TrialThreads
from autotune.host.root import Host, read_or_empty
from autotune.knobs import Settings, Value
from autotune.launch import Symbol
from autotune.measurement import Activity, Disturbance, ServerUsage
from autotune.units import format_size

WATCH_EVERY_S = 0.1
_LOG_TAIL_BYTES = 32768


class Running:
    """A trial's running server, which a thread watches and kills if it passes a memory limit."""

    def __init__(
        self,
        host: Host,
        children: Sequence[Child],
        family: Family,
        memory_limit: int | None,
        gpu_memory_limit: int | None = None,
    ) -> None:
        self.addresses = [child.address for child in children]
        self.pipes: list[tuple[IO[bytes], IO[bytes]]] = [
            (child.popen.stdin, child.popen.stdout)
            for child in children
            if child.process.address is Symbol.PIPE and child.popen.stdin and child.popen.stdout
        ]
        self.outputs = [Path(child.symbols[Symbol.OUTPUT]) for child in children if child.timed]
        self._children, self._family = children, family
        self.threads = TrialThreads(self._members, is_job=bool(self.outputs))
        self._dead: Child | None = None
        processes, ours = [child.process for child in children], os.sched_getaffinity(0)
        self._cpu = CpuCounters(host, frozenset().union(*(p.cpus or ours for p in processes)))
        self._limit = memory_limit or safe_limit(host)
        self._limit_name = "the memory limit" if memory_limit else "the default memory limit"
        self._peak = PeakMemory()
        chosen = dict.fromkeys(uuid for process in processes for uuid in process.gpus or ())
        self._gpu = GpuWatch(None if any(p.gpus is None for p in processes) else list(chosen))
        self._gpu_limit = gpu_memory_limit
        self._oom_kills = oom_kills()
        self.deadline = math.inf  # on the monotonic clock, when it is killed
        self.out_of_time = False
        self.is_spoiled: Callable[[], bool] = lambda: False  # if so it is killed, to end the run
        self._mutex = threading.Lock()
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    @property
    def address(self) -> str:
        return self.addresses[0]

    @property
    def out_of_memory(self) -> bool:
        return self._peak.bytes > self._limit or self._killed_by_kernel()

    @property
    def over_gpu_limit(self) -> bool:
        return self._gpu_limit is not None and (self._gpu.peak_bytes or 0) > self._gpu_limit

    @property
    def gpu_caveat(self) -> str | None:
        return self._gpu.caveat

    def death(self) -> str | None:
        """Returns how the server died, or None if it lives.

        One replica's death is the whole server's.
        """
        if self.out_of_time:
            return "ran out of time"
        if self._peak.bytes > self._limit:
            return f"went over {self._limit_name} of {format_size(self._limit)}"
        if self._gpu_limit and self.over_gpu_limit:
            return f"went over the GPU memory limit of {format_size(self._gpu_limit)}"
        if self._killed_by_kernel():
            return "ran out of memory, and was killed by the kernel"
        dead = self._first_dead()
        if dead is None:
            return None
        code = dead.exit_code() or 0
        which = f" in replica {self._children.index(dead)}" if len(self._children) > 1 else ""
        if code >= 0:
            return f"exited with code {code}{which}"
        with suppress(ValueError):
            return f"was killed by {signal.Signals(-code).name}{which}"
        return f"was killed by signal {-code}{which}"

    def finished(self) -> list[Spent] | None:
        """Returns what each command that runs to completion used, once all have ended well."""
        if any(child.exit_code() != 0 for child in self._children):
            return None
        spent = [child.spent for child in self._children if child.spent]
        with self._mutex:
            self._peak.add_ended([one.peak_memory_bytes for one in spent])
            left_running = cpu_seconds(self._family.members())
        return [replace(one, cpu_s=one.cpu_s + left_running / len(spent)) for one in spent]

    def listening(self) -> bool:
        """Returns whether every replica listens. Raises Voided if a stranger has its address."""
        found = {address: listeners(address) for address in self.addresses if address}
        if not any(found.values()):
            return not found
        try:
            ours = sockets_of(self._members())
        except PermissionError:
            # A setuid server hides its files, and there is no other way to tell.
            return all(found.values())
        for address, sockets in found.items():
            # Again, since ours may just have closed.
            if sockets - ours and (sockets - ours) & listeners(address):
                raise Voided(f"a process that is not the run's server listens on {address}")
        return all(sockets and sockets <= ours for sockets in found.values())

    def counters(self) -> dict[str, float]:
        """Returns the cumulative counters of its CPUs and GPUs, whose increase `usage` takes."""
        with self._mutex:
            family = self._family
            of_cpus = self._cpu.read(family.members(), family.tuner_processes(), family.keepers())
            return of_cpus | self._gpu.counters()

    def usage(
        self, increase: Mapping[str, float], seconds: float
    ) -> tuple[ServerUsage, Disturbance]:
        """Returns what the server used and what disturbed it, as `counters` rose by `increase`."""
        usage = replace(
            self.memory_usage(),
            cpu_s=max(0.0, increase.get("server_cpu_s", 0.0)),
            context_switches=round(increase.get("context_switches", 0)),
            gpu_load=self.gpu_load(increase),
            activity=self.activity(increase, seconds),
        )
        return usage, self._cpu.disturbance(increase, seconds)

    def activity(self, increase: Mapping[str, float], seconds: float) -> Activity:
        """Returns how its threads fared, as `counters` rose by `increase`."""
        return self._cpu.activity(increase, seconds)

    def gpu_load(self, increase: Mapping[str, float]) -> float | None:
        """Returns how busy its GPUs were, as `counters` rose by `increase`."""
        return self._gpu.mean_load(increase)

    @property
    def peak_memory_bytes(self) -> int:
        return self._peak.bytes

    def memory_usage(self) -> ServerUsage:
        """Returns the server's memory after one more look, which ends it if it is over a limit."""
        self._check_memory()
        return ServerUsage(
            cpu_s=0.0,
            peak_memory_bytes=self._peak.bytes,
            huge_page_bytes=huge_page_bytes(self._members()),
            gpu_memory_bytes=self._gpu.peak_bytes,
        )

    def missing_preloads(self) -> list[str]:
        """Returns the libraries to preload that the server has not loaded.

        The loader only warns of a library that it cannot load, and goes on without.
        """
        preload = self._children[0].process.preload
        if not preload:
            return []
        maps = "".join(read_or_empty(f"/proc/{pid}/maps") for pid in self._members())
        # The file that is mapped may have a longer version than the name that was asked for.
        return [
            library
            for library in preload
            if "/" + re.sub(r"(?<=\.so).*", "", os.path.basename(library)) not in maps
        ]

    def stray_threads(self) -> str | None:
        """Describes the threads that may run outside their replica's CPUs, if there are any.

        A runtime may pin its own threads, and is then not stopped by the mask it inherited.
        """
        for replica, child in enumerate(self._children):
            cpus = child.process.cpus
            if cpus and (strays := strays_of(self.processes_of(replica), cpus)):
                return strays
        return None

    def processes_of(self, replica: int) -> set[int]:
        """Returns the living processes of one replica."""
        with self._mutex:
            living = set(self._family.members())
            return self._family.of(self._leader(self._children[replica])) & living

    def unlike(self, settings: Settings, baseline: Mapping[str, Value]) -> Problem | None:
        """Says which of the process knobs in `settings` the server does not have, if any."""
        process = self._children[0].process
        if process.tunables and process.preload:
            return Problem("only glibc's malloc can be made to ask for huge pages")
        return self.threads.read_back(settings, baseline)

    def switch_to(self, settings: Settings) -> None:
        """Sets the live process knobs among `settings` on every thread, or raises Infeasible."""
        self.threads.switch_to(settings)

    def _leader(self, child: Child) -> int:
        """Returns the process from which a replica's own descend."""
        return child.pid

    def stop(self) -> None:
        """Ends every process of the server."""
        self._stopping.set()
        self._watcher.join()
        if all(child.process.kill_at_once for child in self._children):
            self._family.kill()
        self._family.end()
        for child in self._children:
            child.close()

    def wait_for_gpu_memory(self) -> None:
        """Waits, once it has been stopped, until its GPUs have their memory back."""
        self._gpu.wait_until_freed()

    def _members(self) -> list[int]:
        with self._mutex:
            return self._family.members()

    def _first_dead(self) -> Child | None:
        if self._dead is not None:
            return self._dead
        for child in self._children:
            code = child.exit_code()
            if code is not None and not (child.timed and code == 0):
                self._dead = child
                if child is not self._children[0]:
                    _copy_log_tail(child.log, self._children[0].log)
                break
        return self._dead

    def _killed_by_kernel(self) -> bool:
        killed = (-signal.SIGKILL, 128 + signal.SIGKILL)  # as we see it, and as a wrapper says it
        codes = (child.exit_code() for child in self._children)
        return any(code in killed for code in codes) and oom_kills() > self._oom_kills

    def _check_memory(self) -> None:
        with self._mutex:
            members = self._family.members()
            self._peak.sample(members)
            self._gpu.sample(members)
            if self._peak.bytes > self._limit or self.over_gpu_limit:
                self._family.kill()

    def _watch(self) -> None:
        while not self._stopping.wait(WATCH_EVERY_S):
            self._check_memory()
            if time.monotonic() > self.deadline:
                with self._mutex:
                    self.out_of_time = True
                    self._family.kill()
            elif self.is_spoiled():
                with self._mutex:
                    self._family.kill()


def _copy_log_tail(own_log: Path, first_log: Path) -> None:
    """Appends the end of a replica's log to the first replica's.

    The first replica's log is the one that messages name, and in which a cause is sought.
    """
    with suppress(OSError), own_log.open("rb") as own:
        own.seek(max(0, own_log.stat().st_size - _LOG_TAIL_BYTES))
        title = b"\n--- The end of %s ---\n" % os.fsencode(own_log.name)
        end_log(first_log, title + own.read())
