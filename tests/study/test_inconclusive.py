"""Studies that could not tell, and the command that each offers."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from autotune.report.verdict import headline, verdict_facts
from autotune.report.verdict_json import verdict_json
from autotune.study.plan.budget import Budget
from tests import landscapes, simulation
from tests.report.studies import Bench, knob, plan_of
from tests.support import ONE_OR_FOUR, autotune, autotune_json, toy_study

COMMAND = (("study",), ("--config", "my study.yaml"), ("--slo", "p99=1ms"), ("--time-budget", "9s"))


def study_of(truth=None, **keys):
    plan = replace(plan_of(**keys), command=COMMAND)
    return (Bench(plan, truth) if truth else Bench(plan)).in_memory(Path("results/s"))


@pytest.mark.parametrize(
    ("keys", "kind", "cause", "ending"),
    [
        ({"budget": Budget(3600, trials=1)}, "no_gain_shown", "only the baseline", "--trials 10"),
        ({"budget": Budget(9)}, "no_gain_shown", "only the baseline", "--time-budget 1m"),
        ({"slo": {"p99": "1ms"}}, "infeasible", "every candidate broke the p99", "p99=37ms"),
    ],
)
def test_the_cause_leads_and_the_command_changes_what_was_lacking(keys, kind, cause, ending):
    study = study_of(knobs=[knob("workers", 1, 2, 4)], **keys)
    result = verdict_json(study)
    assert (result["verdict"], result["conclusive"]) == (kind, False)
    assert headline(study)[0].startswith(f"Inconclusive: {cause}")
    command = result["inconclusive"]["command"]
    assert command.startswith("autotune study --config 'my study.yaml' ")
    assert command.endswith(f"{ending} --name s-again")
    flags = [word for word in shlex.split(command) if word.startswith("--")]
    assert len(flags) == len(set(flags))


def test_candidates_that_all_die_are_no_reason_to_keep_the_baseline():
    study = study_of(lambda s: 100 if s["workers"] == 1 else None, knobs=[knob("workers", 1, 2, 4)])
    assert headline(study)[0] == "Inconclusive: every candidate failed to serve."
    assert study.verdict.exit_code == 0
    assert "cannot reach" in dict(verdict_facts(study))["Nearest"]
    assert verdict_json(study)["inconclusive"]["command"].endswith("--state infeasible")


@pytest.mark.parametrize(("speed", "fault"), [(50, "over the limit"), (None, "cannot reach")])
def test_the_nearest_line_shows_the_candidates_fault_and_not_the_baselines(speed, fault):
    keys = {"knobs": [knob("workers", 1, 2)], "slo": {"p99": "1ms"}}
    study = study_of(lambda settings: 100 if settings["workers"] == 1 else speed, **keys)
    assert headline(study)[0].startswith("Inconclusive: every candidate")
    nearest = dict(verdict_facts(study))["Nearest"]
    assert "(workers=2)" in nearest and fault in nearest
    assert verdict_json(study)["nearest_miss"]["settings"]["workers"] == 2


def test_a_study_that_stored_no_command_names_the_flag_instead():
    study = Bench(plan_of(budget=Budget(3600, trials=1))).in_memory(Path("s"))
    doubt = verdict_json(study)["inconclusive"]
    assert doubt["command"] is None
    assert "--trials 10" in doubt["remedy"]


@pytest.mark.parametrize(("noise", "conclusive"), [(0.01, True), (0.3, False)])
def test_no_gain_is_conclusive_only_where_ten_percent_would_have_shown(noise, conclusive):
    verdicts = [simulation.whole_study(landscapes.flat(0), s, noise, 5, 30)[1] for s in range(8)]
    shown = [verdict.conclusive for verdict in verdicts if verdict.kind == "no_gain_shown"]
    assert shown.count(conclusive) >= 6


def test_failures_in_the_search_and_in_the_sweep_are_in_the_verdict():
    class Crowded(Bench):
        def reading(self, run, load):
            metrics = super().reading(run, load)
            if load.concurrency < 16 or run.settings["workers"] == 1:
                return metrics
            why = {"errors_by_kind": {"503": 14}, "error_messages": {"503": "pool exhausted"}}
            return replace(metrics, errors=14, **why)

    study = Crowded(plan_of()).in_memory(Path("s"))
    assert (study.verdict.kind, study.verdict.conclusive) == ("gain", True)
    facts = dict(verdict_facts(study))
    assert facts["Changes"] == "workers from 1 to 4"
    assert "cannot reach" in facts["Failures"]
    assert "the candidate in the load sweep, at 16 in flight: 14 of " in facts["Failures"]
    assert "(pool exhausted)" in facts["Failures"]


def test_meeting_the_limits_says_how_often_each_side_broke_them():
    load = {"concurrency": 8, "warmup": "100ms", "duration": "2s"}
    facts = dict(verdict_facts(study_of(slo={"p99": "50ms"}, load=load)))
    assert "the baseline broke a limit in 4 of 4 runs, and the best in 0 of 4" in facts["Limits"]


@pytest.mark.studies
@pytest.mark.usefixtures("known_scores")
def test_the_offered_command_runs_as_it_is_and_settles_the_study(tmp_path):
    study = toy_study(tmp_path, **ONE_OR_FOUR)
    shown = autotune("study", "--config", study, "--trials", 1, "--name", "my first").stdout
    assert "\nInconclusive: only the baseline was run" in shown
    command = shlex.split(shown.rpartition("Next: ")[2])
    assert autotune_json("report", "my first")["conclusive"] is False
    again = autotune_json(*command[1:])
    assert (again["study"], again["verdict"], again["conclusive"]) == (
        "my first-again",
        "gain",
        True,
    )


def test_every_knob_that_is_not_searched_has_a_reason(tmp_path):
    study = toy_study(tmp_path, "--colour", "{colour}", space={"workers": [1, 4], "colour": "red"})
    plan = autotune_json("study", "--config", study, "--dry-run")
    reasons = {name: why["cause"] for name, why in (plan["left_out"] | plan["not_tuned"]).items()}
    assert plan["baseline"].keys() - plan["space"].keys() <= reasons.keys()
    assert not plan["space"].keys() & reasons.keys()
    assert "pins it" in reasons["colour"]
    assert "`host` is not in --tune" in reasons["transparent_hugepage_mode"]
    assert "names it" in reasons["replicas"]
