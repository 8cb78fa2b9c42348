"""A function through the real commands."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from autotune.errors import CodeFailed
from tests.functions.support import (
    BRIEFLY,
    LOAD,
    bare_interpreter,
    planned,
    study_keys,
    write_module,
    write_study,
)
from tests.support import AUTOTUNE, autotune, autotune_json

pytestmark = pytest.mark.studies


def write_profile(**keys):
    cpu = str(min(os.sched_getaffinity(0)))
    profile = {"format": 1, "server": study_keys()["server"], "server_cpus": cpu} | keys
    Path("profile.yaml").write_text(yaml.safe_dump(profile))


def test_a_study_finds_the_best_own_knob_and_its_module_ships_it(known_scores, monkeypatch):
    python = bare_interpreter()
    write_module("def load(workers):\n  return lambda request: request * 2")
    write_study(server={"python": python}, space={"workers": [1, 4]}, baseline={"workers": 1})
    result = autotune_json("study", "--config", "study.yaml", "--trials", 2, "--name", "s")
    assert (result["verdict"], result["best"]["settings"]["workers"]) == ("gain", 4)

    write_module("def load(workers):\n  return lambda request: request * workers")
    assert "mine.py has changed" in autotune("study", "--name", "s", expect=2).stderr
    assert "mine.py has changed" in autotune("export", "--format", "server", "-o", "out").stdout
    monkeypatch.delenv("PYTHONPATH", raising=False)
    use = [python, "-c", "import tuned_python; print(tuned_python.infer(10))"]
    assert subprocess.check_output(use, cwd="out", text=True) == "40\n"


def test_flags_alone_hold_a_function_to_a_limit_on_latency():
    write_module("import time\nload = lambda: lambda request: time.sleep(0.02) or request")
    flags = f"--server python --model mine:load --input-data requests.jsonl {BRIEFLY}"
    limit = ("--objective", "throughput", "--slo", "p50=5ms")
    autotune("study", *flags.split(), "--python", sys.executable, *limit, expect=3)
    [trial] = autotune_json("trials")["trials"]
    assert trial["state"] == "infeasible" and "p50" in trial["reason"]


def test_a_profile_runs_no_code_until_it_is_trusted():
    write_module(
        "open('imported', 'w')\ndef load(scale):\n  return lambda request: request * scale"
    )
    write_profile(settings={"scale": 7}, load=LOAD)
    shown = autotune("run", "profile.yaml", expect=2).stderr
    assert "mine:load" in shown and sys.executable in shown and "--trust" in shown
    autotune("doctor", "--model", "profile.yaml")
    assert not Path("imported").exists()
    assert autotune("run", "profile.yaml", "--trust", "requests.jsonl").stdout.endswith(": 7\n")


def test_another_kinds_profile_cannot_slip_an_interpreter_past_the_trust():
    write_profile(settings={"replicas": 1}, server={"kind": "onnxruntime", "python": "./theirs"})
    flags = ("--server", "python", "--model", "mine:load")
    assert (
        "server.python does not apply"
        in autotune("verify", "profile.yaml", *flags, expect=2).stderr
    )


def test_doctor_imports_the_entry_and_shows_their_traceback():
    write_module("def load(half):\n  raise SystemExit")
    said = autotune("doctor", "--model", "mine:load", "--python", sys.executable).stdout
    assert "mine:load in " in said and "--input-data" in said
    setup, plan = planned()
    with pytest.raises(CodeFailed, match="'half'"):
        setup.server.check_code(plan.space.baseline)
    write_study()
    write_module("x = 1\nraise ValueError('[red]\\x1b[2J')")
    done = subprocess.run([*AUTOTUNE, "doctor", "--model", "study.yaml"], capture_output=True)
    assert done.returncode == 2
    assert done.stderr.decode().splitlines() == [
        "Traceback (most recent call last):",
        f'  File "{os.path.abspath("mine.py")}", line 2, in <module>',
        "    raise ValueError('[red]\\x1b[2J')",
        "ValueError: [red]\\x1b[2J",
        "Error: Loading mine:load raised ValueError: [red]\\x1b[2J (mine.py, line 2).",
    ]


def test_a_dry_run_finds_a_knob_that_the_entry_does_not_take_without_calling_it():
    write_module("def load(workers=1):\n  open('called', 'w')")
    dry_run = ("study", "--config", "study.yaml", "--dry-run")
    write_study(space={"wrokers": [1, 4]}, baseline={"wrokers": 1})
    assert "wrokers" in autotune(*dry_run, expect=2).stderr
    write_study(space={"workers": [1, 4]}, baseline={"workers": 1})
    autotune(*dry_run)
    assert not Path("called").exists()
