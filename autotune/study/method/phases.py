"""The phases of a study, in order. docs/internals/method.md gives the reasons."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from statistics import fmean

from autotune.errors import CannotTell, OutOfTime
from autotune.knobs import Settings
from autotune.study.method import live
from autotune.study.method.baseline_runs import repeat_baseline
from autotune.study.method.block_timing import Timing
from autotune.study.method.choice import Selection, choose, choose_by_screen, kept_for_screen
from autotune.study.method.confirm import (
    MOST_PAIRS,
    Confirmation,
    confirm,
    has_opening_pair,
    plan_confirmation,
)
from autotune.study.method.guided import sampler_for
from autotune.study.method.lab import Lab
from autotune.study.method.rehearsal import rehearse
from autotune.study.method.screen import Design
from autotune.study.method.search import search
from autotune.study.method.sustain import sustain, sustained_in
from autotune.study.method.switched_pairs import can_be_switched
from autotune.study.plan.budget import FEWEST_PAIRS
from autotune.study.runs.run import key_of

FEWEST_SETTLED_PAIRS = 4
CANNOT_TELL = "cannot tell"  # a decision: why a server that is not ours ended the study
ONE_START = "one start"  # a decision: every run was a stretch of one server's life


def tune(lab: Lab, after_confirming: Callable[[], None] | None = None) -> None:
    """Runs whatever phases the stored study still lacks."""
    sampler = sampler_for(lab)
    with suppress(OutOfTime):
        lab.run("baseline", "baseline", lab.space.baseline)
        with lab.keeping(kept_for_screen(lab)):
            lab.store.decide("search ended", str, lambda: search(lab, sampler))
        choice = lab.store.decide("candidate", Selection, lambda: choose(lab, sampler))
        _put_to_the_test(lab, choice.settings, after_confirming, partial(_runners_up, lab))
    lab.store.keep("finished", True)


def tune_live(lab: Lab) -> None:
    """Screens and confirms the live knobs of a server that is running, and cannot be restarted."""
    lab.store.keep(ONE_START, True)
    baseline = lab.space.baseline

    def choose_live() -> Selection:
        if not lab.run("baseline", "baseline", baseline).ok:
            return Selection(None)
        return choose_by_screen(lab, lab.space.origin, {}, switches=True)

    try:
        with suppress(OutOfTime):
            choice = lab.store.decide("candidate", Selection, choose_live)
            _put_to_the_test(lab, choice.settings, None, others=list)
    except CannotTell as ending:
        lab.store.keep(CANNOT_TELL, ending.message.rstrip("."))
    lab.store.keep("finished", True)


def verify(
    lab: Lab, candidate: Settings, after_confirming: Callable[[], None] | None = None
) -> None:
    """Confirms given settings, after one start that shows the right answers and its own length."""
    with suppress(OutOfTime):
        lab.run("baseline", "baseline", lab.space.baseline)
        _put_to_the_test(lab, candidate, after_confirming, others=list)
    lab.store.keep("finished", True)


def _put_to_the_test(
    lab: Lab,
    candidate: Settings | None,
    after_confirming: Callable[[], None] | None,
    others: Callable[[], list[Settings]],
) -> None:
    """Rehearses, sustains and confirms the candidate, if the budget holds the fewest pairs.

    One of the `others` takes its place if its rehearsal rules it out.
    """
    plan = lab.store.recall("confirmation", Confirmation)
    if plan or candidate == lab.space.baseline:
        candidate = None
    if candidate and lab.rehearsal_starts:
        candidate = rehearse(lab, candidate, others)
    if candidate:
        if lab.sustains:
            sustain(lab, candidate)
        held = sustained_in(lab.runs, lab.sign)
        # A switched start is held under the baseline, which shows nothing of one side's own drift.
        held_s = held.both_settle_s if can_be_switched(lab, candidate) else held.settles_s
        if lab.pairs_left(candidate, held_s=held_s) < FEWEST_SETTLED_PAIRS:
            held_s = 0.0  # the drift is then taken off the gain instead
        opening = has_opening_pair(lab, candidate, held_s)
        pairs = min(MOST_PAIRS, lab.pairs_left(candidate, held_s=held_s) + opening)
        if pairs < FEWEST_PAIRS:
            # The last checks may have overrun, and a verdict is worth more than any margin.
            pairs = min(FEWEST_PAIRS, lab.pairs_at_a_pinch(candidate) + opening)
        if pairs >= FEWEST_PAIRS:
            plan = plan_confirmation(lab, candidate, pairs, held_s=held_s, timing=_timing(lab))
            lab.store.keep("confirmation", plan)
    if plan:
        confirm(lab, plan)
        if after_confirming:
            after_confirming()
    else:
        repeat_baseline(lab)


def _timing(lab: Lab) -> Timing | None:
    """Gives the blocks that the screen ended with, which a carry-over may have lengthened."""
    design = lab.store.recall("design", Design)
    return (
        live.timing_after(design.switched, lab.runs, lab.sign)
        if design and design.switched
        else None
    )


def _runners_up(lab: Lab) -> list[Settings]:
    """Lists the settings that read better than the baseline, the best first."""
    space, sound = lab.space, lab.store.recall("baseline is sound", bool)
    held_back = space.kernel_knobs if sound else []
    merits = defaultdict(list)
    for run in lab.runs:
        if run.ok and run.is_ordinary:
            settings = space.simplest(space.without(run.settings, held_back))
            merits[key_of(settings)].append(run.merit(lab.sign))
    own = merits.pop(key_of(space.baseline), [])
    to_beat = fmean(own) if own and sound else -math.inf
    ahead = [key for key in merits if fmean(merits[key]) > to_beat]
    ahead.sort(key=lambda key: -fmean(merits[key]))
    return [space.normal(dict(key)) for key in ahead]
