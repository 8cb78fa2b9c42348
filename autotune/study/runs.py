"""The record of one server start."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from autotune.knobs import Settings, Value
from autotune.measurement import Measurement
from autotune.stats import Noise, pooled_noise

FORMAT = 1

Role = Literal["baseline", "search", "retest", "prune", "screen", "confirm"]
State = Literal["ok", "infeasible", "stopped_early", "voided", "interrupted", "running"]
TRIAL_ROLES = ("baseline", "search")  # what --trials counts


@dataclass(frozen=True)
class Check:
    """One limit, and how a run did against it."""

    name: str  # p99, errors, memory, GPU memory, largest batch
    value: float
    limit: float
    # For a limit on a share of the requests, so that several runs can be judged together:
    bad: int = 0
    total: int = 0
    allowed_share: float = 0.0
    too_close: bool = False  # kept, but too narrowly for a few such runs to prove it

    @property
    def broken(self) -> bool:
        return self.value > self.limit or self.too_close

    @property
    def excess(self) -> float:
        """1 at the limit, and more beyond it."""
        return max(1, self.value / self.limit) if self.limit else 1 + self.value


@dataclass(frozen=True, kw_only=True)
class Outcome:
    state: State
    reason: str | None = None
    score: float | None = None
    metrics: Measurement | None = None
    checks: tuple[Check, ...] = ()
    wrong_answers: bool = False
    unchecked_outputs: tuple[str, ...] = ()  # those that vary by themselves
    changed_answers: tuple[int, int] | None = None  # of how many, under knobs that change them


@dataclass(frozen=True, kw_only=True)
class Run(Outcome):
    format: int = FORMAT
    number: int
    role: Role
    step: str  # its place in the method, such as confirm/3/baseline
    host: str
    settings: Settings
    seconds: float = 0.0
    spent_s: float = 0.0  # the study's time when this run ended

    @property
    def ok(self) -> bool:
        return self.state == "ok"

    @property
    def finished(self) -> bool:
        """Whether it says anything about its settings."""
        return self.state in ("ok", "infeasible", "stopped_early")

    @property
    def excess(self) -> float:
        """How far it is from its worst limit; infinite if it died or answered wrongly."""
        broken = [check.excess for check in self.checks if check.broken]
        return max(broken) if broken and not self.wrong_answers else math.inf

    def merit(self, sign: int) -> float:
        """The score as a logarithm, higher being better. `sign` is -1 if lower scores are."""
        assert self.score
        return sign * math.log(self.score)


def key_of(settings: Settings) -> frozenset[tuple[str, Value]]:
    return frozenset(settings.items())


def noise_of(runs: Iterable[Run]) -> Noise | None:
    groups = defaultdict(list)
    for run in runs:
        if run.ok:
            groups[key_of(run.settings)].append(run.merit(1))
    return pooled_noise(groups.values())
