"""The confirmation: fresh pairs of starts, under a stopping rule that is stored before the first.

Each look at the pairs has its own share of a 5% risk, and the shares sum to it. The intervals of
all looks therefore hold together 95% of the time, whichever look the confirmation stops at.
Failures are judged at the same looks. Where every change is live, a pair is one switched start.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from autotune.knobs import Settings
from autotune.stats import Noise, mean_of, pooled_noise
from autotune.study.method import failures
from autotune.study.method.block_timing import Timing, timing_for
from autotune.study.method.lab import Lab
from autotune.study.method.sustain import opening_pair, sustained_in
from autotune.study.method.switched_pairs import (
    SwitchedPairs,
    as_pair,
    can_be_switched,
    lasting_gain,
    size_pairs,
)
from autotune.study.plan.budget import FEWEST_PAIRS, SLACK, start_seconds
from autotune.study.runs.limits import unproven
from autotune.study.runs.run import Run

RISK = 0.05
EARLY_RISK = 0.02  # shared by the looks before the last
EARLY_LOOKS = (4, 6, 9, 14, 21, 32)
MOST_PAIRS = 48
SURE_SHARE = 0.5  # of a gain, above which its interval must lie for the pairs to end early
# With slow starts:
SLOW_SURE_SHARE = 0.2
FAIR_PAIRS = 4  # the fourth shortens the interval by over a third
FEWEST_STARTS_FOR_FAIR = 12
SMALLEST_GAIN = math.log(1.01)  # a change must be worth this much to be recommended


@dataclass(frozen=True)
class Look:
    """A point at which the pairs are judged, and its share of the risk."""

    pairs: int
    risk: float


@dataclass(frozen=True)
class Confirmation:
    """The candidate and the stopping rule, which are stored before the first pair."""

    candidate: Settings
    looks: tuple[Look, ...]
    candidate_first: tuple[bool, ...]  # for each pair
    held_s: float = 0.0  # of load before each run is measured, so that both sides have settled
    switched: SwitchedPairs | None = None
    opened_by_sustained: bool = False  # the sustained runs' first readings are its first pair
    sure_share: float = SURE_SHARE


@dataclass(frozen=True)
class PairedResult:
    """What the pairs show at one look."""

    baseline: list[Run]
    candidate: list[Run]
    ratios: list[float]  # of the pairs that can be compared, as logarithms
    gain: tuple[float, float, float] | None  # estimate, low and high, as logarithms
    candidate_fault: str | None  # why it cannot be recommended, however fast it is
    baseline_fails: bool  # mostly, and more often than the candidate by more than chance
    is_worse: bool  # the candidate is surely slower, or surely fails more often
    drift_taken_off: float = 0.0  # of the gain, for what only the sustained runs saw
    cut_short: bool = False  # before the stopping rule was met
    carried_over: bool = False  # some of the gain did not outlast a switch, and is taken off

    @property
    def shows_gain(self) -> bool:
        return self.gain is not None and self.gain[0] >= SMALLEST_GAIN and self.gain[1] > 0

    @property
    def may_be_slower(self) -> bool:
        """Whether its interval is below zero, though `is_worse` asks for more than that."""
        return self.gain is not None and self.gain[0] <= -SMALLEST_GAIN and self.gain[2] < 0

    @property
    def favours_candidate(self) -> bool:
        return not self.candidate_fault and (self.baseline_fails or self.shows_gain)

    @property
    def noise(self) -> Noise | None:
        """The noise of one reading as the interval has it, without the drift that a pair shares."""
        if not self.gain:
            return None
        # A ratio has the variance of two readings.
        return pooled_noise([[ratio / math.sqrt(2) for ratio in self.ratios]])


def reserved_pairs(starts: int, *, are_slow: bool = False) -> int:
    """Counts the pairs that a budget of so many starts keeps for the confirmation."""
    least = FAIR_PAIRS if are_slow and starts >= FEWEST_STARTS_FOR_FAIR else FEWEST_PAIRS
    return max(least, min(6, starts // 5))


def reserved_starts(lab: Lab) -> int:
    """Counts the starts that the earlier phases must leave."""
    pairs = reserved_pairs(len(lab.runs) + lab.starts_left(), are_slow=lab.has_slow_starts)
    return 2 * (pairs - lab.shares_sustained_runs)


def spare_seconds(lab: Lab) -> float:
    """Gives the time that the earlier phases may still take."""
    return max(0, lab.starts_left() - reserved_starts(lab)) * SLACK * start_seconds(lab.runs)


def looks_for(pairs: int, risk: float = RISK, *, are_slow: bool = False) -> tuple[Look, ...]:
    """Shares the risk out among the looks that this many pairs allow."""
    early = [look for look in EARLY_LOOKS if look < pairs - 1]
    if are_slow and pairs > FEWEST_PAIRS:
        early.insert(0, FEWEST_PAIRS)  # even one pair less is worth a share of the risk
    early_risk = EARLY_RISK * (risk / RISK)
    last = Look(pairs, risk - early_risk if early else risk)
    return (*(Look(look, early_risk / len(early)) for look in early), last)


def risk_left(plan: Confirmation, runs: Sequence[Run]) -> float:
    """Sums the risk of the looks that were not reached, which another confirmation may have."""
    pairs = len(whole_pairs(plan, runs))
    return sum(look.risk for look in plan.looks if look.pairs > pairs)


def plan_confirmation(
    lab: Lab,
    candidate: Settings,
    pairs: int,
    risk: float = RISK,
    held_s: float = 0.0,
    timing: Timing | None = None,
) -> Confirmation:
    """Plans this many fresh pairs, or switched starts in their time, with blocks of `timing`."""
    if can_be_switched(lab, candidate):
        timing = timing or timing_for(lab, lab.space.baseline)
        starts, switched = size_pairs(lab, timing, pairs, held_s)
        return Confirmation(candidate, looks_for(starts, risk), (False,) * starts, held_s, switched)
    # Two pairs at a time take opposite orders, so that steady drift cancels instead of averaging.
    rng = lab.rng("confirm")
    order = [first for _ in range(0, pairs, 2) for first in rng.sample([True, False], 2)]
    if not lab.runs_of(candidate):
        # A second start of the baseline shows which answers vary, before any is held to them.
        order[:2] = False, True
    is_opened = has_opening_pair(lab, candidate, held_s)
    if is_opened:
        order[:2] = False, True  # the baseline was held first
    looks = looks_for(pairs, risk, are_slow=lab.has_slow_starts)
    return Confirmation(
        candidate,
        looks,
        tuple(order[:pairs]),
        held_s,
        opened_by_sustained=is_opened,
        sure_share=SLOW_SURE_SHARE if lab.has_slow_starts else SURE_SHARE,
    )


def has_opening_pair(lab: Lab, candidate: Settings, held_s: float) -> bool:
    """Says whether the sustained runs gave a pair like those that are still to be run."""
    return bool(opening_pair(lab.runs)) and not (held_s or can_be_switched(lab, candidate))


def confirm(lab: Lab, plan: Confirmation) -> None:
    """Runs pairs until the stopping rule is met."""
    baseline = lab.space.baseline
    arms = [("candidate", plan.candidate), ("baseline", baseline)]
    for pair, candidate_first in enumerate(plan.candidate_first):
        if plan.switched:
            step = f"confirm/{pair}/both"
            switching = plan.switched.switching(baseline, plan.candidate, lab.rng(step))
            lab.run("confirm", step, baseline, plan.held_s, switching)
        elif pair or not plan.opened_by_sustained:
            for arm, settings in arms if candidate_first else reversed(arms):
                lab.run("confirm", f"confirm/{pair}/{arm}", settings, plan.held_s)
        if paired_result(plan, lab.runs, lab.sign):
            return


def paired_result(plan: Confirmation, runs: Sequence[Run], sign: int) -> PairedResult | None:
    """Judges the stored pairs. It gives None while the stopping rule asks for more."""
    pairs = whole_pairs(plan, runs)
    if harmed := next((after for _, after in pairs if after.harmed_in is not None), None):
        result = _judge(plan, runs, sign, Look(len(pairs), RISK), is_last=True)
        return replace(result, candidate_fault=harmed.reason)
    for look in plan.looks:
        if look.pairs > len(pairs):
            break
        is_last = look == plan.looks[-1]
        result = _judge(plan, runs, sign, look, is_last=is_last)
        # More pairs that pass could not undo what failed under sustained load.
        is_ruled_out = sustained_in(runs, sign).failed_twice and not failures.failed(
            result.candidate
        )
        if is_last or is_ruled_out or _is_decided(result, plan.sure_share):
            return result
    return None


def final_result(plan: Confirmation, runs: Sequence[Run], sign: int) -> PairedResult | None:
    """Judges a confirmation that has ended, even if the end of the budget cut it short.

    Its last whole pair is then its last look, with all the risk that no earlier look has used.
    """
    if result := paired_result(plan, runs, sign):
        return result
    if not (pairs := len(whole_pairs(plan, runs))):
        return None
    risk = sum(look.risk for look in plan.looks if look.pairs >= pairs)
    result = replace(_judge(plan, runs, sign, Look(pairs, risk), is_last=True), cut_short=True)
    unpaired = failures.failed([run for run in runs if run.step == f"confirm/{pairs}/candidate"])
    return replace(result, candidate_fault=unpaired[0].reason) if unpaired else result


def sides_by_step(plan: Confirmation, runs: Sequence[Run]) -> dict[str, Run]:
    """Gives each side of each pair as a run, under a step such as confirm/3/baseline."""
    own = [run for run in runs if run.role == "confirm" and run.finished]
    if plan.switched:
        own = [side for run in own for side in as_pair(run, plan.candidate)]
    if plan.opened_by_sustained:
        own = [*opening_pair(runs), *own]
    return {run.step: run for run in own}


def whole_pairs(plan: Confirmation, runs: Sequence[Run]) -> list[tuple[Run, Run]]:
    """Lists each pair that has both its runs, the baseline's first."""
    steps = sides_by_step(plan, runs)
    pairs = []
    for pair in range(len(steps)):
        before, after = (steps.get(f"confirm/{pair}/{arm}") for arm in ("baseline", "candidate"))
        if not (before and after):
            break
        pairs.append((before, after))
    return pairs


def _judge(
    plan: Confirmation, runs: Sequence[Run], sign: int, look: Look, *, is_last: bool
) -> PairedResult:
    pairs = whole_pairs(plan, runs)[: look.pairs]
    baseline, candidate = [before for before, _ in pairs], [after for _, after in pairs]
    fails_more = partial(failures.fails_more, is_last_look=is_last)
    baseline_fails = failures.mostly_failed(baseline) and fails_more(baseline, candidate)
    # A failure lowers a score, so it would count for the other side. But a baseline that breaks a
    # limit as a rule has no other score to compare with.
    ratios = [
        after.merit(sign) - before.merit(sign)
        for before, after in pairs
        if after.ok and before.score and (before.ok or baseline_fails)
    ]
    gain, taken_off, is_slower, lasting = None, 0.0, False, None
    if len(ratios) >= FEWEST_PAIRS:
        measured, held = mean_of(ratios), sustained_in(runs, sign)
        if lasting := lasting_gain(
            [before for before, after in pairs if before.ok and after.ok], sign
        ):
            measured = lasting
        # Two starts differ by far more than the sides of a switched one do.
        over_time = None if plan.switched else held.plainly_lower_gain(measured, candidate[0])
        waited = bool(plan.held_s) and not (plan.switched and plan.held_s < held.settles_s / 2)
        drift = held.drift(waited=waited)
        settled = measured.plus(drift) if drift else None
        # Sustained runs are one start a side: enough to doubt a result, but not to make one.
        views = filter(None, (measured, settled, over_time))
        ranked = sorted(views, key=lambda estimate: estimate.value)
        lower, higher = ranked[0], ranked[-1]
        gain, taken_off = (lower.value, *lower.interval(look.risk)), measured.value - lower.value
        # A loss gets half the risk, to leave room for the test of failures.
        is_slower = higher.value <= -SMALLEST_GAIN and higher.interval(look.risk / 2)[1] < 0
    return PairedResult(
        baseline,
        candidate,
        ratios,
        gain,
        candidate_fault=_candidate_fault(runs, baseline, candidate, sign),
        baseline_fails=baseline_fails,
        is_worse=is_slower or fails_more(candidate, baseline),
        drift_taken_off=taken_off,
        carried_over=bool(lasting),
    )


def _candidate_fault(
    runs: Sequence[Run], baseline: list[Run], candidate: list[Run], sign: int
) -> str | None:
    held = sustained_in(runs, sign)
    # Any start of the baseline can show that the host fails now and then by itself.
    settings = baseline[0].settings
    own = [run for run in runs if run.settings == settings and run.finished]
    earlier = [run for run in own if run.role not in ("rehearse", "confirm") and not run.switching]
    if run := failures.unexcused([*candidate, *held.candidate.runs], [*baseline, *earlier]):
        return run.reason
    if held.lasting_failure:
        return held.lasting_failure.reason
    return unproven([run for run in candidate if run.ok])


def _is_decided(result: PairedResult, sure_share: float) -> bool:
    """Says whether to stop early: the gain is known well enough, or none is worth having."""
    if result.is_worse:
        return True
    if result.candidate_fault or (result.may_be_slower and not result.drift_taken_off):
        return False
    if result.baseline_fails or result.gain is None:
        return result.baseline_fails
    value, low, high = result.gain
    return (result.shows_gain and low > sure_share * value) or high < SMALLEST_GAIN
