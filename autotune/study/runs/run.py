"""The record of one server start."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from autotune.knobs import Settings, Value, changes_from
from autotune.measurement import Measurement
from autotune.metrics import METRICS
from autotune.stats import Noise, pooled_noise
from autotune.study.runs.movement import Movement

FORMAT = 1

Role = Literal[
    "baseline", "search", "retest", "prune", "screen", "rehearse", "sustain", "confirm", "sweep"
]
State = Literal["ok", "infeasible", "stopped_early", "voided", "interrupted", "running"]
TRIAL_ROLES = ("baseline", "search")  # what --trials counts
WRONG_ANSWERS = "wrong answers"
NOT_STARTED = "not started"  # begins the reason of a trial that was ruled out beforehand
NO_SERVICE = "no service"  # it did not start, died, hung or answered nothing


@dataclass(frozen=True)
class Check:
    """One limit, and how a run did against it."""

    name: str  # a metric's, or one of those in limits.py
    value: float
    limit: float
    # For a limit on a share of the requests, so that several runs can be judged together:
    bad: int = 0
    total: int = 0
    allowed_share: float = 0.0
    too_close: bool = False  # kept, but too narrowly for a few such runs to prove it
    too_many: bool = False  # were bad, where their count is all that is known
    part: str = ""  # of a mix, if the limit is one part's

    @property
    def title(self) -> str:
        """Its name, which tells it from the same limit of another part."""
        return f"{self.part} {self.name}".strip()

    @property
    def is_floor(self) -> bool:
        """Whether the value must stay above the limit, and not below it."""
        return self.name in METRICS and METRICS[self.name].higher_is_better

    @property
    def broken(self) -> bool:
        beyond = self.value < self.limit if self.is_floor else self.value > self.limit
        return beyond or self.too_close or self.too_many

    @property
    def excess(self) -> float:
        """How far the value is beyond the limit, as a ratio that is 1 at the limit."""
        if self.is_floor:
            return max(1, self.limit / self.value) if self.value else math.inf
        return max(1, self.value / self.limit) if self.limit else 1 + self.value


@dataclass(frozen=True)
class Moment:
    """One slice of a sustained run."""

    at_s: float  # when it ended, from the beginning of the load
    score: float | None  # the objective's `sustained_metric`; None if nothing was answered
    memory_bytes: int | None  # the server's peak so far


@dataclass(frozen=True)
class Probe:
    """One thing that a rehearsal asked of a server."""

    what: str  # completes "It served ...", such as "twice the load"
    fault: str | None = None
    failed_share: float = 0.0  # of its requests
    speed: float | None = None  # in requests a second, where the sides' are to be compared
    at_capacity: bool = False  # whether that is all that it could do, and not a rate that it kept
    rows: int | None = None  # of a lone large request
    is_detail: bool = False  # worth naming only if it rules a candidate out


@dataclass(frozen=True)
class Switching:
    """How live knobs are switched during one start."""

    blocks: tuple[Settings, ...]  # the live knobs' values in each block of time, in order
    round_length: int  # the blocks that are balanced together, and compared with one another
    settle_s: float  # dropped after each switch
    measure_s: float

    @property
    def seconds(self) -> float:
        return len(self.blocks) * (self.settle_s + self.measure_s)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What measuring some settings showed."""

    state: State
    reason: str | None = None
    score: float | None = None
    metrics: Measurement | None = None
    at_full_load: Measurement | None = None  # the closed loop from which a rate was chosen
    checks: tuple[Check, ...] = ()
    wrong_answers: bool = False
    unchecked_outputs: tuple[str, ...] = ()  # those that vary by themselves
    changed_answers: tuple[int, int] | None = None  # of how many, under knobs that change them
    starting_s: float = 0.0  # until the server was ready
    # Of a sustained run. The first moment is measured just as an ordinary run is.
    timeline: tuple[Moment, ...] = ()
    caveat: str | None = None  # how it broke a limit when held at the load that it was scored by
    compared_answers: int | None = None  # those that had an output to check
    opening: "Outcome | None" = None  # its first reading, if that is to count as a run of its own
    moved_answers: Movement | None = None  # a language model's, from the first run's
    # Of a rehearsal, which has no score:
    probes: tuple[Probe, ...] = ()
    unprobed: tuple[str, ...] = ()  # each with the reason
    loopback_only: bool = False  # whether a user's own command listened nowhere else
    # Of a switched run:
    block_scores: tuple[float | None, ...] = ()  # of each block that was measured to its end
    sides: tuple["Outcome", ...] = ()  # in a confirmation: the baseline's blocks, and the others
    harmed_in: int | None = None  # the block that broke a limit, where that ends the run at once


@dataclass(frozen=True, kw_only=True)
class Run(Outcome):
    """An outcome, with its settings and its place in the study. This is what is stored."""

    format: int = FORMAT
    number: int
    role: Role
    step: str  # its place in the method, such as confirm/3/baseline
    host: str
    settings: Settings
    seconds: float = 0.0
    spent_s: float = 0.0  # the study's time when this run ended
    host_factor: float = 1.0  # the first host's baseline score over this host's; see `levelled`
    held_s: float = 0.0  # how much longer than an ordinary run it is held under load
    allowed_s: float | None = None  # after which it is cut short
    switching: Switching | None = None  # `settings` are then what it starts with
    is_shared: bool = False  # a sustained run whose start also serves a pair and the load sweep

    @property
    def ok(self) -> bool:
        return self.state == "ok"

    @property
    def finished(self) -> bool:
        """Whether it says anything about its settings."""
        return self.state in ("ok", "infeasible", "stopped_early")

    @property
    def is_ordinary(self) -> bool:
        """Whether its score and its length can be compared with a trial's."""
        return not (self.held_s or self.switching) and self.role != "rehearse"

    @property
    def harmful_changes(self) -> Settings | None:
        """What was switched in the block that ended it, if one did. That may be nothing at all."""
        if not self.switching or self.harmed_in is None:
            return None
        return changes_from(self.settings, self.switching.blocks[self.harmed_in])

    @property
    def arm(self) -> str:
        """Which side a run of the last phases is for: `baseline` or `candidate`."""
        return self.step.rpartition("/")[2]

    @property
    def faults(self) -> frozenset[str]:
        """The ways in which it failed: the names of broken limits, or one of the two below."""
        if self.state != "infeasible":
            return frozenset()
        if self.wrong_answers:
            return frozenset([WRONG_ANSWERS])
        return frozenset([check.title for check in self.checks if check.broken] or [NO_SERVICE])

    @property
    def excess(self) -> float:
        """How far it is from its worst limit; infinite if it died or answered wrongly."""
        broken = [check.excess for check in self.checks if check.broken]
        return max(broken) if broken and not self.wrong_answers else math.inf

    @property
    def fair_score(self) -> float | None:
        """The score that can be compared with another host's."""
        return None if self.score is None else self.score * self.host_factor

    def is_baseline_block(self, block: Settings) -> bool:
        """Says whether a block of a switched pair is the baseline's, whose settings the run has."""
        return block.items() <= self.settings.items()

    def merit(self, sign: int) -> float:
        """The fair score as a logarithm, higher being better. `sign` is -1 if lower scores are."""
        assert self.score
        return sign * math.log(self.score * self.host_factor)


def levelled(runs: Sequence[Run]) -> list[Run]:
    """Makes each score relative to its own host's baseline, on the scale of the first host's.

    A baseline that broke a limit still has a score. A host whose baseline died is left as it is.
    """
    baseline = next((run.settings for run in runs if run.role == "baseline"), None)
    scores: dict[str, float] = {}
    for run in runs:
        if run.score and run.settings == baseline:
            scores.setdefault(run.host, run.score)
    first = next(iter(scores.values()), 1.0)
    return [replace(run, host_factor=first / scores.get(run.host, first)) for run in runs]


def trials_among(runs: Sequence[Run]) -> list[Run]:
    """Lists the finished trials."""
    return [run for run in runs if run.role in TRIAL_ROLES and run.finished]


def begun_trials(runs: Sequence[Run]) -> list[Run]:
    """Lists the finished trials, and those that other hosts are running."""
    trials = (run for run in runs if run.role in TRIAL_ROLES)
    return [run for run in trials if run.finished or run.state == "running"]


def best_of(runs: Iterable[Run], sign: int) -> Run:
    """Picks the run with the best fair score."""
    return max(runs, key=lambda run: run.merit(sign))


def key_of(settings: Settings) -> frozenset[tuple[str, Value]]:
    """Makes settings hashable."""
    return frozenset(settings.items())


def noise_of(runs: Iterable[Run]) -> Noise | None:
    """Estimates the noise between starts, from the settings that were run more than once."""
    groups = defaultdict(list)
    for run in runs:
        if run.ok and run.is_ordinary:
            # Hosts are kept apart, since levelling makes their baselines equal.
            groups[key_of(run.settings), run.host_factor].append(run.merit(1))
    return pooled_noise(groups.values())
