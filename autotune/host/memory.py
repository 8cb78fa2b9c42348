"""A server's memory: how much it has, and how much it may have."""

import re
from collections.abc import Sequence
from time import monotonic

import psutil

from autotune.host.cgroup import memory_headrooms
from autotune.host.root import Host, read_or_empty

SAFE_SHARE = 0.8
ROLLUP_SHARE = 0.02


def safe_limit(host: Host) -> int:
    """Leaves the neighbours a margin of what is free now, on the machine and in our cgroup."""
    return int(SAFE_SHARE * min([psutil.virtual_memory().available, *memory_headrooms(host)]))


def oom_kills() -> int:
    count = re.search(r"^oom_kill (\d+)", read_or_empty("/proc/vmstat"), re.MULTILINE)
    return int(count[1]) if count else 0


def _bytes(text: str, field: str) -> int:
    kibibytes = re.search(rf"^{field}:\s*(\d+) kB", text, re.MULTILINE)
    return 1024 * int(kibibytes[1]) if kibibytes else 0


def _rollup(pids: Sequence[int], field: str) -> int:
    return sum(_bytes(read_or_empty(f"/proc/{pid}/smaps_rollup"), field) for pid in pids)


def huge_page_bytes(pids: Sequence[int]) -> int:
    return _rollup(pids, "AnonHugePages")


class PeakMemory:
    def __init__(self) -> None:
        self.bytes = 0
        self._next_rollup = 0.0

    def sample(self, pids: Sequence[int]) -> None:
        statuses = [read_or_empty(f"/proc/{pid}/status") for pid in pids]
        # The kernel's own high-water mark catches a spike between two samples.
        self.bytes = max([self.bytes, *(_bytes(status, "VmHWM") for status in statuses)])
        resident = sum(_bytes(status, "VmRSS") for status in statuses)
        # Forked workers share pages, which that sum counts once for each. Sharing them out walks
        # the server's page tables, so it gets only a small part of the time.
        if len(pids) > 1 and resident > self.bytes and (now := monotonic()) >= self._next_rollup:
            self.bytes = max(self.bytes, _rollup(pids, "Pss") or resident)
            self._next_rollup = now + (monotonic() - now) / ROLLUP_SHARE
