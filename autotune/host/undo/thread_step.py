"""The journal's step that gives a running server's threads their schedules back."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from autotune.host.machine.host_slices import hosts_slices
from autotune.host.machine.processes import ProcessStatus, status_of
from autotune.host.machine.scheduling import (
    Schedule,
    schedule_of,
    set_if_ordinary,
    usual_schedule,
)
from autotune.host.machine.threads import (
    Thread,
    ancestors_of,
    every_process,
    living_tree,
    name_of,
    threads_in,
    wait_for_births,
)
from autotune.host.undo.orphans import cgroup_of, is_adopted, is_in_new_session, is_in_session_of

CHASE_S = 10.0  # after threads that hand our values on faster than we take them back
_CLEAN_LOOKS = 2  # since a listing may skip a thread while another ends
_DOUBTFUL_LOOKS = 20  # in which no thread had our values, but some ended unread


@dataclass(frozen=True)
class RestoreThreads:
    """A step that takes our policy and slice off a server's threads, and off their offspring."""

    pid: int
    started: int
    mark: str  # a later step with the same mark lists more threads, and replaces this one
    since: int  # clock ticks after boot
    policy: int | None  # what we set, or None where we set nothing
    slice_ns: int | None
    hosts_slices: list[int]
    cgroup: str
    processes: list[list[int]]  # each is a pid, a start and a session
    threads: list[list[int]]  # each is a Thread and then its Schedule, with 0 for the host's slice
    names: dict[str, str]  # by a thread's id, unless all have one schedule

    def originals(self) -> dict[Thread, Schedule]:
        return {Thread(*row[:3]): Schedule(*row[3:]) for row in self.threads}

    def has_processes(self, root: Path) -> bool:
        """Returns whether any process is left that it would restore."""
        return bool(WayBack(self, root).processes())

    def undo(self, root: Path) -> str | None:
        """Restores the threads, and returns what went wrong, if anything.

        A thread may make another before it is reached, so it looks until it finds no more.
        """
        way_back = WayBack(self, root)
        deadline = time.monotonic() + CHASE_S
        clean = doubtful = 0
        while clean < _CLEAN_LOOKS and doubtful < _DOUBTFUL_LOOKS:
            restored, some_ended = way_back.restore_unseen()
            if restored and time.monotonic() > deadline:
                return f"new threads of process {self.pid} keep inheriting our schedule"
            wait_for_births(restored)
            clean = 0 if restored or some_ended else clean + 1
            doubtful = 0 if restored else doubtful + 1
        return way_back.failure


class WayBack:
    """Works out what each thread would have without a step's change, and gives it that."""

    def __init__(self, step: RestoreThreads, root: Path) -> None:
        self.failure: str | None = None
        self._step = step
        self._hosts = hosts_slices(root) | set(step.hosts_slices)
        self._originals = step.originals()
        self._members = {pid: started for pid, started, _ in step.processes}
        self._inherited: dict[tuple[int, str], Schedule] = {}
        self._seen: set[Thread] = set()

    def original(self, thread: Thread, now: Schedule) -> Schedule:
        """Returns `now` without our values. What the server has set meanwhile stays."""
        before = self._before(thread)
        own = now if now.slice_ns == before.slice_ns else now.without(self._hosts)
        if not (now.is_ordinary and before.is_ordinary):
            return own
        return Schedule(
            before.policy if now.policy == self._step.policy else own.policy,
            before.slice_ns if self._is_our_slice(now) else own.slice_ns,
        )

    def restore_unseen(self) -> tuple[list[Thread], bool]:
        """Restores the threads that are new to it. Returns those, and whether any ended first."""
        restored, some_ended = [], False
        for pid in self.processes():
            threads = threads_in(pid)
            some_ended |= not threads
            for thread in threads:
                if thread in self._seen:
                    continue
                self._seen.add(thread)
                try:
                    if self._restore(thread):
                        restored.append(thread)
                except ProcessLookupError:
                    some_ended = True
                except OSError as error:
                    self.failure = (
                        f"thread {thread.id} of process {pid} does not have its schedule back: "
                        f"{error.strerror}"
                    )
        return restored, some_ended

    def _restore(self, thread: Thread) -> bool:
        """Takes our values off one thread, and returns whether it now reads otherwise."""
        now = schedule_of(thread.id)
        if not now.is_ordinary or not (self._is_our_slice(now) or now.policy == self._step.policy):
            return False
        original = self.original(thread, now)
        # A slice is written back even if it reads the same, since only that pins or frees it.
        sets_slice = self._is_our_slice(now) and original.slice_ns != self._step.slice_ns
        if not sets_slice and original.policy == now.policy:
            return False
        set_if_ordinary(thread.id, original.policy, original.slice_ns if sets_slice else None)
        return schedule_of(thread.id) != now

    def _is_our_slice(self, now: Schedule) -> bool:
        return self._step.slice_ns in (now.slice_ns, now.without(self._hosts).slice_ns)

    def _before(self, thread: Thread) -> Schedule:
        """Returns a thread's schedule from before the step, or what it would have inherited."""
        if thread in self._originals:
            return self._originals[thread]
        key = (thread.pid, name_of(thread) if self._step.names else "")
        if key not in self._inherited:
            self._inherited[key] = usual_schedule(self._likely_makers(*key))
        return self._inherited[key]

    def _likely_makers(self, pid: int, name: str) -> list[Schedule]:
        """Lists the schedules of a new thread's nearest kin. The kernel does not tell its maker."""
        by_process = defaultdict(list)
        for thread, schedule in self._originals.items():
            if schedule.is_ordinary:
                by_process[thread.pid].append(thread)
        line = (pid, *ancestors_of(pid), self._step.pid)
        nearest = next((by_process[each] for each in line if each in by_process), [])
        namesakes = [thread for thread in nearest if self._step.names.get(str(thread.id)) == name]
        return [self._originals[thread] for thread in namesakes or nearest]

    def processes(self) -> set[int]:
        """Finds the server's processes anew, with those that have lost their parents."""
        statuses = every_process()
        tree = living_tree(self._members, statuses)
        self._members |= {pid: statuses[pid].started for pid in tree}
        self._members |= {pid: statuses[pid].started for pid in self._orphans(statuses, tree)}
        return living_tree(self._members, statuses)

    def _orphans(self, statuses: Mapping[int, ProcessStatus], tree: set[int]) -> Iterator[int]:
        step = self._step
        sessions = {session for _, _, session in step.processes}
        led_by_server = sessions & {pid for pid, _, _ in step.processes}
        for pid in statuses.keys() - tree:
            if statuses[pid].started < step.since or not (status := status_of(pid)):
                continue
            if is_in_session_of(status, led_by_server, statuses, step.since):
                yield pid
            elif self._bears_our_values(pid) and cgroup_of(pid) == step.cgroup:
                # Once the server has gone, a new session in its cgroup is its successor's.
                is_daemon = step.pid in tree and is_in_new_session(status, statuses, step.since)
                is_near = is_daemon or is_in_session_of(status, sessions, statuses, step.since)
                if is_near and is_adopted(pid, status):
                    yield pid

    def _bears_our_values(self, pid: int) -> bool:
        """Returns whether a process has what we set, unless any stranger would have it too."""
        step = self._step
        if step.policy in (None, os.SCHED_OTHER) and not step.slice_ns:
            return False
        try:
            now = schedule_of(pid)
        except OSError:
            return False
        has_slice = step.slice_ns is None or self._is_our_slice(now)
        if step.slice_ns and step.slice_ns not in self._hosts:
            return has_slice  # such a slice is sign enough, and it outlasts a change of policy
        return has_slice and step.policy in (None, now.policy)
