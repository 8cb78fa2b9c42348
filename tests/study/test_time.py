"""The time budget as a ceiling, what the plan says will fit, and the live line."""

import re
import time
from dataclasses import replace
from io import StringIO
from pathlib import Path

import optuna
import pytest
from rich.console import Console

from autotune.errors import OutOfTime
from autotune.report.progress import Progress
from autotune.report.verdict_json import verdict_json
from autotune.study.method.forecast import forecast
from autotune.study.method.phases import tune
from autotune.study.method.verdict import verdict_of
from autotune.study.plan.budget import Budget
from autotune.study.runs.run import TRIAL_ROLES, Check, Outcome, Run
from autotune.study.storage.store import Store
from tests import landscapes, simulation
from tests.landscapes import Landscape, knob, space_of
from tests.report.studies import FIFTEEN, Bench, plan_of
from tests.support import autotune, autotune_json, toy_study


def tuned(landscape, budget, seconds_of, failure_of=lambda run: None, **of_the_lab):
    """Runs a study in which a run would take `seconds_of(run)`, and is cut as a real one is."""
    host = simulation.Troubled(landscape, 0, 0.01)
    lab = replace(host.lab(budget), **{"sustains": False} | of_the_lab)

    def measure(run, rival):
        began, outcome = host.now, host.measure(run, rival)
        host.now = began + min(seconds_of(run), run.allowed_s)
        if seconds_of(run) > run.allowed_s:
            raise OutOfTime
        return failure_of(run) or outcome

    tune(replace(lab, measure=measure))
    return lab, verdict_of(lab.store, lab.space, 1)


def test_one_slow_trial_cannot_eat_the_budget():
    landscape = Landscape(space_of(knob("size", [1, 2, 4], 1)), lambda s: 100 * s["size"])
    lab, verdict = tuned(landscape, Budget(60), lambda run: 500 if run.settings["size"] == 4 else 1)
    assert (verdict.kind, verdict.best) == ("gain", {"size": 2})
    (slow,) = [run for run in lab.runs if run.settings["size"] == 4]
    assert (slow.seconds, slow.reason) == (
        9,
        "it was still running after 9s, its share of the time budget",
    )
    assert lab.spent() <= 60


@pytest.mark.parametrize(("pair", "conclusive"), [(0, False), (2, False), (3, True)])
def test_a_confirmation_that_meets_the_ceiling_is_judged_on_its_whole_pairs(pair, conclusive):
    def seconds_of(run):
        return 500 if run.step == f"confirm/{pair}/baseline" else 1

    lab, verdict = tuned(landscapes.one_switch(0), Budget(60), seconds_of)
    assert lab.spent() == 60
    assert (verdict.pairs, verdict.conclusive, verdict.recommends) == (pair, conclusive, conclusive)


def behind_a_slow_baseline(baseline_s, *, fails, rehearsal_starts=1):
    """Runs a study of eight minutes, in which other settings take 5 s and are twice as fast."""
    space = space_of(knob("size", [1, 2, 4, 8], 1))
    landscape = Landscape(space, lambda s: 100 * min(s["size"], 2))

    def seconds_of(run):
        return run.held_s + (baseline_s if run.settings == space.baseline else 5)

    def failure_of(run):
        if fails and run.settings == space.baseline:
            return Outcome(state="infeasible", reason="memory", checks=(Check("memory", 9, 8),))
        return None

    last_checks = {"sustains": True, "rehearsal_starts": rehearsal_starts}
    return tuned(landscape, Budget(480), seconds_of, failure_of, **last_checks)


@pytest.mark.parametrize(
    ("baseline_s", "fails", "kind"),
    [(42, False, "gain"), (42, True, "meets_limits"), (70, True, "meets_limits")],
)
def test_a_slow_baseline_does_not_end_a_study_whose_candidates_are_quick(baseline_s, fails, kind):
    lab, verdict = behind_a_slow_baseline(baseline_s, fails=fails)
    assert (verdict.kind, verdict.recommends) == (kind, True)
    assert lab.spent() <= 480


@pytest.mark.parametrize("rehearsal_starts", [4, 8])  # two protocols, and then four more models
@pytest.mark.parametrize("baseline_s", [42, 54, 70])
def test_a_baseline_that_is_slow_to_fail_does_not_price_the_rehearsal(baseline_s, rehearsal_starts):
    lab, verdict = behind_a_slow_baseline(baseline_s, fails=True, rehearsal_starts=rehearsal_starts)
    assert (verdict.kind, verdict.recommends) == ("meets_limits", True)
    assert lab.spent() <= 480


@pytest.mark.parametrize(("baseline_s", "fails"), [(70, False), (120, True)])
def test_no_trial_is_run_where_its_pairs_could_not_follow(baseline_s, fails):
    lab, verdict = behind_a_slow_baseline(baseline_s, fails=fails)
    assert not verdict.recommends
    assert all(run.settings == lab.space.baseline for run in lab.runs)


def test_trials_alone_are_not_cut_at_an_hour():
    lab, verdict = tuned(landscapes.guide(0), Budget.of(20, None, 3600), lambda run: 180)
    assert sum(run.role in TRIAL_ROLES for run in lab.runs) == 20
    assert verdict.pairs >= 4


@pytest.mark.parametrize("seconds", [10, 20, 60])
def test_the_forecast_is_what_then_fits(seconds):
    plan = plan_of(FIFTEEN, Budget(seconds))
    plan = replace(plan, asked={"load": {"duration": "400ms"}})
    study = Bench(plan, lambda settings: 100).in_memory(Path("s"))
    ahead = forecast(plan, run_s=1.5)
    assert ahead.trials == sum(run.role in TRIAL_ROLES for run in study.runs)
    assert ahead.too_few == (seconds < 60)
    assert seconds > 10 or not verdict_json(study)["conclusive"]


@pytest.mark.parametrize("seconds", [14, 16, 20])
def test_the_trials_that_are_announced_leave_room_for_the_rehearsal(seconds):
    plan = replace(plan_of(FIFTEEN, Budget(seconds)), asked={"load": {"duration": "400ms"}})
    bench, shown = Bench(plan, lambda settings: 100), StringIO()
    progress = Progress(Console(file=shown, width=200), plan, is_live=False)
    lab = bench.lab(Store(optuna.create_study()))
    lab = replace(lab, rehearsal_starts=1, on_change=progress.changed)
    tune(lab)
    announced = re.findall(r"has room for (\d+) trial", shown.getvalue())[-1]
    assert int(announced) == sum(run.role in TRIAL_ROLES for run in lab.runs)


@pytest.mark.studies
def test_the_plan_warns_before_any_start_when_too_few_trials_fit(tmp_path):
    def plan(budget):
        study = toy_study(tmp_path, duration="20s")
        return autotune_json("study", "--config", study, "--time-budget", budget, "--dry-run")

    short, long = plan("2m"), plan("1h")
    assert (short["most_trials"], long["most_trials"]) == (1, 3)
    assert "give a longer --time-budget" in " ".join(short["warnings"])
    assert "--time-budget" not in " ".join(long["warnings"])


def test_the_live_line_counts_the_seconds_of_each_stage(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    lab = simulation.lab_for(landscapes.one_switch(0), 0, 0.01, Budget(120))
    progress = Progress(Console(file=StringIO()), is_live=True)
    run = Run(state="running", number=0, role="baseline", step="", host="", settings={})
    progress.changed(lab, run)
    lines = []
    for stage in ("starting", "starting", "warming up", "measuring"):
        progress.staged(stage)
        now[0] += 2
        lines.append(progress.live_line().plain)
    assert lines == [
        "Baseline: starting 2s, at most 1m58s left",
        "Baseline: starting 4s, at most 1m56s left",
        "Baseline: warming up 2s, at most 1m54s left",
        "Baseline: measuring 2s, at most 1m52s left",
    ]


@pytest.mark.studies
def test_a_terminal_is_told_each_stage_while_one_run_lasts(tmp_path, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    load = {"concurrency": 1, "input_data": "bodies.jsonl", "warmup": "3s", "duration": "3s"}
    study = toy_study(tmp_path, "--start-s", 3, load=load, trials=1)
    stages = re.findall(r"Baseline: ([a-z ]+) \d", autotune("study", "--config", study).stdout)
    assert list(dict.fromkeys(stages)) == ["starting", "warming up", "measuring"]


@pytest.mark.studies
def test_a_baseline_that_outlasts_the_budget_is_cut_short_and_can_still_be_reported(tmp_path):
    study = toy_study(tmp_path, "--start-s", 100)
    result = autotune_json("study", "--config", study, "--time-budget", "2s")
    assert (result["verdict"], result["conclusive"]) == ("no_gain_shown", False)
    assert "before the baseline was measured" in result["inconclusive"]["cause"]
    autotune("report", "--html", "page.html")
    assert "Inconclusive" in Path("page.html").read_text()
