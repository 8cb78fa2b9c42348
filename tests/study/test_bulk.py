"""Bulk jobs, through the real command."""

import pytest
import yaml

from tests import triton_wheel
from tests.support import autotune, autotune_json, toy_study

LIMIT = 500 * 2**20


@pytest.mark.engines
def test_a_batch_limit_that_only_a_long_job_would_reach_is_found_out(tmp_path, demo_cache):
    triton_wheel.need()
    study = {
        "server": {"kind": "triton", "model": "demo:text", "embedded": True},
        "tune": [],
        # Under this client, both limits give batches of at most 128 rows.
        "space": {"max_batch_size": [128, 400_000], "chunk_size": 64, "requests_in_flight": 2},
        "load": {"warmup": "0s", "duration": "200ms"},
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    flags = ("--objective", "bulk", "--rows", "500000", "--memory-limit", "500MiB", "--trials", 3)
    result = autotune_json("study", "--config", "study.yaml", *flags)

    trials = {
        each["settings"]["max_batch_size"]: each for each in autotune_json("trials")["trials"]
    }
    assert "over the memory limit" in trials[500_000]["reason"]
    assert trials[500_000]["settings"]["chunk_size"] == 10_000
    assert trials[400_000]["state"] == "infeasible"
    assert "500 MiB" in trials[400_000]["reason"]
    assert (result["verdict"], result["changes"]["max_batch_size"]) == ("meets_limits", 128)
    advice, metrics = result["bulk"], result["best"]["metrics"]
    assert (advice["chunk_size"], advice["requests_in_flight"]) == (64, 2)
    assert advice["expected_seconds"] == pytest.approx(500_000 / metrics["inferences_per_s"])
    assert 0 < advice["peak_memory_bytes"] <= LIMIT
    assert 64 * trials[128]["metrics"]["requests"] < 500_000 / 5
    assert "chunks of 64 rows, 2 requests in flight" in autotune("report").stdout

    said = autotune("export", "--format", "server", "-o", "out").stdout
    assert "max_batch_size: 128" in (tmp_path / "out" / "config.pbtxt").read_text()
    assert "64" in said


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--objective", "bulk"], "Add --rows N"),
        (["--rows", "9", "--objective", "throughput"], "--batch-size"),
        (["--rows", "9", "--request-rate", "5"], "no request rate"),
    ],
)
def test_a_job_that_is_half_described_is_refused(tmp_path, flags, words):
    done = autotune("study", "--config", toy_study(tmp_path), "--dry-run", *flags, expect=2)
    assert words in done.stderr


def test_plain_bodies_cannot_be_cut_so_only_the_requests_in_flight_are_searched(tmp_path):
    plan = autotune_json("study", "--config", toy_study(tmp_path), "--rows", "1e3", "--dry-run")
    assert plan["objective"]["name"] == "bulk"
    assert plan["baseline"]["requests_in_flight"] == 4
    assert set(plan["space"]) == {"workers", "requests_in_flight"}
    assert "--rows counts whole requests" in " ".join(plan["warnings"])


@pytest.mark.parametrize("kind", ["onnxruntime", "ctranslate2"])
def test_a_runtimes_chunk_is_its_batch_size_and_starts_from_the_users(kind):
    plan = autotune_json("study", "--server", kind, "--rows", 5000, "-b", 24, "--dry-run")
    assert plan["baseline"]["batch_size"] == 24
    assert len(plan["space"]["batch_size"]) > 5
    assert "requests_in_flight" not in plan["space"]
