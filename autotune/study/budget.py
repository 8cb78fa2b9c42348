"""How many server starts a study can still afford."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from autotune.study.runs import Run

SLACK = 1.1  # starts vary in length, and a budget is a promise
LONGER = "Start a new study with a longer --time-budget, or more --trials."


@dataclass(frozen=True)
class Budget:
    seconds: float
    trials: int | None = None
    starts: int | None = None  # of every phase together

    @classmethod
    def of(cls, trials: int | None, seconds: float | None, default_seconds: float) -> "Budget":
        """Given --trials alone, the later phases grow with it instead of filling the time."""
        starts = round(12 + 3.4 * trials) if trials and not seconds else None
        return cls(seconds or default_seconds, trials, starts)

    def starts_left(self, runs: Sequence[Run], spent_s: float) -> int:
        left = int((self.seconds - spent_s) / (SLACK * start_seconds(runs)))
        if self.starts is not None:
            left = min(left, self.starts - sum(run.finished for run in runs))
        return max(left, 0)


def start_seconds(runs: Sequence[Run]) -> float:
    """What the next starts will take. Crashes and early stops are short, so they do not count."""
    whole = [run for run in runs if run.ok] or [run for run in runs if run.finished]
    return max(fmean(run.seconds for run in whole[-12:]), 1e-3) if whole else 1.0
