"""Judges a confirmation that release 0.1.0 made, by that release's rule.

A verdict is not stored, and its pairs stopped where that rule was met. Today's rule would take
them for a confirmation that was cut short, and could take back a verdict that has been acted on.
"""

from dataclasses import dataclass

from autotune.stats import mean_of
from autotune.study.method.confirm import Confirmation, PairedResult, whole_pairs
from autotune.study.method.failures import mostly_failed
from autotune.study.plan.budget import FEWEST_PAIRS
from autotune.study.runs.limits import unproven
from autotune.study.storage.store import Store


@dataclass(frozen=True)
class FirstReleaseResult(PairedResult):
    """What such pairs show. A gain could then be of any size."""

    @property
    def shows_gain(self) -> bool:
        return self.gain is not None and self.gain[1] > 0


def first_release_result(store: Store, plan: Confirmation, sign: int) -> PairedResult | None:
    """Judges the pairs, or gives None unless that release made them all and could stop there."""
    pairs = whole_pairs(plan, store.runs)
    if not pairs or any(run.number not in store.by_first_release for run in pairs[-1]):
        return None
    baseline, candidate = [before for before, _ in pairs], [after for _, after in pairs]
    look = next((look for look in plan.looks if look.pairs == len(pairs)), None)
    ratios, gain = [], None
    if not candidate[-1].ok:
        fault = candidate[-1].reason  # one failure was enough
    elif look:
        fault = unproven(candidate)
        ratios = [after.merit(sign) - before.merit(sign) for before, after in pairs if before.score]
        if len(ratios) >= FEWEST_PAIRS:
            measured = mean_of(ratios)
            gain = (measured.value, *measured.interval(look.risk))
    else:
        return None
    return FirstReleaseResult(
        baseline,
        candidate,
        ratios,
        gain,
        candidate_fault=fault,
        baseline_fails=mostly_failed(baseline),
        is_worse=bool(fault) or (gain is not None and gain[2] < 0),
    )
