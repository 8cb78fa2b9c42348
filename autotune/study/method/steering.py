"""Steers the search by its findings, from outside the sampler."""

from dataclasses import replace
from functools import partial

from autotune.knobs import Choice, Settings
from autotune.study.findings.hold import Hold, hold_after, is_free_turn
from autotune.study.method.lab import Lab, Propose
from autotune.study.method.model.sampler import Sampler
from autotune.study.runs.run import TRIAL_ROLES
from autotune.study.space.space import Space


def steered(lab: Lab, sampler: Sampler) -> Propose:
    """Gives what proposes the next trial: the sampler, within any hold that is called for."""
    return partial(_propose, lab, sampler)


def _propose(lab: Lab, sampler: Sampler) -> Settings:
    hold = hold_after(lab.space, lab.runs, lab.sign)
    if hold and not is_free_turn(lab.runs):
        narrow = Sampler(_within(lab.space, hold), lab.sign, lab.seed, lambda: lab.runs)
        # Once the other knobs are used up, the held ones get the trials that are left.
        if any(narrow.untried(narrow.space.other_knobs)):
            settings = narrow.propose()
            if _is_allowed_and_new(lab, settings):
                return settings
    return sampler.propose()


def _within(space: Space, hold: Hold) -> Space:
    knobs = tuple(
        replace(knob, search=Choice((hold.values[knob.name],)))
        if knob.name in hold.values
        else knob
        for knob in space.knobs
    )
    return replace(space, knobs=knobs)


def _is_allowed_and_new(lab: Lab, settings: Settings) -> bool:
    """Checks settings in the whole space, where a constraint may tie a held knob to the others."""
    trials = (run for run in lab.runs if run.role in TRIAL_ROLES)
    tried = [run.settings for run in trials if run.finished or run.state == "running"]
    return lab.space.normal(settings) == settings and settings not in tried
