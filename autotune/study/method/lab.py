"""What every phase works with: a way to run one step, exactly once, within the budget.

A step that is already stored is returned as it was. A resumed study therefore walks through its
phases from the top, and starts a server only where the stored runs end.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from autotune.errors import AutotuneError, OutOfTime, RunFailed
from autotune.knobs import Settings
from autotune.study.plan.budget import (
    FEWEST_PAIRS,
    SLACK,
    Budget,
    measured_seconds,
    shared_sweep_seconds,
    start_seconds,
    starts_are_slow,
    unmeasured_seconds,
)
from autotune.study.runs.run import TRIAL_ROLES, Outcome, Role, Run, Switching, best_of
from autotune.study.space.lessons import Lessons
from autotune.study.space.space import Space
from autotune.study.storage.store import Store
from autotune.units import format_duration

MOST_VOIDED = 3
AGAIN = "/again"
SUSTAINED_S = "sustained seconds"  # a decision: how long each side is held; 0 if none fitted
OUT_OF_TIME = "the time budget ended"
MOST_SHARE = 0.15  # of the budget, for one run before the confirmation
MOST_USUAL_STARTS = 4  # unless that is less than this many
LEAST_FOR_BASELINE_S = 10.0  # so that even a tiny budget learns how long a start takes
REHEARSED = "rehearsed"  # a decision: what the rehearsals found
_DECIDING_ROLES = ("rehearse", "sustain", "confirm")  # cut short only by the end of the budget

# The run to make, and the best score so far if the run may be stopped early for trailing it.
Measure = Callable[[Run, float | None], Outcome]
Propose = Callable[[], Settings]


@dataclass(frozen=True)
class OpenRun:
    """A run that is stored as running, and has yet to be measured."""

    run: Run
    rival: float | None
    at_s: float


@dataclass(frozen=True)
class BlockRules:
    """What a study asks of the blocks of time in which live knobs are switched."""

    least_requests: int = 10  # for a score that means something
    longest_s: float | None = None  # of the measured part, where the user gave a duration
    is_whole_reading: bool = False  # a score takes several loads, so a block is as long as a run
    least_block_s: float = 0.0  # of the measured part, for counters that lag or a replay's lap
    # The server is in use: a block changes one knob, and a value that does harm is not tried again.
    is_cautious: bool = False


@dataclass
class Lab:
    """Runs and stores the steps of one study, through the `measure` that it is given."""

    store: Store
    space: Space
    sign: int  # -1 if lower scores are better
    budget: Budget
    seed: int
    measure: Measure
    clock: Callable[[], float]  # seconds since this command began
    on_change: Callable[["Lab", Run], None] = lambda lab, run: None  # a run began or ended
    compares_from: int = 0  # the number of a run: those before it may be other hosts'
    whole_budget: Budget | None = None  # if `budget` leaves some of it for what follows the phases
    sustains: bool = False  # whether the sides are held under load before the confirmation
    rehearsal_starts: float = 0  # what a rehearsal costs, in ordinary starts; 0 if there is none
    block_rules: BlockRules = BlockRules()
    may_share_starts: bool = False  # among several phases, where they are slow
    least_baseline_runs: int = 1  # where there are no pairs
    lessons: Lessons | None = None  # of an old study, for the search alone
    _spent_before: float = field(init=False)
    _kept_s: float = field(init=False, default=0.0)  # for a later phase
    _voided: int = field(init=False, default=0)  # in a row

    def __post_init__(self) -> None:
        self._spent_before = max((run.spent_s for run in self.runs), default=0.0)

    @property
    def runs(self) -> list[Run]:
        return self.store.runs

    def spent(self) -> float:
        """Gives the study's seconds so far, those before it was resumed included."""
        return self._spent_before + self.clock()

    @property
    def ceiling_s(self) -> float:
        """The study's time at which any run is cut short."""
        return (self.whole_budget or self.budget).seconds

    @property
    def has_slow_starts(self) -> bool:
        return self.may_share_starts and starts_are_slow(self.runs)

    @property
    def shares_sustained_runs(self) -> bool:
        """Whether their starts also give the first pair and the load sweep."""
        return self.has_slow_starts and self.sustains and self.store.recall(SUSTAINED_S, float) != 0

    @property
    def _own_budget(self) -> Budget:
        """The budget of the phases. A sweep that starts nothing needs no share of it."""
        return self.whole_budget if self.whole_budget and self.has_slow_starts else self.budget

    def starts_left(self) -> int:
        spent_s = self.spent() + self.kept_for_last_checks() + self._kept_s
        return self._own_budget.starts_left(self.runs, spent_s, self.space.baseline)

    def starts_at_a_pinch(self, *, after_s: float = 0) -> int:
        """Counts the starts that fit after `after_s` more, if nothing is kept for later phases."""
        return self._own_budget.starts_left(self.runs, self.spent() + after_s, self.space.baseline)

    @contextmanager
    def keeping(self, seconds: float) -> Iterator[None]:
        """Hides some of the time from the phases that run inside it."""
        self._kept_s = seconds
        try:
            yield
        finally:
            self._kept_s = 0.0

    def pairs_left(self, candidate: Settings, *, held_s: float = 0, after_s: float = 0) -> int:
        """Counts the pairs that fit after `after_s` more, with each run `held_s` longer."""
        sides = (self.space.baseline, candidate)
        pairs = self._own_budget.pairs_left(self.runs, self.spent() + after_s, sides, held_s)
        # A switched start counts as several, and may have been longer than was planned.
        is_owed = not self.budget.is_timed and any(run.switching for run in self.runs)
        return max(pairs, FEWEST_PAIRS) if is_owed else pairs

    def pairs_at_a_pinch(self, candidate: Settings) -> int:
        """Counts the pairs that fit with no slack, and with nothing left for the load sweep."""
        spent_s, sides = self.spent(), (self.space.baseline, candidate)
        stretched = replace(self.budget, seconds=spent_s + SLACK * (self.ceiling_s - spent_s))
        return stretched.pairs_left(self.runs, spent_s, sides)

    def sustained_seconds(self) -> float:
        """Gives the time for which each side is due to be held under load."""
        budget, runs = self.whole_budget or self.budget, self.runs
        return budget.sustained_seconds(start_seconds(runs), measured_seconds(runs))

    def kept_for_last_checks(self) -> float:
        """Gives the seconds that must be left for the rehearsal and the sustained runs."""
        is_due = self.store.recall(REHEARSED, dict) is None
        return (self.rehearsal_seconds() if is_due else 0.0) + self._kept_for_sustaining()

    def rehearsal_seconds(self) -> float:
        """Gives the time that one candidate's rehearsal takes."""
        return self.rehearsal_starts * (start_seconds(self.runs) + unmeasured_seconds(self.runs))

    def _kept_for_sustaining(self) -> float:
        if not self.sustains or self.store.recall(SUSTAINED_S, float) is not None:
            return 0.0
        held_s = self.sustained_seconds()
        return 2 * self.sustained_run_seconds(held_s) if held_s else 0.0

    def sustained_run_seconds(self, held_s: float) -> float:
        """Gives the whole length of one sustained run."""
        sweep_s = shared_sweep_seconds(self.runs) if self.shares_sustained_runs else 0.0
        return start_seconds(self.runs) + unmeasured_seconds(self.runs) + held_s + sweep_s

    def rng(self, purpose: str) -> random.Random:
        return random.Random(f"{self.seed}/{purpose}")

    def stored(self, step: str) -> Run | None:
        return next((run for run in self.runs if run.step == step and run.finished), None)

    def runs_of(self, settings: Settings) -> list[Run]:
        """Lists the finished, ordinary runs of some settings, but for any that was made again."""
        runs = [r for r in self.runs if r.settings == settings and r.finished and r.is_ordinary]
        steps = {run.step for run in runs}
        return [r for r in runs if r.step + AGAIN not in steps and r.number >= self.compares_from]

    def run(
        self,
        role: Role,
        step: str,
        settings: Settings | Propose,
        held_s: float = 0,
        switching: Switching | None = None,
    ) -> Run:
        """Gives a step's stored run, or makes it. A function is asked for settings only then."""
        while not (run := self.stored(step)):
            begin = partial(self.begin, role, step, settings, held_s, switching)
            self.finish(self.store.atomically(begin))
        return run

    def run_again(self, failed: Run, *, has_room: bool) -> Run:
        """Gives a failed run one more start, if there is room. It returns the later of the two."""
        step = failed.step + AGAIN
        if failed.step.endswith(AGAIN) or not (has_room or self.stored(step)):
            return failed
        role = "retest" if failed.role in TRIAL_ROLES else failed.role
        return self.run(role, step, failed.settings, failed.held_s)

    def begin(
        self,
        role: Role,
        step: str,
        settings: Settings | Propose,
        held_s: float = 0,
        switching: Switching | None = None,
    ) -> OpenRun:
        """Stores a run as running. Only one with proposed settings may later be stopped early."""
        began, allowed_s = self.spent(), self._allowed_s(role)
        if switching:
            allowed_s = min(allowed_s + 2 * switching.seconds, self.ceiling_s - began)
        if callable(settings):
            proposed, values = settings(), self.space.values
            choices = {name: values[name] for name in proposed if len(values[name]) > 1}
            good = [run for run in self.runs if run.ok and run.is_ordinary]
            run = self.store.begin(role, step, proposed, choices)
            best = best_of(good, self.sign).fair_score if good else None
        else:
            run, best = self.store.begin(role, step, settings, {}), None
        is_shared = role == "sustain" and self.shares_sustained_runs
        run = replace(
            run, held_s=held_s, allowed_s=allowed_s, switching=switching, is_shared=is_shared
        )
        return OpenRun(run, rival=best / run.host_factor if best else None, at_s=began)

    def _allowed_s(self, role: Role) -> float:
        """Gives the time that a run may take, so that no one trial can eat the budget."""
        left = self.ceiling_s - self.spent()
        if role == "baseline":
            return max(left, LEAST_FOR_BASELINE_S)
        if role in _DECIDING_ROLES:
            return left
        each = start_seconds(self.runs)
        share = max(MOST_SHARE * self.ceiling_s, MOST_USUAL_STARTS * each)
        spare = left - self.kept_for_last_checks() - 2 * FEWEST_PAIRS * SLACK * each
        return min(share, max(spare, 2 * each), max(left, each))

    def finish(self, opened: OpenRun) -> None:
        """Measures a run that was begun, and stores how it ended.

        It raises OutOfTime if the budget ended during a run that the study cannot do without.
        """
        self.on_change(self, opened.run)

        def end(outcome: Outcome) -> Run:
            now = self.spent()
            ended = replace(opened.run, **vars(outcome), seconds=now - opened.at_s, spent_s=now)
            self.store.end(ended)
            return ended

        try:
            outcome = self.measure(opened.run, opened.rival)
        except OutOfTime as cut:
            if opened.run.role in ("baseline", *_DECIDING_ROLES):
                self.on_change(self, end(Outcome(state="interrupted", reason=OUT_OF_TIME)))
                raise
            allowed = format_duration(opened.run.allowed_s or 0)
            stage = str(cut) or "running"
            reason = f"it was still {stage} after {allowed}, its share of the time budget"
            outcome = Outcome(state="infeasible", reason=reason)
        except (KeyboardInterrupt, AutotuneError) as error:
            reason = error.message if isinstance(error, AutotuneError) else "the study was stopped"
            with suppress(OSError):  # a full disk must not hide why the study ended
                end(Outcome(state="interrupted", reason=reason))
            raise
        run = end(outcome)
        self.on_change(self, run)
        self._voided = 0 if run.finished else self._voided + 1
        if self._voided >= MOST_VOIDED:
            raise RunFailed(
                f"{MOST_VOIDED} runs in a row were voided. The last: {run.reason}",
                "Stop whatever interferes, then resume the study with the same --name.",
            )
