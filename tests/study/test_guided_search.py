"""What an old study's lessons do to the search, and that they do nothing to the evidence."""

from dataclasses import replace
from statistics import median

import pytest

from autotune.study.method.guided import sampler_for
from autotune.study.method.model.sampler import Sampler, finished_trials
from autotune.study.method.phases import tune
from autotune.study.method.search import search
from autotune.study.method.verdict import verdict_of
from autotune.study.plan.budget import Budget
from autotune.study.space.lessons import Lessons, Reading, Scale
from tests import landscapes, shifts
from tests.landscapes import Landscape, knob, space_of

SIZES = [1, 2, 4, 8, 16, 32]


def searched(lessons, landscape, trials):
    lab = shifts.lab_building_on(lessons, landscape, 0, Budget(1e9, trials))
    lab.run("baseline", "baseline", lab.space.baseline)
    search(lab, sampler_for(lab))
    return [run.settings for run in finished_trials(lab.runs)][1:]


@pytest.mark.studies
def test_a_shifted_landscape_takes_at_most_half_the_trials():
    kinds = ("a new version", "twice the cores", "a knob added")
    families = ("nested", "queued", "pipeline")
    races = [shifts.race(kind, family, 200) for kind, family in zip(kinds, families, strict=True)]
    cold, warm = zip(*races, strict=True)
    assert median(warm) <= median(cold) / 2


@pytest.mark.studies
def test_a_misleading_study_costs_at_most_four_trials():
    races = [shifts.race(kind, "coarse", 200) for kind in shifts.MISLEADING]
    assert median(warm - cold for cold, warm in races) <= 4


def test_a_gain_that_is_gone_is_not_reported():
    old = Landscape(space_of(knob("size", SIZES, 1)), lambda s: 100 * s["size"])
    lessons = shifts.lessons_from(old, 0, trials=6)
    lab = shifts.lab_building_on(lessons, replace(old, truth=lambda s: 100), 0, Budget(1e9, 3, 20))
    tune(lab)
    assert lab.runs[1].settings == {"size": 32}
    assert verdict_of(lab.store, lab.space, 1).kind == "no_gain_shown"

    # The later phases choose by this model.
    guided, plain = sampler_for(lab), Sampler(lab.space, 1, 0, lambda: lab.runs)
    guided.propose()
    points = [{"size": size} for size in SIZES]
    assert list(guided.model().predict(points)[0]) == list(plain.model().predict(points)[0])


def test_what_crashed_is_put_off_but_not_barred():
    space = space_of(knob("size", [*range(1, 13)], 1))
    old = Landscape(space, lambda s: 100 * s["size"] if s["size"] < 9 else None)
    tried = searched(shifts.lessons_from(old, 0, 12), replace(old, truth=lambda s: s["size"]), 8)
    assert max(each["size"] for each in tried[:3]) == 8
    assert {"size": 12} in tried


def test_a_knob_that_did_nothing_gets_no_early_trial_of_its_own():
    space = space_of(knob("size", SIZES, 1), knob("colour", "abc", "a"))
    landscape = Landscape(space, lambda s: 100 * min(s["size"], 64 / s["size"]))
    lessons = shifts.lessons_from(landscape, 0, 18)
    assert lessons.idle == ("colour",)
    tried = searched(lessons, landscape, 6)
    assert tried[0] == {"size": 8, "colour": "a"}
    assert len({each["size"] for each in tried}) == 5


def test_twice_the_cores_go_to_the_copies_and_then_to_the_threads():
    space = space_of(*(knob(name, SIZES, 1) for name in ("workers", "threads", "batch")))
    lessons = Lessons(({"workers": 2, "threads": 4, "batch": 16},), Scale(8, 32))
    tried = searched(lessons, Landscape(space, lambda s: 100, cpus=16, rows_at_once=32), 3)
    assert [list(each.values()) for each in tried] == [[4, 4, 8], [2, 8, 16]]


def test_the_runners_up_are_tried_while_the_leaders_fail():
    leaders = ({"size": 32}, {"size": 16}, {"size": 8})
    landscape = Landscape(space_of(knob("size", SIZES, 1)), lambda s: s["size"] < 9 or None)
    assert searched(Lessons(leaders, Scale()), landscape, 4) == list(leaders)


@pytest.mark.parametrize("readings", [(), (None,), (1.0,), (None, 1.0), (1.0, 2.0)])
def test_lessons_of_other_knobs_leave_a_whole_search(readings):
    gone = space_of(knob("gone", SIZES, 1), knob("on", ["no", "yes"], "no"))
    old = [Reading({"gone": SIZES[n], "on": "yes"}, merit) for n, merit in enumerate(readings)]
    leaders = tuple(each.settings for each in old if each.merit)
    lessons = Lessons(leaders, Scale(), readings=tuple(old), space=gone)
    assert searched(lessons, landscapes.one_switch(0), 5) == [{"on": 1}]
