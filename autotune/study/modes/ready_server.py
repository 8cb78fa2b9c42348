"""Puts load on a server that is ready, as often as it is asked to."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from autotune.errors import Infeasible
from autotune.files.load_section import LoadSpec
from autotune.files.study_file import Conditions
from autotune.host.machine.memory import safe_limit
from autotune.host.process.running import Running
from autotune.knobs import CLIENT_KNOBS, Settings
from autotune.load.drive.blocks import Blocks
from autotune.load.drive.destinations import Destination
from autotune.load.drive.run import LoadResult, Slice, run_load
from autotune.load.measure.steady import LEAST_WINDOWS, Steadiness
from autotune.load.protocols.predictions import Examiner
from autotune.load.replies.kept import Reply
from autotune.load.replies.remedies import remedies_for
from autotune.load.traffic import Traffic
from autotune.measurement import Measurement, ServerUsage
from autotune.servers.server import Batches
from autotune.study.mode import Measurable, Mode, Start
from autotune.study.modes.as_labelled import check_threads
from autotune.study.modes.disturbance import host_warnings
from autotune.study.modes.readiness import Readiness
from autotune.study.modes.replies import answers_in
from autotune.study.modes.server_totals import queue_of, read_totals, with_totals, work_between
from autotune.study.modes.switching import Switch, sides_of, switch_for
from autotune.study.modes.timeline import PEAK_MEMORY, slices_for, timeline_of
from autotune.study.modes.worker_shares import WorkerShares
from autotune.study.objective import GiveUp, Hopeless, Reading
from autotune.study.runs.answers import Seen
from autotune.study.runs.limits import checks_of, requests_needed
from autotune.study.runs.merge import merged, merged_readings
from autotune.study.runs.run import Switching

HOPELESS = 0.5  # of the best score so far
BUDGET_S_A_WINDOW = 15
REFILL_S = 0.1  # the warm-up of a server that is warm, and only has to fill with requests


class StoppedAnswering(Infeasible):
    """The server died or hung under the load."""


@dataclass(frozen=True)
class RunLoad:
    """The study's load, as one run's settings have shaped it."""

    changes_for: Callable[[Settings], dict[str, int]]  # the keys of the load that knobs set
    conditions: Conditions
    rows: int | None  # of each request, where that is a knob
    traffic_with: Callable[[int | None], Traffic]
    batches: Callable[[], Batches]
    destination: Destination


class ReadyServer(Measurable):
    """A running server that has answered a request. It is the `LoadTarget` of an objective."""

    def __init__(
        self, mode: Mode, running: Running, start: Start, load: RunLoad, idle_bytes: int
    ) -> None:
        self.traffic_with, self.batches = load.traffic_with, load.batches
        self.rows, self.traffic = load.rows, load.traffic_with(load.rows)
        self.idle_bytes, self.running, self.load = idle_bytes, running, load.conditions.load
        self._objective, self._host, self._start = mode.objective, mode.host, start
        self._conditions, self._destination = load.conditions, load.destination
        self._server, self._changes_for = mode.server, load.changes_for
        self._sized_for = None
        if mode.server.refuses_beyond_demand:
            self._sized_for = mode.objective.most_in_flight(load.conditions.load)
        self._replies: dict[int, list[Reply]] = {}
        self._closed_loop: Measurement | None = None  # the last one that was driven
        self.replicas: Sequence[Readiness] = ()  # where they may have several workers
        self._shares: list[WorkerShares] = []

    def read(self, rival: float | None) -> Reading:
        def hopeless(score: float | None) -> bool:
            return bool(rival and score and (score / rival) ** self._objective.sign < HOPELESS)

        self._replies = {}
        run, conditions = self._start.run, self._conditions
        if run.role == "sustain":
            return self._sustain(run.held_s)
        if run.held_s:
            warmup = max(run.held_s, conditions.load.warmup or 0)
            load = conditions.load.model_copy(update={"warmup": warmup})
            conditions = conditions.model_copy(update={"load": load})
        if not run.switching:
            return self._read_objective(conditions, hopeless, final=run.role == "confirm")
        changes_the_load = bool(run.switching.blocks[0].keys() & CLIENT_KNOBS)
        with switch_for(self._start, self.running, self._server.spec) as switch:
            if self._objective.needs_one_load and not changes_the_load:
                return self._read_in_one_load(conditions.load, run.switching, switch)
            return self._read_load_by_load(conditions, run.switching, switch)

    def _read_objective(
        self, conditions: Conditions, hopeless: Hopeless, *, final: bool
    ) -> Reading:
        """Takes the objective's reading, and keeps the closed loop that it chose a rate from."""
        reading = self._objective.read(self, conditions, hopeless, final=final)
        if self._objective.chooses_rate:
            return replace(reading, at_full_load=self._closed_loop)
        return reading

    def _read_in_one_load(self, load: LoadSpec, switching: Switching, switch: Switch) -> Reading:
        """Measures the blocks of a switched run without a pause."""
        blocks = Blocks(
            len(switching.blocks), switching.settle_s, switching.measure_s, switch.to, switch.back
        )
        metrics, result = self._measure(load, None, 0, blocks=blocks)
        by_block = result.blocks
        assert by_block

        def reading_of(part: Slice) -> Reading:
            assert metrics.server
            usage = replace(
                metrics.server,
                cpu_s=max(0.0, part.counters.get("server_cpu_s", 0.0)),
                context_switches=round(part.counters.get("context_switches", 0)),
                gpu_load=self.running.gpu_load(part.counters),
                activity=self.running.activity(part.counters, part.measurement.seconds),
            )
            own = replace(
                part.measurement.with_repeats_of(metrics),
                server=usage,
                disturbance=metrics.disturbance,
                warnings=metrics.warnings,
            )
            return Reading(own, checks_of(self._conditions, own, part.latencies.above))

        each = (reading_of(by_block.figures_of([number])) for number in range(by_block.count))
        return Reading(
            metrics,
            checks_of(self._conditions, metrics, result.slower_than),
            blocks=tuple(reading.metrics for reading in each),
            sides=tuple(reading_of(by_block.figures_of(s)) for s in sides_of(self._start.run)),
        )

    def _read_load_by_load(
        self, conditions: Conditions, switching: Switching, switch: Switch
    ) -> Reading:
        """Gives each block a load of its own: its knobs shape that, or its score takes several."""
        readings = []
        for number, block in enumerate(switching.blocks):
            switch.to(number)
            changes = self._changes_for(self._start.run.settings | block)
            self.rows, self._replies = changes.get("batch_size"), {}
            self.traffic = self.traffic_with(self.rows)
            timing = {"warmup": switching.settle_s} if number else {}
            load = conditions.load.model_copy(update=changes | timing)
            if self._objective.needs_one_load:
                load = load.model_copy(update={"duration": switching.measure_s})
                readings.append(self.drive(load, None, prove_limits=False))
            else:
                own = conditions.model_copy(update={"load": load})
                readings.append(self._read_objective(own, lambda score: False, final=True))

        def together(numbers: Sequence[int]) -> Reading:
            parts = [(readings[n].metrics, readings[n].checks) for n in numbers]
            full = [load for n in numbers if (load := readings[n].at_full_load)]
            return Reading(*merged_readings(parts), at_full_load=merged(full) if full else None)

        return replace(
            together(range(len(readings))),
            blocks=tuple(reading.metrics for reading in readings),
            sides=tuple(map(together, sides_of(self._start.run))),
        )

    def _sustain(self, seconds: float) -> Reading:
        """Measures it as an ordinary run would, and then for `seconds` more without a pause."""
        conditions, objective, began = self._conditions, self._objective, time.monotonic()
        is_shared = self._start.run.is_shared
        opening = (
            self._read_objective(conditions, lambda _: False, final=True) if is_shared else None
        )
        if opening and objective.needs_one_load:
            first = opening.metrics
        else:
            first = self.drive(conditions.load, None, prove_limits=False).metrics
        first_s = time.monotonic() - began
        checking_s = objective.checking_share * seconds
        seconds -= checking_s
        load = conditions.load.model_copy(update={"warmup": REFILL_S, "duration": seconds})
        metrics, result = self._measure(load, None, 0, slices_for(first, seconds))
        late = result.last_third
        assert late
        if objective.sustained_metric is not objective.metric:
            conditions = conditions.without_slos()  # they are for another load
        # Errors and memory count throughout, and latency where it has had time to settle.
        whole = checks_of(conditions, metrics, result.slower_than)
        settled = checks_of(conditions, late.measurement, late.latencies.above)
        times = {metric.name for slo in conditions.slos().values() for metric in slo.times()}
        checks = [c for c in whole if c.name not in times] + [c for c in settled if c.name in times]
        timeline = timeline_of(first, first_s, result.slices, objective.sustained_metric)
        caveat = objective.check_over_time(self, self._conditions, checking_s)
        return Reading(metrics, tuple(checks), timeline=timeline, caveat=caveat, opening=opening)

    def read_under(self, changes: dict[str, object]) -> Reading:
        self._replies = {}
        load = self._conditions.load.model_copy(update=changes)
        return self.drive(load, None, prove_limits=False)

    def answers(self) -> Seen:
        return answers_in(self.traffic, self._replies)

    @contextmanager
    def examined(self) -> Iterator[Examiner | None]:
        traffic, address = self.traffic, self.running.address
        if not traffic.protocol.streams:
            yield None
            return
        yield Examiner(traffic.protocol, traffic.route(address), address)
        if self.running.death():  # so that a crash is not taken for wrong answers
            raise StoppedAnswering

    def drive(self, load: LoadSpec, give_up: GiveUp | None, *, prove_limits: bool) -> Reading:
        min_requests = requests_needed(self._conditions) if prove_limits else 0
        metrics, result = self._measure(load, give_up, min_requests)
        checks = checks_of(self._conditions, metrics, result.slower_than)
        if not load.request_rate:
            self._closed_loop = metrics
        return Reading(metrics, checks, gave_up=result.gave_up, overloaded=result.overloaded)

    def _measure(
        self,
        load: LoadSpec,
        give_up: GiveUp | None,
        min_requests: int,
        slices: int = 1,
        blocks: Blocks | None = None,
    ) -> tuple[Measurement, LoadResult]:
        """Runs a load of the run's own requests, and adds the server's usage to its figures."""
        running = self.running
        self._shares = list(map(WorkerShares, self.replicas))
        # Read around the load, warm-up included, so that asking takes nothing from it.
        before = read_totals(self.traffic, running.addresses)
        sent_before = _requests_sent(self.traffic)
        result = self._run_load(self.traffic, load, min_requests, give_up, slices, blocks)
        usage, disturbance = running.usage(result.counters, result.measurement.seconds)
        for index, first_and_last in result.replies.items():
            self._replies.setdefault(index, []).extend(first_and_last)
        warnings = [*result.measurement.warnings, *host_warnings(disturbance)]
        warnings += check_threads(self._server, running, self._start)
        for replica, shares in zip(self.replicas, self._shares, strict=True):
            warnings += replica.warnings
            warnings += shares.warnings(
                result.counters, result.measurement, load, len(self._shares)
            )
        if self._start.run.role == "baseline":
            warnings += remedies_for(result.measurement.error_messages)
        if running.gpu_caveat:
            warnings.append(running.gpu_caveat)
        metrics = replace(
            result.measurement, server=usage, disturbance=disturbance, warnings=tuple(warnings)
        )
        after = read_totals(self.traffic, running.addresses)
        work, sent = work_between(before, after), _requests_sent(self.traffic) - sent_before
        limits = self._server.full_batches(self._start.run.settings)
        replica_rate = metrics.requests_per_s / len(running.addresses)
        queue = queue_of(work, self.traffic, limits, sent=sent, requests_per_s=replica_rate)
        return with_totals(replace(metrics, queue=queue), self.traffic, work), result

    def send(self, traffic: Traffic, load: LoadSpec, requests: int) -> Measurement:
        return self._run_load(traffic, load, requests, give_up=None).measurement

    def memory_usage(self) -> ServerUsage:
        return self.running.memory_usage()

    def memory_limit(self) -> int:
        return self._conditions.memory_limit or safe_limit(self._host)

    def _run_load(
        self,
        traffic: Traffic,
        load: LoadSpec,
        min_requests: int,
        give_up: GiveUp | None,
        slices: int = 1,
        blocks: Blocks | None = None,
    ) -> LoadResult:
        self._start.on_stage("warming up")
        result = run_load(
            traffic,
            self._destination,
            load,
            seed=(self._conditions.seed or 0) + self._start.run.number,
            min_requests=min_requests,
            counters=self._counters,
            give_up=give_up,
            steadiness=_steadiness_within(self._start.time_budget),
            timeout=self._objective.request_timeout(self._conditions),
            sized_for=self._sized_for,
            on_measuring=lambda: self._start.on_stage("measuring"),
            slices=slices,
            blocks=blocks,
            slo=self._conditions.slo,
        )
        self.running.memory_usage()  # a last look at its memory, which may end it
        if result.lost or self.running.death():
            time.sleep(0.2)  # its connections close a moment before it can be seen to have died
            raise StoppedAnswering((result.lost or "").rstrip("."))
        return result

    def _counters(self) -> dict[str, float]:
        counters = {**self.running.counters(), PEAK_MEMORY: self.running.peak_memory_bytes}
        for shares in self._shares:
            counters |= shares.counters()
        return counters


def _requests_sent(traffic: Traffic) -> int:
    return sum(each.history.sent for each in traffic.each_part)


def _steadiness_within(time_budget: float | None) -> Steadiness:
    """Lets a load that never settles take a tenth of the budget, and no more."""
    usual = Steadiness()
    if not time_budget:
        return usual
    windows = max(LEAST_WINDOWS, int(time_budget / BUDGET_S_A_WINDOW))
    return replace(usual, most_windows=min(windows, usual.most_windows))
