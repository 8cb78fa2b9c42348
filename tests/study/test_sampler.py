"""The sampler on runs that are given to it. tests/benchmarks/search.py measures whole searches."""

import math
import random
from dataclasses import replace
from statistics import median

import numpy as np
import pytest

from autotune.study.method.model.axes import Axes
from autotune.study.method.model.climb import Climb
from autotune.study.method.model.hazard import Hazard
from autotune.study.method.model.ladders import Ladders
from autotune.study.method.model.sampler import Sampler
from tests import landscapes, simulation
from tests.landscapes import Landscape, knob, space_of

DOUBLINGS = [1, 2, 4, 8, 16, 32]


def counts(names):
    return space_of(*(knob(name, DOUBLINGS, 4) for name in names))


@pytest.mark.parametrize("wanted", [(8, 2, 2, 4), (2, 8, 8, 8)])
def test_a_climb_moves_three_or_four_counts_at_once(wanted):
    space = counts("abcd")
    axes, needle = Axes(space), dict(zip("abcd", wanted, strict=True))

    def promise(x):
        return 1.0 + (x == axes.of([needle])).all(axis=1)

    def climbed(seed):
        rng = np.random.default_rng(seed)
        climb = Climb(Ladders(space, axes), np.ones(4), lambda settings: True, rng)
        return climb.best([space.baseline], [space.baseline], promise)

    assert [climbed(seed) for seed in range(10)].count(needle) >= 7


def test_rungs_and_settings_have_the_same_coordinates():
    space = landscapes.cluttered(0).space
    axes, rng = Axes(space), np.random.default_rng(0)
    ladders = Ladders(space, axes)
    rungs = rng.integers(ladders.lengths, size=(30, len(ladders.lengths)))
    points = [ladders.settings(row) for row in rungs]
    assert {"batch" in point for point in points} == {False, True}
    assert (ladders.coordinates(rungs) == axes.of(points)).all()
    assert [ladders.settings(row) for row in ladders.rungs(points, rng)] == points


def test_crashes_beyond_a_product_warn_of_untried_ones_and_not_of_the_safe_side():
    space = counts("ab")
    landscape = Landscape(space, lambda s: None if s["a"] * s["b"] > 64 else 1.0)
    tried = [(32, 2), (2, 32), (8, 8), (1, 1), (32, 8), (8, 32), (16, 8)]
    runs = simulation.trials_of(landscape, [{"a": a, "b": b} for a, b in tried])
    axes = Axes(space)
    x = axes.of([{"a": 4, "b": 32}, {"a": 4, "b": 8}])
    beyond, within = Hazard(axes, runs, np.ones(2)).safety(x)
    assert beyond < 0.05 and within > 0.5


def test_a_proposal_among_thirty_knobs_depends_only_on_the_seed_and_the_runs():
    landscape = landscapes.thirty(0)
    runs = simulation.trials_of(landscape, landscape.random_points(12, random.Random(0)))
    used = Sampler(landscape.space, 1, 7, lambda: runs)
    last = runs.pop()
    used.propose()
    runs.append(last)
    assert used.propose() == Sampler(landscape.space, 1, 7, lambda: runs).propose()


def test_the_count_that_matters_is_found_among_many():
    space = counts("abcdefghij")
    landscape = Landscape(space, lambda s: s["h"] ** 2)
    runs = simulation.trials_of(landscape, landscape.random_points(14, random.Random(0)))
    assert Sampler(space, 1, 0, lambda: runs).model().relevance.argmax() == 7


def changes(this, that):
    return {name for name in this if this[name] != that[name]}


def test_many_counts_are_first_moved_in_groups_and_the_idle_ones_are_cleared():
    space = counts("abcdefghijkl")
    landscape = Landscape(space, lambda s: s["h"] ** 2)
    tried = [settings for settings, _ in simulation.our_search(landscape, 0, 0, 5)]
    assert len(changes(tried[0], tried[1])) == 3
    assert set().union(*(changes(tried[0], each) for each in tried)) == set("abcdefghijkl")

    runs = simulation.trials_of(landscape, tried)
    relevance = Sampler(space, 1, 0, lambda: runs).model().relevance
    assert sorted(relevance)[-4] < relevance[7] / 2


@pytest.mark.parametrize("values", [[1, 2], [1, 2, 4], DOUBLINGS])
def test_the_counts_that_the_guesses_left_alone_are_moved_together_from_any_value(values):
    for value in values:
        space = space_of(*(knob(name, values, value) for name in "abcdefg"))
        guess = space.baseline | {"a": next(each for each in values if each != value)}
        landscape = Landscape(
            replace(space, guesses=(guess,)), lambda s, v=value: 1 + (s["a"] != v)
        )
        runs = simulation.trials_of(landscape, [space.baseline, guess])
        proposed = Sampler(landscape.space, 1, 0, runs.copy).propose()
        assert changes(guess, proposed) == set("bcdefg")


def test_the_search_keeps_a_constraint_and_finds_the_best_on_its_edge():
    space = replace(counts("abc"), constraints=("a * b * c <= 64",))
    landscape = Landscape(space, lambda s: s["a"] ** 0.9 * s["b"] ** 0.6 * s["c"] ** 0.3)
    tried = [settings for settings, _ in simulation.our_search(landscape, 0, 0.01, 12)]
    assert max(math.prod(settings.values()) for settings in tried) == 64
    assert {"a": 32, "b": 2, "c": 1} in tried


@pytest.mark.studies
def test_the_search_climbs_a_ridge_of_three_counts_without_guesses():
    def pick(seed):
        landscape = landscapes.nested(seed)
        history = simulation.our_search(landscape, seed, 0.02, 24)
        return simulation.progress(landscape, history, landscape.best())[-1]

    assert median(map(pick, range(5))) >= 0.85


def test_a_dead_choice_does_not_keep_the_search_from_climbing():
    space = space_of(knob("threads", range(1, 17), 1), knob("colour", "abc", "a"))
    hill = Landscape(space, lambda s: 1000 - 5 * (s["threads"] - 9) ** 2)
    studies = [simulation.our_search(hill, seed, 0.02, 12) for seed in range(4)]
    assert min(len({each["threads"] for each, _ in trials}) for trials in studies) >= 8
