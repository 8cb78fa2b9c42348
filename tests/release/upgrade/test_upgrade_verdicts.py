"""A study that the first release finished keeps its verdict, however close a call that was."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import optuna
import pytest

from autotune.study.method.verdict import VerdictKind, verdict_of
from autotune.study.storage.store import Store

pytestmark = pytest.mark.release

SPACE = SimpleNamespace(baseline={"workers": 1})


def verdict_today(case):
    study = optuna.create_study()
    for name, decision in case["decisions"].items():
        study.set_user_attr(name, decision)
    for run in case["runs"]:
        study.add_trial(optuna.trial.create_trial(value=0, user_attrs={"run": run}))
    verdict = verdict_of(Store(study), SPACE, 1)
    return [verdict.kind, verdict.best, verdict.pairs, verdict.gain and verdict.gain.model_dump()]


def test_each_verdict_and_its_gain_stay_as_they_were(old):
    cases = json.loads(old.script(Path(__file__).with_name("old_verdicts.py")))
    of_studies = set(get_args(VerdictKind)) - {"no_drop_shown"}  # which only a gate gives
    assert {case["verdict"][0] for case in cases} == of_studies
    verdicts = [(case["verdict"], verdict_today(case)) for case in cases]
    assert [(then, now) for then, now in verdicts if then != now] == []
