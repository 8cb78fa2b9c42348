"""Starts the client processes of one run, shares the load among them and hears their reports."""

import os
import pickle
import resource
import select
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn, Protocol, cast

from autotune.errors import RunFailed
from autotune.load.client import messages
from autotune.load.client.messages import Ask, Job, Pace, Report
from autotune.load.client.stamps import distinct_requests
from autotune.load.drive.client_limits import exhausted, most_open_files

_ANSWER_TIMEOUT_S = 60
# Our own import path is handed over, so that nothing in the working directory is imported.
_BOOT = "import sys; sys.path = sys.argv[1:]; from autotune.load.client.sender import main; main()"


class ClientEnded(RunFailed):
    """A client process ended before its load did."""


class SenderHandle(Protocol):
    """Carries messages to one process that sends requests, and its reports back."""

    def tell(self, message: object) -> None: ...

    def hear(self) -> Report: ...

    def close(self) -> None: ...


class Senders:
    """Directs all the processes that send one load, as if they were one.

    Every message to a sender gets one report back, so a pipe never holds two.
    """

    def __init__(self, job: Job, cpus: frozenset[int] | None, *, first: int, most: int) -> None:
        self.first, self.most = first, most  # how many to begin with, and to grow to
        self.resent = 0  # requests that met a closed connection, and were sent again
        self.out_of_slots = False  # an open loop needed more in flight than it may have
        self.round_trip_s = 0.0  # of a message to them, where they are on another machine
        self._job = job
        self._cpus = cpus
        self._handles: list[SenderHandle] = []

    def __len__(self) -> int:
        return len(self._handles)

    def grow(self, size: int) -> None:
        """Adds senders until there are `size`, and waits until each new one has taken the job."""
        old_size = len(self)
        for _ in range(old_size, size):
            self._handles.append(self._new_handle())
        for number in range(old_size, size):
            # Each sender starts far from the others, so that no two send the same request.
            ahead = number * distinct_requests(self._job.payloads) // self.most
            payload = self._job.first_payload + ahead - 1
            job = self._job._replace(seed=f"{self._job.seed}/{number}", first_payload=payload)
            if job.mix:
                job = job._replace(mix=job.mix._replace(sender=number, senders=self.most))
            self._handles[number].tell(job)
        for handle in self._handles[old_size:]:
            handle.hear()

    def _new_handle(self) -> SenderHandle:
        return _ClientProcess(self._cpus)

    def set_pace(self, whole: Pace) -> list[Report]:
        """Gives each sender its share of the whole load's slots and rate."""
        routes = 1 + len(self._job.other_routes)
        # Slots are dealt to the routes in whole rounds, across the senders.
        slots_in_rounds = whole.slots - whole.slots % routes
        first_slot = 0
        for number, handle in enumerate(self._handles):
            slots = (whole.slots + number) // len(self)
            dealt = range(first_slot, min(first_slot + slots, slots_in_rounds))
            kept = tuple(sum(slot % routes == route for slot in dealt) for route in range(routes))
            first_slot += slots
            pace = Pace(slots=slots, rate=None, until=whole.until, kept=kept)
            if whole.rate:
                pace = pace._replace(
                    rate=whole.rate / len(self),
                    phase=number / whole.rate,
                    turn=whole.turn._replace(number=number, senders=len(self)),
                    most_slots=(whole.most_slots + number) // len(self),
                )
            handle.tell(pace)
        return self._hear_all()

    def ask(self, last: bool = False) -> list[Report]:
        """Collects a report from each sender. The `last` one gives up what is still in flight."""
        for handle in self._handles:
            handle.tell(Ask(last))
        return self._hear_all()

    def _hear_all(self) -> list[Report]:
        return self._noted([handle.hear() for handle in self._handles])

    def _noted(self, reports: list[Report]) -> list[Report]:
        if code := max(report.exhausted for report in reports):
            raise exhausted(code)
        self.resent = sum(report.resent for report in reports)
        self.out_of_slots = any(report.out_of_slots for report in reports)
        return reports

    def close(self) -> None:
        for handle in self._handles:
            handle.close()


class _ClientProcess:
    """Starts one client process, pinned to `cpus` if given, and talks to it over pipes."""

    def __init__(self, cpus: frozenset[int] | None) -> None:
        path = [*filter(None, sys.path), str(Path(__file__).parents[3])]
        argv = [sys.executable, "-I", "-S", "-c", _BOOT, *path]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe)
        files = most_open_files()
        resource.prlimit(self._process.pid, resource.RLIMIT_NOFILE, (files, files))
        if cpus:
            os.sched_setaffinity(self._process.pid, cpus)

    def tell(self, message: object) -> None:
        try:
            messages.send(cast(IO[bytes], self._process.stdin), message)
        except BrokenPipeError:
            _raise_ended_early(self._process)

    def hear(self) -> Report:
        pipe = cast(IO[bytes], self._process.stdout)
        poller = select.poll()
        poller.register(pipe, select.POLLIN)
        if not poller.poll(_ANSWER_TIMEOUT_S * 1000):
            raise RunFailed(
                f"A client process gave no answer for {_ANSWER_TIMEOUT_S}s.",
                "Check that the host is not out of memory or CPU.",
            )
        try:
            return cast(Report, pickle.load(pipe))
        except (EOFError, pickle.UnpicklingError):
            _raise_ended_early(self._process)

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._process:
            pass
        self._process.wait()


def _raise_ended_early(client: subprocess.Popen[bytes]) -> NoReturn:
    lines = cast(IO[bytes], client.stderr).read().decode(errors="replace").splitlines()
    code = client.wait()
    if lines:
        cause = lines[-1]
    elif code < 0:
        cause = f"signal {-code}"
    else:
        cause = f"exit code {code}"
    raise ClientEnded(
        f"A client process ended early ({cause}).", "Check that the host is not out of memory."
    )
