"""Studies of TF Serving through the real command."""

import shutil
from pathlib import Path

import pytest

from tests.servers.support import hollow_model, without_real_server
from tests.support import autotune, autotune_json

QUICK = ["--warmup", "0s", "--duration", "300ms"]


@pytest.mark.engines
def test_the_demo_runs_on_the_embedded_engine_and_its_result_ships(
    wide_deep, demo_cache, monkeypatch
):
    without_real_server(monkeypatch)
    result = autotune_json(
        "study", "--server", "tfserving", "--trials", 2, "--time-budget", "30s", *QUICK
    )
    assert (result["engine"], result["default_load"]) == ("embedded", True)
    baseline = result["baseline"]
    assert baseline["settings"]["enable_batching"] is False
    assert baseline["metrics"]["requests"] > 0 == baseline["metrics"]["errors"]
    assert baseline["metrics"]["server"]["cpu_s"] > 0

    autotune("export", "-o", "p.yaml")
    assert "# Measured on the embedded engine" in Path("p.yaml").read_text()
    autotune("apply", "p.yaml", "--dry-run")
    assert "Engine: embedded" in autotune("compare", "baseline", "best").stdout


@pytest.mark.engines
def test_damaged_weights_end_the_study_at_its_first_start(wide_deep, tmp_path):
    model = Path(shutil.copytree(wide_deep, tmp_path / "broken"))
    next(model.glob("*/variables/*.data-*")).write_bytes(b"cut short")
    done = autotune("study", "--server", "tfserving", "--model", model, "--embedded", expect=2)
    assert done.stderr.count("Error: ") == 1
    assert "the model cannot be loaded" in done.stderr
    assert len(autotune_json("trials")["trials"]) == 1


@pytest.mark.studies
def test_a_resume_keeps_its_version_and_refuses_a_changed_model(tmp_path, stand_in):
    version = hollow_model(tmp_path / "ranker" / "1")
    words = ["study", "--server", "tfserving", "--model", version.parent, "--name", "one"]
    words += ["--trials", 1, "-b", 2, *QUICK]
    first = autotune_json(*words)
    hollow_model(tmp_path / "ranker" / "2", names=("serving_default", "other"))
    assert autotune_json(*words) == first
    hollow_model(version, names=("serving_default", "other"))
    assert "the model's fingerprint was" in autotune(*words, expect=2).stderr
