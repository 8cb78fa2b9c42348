"""The flags that `study` and `verify` share, and the keys that they reach."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import pytest
import yaml

from autotune.cli.study_flags import KEYS, keys_of
from autotune.files.study_file import StudySpec
from tests.cli.reference import COMMANDS
from tests.support import autotune_json, toy_study


@pytest.mark.parametrize("key", [key for key in KEYS.values() if key], ids=".".join)
def test_each_flag_sets_a_key_that_the_study_file_has(key):
    record = StudySpec
    for name in key:
        assert name in record.model_fields
        record = record.model_fields[name].annotation
        record = next(iter(get_args(record)), record)  # a section may be optional


def test_a_flag_that_names_no_key_is_an_error():
    @dataclass
    class Flags:
        patience: str = ""

    with pytest.raises(TypeError, match="patience reaches no key"):
        keys_of(Flags)


def test_verify_has_every_flag_of_study_but_those_of_the_search():
    study, verify = ({flag.name for flag in COMMANDS[name].params} for name in ("study", "verify"))
    assert study - verify == {
        "config",
        "from_",
        "trials",
        "tune",
        "storage",
        "worker_timeout",
        "storage_wait",
        *("attach", "url", "metrics"),
        *(f"metrics_{name}" for name in ("requests", "latency", "errors", "unit")),
    }


def test_verify_takes_a_bulk_jobs_size_and_limits(tmp_path):
    study = yaml.safe_load(toy_study(tmp_path).read_text())
    profile = {"format": 1, "settings": {"workers": 4}, "baseline": {"workers": 1}}
    Path("p.yaml").write_text(yaml.safe_dump(profile | {k: study[k] for k in ("server", "load")}))
    flags = ("--objective", "bulk", "--rows", 5000, "--memory-limit", "1GiB", "--max-rows", 9)
    plan = autotune_json("verify", "p.yaml", "--trust", "--dry-run", *flags)
    assert (plan["objective"]["name"], plan["server"]["max_rows"]) == ("bulk", 9)
