"""Listens to the client processes, checks their replies and sorts them into windows."""

import math
import time
from collections.abc import Callable, Mapping

import numpy as np

from autotune.files.slo import NO_LIMITS, Slo
from autotune.load.client.messages import FailedRequests, Pace, Report, Turn
from autotune.load.drive.by_part import reports_by_part
from autotune.load.drive.clients import Senders
from autotune.load.drive.silence import Silence
from autotune.load.drive.sorter import Sorter
from autotune.load.measure.streams import Streams
from autotune.load.measure.window import Edge, Window
from autotune.load.replies.kept import Reply
from autotune.load.tensors import Array
from autotune.load.traffic import Traffic

TICK_S = 0.1
_STREAMS_TICK_S = 0.25  # replies of seconds need fewer looks, and each look costs CPU
_GROW_AT = 0.8  # of a core; a client that busy already adds to the latency
_FULL_AT = 0.9
_LEAD_S = 0.02  # for every sender to hear of its turns before they begin


class ServerLost(Exception):
    """The server died or hung."""


class _Part:
    """What is kept apart for each part of a mix. Any other load is one part, without a name."""

    def __init__(self, name: str, traffic: Traffic) -> None:
        self.name, self.traffic, self.sorter = name, traffic, Sorter(traffic)
        self.rows = np.array([*traffic.rows, traffic.rows[0]])  # the last is a stamped request's
        self.words: dict[str, str] = {}
        self.quickest = math.inf

    def views_of(self, window: Window) -> list[Window]:
        """Gives the window, and the part's own within it."""
        return [window, window.part(self.name)] if self.name else [window]


class Recorder:
    """Keeps the record of one load as a list of windows, of which the last is open.

    It hears from the senders only inside its own methods, so a caller passes time with `wait`.
    """

    def __init__(
        self,
        traffic: Traffic,
        senders: Senders,
        silence: Silence,
        counters: Callable[[], Mapping[str, float]] | None,
        slo: Slo = NO_LIMITS,
    ) -> None:
        self.windows: list[Window] = []
        self.words: dict[str, str] = {}  # kind of error -> its first message
        self.oldest = -math.inf  # every request that started before this has ended
        self.idle = True  # nothing is in flight or still to be sent
        self.heard = time.monotonic()  # when the server last answered anything
        self.quickest = math.inf  # the least time of a good reply, in a mix's slowest part
        self.lost: str | None = None  # why the server stopped answering
        self.streams = traffic.protocol.streams
        self._slo = slo
        named = [_Part(part.name, part.traffic) for part in traffic.parts]
        self._parts = named or [_Part("", traffic)]
        self._senders = senders
        self._silence = silence
        self._counters = counters or dict
        self._pace = Pace(0, None)
        self._clocks: dict[int, tuple[float, float]] = {}  # by client: wall and CPU
        self._own_cpu_s = time.thread_time()
        self._busiest = 0.0  # the share of a core that the busiest client last used

    @property
    def replies(self) -> dict[int, tuple[Reply, ...]]:
        """Gives the good replies that were kept, by request, numbered as a sender does."""
        return {
            request * len(self._parts) + number: kept
            for number, part in enumerate(self._parts)
            for request, kept in part.sorter.replies.items()
        }

    def cut(self) -> Window:
        """Ends the open window, and begins the next."""
        if self.windows:
            self._record(self._senders.ask())
        counters = dict(self._counters())
        edge = Edge(time.monotonic(), counters)
        if self.windows:
            self.windows[-1].end = edge
        window = Window(edge)
        for part in self._parts:
            if part.name:
                window.part(part.name).words = part.words
        self.windows.append(window)
        return window

    def set_pace(self, pace: Pace) -> None:
        since = time.monotonic() + _LEAD_S + self._senders.round_trip_s
        self._pace = pace._replace(turn=Turn(origin=self._pace.turn.origin or since, since=since))
        self._record(self._senders.set_pace(self._pace))

    def wait(self, seconds: float, done: Callable[[], bool] | None = None) -> bool:
        """Records until `done`, or for `seconds` at most, and says whether `done` came true.

        Short waits are looked at often. It raises ServerLost once the server has died or hung.
        """
        start = time.monotonic()
        while done is None or not done():
            if self.lost:
                raise ServerLost
            waited = time.monotonic() - start
            if waited >= seconds:
                return False
            longest = _STREAMS_TICK_S if self.streams else TICK_S
            tick = min(longest, 0.002 + waited / 2) if done else longest
            time.sleep(min(tick, seconds - waited))
            self._record(self._senders.ask())
            self._grow_if_busy()
        return True

    def finish(self) -> None:
        """Takes the last reports, in which whatever is still in flight counts as unanswered."""
        self._record(self._senders.ask(last=True))
        for part in self._parts:
            self._add(part, *part.sorter.finish())

    def _grow_if_busy(self) -> None:
        size = min(2 * len(self._senders), self._senders.most, self._pace.slots)
        if self._busiest > _GROW_AT and size > len(self._senders) and self._pace.until == math.inf:
            self._senders.grow(size)
            self.set_pace(self._pace)

    def _record(self, reports: list[Report]) -> None:
        self._count_cpu(reports)
        for client, report in enumerate(reports):
            self.words = report.words | self.words
            by_part = reports_by_part(report, len(self._parts))
            for part, own in zip(self._parts, by_part, strict=True):
                part.words.update(own.words | part.words)
                answers, bad_replies = part.sorter.sort(client, own)
                self._add(part, answers, own.failures + bad_replies)
                part.traffic.history.add(own)
            if report.streams:
                self._add_streams(Streams(report.streams, self._slo))
            self.windows[-1].late += report.late
            self.heard = max(self.heard, report.heard)
            if report.lost:
                self.lost = self.lost or f"The server went away: {report.lost}."
        self.oldest = min(min(report.oldest, report.clock) for report in reports)
        self.idle = all(report.oldest == math.inf for report in reports)
        self.lost = self.lost or self._silence.verdict(reports)

    def _add(self, part: _Part, answers: Array, failures: list[FailedRequests]) -> None:
        """Counts replies and failures in their windows. Some verdicts come late."""
        self.words = part.sorter.words | self.words
        part.words.update(part.sorter.words | part.words)
        starts, ends, forms = answers.T
        earliest = min([starts.min(initial=self.oldest), *(each.start for each in failures)])
        unfinished = [
            view
            for window in self.windows
            if window.end.time > earliest
            for view in part.views_of(window)
        ]
        for start, kind, requests, _ in failures:
            for window in unfinished:
                if window.holds(start):
                    window.errors[kind] += requests
        if len(answers):
            rows = part.rows[forms.astype(np.int64) % len(part.rows)]
            part.quickest = min(part.quickest, float((ends - starts).min()))
            self.quickest = max(each.quickest for each in self._parts if each.quickest < math.inf)
            for window in unfinished:
                window.add(starts, ends, rows, part.quickest)

    def _add_streams(self, streams: Streams) -> None:
        earliest = streams.starts.min()
        for window in self.windows:
            if window.end.time > earliest:
                window.add_streams(streams)

    def _count_cpu(self, reports: list[Report]) -> None:
        """Charges the load's own CPU time to the open window, and notes the busiest client."""
        window = self.windows[-1]
        seconds = busiest = 0.0
        own = time.thread_time()
        window.client_cpu_s += own - self._own_cpu_s
        self._own_cpu_s = own
        for client, report in enumerate(reports):
            clock, cpu_s = self._clocks.get(client, (report.clock, report.cpu_s))
            self._clocks[client] = (report.clock, report.cpu_s)
            window.client_cpu_s += report.cpu_s - cpu_s
            seconds = max(seconds, report.clock - clock)
            busiest = max(busiest, (report.cpu_s - cpu_s) / max(report.clock - clock, 1e-9))
        if busiest > _FULL_AT:
            window.client_full_s += seconds
        self._busiest = busiest if seconds > TICK_S / 2 else 0
