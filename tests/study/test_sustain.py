"""Sustained runs: sides that warm up, decay, leak or fail only after a while."""

import math
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from autotune.files.study_file import Conditions
from autotune.measurement import Latency, Measurement
from autotune.study.method.course import course_of
from autotune.study.method.phases import tune
from autotune.study.method.verdict import verdict_of
from autotune.study.objective import Reading, objective_for
from autotune.study.plan.budget import Budget
from autotune.study.runs.limits import checks_of
from autotune.study.runs.run import Moment, Outcome
from tests import landscapes
from tests.landscapes import Landscape, knob, space_of
from tests.simulation import Troubled
from tests.support import ONE_OR_FOUR, autotune_json, toy_study

TEN_MINUTES = Budget(600)
SEEDS = range(5)
SWITCH = landscapes.one_switch(0)  # +30% when on


def host(seed, **troubles):
    return Troubled(SWITCH, seed, noise=0.02, p99_limit=100, **troubles)


def only(side, factor):
    """Changes one side's speed over time. The candidate is the side that is `on`."""
    return lambda settings, seconds: factor(seconds) if settings["on"] == side else 1


@pytest.mark.parametrize(
    ("budget", "each_s", "held_s"),
    [
        (Budget(3600), 10, 350),
        (Budget(600), 30, 60),
        (Budget(270), 9, 18),
        (Budget(40), 2, 0),
        (Budget.of(10, None, 0), 5, 18),
        (Budget.of(10, None, 0), 14, 60),
    ],
)
def test_each_side_gets_a_tenth_and_at_least_a_minute_from_ten_minutes_up(budget, each_s, held_s):
    assert budget.sustained_seconds(each_s, measured_s=1.5) == pytest.approx(held_s)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_steady_gain_is_held_under_load_before_its_pairs_and_within_the_budget(seed):
    tune(lab := host(seed).lab(TEN_MINUTES))
    verdict = verdict_of(lab.store, lab.space, 1)
    assert verdict.kind == "gain"
    assert verdict.gain.low < 30 < verdict.gain.high
    late = [(run.role, run.held_s) for run in lab.runs if run.role in ("sustain", "confirm")]
    assert late[:3] == [("sustain", 60), ("sustain", 60), ("confirm", 0)]
    assert lab.spent() <= 600


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "over_time",
    [
        only(1, lambda s: 1 if s < 1 else 0.5),
        only(1, lambda s: 1 if s < 25 else 0.25),
        only(1, lambda s: 1 if s < 52 else 0.25),
        only(1, lambda s: 0.99**s),
        only(1, lambda s: 0.05 if 10 < s % 20 < 18 else 1),
        only(0, lambda s: 1 if s < 15 else 1.3),
        only(0, lambda s: 1.005**s),
    ],
    ids=["burst", "step", "late step", "slide", "stalls", "cold baseline", "warming baseline"],
)
def test_a_gain_that_only_short_runs_see_is_not_confirmed(seed, over_time):
    assert host(seed, over_time=over_time).study(TEN_MINUTES).kind == "no_gain_shown"


@pytest.mark.parametrize("seed", SEEDS)
def test_the_pairs_wait_until_both_sides_have_settled_and_give_the_settled_gain(seed):
    burst = only(1, lambda s: 2 if s < 8 else 1)
    verdict = host(seed, over_time=burst).study(TEN_MINUTES)
    assert verdict.kind == "gain"
    assert all(run.held_s >= 5 for run in verdict.best_runs + verdict.baseline_runs)
    assert verdict.gain.percent == pytest.approx(30, abs=8)


def test_a_profile_that_starts_cold_is_judged_warm():
    profile = landscapes.profile(1.5)

    def cold(settings, seconds):
        return 0.3 if settings["change"] and seconds < 20 else 1

    verdict = Troubled(profile, 0, 0.02, p99_limit=100, over_time=cold).verification(TEN_MINUTES)
    assert verdict.kind == "gain"
    assert verdict.gain.low < 50 < verdict.gain.high


def test_pairs_that_cannot_wait_have_the_drift_taken_off_their_gain():
    landscape = Landscape(space_of(knob("on", [0, 1], 0)), lambda s: 300 if s["on"] else 100)
    halves = only(1, lambda s: 1 if s < 6 else 0.5)
    tune(lab := Troubled(landscape, 0, 0.01, over_time=halves).lab(Budget(120)))
    assert verdict_of(lab.store, lab.space, 1).gain.percent == pytest.approx(50, abs=10)

    slow = Troubled(landscape, 0, 0.01, over_time=only(1, lambda s: 1 if s < 38 else 0.5))
    slow.now = 250  # of which setting up took this much
    verdict = slow.study(TEN_MINUTES)
    assert verdict.paired.drift_taken_off
    assert verdict.gain.percent == pytest.approx(50, abs=10)


def test_a_candidate_that_is_still_slowing_is_inconclusive_however_far_ahead():
    landscape = Landscape(space_of(knob("on", [0, 1], 0)), lambda s: 300 if s["on"] else 100)
    verdict = Troubled(landscape, 0, 0.01, over_time=only(1, lambda s: 0.995**s)).study(TEN_MINUTES)
    assert (verdict.kind, verdict.conclusive) == ("no_gain_shown", False)
    assert "still slowing down" in verdict.doubt.cause


def test_a_leak_blocks_the_gain_unless_the_baseline_leaks_too():
    verdict = host(0, leak=lambda settings: 2**21 * settings["on"]).study(TEN_MINUTES)
    assert (verdict.kind, verdict.conclusive) == ("no_gain_shown", False)
    assert "growing by 120 MiB a minute" in verdict.doubt.cause
    assert host(0, leak=lambda settings: 2**21).study(TEN_MINUTES).kind == "gain"


def test_a_candidate_that_dies_only_under_sustained_load_is_not_recommended():
    lab = host(0).lab(TEN_MINUTES)

    def measure(run, rival):
        outcome = lab.measure(run, rival)
        dies = run.settings["on"] and run.held_s > 30
        return Outcome(state="infeasible", reason="out of handles") if dies else outcome

    tune(replace(lab, measure=measure))
    verdict = verdict_of(lab.store, lab.space, 1)
    assert (verdict.kind, verdict.conclusive) == ("no_gain_shown", True)
    assert "The candidate failed under sustained load: out of handles." in verdict.notes
    assert verdict.pairs == 4


def timeline(scores, memory=None):
    memory = memory or [2**30] * len(scores)
    return [Moment(2 + 5 * i, *pair) for i, pair in enumerate(zip(scores, memory, strict=True))]


@pytest.mark.parametrize("noise", [0.002, 0.03, 0.1])
def test_noise_alone_is_seldom_taken_for_a_drift_and_hardly_ever_for_a_trend(noise):
    rng = random.Random(noise)
    courses = [
        course_of(timeline([rng.lognormvariate(5, noise) for _ in range(13)]), 1)
        for _ in range(400)
    ]
    assert sum(bool(course.drift) for course in courses) <= 20
    assert sum(bool(course.trend) for course in courses) <= 4


def test_a_rising_latency_is_a_decay_and_a_slice_with_no_answer_is_a_stall():
    assert course_of(timeline([10] * 3 + [20] * 10), sign=-1).drift == pytest.approx(-0.693, 1e-3)
    assert course_of(timeline([100] * 9 + [None] * 4), sign=1).drift < -4


@pytest.mark.parametrize("jump_at", range(2, 10))
def test_one_jump_is_a_drift_that_has_ended(jump_at):
    course = course_of(timeline([100] * jump_at + [75] + [50] * (12 - jump_at)), 1)
    assert course.drift < -0.5
    assert course.trend == 0


def test_memory_that_levels_off_is_no_leak():
    filling = [2**30 - 2**29 // 2**part for part in range(13)]
    assert course_of(timeline([100] * 13, filling), 1).growth_bytes_per_s == 0


@pytest.mark.studies
def test_with_a_duration_and_no_time_budget_the_verdict_says_that_it_was_skipped(
    tmp_path, known_scores
):
    result = autotune_json("study", "--config", toy_study(tmp_path, **ONE_OR_FOUR))
    assert (result["verdict"], result["sustained"]) == ("gain", None)
    assert any(note.startswith("The sustained run was skipped") for note in result["notes"])
    assert result["run_seconds"] >= 0.2


@pytest.mark.studies
@pytest.mark.release
def test_a_real_server_that_tires_is_watched_over_time_and_not_confirmed(tmp_path):
    study = toy_study(tmp_path, "--tires-after", 1.5, "--reply-ms", 20, **ONE_OR_FOUR)
    result = autotune_json("study", "--config", study, "--time-budget", "70s")
    assert result["verdict"] == "no_gain_shown"
    moments = result["sustained"]["candidate"]
    assert moments[-1]["at_s"] >= result["sustained"]["seconds"] >= 3
    # Four in flight, each asleep for 200 ms.
    assert moments[-1]["score"] <= 22
    assert moments[-1]["memory_bytes"] > 2**20


@pytest.mark.parametrize("stall_at", range(1, 10))
def test_a_stall_counts_wherever_it_falls_but_a_warm_up_does_not(stall_at):
    scores = [100] * stall_at + [1, 1, 1] + [100] * (10 - stall_at)
    course = course_of(timeline(scores), 1)
    assert course.stalls
    assert math.exp(course.settled) < 80
    warming = course_of(timeline([30] * min(stall_at, 7) + [100] * (13 - min(stall_at, 7))), 1)
    assert not warming.stalls
    assert math.exp(warming.settled) == pytest.approx(100)


def test_stalls_that_may_or_may_not_eat_the_gain_leave_it_open():
    stalls = only(1, lambda s: 0.01 if 35 < s < 50 else 1)
    verdict = Troubled(SWITCH, 0, 0.002, p99_limit=1000, over_time=stalls).study(TEN_MINUTES)
    assert verdict.gain.low < 0 < 10 < verdict.gain.high
    assert (verdict.kind, verdict.conclusive) == ("no_gain_shown", False)


def test_a_small_server_that_keeps_growing_by_a_tenth_leaks():
    memory = [(20 + 2 * part) << 20 for part in range(13)]
    assert course_of(timeline([100] * 13, memory), 1).growth_bytes_per_s == 2**21 / 5


def test_a_profile_that_is_slower_only_under_sustained_load_is_inconclusive():
    def stalls(settings, seconds):
        return 0.01 if settings["change"] and 35 < seconds < 55 else 1

    host = Troubled(landscapes.profile(1.1), 0, 0.002, p99_limit=1000, over_time=stalls)
    verdict = host.verification(TEN_MINUTES)
    assert verdict.gain.percent < 0
    assert verdict.kind == "worse" or not verdict.conclusive


def test_the_highest_rate_is_held_and_a_queue_that_builds_slowly_is_reported():
    limits = Conditions.model_validate({"slo": {"p99": "50ms"}, "load": {"concurrency": 4}})

    def server(ms_a_second):
        def drive(load, give_up, *, prove_limits):
            rate = load.request_rate or 100
            ms = 500 if rate > 100 else 10 + ms_a_second * (load.duration or 0)
            metrics = Measurement(
                1, 999, rate, rate, Latency(*[ms] * 5), request_rate=load.request_rate
            )
            return Reading(metrics, checks_of(limits, metrics, lambda s: 999 * (ms > 1000 * s)))

        return SimpleNamespace(drive=drive)

    check = objective_for(limits).check_over_time
    assert check(server(0), limits, 30) is None
    assert check(server(3), limits, 50).endswith("for 50s, p99 was 160 ms, over the limit of 50 ms")
