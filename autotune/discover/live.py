"""The servers that run beside a study. A busy one disturbs it, and is disturbed by it."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from autotune.choices import ANY_OTHER_KIND
from autotune.errors import BadInput, Problem
from autotune.files.server_section import ServerSpec
from autotune.host.machine.cpu_time import CpuCounters
from autotune.host.machine.processes import MARK_VARIABLE, every_pid, status_of
from autotune.host.root import Host
from autotune.servers.catalog import kind_by_name, kind_named
from autotune.servers.live.process import (
    argv_of,
    env_of,
    family_of,
    listening,
    parents,
    program_index,
)

LOOK_S = 0.5
BUSY_CPUS = 0.03
# An idle batch thread wakes every millisecond, and a large server has dozens. This much of the
# time after each waking is taken for polling.
POLL_S = 10e-6
_ROOT_VARIABLE = "AUTOTUNE_HOST_ROOT"


@dataclass(frozen=True)
class Live:
    pid: int
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"

    @property
    def advice(self) -> str:
        return f"To start from its settings: `autotune init --from-pid {self.pid} -o study.yaml`."


def find_live(host: Host, command: Sequence[str] = ()) -> list[Live]:
    """Finds the servers that a kind knows by name, and any that `command` would have started."""
    lead = takewhile(lambda word: not word.startswith("--") and "{" not in word, command)
    program, found = list(map(os.path.basename, lead)), {}
    for pid in every_pid():
        argv = argv_of(pid)
        if kind := kind_by_name(argv):
            found[pid] = Live(pid, kind, kind_named(kind).title)
        elif argv and program and _starts_with(argv, program) and _listens(pid):
            found[pid] = Live(pid, ANY_OTHER_KIND, os.path.basename(argv[program_index(argv)]))
    return [live for pid, live in found.items() if _is_of_concern(pid, host, found)]


def _starts_with(argv: Sequence[str], program: list[str]) -> bool:
    starts = (argv[at : at + len(program)] for at in (0, program_index(argv)))
    return any(list(map(os.path.basename, start)) == program for start in starts)


def _listens(pid: int) -> bool:
    try:
        return bool(listening([pid]))
    except PermissionError:
        return False


def _is_of_concern(pid: int, host: Host, found: dict[int, Live]) -> bool:
    """Says whether a process is a live server in its own right.

    A trial is not, nor is a part of another that was found, or a process of another host root.
    """
    root, elder = None, pid
    while status := status_of(elder):
        with suppress(OSError):
            env = env_of(elder)
            if MARK_VARIABLE in env:
                return False
            root = root or env.get(_ROOT_VARIABLE)
        if (elder := status.parent) in found:
            return False
    return not root or os.path.realpath(root) == str(host.root)


def point_to_init(host: Host) -> str | None:
    found = find_live(host)
    return f"{found[0]} is running. {found[0].advice}" if found else None


def cpus_at_work(host: Host, found: Sequence[Live]) -> list[float]:
    parent_of = parents()
    watched = [(CpuCounters(host, frozenset()), family_of(one.pid, parent_of)) for one in found]
    before = [counters.read(family, ()) for counters, family in watched]
    began = time.monotonic()
    time.sleep(LOOK_S)
    after = [counters.read(family, ()) for counters, family in watched]
    seconds = time.monotonic() - began

    def work(reading: dict[str, float]) -> float:
        return reading["server_cpu_s"] - POLL_S * reading["context_switches"]

    return [(work(end) - work(start)) / seconds for start, end in zip(before, after, strict=True)]


def check_live(host: Host, spec: ServerSpec, beside_live: bool) -> list[Problem]:
    """Warns of each live server, and refuses to work beside a busy one unless `beside_live`."""
    if not (found := find_live(host, spec.command)):
        return []
    problems = []
    for live, cpus in zip(found, cpus_at_work(host, found), strict=True):
        if cpus < BUSY_CPUS:
            cause = f"{live} is running, and idle. If it gets requests, each will slow the other."
            is_demo = spec.model and spec.model.startswith("demo:")
            problems.append(Problem(cause, live.advice if is_demo else ""))
            continue
        cause = (
            f"{live} is busy, with {cpus:.0%} of a CPU. A study would slow its clients, and its "
            "work would spoil the study's figures."
        )
        if not beside_live:
            raise BadInput(cause, "Drain it or stop it first, or add --beside-live.")
        problems.append(Problem(cause, "Keep the study off its CPUs with --server-cpus."))
    return problems
