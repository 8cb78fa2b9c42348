"""Counts where the time of the server's CPUs went: to it, us, others, or the hypervisor."""

import math
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from autotune.host.machine.activity import TICK_S, ThreadCounters, fault_counters
from autotune.host.machine.cgroup import cpu_quotas, throttled_seconds
from autotune.host.root import Host, read_or_empty
from autotune.measurement import Activity, Disturbance


def _own_seconds(pid: int) -> float:
    """Returns the CPU time of a process, without its children's.

    It reads the process's CPU clock (as clock_getcpuclockid names it), which is finer than ticks.
    """
    return time.clock_gettime((~pid << 3) | 2)


def _reaped_seconds(pid: int) -> float:
    """Returns the CPU time of a process's children that have ended."""
    times = psutil.Process(pid).cpu_times()
    return float(times.children_user + times.children_system)


def cpu_seconds(pids: Iterable[int], keepers: Iterable[int] = ()) -> float:
    """Returns the CPU time of processes, and of all that they or their keepers have reaped."""
    seconds = 0.0
    for pid in pids:
        with suppress(OSError, psutil.Error):
            seconds += _own_seconds(pid) + _reaped_seconds(pid)
    for pid in keepers:
        with suppress(OSError, psutil.Error):
            seconds += _reaped_seconds(pid)
    return seconds


class CpuCounters:
    """A reader of cumulative CPU figures, of which only the increase means anything."""

    def __init__(self, host: Host, cpus: frozenset[int]) -> None:
        self._host, self._cpus = host, cpus
        quotas = cpu_quotas(host)
        self._limited_groups = set(quotas)
        self._our_quota = min(quotas.values(), default=math.inf)
        self._own_quotas: dict[Path | None, float] = {}  # the tightest on each part of the server
        self._threads = ThreadCounters()
        self._tuner_seconds: dict[int, float] = {}

    def add_quotas_of(self, pid: int) -> None:
        """Adds the quotas of a server that is in another control group than ours."""
        quotas = cpu_quotas(self._host, pid)
        self._limited_groups |= quotas.keys()
        tightest = min(quotas, key=quotas.__getitem__, default=None)
        self._own_quotas[tightest] = quotas[tightest] if tightest else math.inf

    def read(
        self, server: list[int], tuner: Iterable[int], keepers: Iterable[int] = ()
    ) -> dict[str, float]:
        """Returns every counter's present value, given the server's pids and the tuner's."""
        keepers = list(keepers)
        counters = self._machine_counters() | {"server_cpu_s": cpu_seconds(server, keepers)}
        for pid in tuner:
            with suppress(OSError):
                if os.sched_getaffinity(pid) & self._cpus:
                    self._tuner_seconds[pid] = _own_seconds(pid)
        return counters | {
            "tuner_cpu_s": sum(self._tuner_seconds.values()),
            "throttled_s": sum(map(throttled_seconds, self._limited_groups)),
            **self._threads.read(server),
            **fault_counters(server, keepers),
        }

    def _machine_counters(self) -> dict[str, float]:
        # Busy time is sampled at ticks and idle time is measured, so count what is not idle.
        busy, steal = time.monotonic() * len(self._cpus), 0.0
        table = self._host.read("proc/stat") or read_or_empty("/proc/stat")
        for name, *ticks in map(str.split, table.splitlines()):
            if name[:3] == "cpu" and name[3:] and int(name[3:]) in self._cpus:
                idle, iowait, irq, softirq, stolen = (int(count) for count in ticks[3:8])
                busy -= (idle + iowait + irq + softirq + stolen) * TICK_S
                steal += stolen * TICK_S
        return {"busy_s": busy, "steal_s": steal}

    def activity(self, increase: Mapping[str, float], seconds: float) -> Activity:
        """Returns how the server's threads fared while the counters rose by `increase`."""

        def per_second(name: str) -> float:
            return max(0.0, increase.get(name, 0.0)) / seconds if seconds else 0.0

        cpus_busy = per_second("server_cpu_s")
        quota = sum(self._own_quotas.values()) or self._our_quota
        return Activity(
            cpus=len(self._cpus),
            cpu_quota=quota if quota < math.inf else None,
            waiting_threads=per_second("waiting_s"),
            nonstop_threads=per_second("nonstop_s"),
            kernel_share=min(1.0, per_second("kernel_s") / cpus_busy) if cpus_busy else 0.0,
            page_faults_per_s=per_second("page_faults"),
            disk_faults_per_s=per_second("disk_faults"),
            client_share=min(1.0, per_second("tuner_cpu_s") / len(self._cpus)),
        )

    def disturbance(self, increase: Mapping[str, float], seconds: float) -> Disturbance:
        """Returns the shares of the CPUs' time lost while the counters rose by `increase`."""

        def share(spent: float) -> float:
            return min(1.0, max(0.0, spent / (seconds * len(self._cpus)))) if seconds else 0.0

        busy, server, tuner, steal, throttled = (
            increase.get(f"{name}_s", 0.0)
            for name in ("busy", "server_cpu", "tuner_cpu", "steal", "throttled")
        )
        return Disturbance(share(steal), share(throttled), share(busy - server - tuner))
