"""Whole gates through the real command, on servers that sleep."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from autotune.cli.main import app
from autotune.errors import BadInput
from autotune.study.trial.two_sides import TwoSides
from tests.benchmarks.gate import served
from tests.functions.support import write_module, write_study
from tests.gates.support import differences, printed, printed_json, toy_profile
from tests.support import AUTOTUNE, autotune, autotune_json

pytestmark = [pytest.mark.studies, pytest.mark.usefixtures("known_scores")]


def gate(new, old, *flags, expect):
    return autotune_json("verify", new, "--against", old, "--trust", *flags, expect=expect)


def test_a_slower_candidate_fails_after_a_resume_and_every_view_shows_it():
    old, new = toy_profile("old.yaml"), toy_profile("new <b>.yaml", "--mode", "fast", workers=2)
    words = ["verify", new, "--against", old, "--trust", "--name", "g"]
    with subprocess.Popen([*AUTOTUNE, *words], stdout=subprocess.PIPE, text=True) as tuner:
        next(line for line in tuner.stdout if " confirm " in line)
        tuner.send_signal(signal.SIGINT)
        assert "repeat the command with --name g" in tuner.communicate()[0]
    assert printed("report", "g").startswith("No verdict yet")

    result = autotune_json(*words, "--markdown", "s.md", expect=3)

    # The candidate's other answers are no fault, as its model may be another.
    assert (result["verdict"], result["conclusive"], result["failures"]) == ("worse", True, [])
    assert (result["gain"]["percent"], result["pairs"]) == (pytest.approx(-50), 4)
    assert (result["gate"]["passed"], differences(result)["workers"]) == (False, ("4", "2"))
    title = "Failed: the candidate is more than 5% slower."
    assert Path("s.md").read_text().startswith(f"### {title}")
    assert printed_json("report", "g", "--html", "g.html") == result | {"html": "g.html"}
    assert title in (page := Path("g.html").read_text()) and "new &lt;b&gt;.yaml" in page
    printed("report", "g", "--markdown", "again.md")
    assert Path("again.md").read_text() == Path("s.md").read_text()
    runs = [run for run in printed_json("trials", "g")["trials"] if run["state"] == "ok"]
    assert {(run["side"], run["score"]) for run in runs} == {("baseline", 400), ("candidate", 200)}
    assert len(runs) == 9 and printed_json("studies")["studies"][0]["kind"] == "gate"
    compared = printed_json("compare", "g:baseline", "g:best")
    assert compared["items"][1]["gain"]["percent"] == pytest.approx(-50)
    assert "its verdict stands" in printed(*words)
    with pytest.raises(BadInput, match="makes none"):
        printed("export", "g", "-o", "p.yaml")
    with pytest.raises(BadInput, match="--max-drop was 5% and is 60%"):
        printed(*words, "--max-drop", "60%")
    toy_profile("old.yaml", "--reply-ms", 1)
    with pytest.raises(BadInput, match="measured something else") as refused:
        printed(*words)
    assert refused.value.message.startswith("The baseline, old.yaml: ")


def test_a_candidate_that_does_not_start_fails():
    good, dead = toy_profile("good.yaml"), toy_profile("dead.yaml", workers=12)
    result = gate(dead, good, expect=3)
    assert "cannot start 12 workers" in result["failures"][0] and result["gain"] is None


@pytest.mark.release
def test_a_baseline_that_does_not_start_is_an_error():
    good, dead = toy_profile("good.yaml"), toy_profile("dead.yaml", workers=12)
    said = autotune("verify", good, "--against", dead, "--trust", expect=1).stderr
    assert "The baseline, dead.yaml: " in said and "cannot start 12 workers" in said


@pytest.mark.parametrize(
    ("allowed", "passed", "codes"), [("50%", None, [0, 3]), ("60%", True, [0, 0])]
)
def test_strict_fails_only_a_gate_that_cannot_tell(allowed, passed, codes, monkeypatch):
    scores = {"baseline": 100, "candidate": 50}
    monkeypatch.setattr(TwoSides, "measure", lambda _, run, rival: served(scores[run.arm]))
    old, new = toy_profile("old.yaml"), toy_profile("new.yaml", workers=2)
    words = ["verify", new, "--against", old, "--trust", "--max-drop", allowed, "--name", "g"]
    assert [app([*words, *more], standalone_mode=False) for more in ([], ["--strict"])] == codes
    result = printed_json("report", "g")
    assert (result["verdict"], result["gate"]["passed"]) == ("no_drop_shown", passed)
    assert result["conclusive"] is bool(passed)


@pytest.mark.release
@pytest.mark.parametrize(
    ("server_flags", "flags", "reason"),
    [
        (("--mode", "fast"), ("--tolerance", "1%"), "wrong answers"),
        (("--fail-every", 3), (), "requests failed"),
        (("--reply-ms", 1500), ("--slo", "p50=1s", "--objective", "throughput"), "p50"),
    ],
)
def test_a_candidate_that_errs_or_breaks_a_limit_fails(server_flags, flags, reason):
    old, new = toy_profile("old.yaml"), toy_profile("new.yaml", *server_flags)
    assert reason in gate(new, old, *flags, "--duration", "2s", expect=3)["failures"][0]


@pytest.mark.release
def test_verify_runs_a_function_to_its_end_and_says_that_it_has_changed(monkeypatch):
    write_module("load = lambda workers: lambda request: request")
    write_study(space={"workers": [1, 4]}, baseline={"workers": 1}, trials=2)
    autotune("study", "--config", "study.yaml", "--name", "s")
    profile = shutil.copy("results/s/profile.yaml", "p.yaml")
    assert yaml.safe_load(Path(profile).read_text())["evidence"]["score"] == 400
    write_module("load = lambda workers: lambda request: request + 1")
    monkeypatch.setenv("TOY_SPEED", "0.64")

    done = autotune("verify", profile, "--trust", "--name", "v")

    assert "but on a model that has changed: +200%" in done.stdout
    assert "(mine.py has changed)" in done.stdout and "256 now: 36% slower" in done.stdout
    assert printed_json("report", "v")["recorded"]["change_percent"] == pytest.approx(-36)
    assert "v was measured on another model than s" in printed("compare", "s", "v")
    assert "mine.py has changed" in printed("compare", "s", profile)
