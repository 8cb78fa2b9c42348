"""How many server starts a study can still afford, and how long its sustained runs are."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from autotune.knobs import Settings
from autotune.study.runs.run import Run

FEWEST_PAIRS = 3  # of a confirmation
SLACK = 1.1  # starts vary in length, and a budget is a promise
UNTIMED_S = 365 * 24 * 3600.0  # the seconds of a budget that only counts starts
LONGER = "Start a new study with a longer --time-budget, or more --trials."
SUSTAINED_SHARE = 0.1  # of the budget, for each side
LONG_BUDGET_S = 600.0
LEAST_HELD_IN_LONG_S = 60.0
LEAST_HELD_S = 3.0
SLOW_START_S = 60.0
LEAST_SWEEP_S = 60.0  # on a slow start
UNMEASURED_ROUNDS = 4  # of requests: to fill the server, to end, to drain, and to check answers


@dataclass(frozen=True)
class Budget:
    """The time that a study may take, and any limit on its trials and starts."""

    seconds: float
    trials: int | None = None
    starts: int | None = None  # of every phase together, but for rehearsals and sustained runs

    @classmethod
    def of(cls, trials: int | None, seconds: float | None, default_seconds: float) -> "Budget":
        """Makes a budget. Given --trials alone, the later phases grow with it, and time is free."""
        if trials and not seconds:
            return cls(UNTIMED_S, trials, starts=round(12 + 3.4 * trials))
        return cls(seconds or default_seconds, trials)

    @property
    def is_timed(self) -> bool:
        return self.seconds < UNTIMED_S

    def starts_left(self, runs: Sequence[Run], spent_s: float, baseline: Settings) -> int:
        """Counts the starts that still fit.

        An overloaded baseline is slow to measure, so its share of the pairs is set aside.
        """
        each = start_seconds(runs)
        longer = max(0, _seconds_of(baseline, runs) - each)
        return self._fitting(runs, spent_s + SLACK * FEWEST_PAIRS * longer, each)

    def pairs_left(
        self, runs: Sequence[Run], spent_s: float, sides: Sequence[Settings], held_s: float = 0
    ) -> int:
        """Counts the pairs that still fit, if each run is `held_s` longer than its side's were."""
        each = fmean(_seconds_of(side, runs) for side in sides) + held_s
        return self._fitting(runs, spent_s, each) // 2

    def sustained_seconds(self, start_s: float, measured_s: float) -> float:
        """Gives the time for which each side is held, beyond an ordinary run of `start_s`.

        It gives 0 where that would show little more than the ordinary run's `measured_s` do.
        """
        whole_s = min(self.seconds, self.starts * start_s) if self.starts else self.seconds
        held_s = SUSTAINED_SHARE * whole_s - start_s
        if whole_s >= LONG_BUDGET_S:
            return max(held_s, LEAST_HELD_IN_LONG_S)
        return held_s if held_s >= max(LEAST_HELD_S, 2 * measured_s) else 0.0

    def _fitting(self, runs: Sequence[Run], spent_s: float, each_s: float) -> int:
        left = int((self.seconds - spent_s) / (SLACK * each_s))
        if self.starts is not None:
            left = min(left, self.starts - counted_starts(runs))
        return max(left, 0)


def counted_starts(runs: Sequence[Run]) -> int:
    """Counts the runs that a budget's `starts` pay for. A switched one counts as several."""
    paid = [run for run in runs if run.finished and run.role not in ("rehearse", "sustain")]
    pairs = sum(bool(run.switching) and run.role == "confirm" for run in paid)
    screened = [run.seconds for run in paid if run.switching and run.role == "screen"]
    longer = max(0, round(sum(screened) / start_seconds(runs)) - len(screened)) if screened else 0
    return len(paid) + pairs + longer


def start_seconds(runs: Sequence[Run]) -> float:
    """Estimates the next start's length, without crashes and early stops, which are short."""
    ordinary = [run for run in runs if run.finished and run.is_ordinary]
    whole = [run for run in ordinary if run.ok] or ordinary
    return max(fmean(run.seconds for run in whole[-12:]), 1e-3) if whole else 1.0


def starts_are_slow(runs: Sequence[Run]) -> bool:
    """Says whether a start takes so long that each should be put to several uses."""
    seconds = [run.starting_s for run in runs if run.finished and run.metrics]
    return bool(seconds) and median(seconds) >= SLOW_START_S


def shared_sweep_seconds(runs: Sequence[Run]) -> float:
    """Gives the time that the load sweep may take on one slow start."""
    return max(LEAST_SWEEP_S, 2 * measured_seconds([run for run in runs if run.is_ordinary]))


def measured_seconds(runs: Sequence[Run]) -> float:
    """Gives the mean time that the runs measured, which leaves out starting and warming up."""
    seconds = [run.metrics.seconds for run in runs if run.metrics and run.state != "stopped_early"]
    return fmean(seconds) if seconds else 0.0


def unmeasured_seconds(runs: Sequence[Run]) -> float:
    """Gives the time that a further load takes beyond its length. Slow requests make it count."""
    measured = [run.metrics for run in runs if run.ok and run.is_ordinary and run.metrics]
    latencies_s = [each.latency_ms.mean / 1000 for each in measured if each.latency_ms]
    return UNMEASURED_ROUNDS * median(latencies_s) if latencies_s else 0.0


def _seconds_of(settings: Settings, runs: Sequence[Run]) -> float:
    """Estimates the length of a run of some settings. One that is slow to fail will be so again."""
    own = [run for run in runs if run.finished and run.is_ordinary and run.settings == settings]
    if any(run.ok for run in own):
        return start_seconds(own)
    return max(start_seconds(own or runs), start_seconds(runs))
