"""What `verify` and `compare` say of a model that has changed, and of disturbed runs."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from autotune.files.profile import Evidence, Profile
from autotune.measurement import Disturbance
from autotune.report.compare import comparison_json
from autotune.report.compare_sides import Side
from autotune.report.disturbed import disturbed_text
from autotune.report.since_measured import verification_caveats
from autotune.study.modes.disturbance import host_warnings
from autotune.study.plan.recorded import Recorded
from autotune.study.runs.run import Run
from tests.benchmarks.gate import served
from tests.report.studies import plan_of


def run_of(score, disturbance=(0, 0, 0)):
    outcome = served(score, warnings=tuple(host_warnings(Disturbance(*disturbance))))
    return Run(**vars(outcome), number=0, role="confirm", step="", host="", settings={})


@pytest.mark.parametrize("disturbance", [(0.3, 0, 0), (0, 0.3, 0), (0, 0, 0.3)])
def test_each_kind_of_disturbance_is_named(disturbance):
    runs = [run_of(1), run_of(1, disturbance)]
    assert disturbed_text(runs[:1]) is None
    [note] = comparison_json([Side("a", {}, runs=runs[:1]), Side("b", {}, runs=runs)])["notes"]
    assert note.startswith("b: 1 of 2 runs") and "30%" in note


def test_the_cause_that_most_runs_had_is_named():
    runs = [run_of(1, (0, 0, 0.8)), run_of(1, (0.06, 0, 0.7))]
    assert "2 of 2 runs" in disturbed_text(runs)
    assert "Other processes used 70%" in disturbed_text(runs)


def caveats(recorded, score, **keys):
    plan = replace(plan_of(verifies="p.yaml", **keys), recorded=recorded)
    study = SimpleNamespace(plan=plan, verdict=None, runs_of=lambda settings: [run_of(score)])
    return dict(verification_caveats(study))


def test_the_speed_is_set_against_the_recorded_one_where_they_compare():
    assert caveats(Recorded(score=100), 95) == {}
    assert "36% slower" in caveats(Recorded(score=100), 64)["Recorded"]
    p99 = {"objective": "p99", "load": {"request_rate": 5}}
    assert "50% slower" in caveats(Recorded(score=10), 20, **p99)["Recorded"]
    other_load = caveats(Recorded("m has changed", 100, unlike=("load",)), 64)
    assert "another load" in other_load["Recorded"] and "m has changed" in other_load["New model"]
    assert "records no speed" in caveats(Recorded("m has changed"), 64)["Recorded"]


def test_compare_says_that_two_profiles_were_measured_on_different_models():
    def side(label, mark, score):
        evidence = Evidence(files={"m.onnx": mark}, score=score)
        profile = Profile(format=1, settings={"a": 1}, objective="throughput", evidence=evidence)
        return Side(label, {}, profile=profile)

    assert comparison_json([side("a", "1 1", 100), side("b", "1 1", 90)])["notes"] == []
    changed, *speeds = comparison_json([side("a", "1 1", 100), side("b", "2 2", 64)])["notes"]
    assert changed.startswith("b was measured on another model than a (m.onnx has changed)")
    assert speeds == ["a: It recorded 100 inferences/s.", "b: It recorded 64.0 inferences/s."]
