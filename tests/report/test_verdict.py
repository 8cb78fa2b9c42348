"""What a verdict warns of, and the step that it offers."""

from dataclasses import replace
from pathlib import Path

from autotune.cli.output import open_console
from autotune.measurement import Disturbance
from autotune.report.caveats import caveats_of
from autotune.report.page.decision import verdict_section
from autotune.report.verdict import show_next_step, show_verdict
from autotune.report.verdict_json import verdict_json
from autotune.study.modes.disturbance import host_warnings
from autotune.study.plan.budget import Budget
from autotune.study.space.space import Space
from tests.report.studies import Bench, knob, plan_of

FOLDER = Path("results/ranker")


class DisturbedBench(Bench):
    def reading(self, run, load):
        warnings = host_warnings(Disturbance(steal=0.3, throttled=0.2, other_processes=0))
        return replace(super().reading(run, load), warnings=tuple(warnings))


def with_a_gain():
    plan = plan_of([knob("workers", 1, 4)], Budget(3600, 2, 12))
    return Bench(plan).in_memory(FOLDER, sweeps=False)


def test_a_verification_names_each_disturbance_once(capsys):
    plan = replace(plan_of(verifies="p.yaml"), space=Space((knob("workers", 4),), {"workers": 1}))
    study = DisturbedBench(plan).in_memory(FOLDER, sweeps=False)
    show_verdict(open_console(), study)
    shown = capsys.readouterr().out
    assert "Disturbed" in shown
    for view in (shown, str(verdict_json(study)["notes"]), str(verdict_section(study))):
        assert view.count("The hypervisor took") == view.count("A CPU quota throttled") == 1


def test_the_offered_export_names_a_file_that_is_not_there(capsys):
    study = with_a_gain()
    for name in ("tuned.yaml", "tuned-2.yaml", "tuned-3.yaml"):
        show_next_step(open_console(), study)
        assert capsys.readouterr().out.strip() == f"Next: autotune export ranker -o {name}"
        Path(name).touch()


def test_a_gain_with_replies_of_one_length_is_warned_of():
    study = with_a_gain()

    def warnings(**load):
        plan = replace(study.plan, spec=plan_of(load=load).spec)
        return [text for label, text in caveats_of(replace(study, plan=plan)) if label == "Lengths"]

    [warning] = warnings(concurrency=4, output_tokens=64)
    assert "slots in step" in warning and "--output-tokens 32-96" in warning
    assert warnings(concurrency=4, output_tokens="32-96") == []
    assert warnings(concurrency=1, output_tokens=64) == []
    assert warnings(concurrency=4) == []
