"""Pairs of landscapes, an old study's and today's, and searches that build on the old one."""

import random
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from unittest import mock

from autotune.knobs import Choice
from autotune.study.method.guided import sampler_for
from autotune.study.method.model.sampler import finished_trials
from autotune.study.plan.budget import Budget
from autotune.study.results.inherit import lessons_of
from autotune.study.space.lessons import Scale
from tests import landscapes, simulation

NOISE = 0.02
OLD_TRIALS = 32
SHORT_TRIALS = 12  # of an old study that needed more time
MOST_TRIALS = 30
FAMILIES = ("ridge", "coarse", "cluttered", "nested", "pipeline", "sharded", "queued")


def redrawn(family, seed, *, cores=1, load=1, costs=0):
    """A family's landscape with other draws. Each family chooses its cores, and then its load.

    Each of the model's costs moves by the share `costs` towards that of an unrelated model.
    """

    class Draws(random.Random):
        def __init__(self, seed):
            super().__init__(seed)
            self.factors, self.other = [cores, load], random.Random(f"{seed}/other model")

        def choice(self, values):
            drawn = super().choice(values)
            return round(drawn * self.factors.pop(0)) if self.factors else drawn

        def uniform(self, low, high):
            drawn = super().uniform(low, high)
            return drawn + costs * (self.other.uniform(low, high) - drawn)

    with mock.patch.object(landscapes, "random", SimpleNamespace(Random=Draws)):
        return family(seed)


def counts_of(landscape):
    """The knobs that a ridge ties together."""
    space = landscape.space
    tied = [each for each in space.other_knobs if each not in landscape.apart and not each.when]
    return [each for each in tied if space.ordered(each) and len(space.values[each.name]) > 3]


def cut(landscape, keep):
    """Leaves each count only the values that `keep` picks from its list."""
    space = landscape.space
    kept = {
        each.name: replace(each, search=Choice(tuple(keep(each, space.values[each.name]))))
        for each in counts_of(landscape)
    }
    knobs = (kept.get(each.name, each) for each in space.knobs)
    return replace(landscape, space=landscapes.space_of(*knobs))


def lower_halves(landscape):
    return cut(landscape, lambda knob, values: values[: len(values) // 2])


def without_a_knob(landscape, seed):
    gone = random.Random(f"{seed}/gone").choice(counts_of(landscape))
    return replace(
        landscape,
        space=landscapes.space_of(*(each for each in landscape.space.knobs if each != gone)),
        truth=lambda settings: landscape.truth(settings | {gone.name: gone.default}),
    )


def mirrored(landscape):
    """Each count's highest value does what its lowest did."""
    values = landscape.space.values
    flips = {
        k.name: dict(zip(values[k.name], values[k.name][::-1], strict=True))
        for k in counts_of(landscape)
    }

    def truth(settings):
        flipped = {name: flip.get(settings[name], settings[name]) for name, flip in flips.items()}
        return landscape.truth(settings | flipped)

    return replace(landscape, truth=truth)


def upside_down(landscape):
    return replace(landscape, truth=lambda settings: 1e6 / (landscape.truth(settings) or 1e6))


def crashing_at_its_best(landscape):
    """All that is within 30% of today's best used to crash."""
    limit = 0.7 * landscape.best()

    def truth(settings):
        worth = landscape.truth(settings)
        return worth if worth and worth < limit else None

    return replace(landscape, truth=truth)


# Each gives the old landscape, and today's.
SHIFTS = {
    "a new version": lambda family, seed: (redrawn(family, seed, costs=0.5), family(seed)),
    "another model": lambda family, seed: (redrawn(family, seed, costs=1), family(seed)),
    "twice the cores": lambda family, seed: (redrawn(family, seed, cores=0.5), family(seed)),
    "half the cores": lambda family, seed: (redrawn(family, seed, cores=2), family(seed)),
    "twice the load": lambda family, seed: (redrawn(family, seed, load=0.5), family(seed)),
    "wider ranges": lambda family, seed: (lower_halves(family(seed)), family(seed)),
    "narrower ranges": lambda family, seed: (family(seed), lower_halves(family(seed))),
    "a knob added": lambda family, seed: (without_a_knob(family(seed), seed), family(seed)),
    "a knob removed": lambda family, seed: (family(seed), without_a_knob(family(seed), seed)),
    "more time": lambda family, seed: (family(seed), family(seed)),
}
NARROWING = ("narrower ranges", "a knob removed")
MISLEADING = {
    "mirrored": lambda family, seed: (mirrored(family(seed)), family(seed)),
    "upside down": lambda family, seed: (upside_down(family(seed)), family(seed)),
    "the best crashed": lambda family, seed: (crashing_at_its_best(family(seed)), family(seed)),
}


def scale_of(landscape):
    return Scale(landscape.cpus, landscape.rows_at_once)


def lessons_from(landscape, seed, trials=OLD_TRIALS):
    """Runs a whole old study, whose noise is not that of the new one."""
    guessing = landscape.with_guesses(landscape.cpus)
    lab, _ = simulation.whole_study(guessing, f"{seed}/old", NOISE, trials, trials + 16)
    return lessons_of(lab.store, lab.space, 1, scale_of(landscape))


def lab_building_on(lessons, landscape, seed, budget):
    lab = simulation.lab_for(landscape.with_guesses(landscape.cpus), seed, NOISE, budget)
    if lessons:
        lab.lessons = replace(lessons, now=scale_of(landscape))
        lab.space = lessons.widened(lab.space)
    return lab


def trials_to_best(landscape, best, seed, lessons=None):
    """Counts the trials, with the baseline, until the best reading is truly worth 95% of `best`."""
    lab = lab_building_on(lessons, landscape, seed, Budget(1e9, MOST_TRIALS))
    sampler = sampler_for(lab)
    lab.run("baseline", "baseline", lab.space.baseline)
    for trials in range(1, MOST_TRIALS + 1):
        leader = max(finished_trials(lab.runs), key=lambda run: run.score or 0)
        if (landscape.truth(leader.settings) or 0) >= 0.95 * best:
            return trials
        lab.run("search", f"search/{trials}", sampler.propose)
    return MOST_TRIALS + 1


@cache
def _cold(family, seed, narrowed_by):
    landscape = SHIFTS[narrowed_by or "more time"](getattr(landscapes, family), seed)[1]
    best = landscape.best()
    return best, trials_to_best(landscape, best, seed)


def race(shift, family, seed):
    """Gives the trials of a cold start, and of one that builds on the old study."""
    old, new = (SHIFTS | MISLEADING)[shift](getattr(landscapes, family), seed)
    best, cold = _cold(family, seed, shift if shift in NARROWING else None)
    lessons = lessons_from(old, seed, SHORT_TRIALS if shift == "more time" else OLD_TRIALS)
    return cold, trials_to_best(new, best, seed, lessons)
