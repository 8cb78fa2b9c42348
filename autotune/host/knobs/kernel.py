"""The table of the kernel's knobs. Nothing outside it is ever set."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from autotune.host.knobs.cpu_power import (
    GOVERNOR,
    IDLE_LATENCY,
    IDLE_WORDS,
    NO_LATENCY,
    NO_LIMIT,
    PREFERENCE,
    governors_to_search,
    idle_limits_to_search,
)
from autotune.host.root import Host
from autotune.knobs import Choice, IntRange, Value

SYSCTL = "proc/sys/kernel"
DEBUGFS = "sys/kernel/debug"
_THP = "sys/kernel/mm/transparent_hugepage"
_CPU = "sys/devices/system/cpu"
_CPUFREQ = f"{_CPU}/cpu[0-9]*/cpufreq"
_IDLE_LIMIT = "power/pm_qos_resume_latency_us"
# The kernel frees a governor's tunables when the last CPU leaves it. The driver decides whether
# there is one set of them, or one for each group of CPUs.
_GOVERNOR_TUNABLES = tuple(
    f"{folder}/{governor}/*"
    for folder in (f"{_CPU}/cpufreq", _CPUFREQ)
    for governor in ("ondemand", "conservative", "schedutil")
)
_INT_MAX = 2**31 - 1
_UNSIGNED_MINUS_ONE = str(2**32 - 1)
_SWITCH = Choice((0, 1))
_NO_POWER_DRIVER = "It needs a CPU power driver that offers it, which virtual machines seldom have."


@dataclass(frozen=True)
class KernelKnob:
    """A row of the table: where a kernel setting's files are, and which values it takes."""

    name: str
    accepts: IntRange | Choice
    search: IntRange | Choice
    paths: tuple[str, ...]  # under the host's root; the first that exists is used. May be globs
    help: str
    named_only: bool = False
    optional: bool = False  # as for a Knob
    alias: str | None = None  # another name that users know it by
    needs_restart: bool = False  # a server that is already running does not get the full effect
    also_changes: tuple[str, ...] = ()  # files that the kernel alters with it, to restore after it
    depends_on: tuple[str, ...] = ()  # files that decide which values it takes, to restore first
    # In place of `search`: the values that are worth trying, from the host, a file and its value.
    search_on: Callable[[Host, Path, Value], list[Value]] | None = None
    driver_file: str | None = None  # names the driver that acts on it, or says "none"
    gone_since: tuple[int, int] | None = None  # from this kernel on it is absent, or a dummy
    if_absent: str = ""


def _balancing_to_search(host: Host, file: Path, now: Value) -> list[Value]:
    """Lists off and on, unless pages have nowhere to go, or the host moves them between tiers."""
    has_one_node = not re.search("[,-]", host.read("sys/devices/system/node/has_memory"))
    return [] if has_one_node or now not in _SWITCH.values else list(_SWITCH.values)


# Knobs are written in this order.
KERNEL_KNOBS = (
    KernelKnob(
        "kernel.sched_migration_cost_ns",
        accepts=IntRange(-1, _INT_MAX),
        search=IntRange(100_000, 5_000_000, log=True),
        paths=(f"{SYSCTL}/sched_migration_cost_ns", f"{DEBUGFS}/sched/migration_cost_ns"),
        help="How long after it ran a task counts as cache-hot, and is not moved",
        if_absent="It needs a kernel built with CONFIG_SCHED_DEBUG.",
    ),
    KernelKnob(
        "kernel.sched_nr_migrate",
        accepts=IntRange(0, _INT_MAX),
        search=IntRange(1, 128, log=True),
        paths=(f"{SYSCTL}/sched_nr_migrate", f"{DEBUGFS}/sched/nr_migrate"),
        help="Most tasks moved in one load-balancing pass",
        if_absent="It needs a kernel built with CONFIG_SCHED_DEBUG.",
    ),
    KernelKnob(
        "kernel.sched_cluster",
        accepts=_SWITCH,
        search=_SWITCH,
        paths=(f"{SYSCTL}/sched_cluster",),
        help="Schedule by clusters of cores that share a cache",
        if_absent="Only vendor kernels such as openEuler's have it.",
    ),
    KernelKnob(
        "kernel.sched_child_runs_first",
        accepts=_SWITCH,
        search=_SWITCH,
        paths=(f"{SYSCTL}/sched_child_runs_first",),
        help="Run a new task before its parent",
        gone_since=(6, 6),
        if_absent="Only kernels before 6.6 have it.",
    ),
    KernelKnob(
        "transparent_hugepage_mode",
        accepts=Choice(("always", "madvise", "never")),
        search=Choice(("always", "madvise", "never")),
        paths=(f"{_THP}/enabled",),
        help="Which memory gets transparent huge pages",
        needs_restart=True,
        also_changes=("proc/sys/vm/min_free_kbytes",),
        if_absent="It needs a kernel built with CONFIG_TRANSPARENT_HUGEPAGE.",
    ),
    KernelKnob(
        "kernel.sched_min_granularity_ns",
        alias="kernel.sched_base_slice_ns",
        accepts=IntRange(100_000, 1_000_000_000),
        search=IntRange(500_000, 20_000_000, log=True),
        paths=(
            f"{SYSCTL}/sched_min_granularity_ns",
            f"{DEBUGFS}/sched/min_granularity_ns",
            f"{DEBUGFS}/sched/base_slice_ns",
        ),
        help="The scheduler's slice: the least time that a task runs before it is preempted",
        optional=True,
        if_absent="It needs a kernel built with CONFIG_SCHED_DEBUG.",
    ),
    KernelKnob(
        "kernel.numa_balancing",
        accepts=IntRange(0, 3),
        search=_SWITCH,
        paths=(f"{SYSCTL}/numa_balancing",),
        help="Move pages to the node that uses them",
        optional=True,
        # A task is scanned once in 1 to 60 seconds, and the pages that were moved stay moved.
        needs_restart=True,
        search_on=_balancing_to_search,
        if_absent="It needs a kernel built with CONFIG_NUMA_BALANCING.",
    ),
    KernelKnob(
        "kernel.sched_autogroup_enabled",
        accepts=_SWITCH,
        search=_SWITCH,
        paths=(f"{SYSCTL}/sched_autogroup_enabled",),
        help="Share CPU time between sessions instead of tasks",
        named_only=True,
        if_absent="It needs a kernel built with CONFIG_SCHED_AUTOGROUP.",
    ),
    KernelKnob(
        "transparent_hugepage_defrag",
        accepts=Choice(("always", "defer", "defer+madvise", "madvise", "never")),
        search=Choice(("always", "defer", "defer+madvise", "madvise", "never")),
        paths=(f"{_THP}/defrag",),
        help="Whether a page fault waits for a huge page to be made",
        named_only=True,
        needs_restart=True,
        if_absent="It needs a kernel built with CONFIG_TRANSPARENT_HUGEPAGE.",
    ),
    KernelKnob(
        GOVERNOR,
        accepts=Choice(
            ("performance", "schedutil", "ondemand", "conservative", "powersave", "userspace")
        ),
        search=Choice(("performance", "schedutil")),
        paths=(f"{_CPUFREQ}/scaling_governor",),
        help="How every CPU chooses its frequency",
        optional=True,
        also_changes=(
            f"{_CPUFREQ}/energy_performance_preference",
            f"{_CPUFREQ}/scaling_setspeed",  # the userspace governor's frequency
            *_GOVERNOR_TUNABLES,
        ),
        search_on=lambda host, file, now: governors_to_search(file, now),
        if_absent=_NO_POWER_DRIVER,
    ),
    KernelKnob(
        PREFERENCE,
        accepts=Choice(("performance", "balance_performance", "balance_power", "power")),
        search=Choice(("performance", "balance_performance")),
        paths=(f"{_CPUFREQ}/energy_performance_preference",),
        help="How every CPU weighs speed against energy, where it chooses its own frequency",
        optional=True,
        depends_on=(f"{_CPUFREQ}/scaling_governor",),
        if_absent=_NO_POWER_DRIVER,
    ),
    KernelKnob(
        IDLE_LATENCY,
        accepts=IntRange(NO_LIMIT, _INT_MAX - 1),
        search=Choice((NO_LIMIT, NO_LATENCY)),
        # A limit in /dev/cpu_dma_latency would last only while its writer kept the file open.
        paths=(f"{_CPU}/cpu[0-9]*/{_IDLE_LIMIT}",),
        help="The longest that an idle CPU may take to wake; 0 keeps it awake, and -1 is no limit",
        optional=True,
        search_on=lambda host, file, now: idle_limits_to_search(file, now),
        driver_file=f"{_CPU}/cpuidle/current_driver",
        if_absent=_NO_POWER_DRIVER,
    ),
)
KERNEL_NAMES = frozenset(row.name for row in KERNEL_KNOBS)


def usual_name(name: str) -> str:
    """Returns the table's name for a knob that has two, and any other name as it is."""
    return next((row.name for row in KERNEL_KNOBS if row.alias == name), name)


def word_for(value: Value, path: Path | str) -> str:
    """Returns the text that sets `value` in the file at `path`."""
    return _own_words(path).get(value, str(value))


def value_of(word: str, path: Path) -> Value:
    """Returns the value that `word` stands for in the file at `path`."""
    return next((value for value, own in _own_words(path).items() if own == word), word)


def _own_words(path: Path | str) -> Mapping[Value, str]:
    """Gives the values that a file spells in its own way. debugfs holds only unsigned numbers."""
    if str(path).endswith(_IDLE_LIMIT):
        return IDLE_WORDS
    return {-1: _UNSIGNED_MINUS_ONE} if f"{DEBUGFS}/" in str(path) else {}


def kernel_version(release: str) -> tuple[int, ...]:
    """Returns the major and minor numbers of a release such as `6.1.0-18-amd64`."""
    return tuple(map(int, re.findall(r"\d+", release)[:2]))
