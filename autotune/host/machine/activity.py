"""Counts what a server's threads met: waits for a CPU, work without a pause, and page faults."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from autotune.host.root import read_or_empty

TICK_S = 1 / os.sysconf("SC_CLK_TCK")
NONSTOP_SHARE = 0.85  # of the time, running or ready to run
# The fields of a `stat` file, counted from the one after the name: a process's own, and then that
# of the children that it has reaped.
_FIELDS = {"page_faults": (7, 8), "disk_faults": (9, 10), "kernel_s": (12, 14)}


class _Schedule(NamedTuple):
    """A thread's `schedstat`."""

    running_ns: int = 0
    waiting_ns: int = 0
    switches: int = 0


class ThreadCounters:
    """Keeps running totals over a server's threads, since the kernel forgets one that ends."""

    def __init__(self) -> None:
        self._last: dict[str, _Schedule] = {}
        self._read_at = time.monotonic()
        self._totals = {"context_switches": 0.0, "waiting_s": 0.0, "nonstop_s": 0.0}

    def read(self, pids: Iterable[int]) -> dict[str, float]:
        """Adds what each thread did since the last reading, and returns the totals."""
        schedules, now = dict(_schedules(pids)), time.monotonic()
        seconds = now - self._read_at
        for thread, after in schedules.items():
            before = self._last.get(thread, _Schedule())
            running_ns, waiting_ns, switches = (
                max(0, new - old) for new, old in zip(after, before, strict=True)
            )
            self._totals["context_switches"] += switches
            self._totals["waiting_s"] += waiting_ns / 1e9
            if (running_ns + waiting_ns) / 1e9 > NONSTOP_SHARE * seconds:
                self._totals["nonstop_s"] += seconds
        self._last, self._read_at = schedules, now
        return dict(self._totals)


def _schedules(pids: Iterable[int]) -> Iterator[tuple[str, _Schedule]]:
    for pid in pids:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                if fields := read_or_empty(f"/proc/{pid}/task/{thread}/schedstat").split():
                    yield thread, _Schedule(*map(int, fields[:3]))


def fault_counters(pids: Iterable[int], keepers: Iterable[int]) -> dict[str, float]:
    """Returns the page faults and kernel time of processes, and of all that was reaped for them."""
    totals = dict.fromkeys(_FIELDS, 0.0)
    for pid, is_keeper in (dict.fromkeys(keepers, True) | dict.fromkeys(pids, False)).items():
        if fields := read_or_empty(f"/proc/{pid}/stat").rpartition(")")[2].split():
            for name, (own, reaped) in _FIELDS.items():
                totals[name] += int(fields[reaped]) + (0 if is_keeper else int(fields[own]))
    totals["kernel_s"] *= TICK_S
    return totals
