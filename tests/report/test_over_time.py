"""The page of a study with sustained runs, and of one that could not tell."""

import re
from dataclasses import replace

import pytest

from autotune.errors import Problem
from autotune.report.compare import comparison_json
from autotune.report.compare_sides import Side
from autotune.report.page import sustained
from autotune.report.page.sustained import sustained_section
from autotune.report.wording import signed
from autotune.study.plan.budget import Budget
from autotune.study.results.effects import knob_effects
from tests.report.studies import Bench, knob, plan_of
from tests.report.test_figures import section
from tests.report.test_page import FOLDER, held, page, study_of


def with_sustained(study, change):
    """Gives the study after `change` has rewritten the candidate's sustained run."""
    study.runs[:] = [change(run) if run.step == "sustain/candidate" else run for run in study.runs]
    return replace(study)


@pytest.fixture
def drawn(monkeypatch):
    """Gives the points of each line of a study's charts over time."""

    def drawn(study):
        charts = []
        monkeypatch.setattr(sustained, "draw", charts.append)
        sustained_section(study)
        return [{series.label: series.points for series in chart.series} for chart in charts]

    return drawn


def test_the_line_under_the_gain_says_what_changes_and_the_rows_follow():
    text = page(held(lambda seconds: 1, workers=(1, 4, 16)))
    verdict = section(text, "verdict")
    assert re.search(
        r"95% interval \S+ to \S+ 0% Changes: workers from 1 to 4 The baseline", verdict
    )
    assert verdict.count("workers from 1 to 4") == 1
    assert "Run length 400ms" in verdict
    assert "each side held its speed and its memory" in verdict
    assert re.search(r"Failures .*cannot reach postgresql://ann:\*\*\*@db", verdict)
    assert 'aria-label="Speed over time"' in text
    assert 'aria-label="Memory over time"' in text


def test_the_charts_hold_each_sides_own_timeline(drawn):
    speed, memory = drawn(held(lambda seconds: 1 if seconds < 20 else 0.5))
    assert [y for _, y in speed["baseline"]] == pytest.approx([267] * 13, rel=0.05)
    expected = [800 if at_s < 20 else 400 for at_s, _ in speed["new settings"]]
    assert [y for _, y in speed["new settings"]] == pytest.approx(expected, rel=0.05)
    assert set(expected) == {800, 400}
    assert {side: {y for _, y in points} for side, points in memory.items()} == {
        "baseline": {64},
        "new settings": {256},
    }


def test_a_slice_with_no_reply_is_drawn_as_such(drawn):
    def stalled(run):
        *before, last = run.timeline
        return replace(run, timeline=(*before, replace(last, score=None, memory_bytes=None)))

    speed, memory = drawn(with_sustained(held(lambda seconds: 1), stalled))
    assert len(speed["no reply"]) == 1
    assert len(speed["new settings"]) == len(memory["new settings"]) == 12


def test_a_side_that_dies_under_sustained_load_is_named_with_its_reason():
    def dead(run):
        return replace(run, state="infeasible", reason="it ran out of memory", timeline=())

    text = section(page(with_sustained(held(lambda seconds: 1), dead)), "sustained")
    assert re.search(r"With the new settings, run \d+ failed: it ran out of memory\.", text)


def test_a_gain_that_was_lowered_is_explained_beside_every_other_figure():
    study = held(lambda seconds: 1 if seconds < 45 else 0.5)
    assert study.verdict.gain_was_lowered
    text, gain = page(study), signed(study.verdict.gain.percent)
    assert "The gain is lower than these figures suggest" in section(text, "verdict")
    assert re.search(rf"average \+\d+%. The verdict gives \{gain}, because", section(text, "pairs"))
    assert f"4 {gain} " in section(text, "effects")
    for name in ("effects", "sweep", "frontier", "trials"):
        assert "figures from short runs do not" in section(text, name)


def test_sustained_runs_stay_out_of_the_effects_and_of_noise():
    def figures(study):
        sides = [Side(str(run.number), run.settings, study, [run]) for run in study.runs[:2]]
        return knob_effects(study.store, study.plan.space, 1), comparison_json(sides)

    study = held(lambda seconds: 1)
    usual = figures(study)
    assert figures(with_sustained(study, lambda run: replace(run, score=1e-9))) == usual


def test_an_inconclusive_page_gives_the_cause_and_the_command_and_no_advice_to_keep_anything():
    plan = plan_of(budget=Budget(3600, trials=1))
    plan = replace(plan, command=(("study",), ("--config", "my study.yaml")))
    text = page(Bench(plan).in_memory(FOLDER))
    verdict = section(text, "verdict")
    assert verdict.startswith("Inconclusive: only the baseline was run")
    assert verdict.count("To settle it") == 1
    assert "autotune study --config 'my study.yaml' --trials 10" in verdict
    assert "No others were shown to be better" not in verdict
    assert 'id="sustained"' not in text


def test_a_study_whose_candidates_all_failed_alike_is_unsure_and_not_red():
    study = study_of([knob("workers", 1, 2, 4)], slo={"p99": "1ms"})
    assert study.verdict.kind == "infeasible"
    assert '<section id="verdict" class="unsure">' in page(study)


def test_knobs_that_were_not_searched_share_a_line_for_each_reason():
    study, reason = study_of([knob("workers", 1, 4)]), Problem("they were not asked for")
    study = replace(study, plan=replace(study.plan, left_out={"one": reason, "two": reason}))
    assert "Not searched: one, two: they were not asked for." in section(page(study), "host")


def test_meets_limits_counts_each_sides_broken_runs():
    verdict = section(page(study_of([knob("workers", 1, 4)], slo={"p99": "50ms"})), "verdict")
    assert re.search(r"the baseline broke a limit in (\d+) of \1 runs, .* in 0 of \1", verdict)
