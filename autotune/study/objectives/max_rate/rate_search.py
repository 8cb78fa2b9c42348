"""Finds the highest rate on one running server: short steps, a ceiling, and then longer holds."""

import math
from dataclasses import dataclass, field, replace

from autotune.files.load_section import MOST_RATE, LoadSpec
from autotune.files.study_file import Conditions
from autotune.measurement import CLIENT_HELD_BACK, CLIENT_IS_FULL, Measurement
from autotune.study.objective import LEAST_TO_JUDGE, Hopeless, LoadTarget, Reading
from autotune.study.objectives.max_rate.ceiling import capacity_in, ceiling_for
from autotune.study.runs.limits import KEPT_UP, requests_needed, safely_within
from autotune.study.runs.run import Check

GROWTH = 1.6  # the most that a rate lies above one that passed
LEAST_SHARE = 1 / 16  # of the closed loop's rate; the server is all but idle there
FILLING_REPLIES = 1.5  # a language model's warm-up, in replies' times
LONGEST_S = 60.0  # that a count of requests makes a load


@dataclass(frozen=True)
class Length:
    """How long a kind of load lasts. It is the longest of these, or follows the user's duration."""

    seconds: float
    requests: int
    replies: float  # in the times of one reply
    durations: float | None  # with --duration, in place of the three above


STEP = Length(seconds=1, requests=50, replies=3, durations=0.5)
# No --duration shortens it, since an overload that goes unseen leaves the rate without a ceiling.
OVERLOAD = Length(seconds=2, requests=200, replies=10, durations=None)
HOLD = Length(seconds=3, requests=300, replies=6, durations=1.5)
HELD_PROOFS = 3  # a hold has this many times the fewest requests that could prove its limits
MOST_STEPS, MOST_HOLDS = 7, 7
STEP_PRECISION, HOLD_PRECISION = 1.13, 1.03
FIRST_MOVE = 1.12  # from one hold to the next, until one has passed and one has failed


@dataclass
class RateSearch:
    """One run's search. `closed_loop` is what the server did under the user's own concurrency."""

    server: LoadTarget
    conditions: Conditions
    closed_loop: Measurement
    _failed: list[Reading] = field(default_factory=list, init=False)  # in order

    def highest(self, hopeless: Hopeless) -> Reading:
        """Gives the reading of the highest rate that held, or else one with a broken limit."""
        step, failed_at = self._step_towards_it(hopeless)
        if step and hopeless(failed_at):
            return replace(step, gave_up=True)
        held = step and self._hold(_rate_of(step), self._ceiling_near(step.metrics))
        return self._with_clients_warnings(held) if held else _as_broken(self._failed[-1])

    @property
    def _lowest(self) -> float:
        return LEAST_SHARE * self.closed_loop.requests_per_s

    def _step_towards_it(self, hopeless: Hopeless) -> tuple[Reading | None, float]:
        """Bisects in short steps. It gives the highest that passed, and the lowest failed rate."""
        rate, passed, failed_at = 0.7 * self.closed_loop.requests_per_s, None, math.inf
        for _ in range(MOST_STEPS):
            rate = min(rate, MOST_RATE)
            load = self._load(rate, self._seconds(STEP, rate))
            reading = self.server.drive(load, self._is_plainly_late, prove_limits=False)
            if _kept_up(reading) and not any(check.broken for check in reading.checks):
                passed = reading
            else:
                failed_at = rate
                self._failed.append(reading)
            if not passed:
                rate /= 2
                if rate < self._lowest:
                    break
                continue
            if hopeless(failed_at) or failed_at / _rate_of(passed) < STEP_PRECISION:
                break
            rate = min(GROWTH * _rate_of(passed), math.sqrt(_rate_of(passed) * failed_at))
        return passed, failed_at

    def _ceiling_near(self, step: Measurement) -> float:
        """Gives the most that the server's capacity can bear for good, if a step came near that."""
        capacity, too_high = self.closed_loop.requests_per_s, GROWTH * (step.request_rate or 0)
        if too_high > MOST_RATE or too_high <= ceiling_for(capacity, self.conditions, step):
            return min(too_high, MOST_RATE)
        # More requests at once may get more done than the closed loop did, as in larger batches.
        load = self._load(too_high, self._seconds(OVERLOAD, too_high))
        reading = self.server.drive(load, None, prove_limits=False)
        if not reading.overloaded:
            return too_high
        return ceiling_for(max(capacity, capacity_in(reading.metrics)), self.conditions, step)

    def _hold(self, rate: float, ceiling: float) -> Reading | None:
        """Bisects again in longer loads, which alone count. A step may be lucky, or unlucky."""
        passed, failed_at, move = None, math.inf, FIRST_MOVE
        for _ in range(MOST_HOLDS):
            rate = min(rate, ceiling)
            proving_s = min(HELD_PROOFS * requests_needed(self.conditions) / rate, LONGEST_S)
            load = self._load(rate, max(self._seconds(HOLD, rate), proving_s))
            reading = self.server.drive(load, self._is_plainly_late, prove_limits=True)
            if is_safe(reading):
                passed = reading
            else:
                failed_at = rate
                self._failed.append(reading)
            if not passed:
                rate /= move
            elif failed_at == math.inf:
                rate *= move
            else:
                rate = math.sqrt(_rate_of(passed) * failed_at)
            move = min(move**1.5, 2)
            if passed and min(failed_at, ceiling) / _rate_of(passed) < HOLD_PRECISION:
                break
            if not passed and rate < self._lowest:
                break
        return passed

    def _seconds(self, length: Length, rate: float) -> float:
        duration = self.conditions.load.duration
        if duration and length.durations:
            return length.durations * duration
        replies_s = length.replies * _mean_seconds(self.closed_loop)
        return max(length.seconds, replies_s, min(length.requests / rate, LONGEST_S))

    def _load(self, rate: float, seconds: float) -> LoadSpec:
        # The server is warm by now, so a warm-up only fills it with requests.
        usual_s = _mean_seconds(self.closed_loop)
        filling_s = min(2 * usual_s, max(self.conditions.latency_limits()))
        if self.closed_loop.llm:
            # A stream lasts far longer than its limits, and the server is full only after one.
            filling_s = FILLING_REPLIES * usual_s
        timing = {"warmup": max(0.1, filling_s), "duration": seconds}
        changes = {"concurrency": None, "request_rate": rate, **timing}
        return self.conditions.load.model_copy(update=changes)

    def _is_plainly_late(self, so_far: Measurement) -> bool:
        """Says whether a latency is at twice its limit, so that the load may as well end."""
        for name, slo in self.conditions.slos().items():
            part = so_far.parts.get(name, so_far)
            late = ((metric.of(part) or 0) > 2000 * limit for metric, limit in slo.times().items())
            if part.requests >= LEAST_TO_JUDGE and any(late):
                return True
        return False

    def _with_clients_warnings(self, held: Reading) -> Reading:
        """Passes it on if the client, and not the server, is why the next rate up failed."""
        above = self._failed[-1].metrics if self._failed else None
        own = above.warnings_starting(CLIENT_IS_FULL, CLIENT_HELD_BACK) if above else []
        warnings = tuple(dict.fromkeys([*held.metrics.warnings, *own]))
        return replace(held, metrics=replace(held.metrics, warnings=warnings))


def is_safe(reading: Reading) -> bool:
    """Says whether the server kept up, and kept every limit with something to spare."""
    return _kept_up(reading) and all(map(safely_within, reading.checks))


def _kept_up(reading: Reading) -> bool:
    # A queue that is still growing would break any limit, given longer than one load.
    return not (reading.gave_up or reading.overloaded)


def _rate_of(reading: Reading) -> float:
    return reading.metrics.request_rate or 0


def _mean_seconds(metrics: Measurement) -> float:
    return metrics.latency_ms.mean / 1000 if metrics.latency_ms else 0


def _as_broken(failed: Reading) -> Reading:
    """Gives a reading that did not pass a broken check, so that its rate cannot count as kept."""
    checks = [
        check if safely_within(check) or check.broken else replace(check, too_close=True)
        for check in failed.checks
    ]
    if not any(check.broken for check in checks):
        rate = failed.metrics.request_rate or 0
        checks.append(Check(KEPT_UP, rate, rate, too_many=True))
    return Reading(failed.metrics, tuple(checks))
