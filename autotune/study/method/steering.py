"""Steers the search away from batching knobs that merge nothing, from outside the sampler.

The finding may be wrong, so it is put to the test: every few trials one is free to change batching,
and the first of those try the most batching and the least. One that merges lifts the hold.
"""

from dataclasses import replace
from functools import partial

from autotune.knobs import Choice, Settings
from autotune.study.findings.hold import Hold, failure_in, hold_after
from autotune.study.method.guided import sampler_for
from autotune.study.method.lab import Lab, Propose
from autotune.study.method.model.sampler import Sampler
from autotune.study.runs.run import begun_trials

FREE_EVERY = 4  # trials
ONLY_BATCHING_LEFT = "only batching was left to try, and it merged nothing"


def steered(lab: Lab, sampler: Sampler) -> Propose:
    """Gives what proposes the next trial: the sampler, within any hold that is called for."""
    return partial(_propose, lab, sampler)


def only_batching_is_left(lab: Lab) -> bool:
    """Says whether all else was tried, and even the most batching neither merged nor gained."""
    hold, trials = hold_after(lab.space, lab.runs, lab.sign), begun_trials(lab.runs)
    # A failure may be chance, or may be mended by the very knobs that are held.
    if not hold or any(run.state in ("infeasible", "running") for run in trials):
        return False
    if _has_untried(_sampler_within(lab, hold)) or _untried_extremes(lab, hold):
        return False
    most = hold.values_in(_extremes(lab, hold)[0])
    failed = (run for run in trials if hold.values_in(run.settings) == most and failure_in(run))
    return most != hold.values and any(failed)


def _propose(lab: Lab, sampler: Sampler) -> Settings:
    if not (hold := hold_after(lab.space, lab.runs, lab.sign)):
        return sampler.propose()
    narrow, trials = _sampler_within(lab, hold), begun_trials(lab.runs)
    if len(trials) % FREE_EVERY and _has_untried(narrow):
        choices = [narrow.propose()]
    else:
        choices = _untried_extremes(lab, hold)
    # A constraint may tie a held knob to the others, and a trial that was cut short has its rules.
    seen = [run.settings for run in trials]
    cut = [run.settings for run in lab.runs if run.state == "interrupted"]
    for settings in choices:
        is_new = settings not in seen and cut.count(settings) < 2
        if is_new and lab.space.mender.accepts(settings):
            return settings
    return sampler.propose()


def _sampler_within(lab: Lab, hold: Hold) -> Sampler:
    held = hold.values
    knobs = tuple(
        replace(knob, search=Choice((held[knob.name],))) if knob.name in held else knob
        for knob in lab.space.knobs
    )
    return sampler_for(replace(lab, space=replace(lab.space, knobs=knobs)))


def _has_untried(sampler: Sampler) -> bool:
    return any(sampler.untried(sampler.space.other_knobs))


def _extremes(lab: Lab, hold: Hold) -> list[Settings]:
    """Gives the leader with each batching knob at its highest, and then at its lowest."""
    space = lab.space
    ladders = {knob.name: sorted(space.values[knob.name], key=float) for knob in hold.knobs}
    ends = [{name: values[end] for name, values in ladders.items()} for end in (-1, 0)]
    return [space.nearest(hold.leader | values) for values in ends]


def _untried_extremes(lab: Lab, hold: Hold) -> list[Settings]:
    tried = [hold.values_in(run.settings) for run in begun_trials(lab.runs)]
    return [each for each in _extremes(lab, hold) if hold.values_in(each) not in tried]
