"""Estimates how many trials a time budget holds, before they are run."""

from dataclasses import dataclass
from itertools import islice

from autotune.study.method.block_timing import LEAST_SETTLE_S, MEASURED_PER_SETTLED, Timing
from autotune.study.method.confirm import reserved_pairs
from autotune.study.method.screen_size import seconds_to_keep
from autotune.study.method.search import SEARCH_SHARE, kept_for_choosing, starts_are_scarce
from autotune.study.method.sweep import before_sweep
from autotune.study.plan.budget import FEWEST_PAIRS, LEAST_SWEEP_S, SLACK
from autotune.study.plan.plan import Plan

QUICKEST_START_S = 0.5
USUAL_WARMUP_S = 1.0  # and the next, the least that a load takes to be found steady
USUAL_DURATION_S = 1.5
ENOUGH_TRIALS = 6


@dataclass(frozen=True)
class Forecast:
    """What a time budget holds, if every run takes `run_s`."""

    run_s: float
    trials: int  # the baseline included
    confirms: bool  # whether the fewest pairs fit
    too_few: bool  # for the trials that were asked for, or for a fair look at the space


def quickest_run_s(plan: Plan) -> float:
    """Gives the least that a run can take, which is all that is known before the first start."""
    load = plan.spec.load
    if not plan.mode.has_levels:
        return QUICKEST_START_S
    warmup_s = USUAL_WARMUP_S if load.warmup is None else load.warmup
    return QUICKEST_START_S + warmup_s + (load.duration or USUAL_DURATION_S)


def forecast(
    plan: Plan,
    run_s: float,
    spent_s: float = 0.0,
    *,
    are_slow: bool = False,
    unmeasured_s: float = 0,
    rehearsal_s: float | None = None,
) -> Forecast | None:
    """Counts as the search does when it decides to stop. Without a time limit it gives None."""
    budget, space = plan.budget if are_slow else before_sweep(plan), plan.space
    if not budget.is_timed or plan.attachment:
        return None
    seconds = budget.seconds - spent_s
    held_s = 0 if plan.why_not_sustained else plan.budget.sustained_seconds(run_s, 0)
    is_shared = bool(are_slow and held_s)
    if held_s:
        seconds -= 2 * (held_s + run_s + unmeasured_s + (LEAST_SWEEP_S if is_shared else 0))
    # Where no lab says what it keeps for the rehearsal, that counts only if starts are slow.
    if rehearsal_s is None:
        rehearsal_s = unmeasured_s + (run_s if are_slow else 0)
    seconds -= rehearsal_s
    at_a_pinch_s = budget.seconds - spent_s - rehearsal_s

    timing = Timing(LEAST_SETTLE_S, MEASURED_PER_SETTLED * LEAST_SETTLE_S, overhead_s=run_s / 2)
    seconds -= seconds_to_keep(space, budget, timing, run_s)

    def starts_left(trials: int, within_s: float) -> int:
        return int((within_s - trials * run_s) / (SLACK * run_s))

    def has_room(trials: int) -> bool:
        if trials == 1 and starts_left(trials, at_a_pinch_s) > 2 * FEWEST_PAIRS:
            return True
        left = starts_left(trials, seconds)
        kept = 2 * (reserved_pairs(trials + left, are_slow=are_slow) - is_shared)
        if starts_are_scarce(trials + left, are_slow=are_slow):
            return left > kept
        kept += kept_for_choosing(space, trials)
        within_share = spent_s + trials * run_s <= SEARCH_SHARE * budget.seconds
        return left > kept and bool(budget.trials or trials < 3 or within_share)

    most = budget.trials or 10 + 15 * len(space.other_knobs)
    points = islice(space.points(space.varied, space.origin), most)
    most = min(most, 1 + sum(point != space.baseline for point in points))
    most = 1 if plan.verifies else most
    trials = next((count for count in range(1, most) if not has_room(count)), most)
    # A tight budget drops the sustained runs before it drops the pairs.
    pairs = (budget.seconds - spent_s - trials * run_s) / (2 * SLACK * run_s)
    enough = min(most, budget.trials or ENOUGH_TRIALS)
    return Forecast(run_s, trials, confirms=pairs >= FEWEST_PAIRS, too_few=trials < enough)
