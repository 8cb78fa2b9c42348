"""Says when a study that recommends nothing could not tell, and what it lacked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from autotune.knobs import Settings
from autotune.stats import percent
from autotune.study.method.confirm import PairedResult
from autotune.study.method.failures import failed, may_be_chance, mostly_failed
from autotune.study.method.search import EXHAUSTED
from autotune.study.method.sustain import Sustained
from autotune.study.plan.budget import FEWEST_PAIRS
from autotune.study.runs.limits import ERRORS
from autotune.study.runs.run import NO_SERVICE, WRONG_ANSWERS, Run

WORTH_SEEING_PERCENT = 10.0
MOST_LONGER = 16.0
_FAILED_HOW = {
    ERRORS: "had failed requests",
    NO_SERVICE: "failed to serve",
    WRONG_ANSWERS: "gave wrong answers",
}

Lack = Literal[
    "time", "time to settle", "trials", "knobs", "a working candidate", "a steady server"
]


@dataclass(frozen=True)
class Doubt:
    """Why a study could not tell."""

    cause: str  # completes "Inconclusive: ..."
    lacks: Lack
    longer: float = 3.0  # how many times as long a study that settles it would be
    example: Run | None = None  # the candidate that came nearest to working


OUT_OF_TIME_AT_ONCE = Doubt("the time budget ended before the baseline was measured", "time", 30)
SAME_AS_BASELINE = Doubt("the profile's settings are the same as its baseline's", "knobs")
SLOWER_IF_HELD = Doubt("the profile was slower under sustained load, but in one run only", "time")
MAY_BE_SLOWER = Doubt("the profile read slower than its baseline, but not surely so", "time")
NO_ROOM_TO_CONFIRM = Doubt(
    f"nothing was confirmed, since the budget did not hold {FEWEST_PAIRS} pairs of runs", "time"
)


NO_ROOM_TO_SWITCH = Doubt("the budget held too few blocks to measure any knob", "time")


def only_the_baseline(search_ended: str) -> Doubt:
    """Explains a search that ended before its first candidate."""
    if search_ended == EXHAUSTED:
        return Doubt("only the baseline was run, since no knob can take another value", "knobs")
    if "budget" in search_ended:
        return Doubt(f"only the baseline was run, since {search_ended}", "time")
    return Doubt("only the baseline was run, since --trials allowed no more", "trials")


def one_cause_of_failure(runs: Sequence[Run], baseline: Settings) -> Doubt | None:
    """Finds a fault that every candidate had, which says more of the set-up than of them."""
    candidates = [run for run in runs if run.settings != baseline]
    counts = Counter(fault for run in candidates for fault in sorted(run.faults))
    fault = next((fault for fault, count in counts.items() if count == len(candidates)), None)
    if not fault:
        return None
    how = _FAILED_HOW.get(fault, f"broke the {fault} limit")
    if fault.endswith(f" {ERRORS}"):
        how = f"{_FAILED_HOW[ERRORS]} to {fault.removesuffix(ERRORS).strip()}"
    nearest = min(candidates, key=lambda run: run.excess)
    return Doubt(f"every candidate {how}", "a working candidate", example=nearest)


def about_the_pairs(result: PairedResult, held: Sustained) -> Doubt | None:
    """Finds what keeps a confirmation from an answer."""
    if result.favours_candidate and held.objection:
        return Doubt(held.objection, "time to settle")
    if result.candidate_fault and _surely_fails(result, held):
        return None
    drift = held.drift(waited=bool(result.candidate[0].held_s))
    if drift and drift.value > 0:
        return Doubt("the budget was too short for the runs to wait until they settled", "time")
    if result.is_worse:
        return None
    baseline, candidate = result.baseline, [*result.candidate, *held.candidate.runs]
    if result.candidate_fault and not failed(candidate):
        return Doubt(result.candidate_fault, "time")
    no_gain_anyway = result.gain and percent(result.gain[2]) < WORTH_SEEING_PERCENT
    if result.drift_taken_off and not (no_gain_anyway or result.candidate_fault):
        return Doubt("the sustained runs were too uneven to show whether the gain lasts", "time")
    blocked = result.candidate_fault and (result.shows_gain or not no_gain_anyway)
    if blocked or mostly_failed(baseline) or not result.gain:
        if not failed([*baseline, *candidate]):
            return NO_ROOM_TO_CONFIRM
        return Doubt(
            f"the candidate failed {len(failed(candidate))} of {len(candidate)} runs and the "
            f"baseline {len(failed(baseline))} of {len(baseline)}, which may be chance",
            "time",
        )
    return None


def _surely_fails(result: PairedResult, held: Sustained) -> bool:
    if held.failed_twice or any(run.harmed_in is not None for run in result.candidate):
        return True
    failures = failed([*result.candidate, *held.candidate.runs])
    return result.is_worse or not all(map(may_be_chance, failures))


def too_noisy(smallest_percent: float | None, highest_percent: float | None) -> Doubt | None:
    """Doubts a study that would have missed a gain worth having, unless it ruled one out."""
    if not smallest_percent or smallest_percent <= WORTH_SEEING_PERCENT:
        return None
    if highest_percent is not None and highest_percent < WORTH_SEEING_PERCENT:
        return None
    # The smallest visible gain falls with the root of the number of pairs.
    longer = min(MOST_LONGER, max(2.0, (smallest_percent / WORTH_SEEING_PERCENT) ** 2))
    cause = f"the runs were too noisy to show a gain under {smallest_percent:.0f}%"
    return Doubt(cause, "time", longer)
