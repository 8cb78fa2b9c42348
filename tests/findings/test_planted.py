"""Real servers with one planted bottleneck each get that finding, and no other."""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from autotune.load.drive import recorder
from autotune.study.findings.of_runs import findings_in
from tests import triton_wheel
from tests.nvml import GIB, fake_gpus  # noqa: F401
from tests.pitfalls.support import study_of, toy
from tests.servers.triton_models import ECHO, PYTHON, model
from tests.support import ONE_OR_FOUR, REPO, autotune, autotune_json, toy_study

CPUS = sorted(os.sched_getaffinity(0))[:2]
BATCHES = {"mixed_lengths", "not_merged", "too_light_to_batch", "batches_full"}
MOST_STEAL = 0.05
QUIET_WAIT_S = 180


def measured(fault, *files, concurrency=4, cpus=1, warmup="200ms", duration="400ms", gpus=None):
    """Gives the measurement of one run of a server that has this fault."""
    if len(CPUS) < 2:
        pytest.skip("it needs two CPUs")
    Path("bodies.jsonl").write_text('{"x": 1}\n')
    command = [sys.executable, "-S", REPO / "tests/findings/planted_server.py", "{port}", fault]
    server = {"kind": "command", "command": [*map(str, (*command, *files))], "protocol": "http"}
    load = {"concurrency": concurrency, "input_data": os.path.abspath("bodies.jsonl")}
    study = study_of(
        server | ({"gpus": gpus} if gpus else {}),
        load=load | {"warmup": warmup, "duration": duration},
        space={"allocator": ["glibc"], "replicas": [1, 2]},
        server_cpus=",".join(map(str, CPUS[:cpus])),
        client_cpus=str(CPUS[1]),
    )
    return study.trial().metrics


def found_on(*server, **load):
    """Gives the texts of one run's findings, by code."""
    return {finding.code: finding.text for finding in findings_in(measured(*server, **load))}


def codes_when_quiet(*server, **load):
    """Gives the findings of the first run in which the hypervisor planted no second bottleneck."""
    deadline = time.monotonic() + QUIET_WAIT_S
    while (metrics := measured(*server, **load)).disturbance.steal > MOST_STEAL:
        assert time.monotonic() < deadline, f"the host was never quiet: {metrics.disturbance}"
    return [finding.code for finding in findings_in(metrics)]


@pytest.mark.studies
def test_a_server_that_sleeps_has_idle_cores():
    assert list(found_on("sleeps")) == ["cores_idle"]


@pytest.mark.studies
def test_a_server_under_a_quota_is_throttled(host_root):
    group = host_root / "sys/fs/cgroup"
    group.mkdir(parents=True, exist_ok=True)
    (group / "cpu.max").write_text("50000 100000\n")
    found = found_on("is_throttled", group / "cpu.stat")
    assert list(found) == ["throttled"] and "quota of 0.5 CPUs" in found["throttled"]


@pytest.mark.studies
@pytest.mark.parametrize(
    ("load", "holder", "code"),
    [(96, "sleeps", "gpu_busy"), (7, "sleeps", "gpu_idle"), (96, "a stranger", "cores_idle")],
)
def test_a_gpus_load_counts_if_the_server_uses_it(fake_gpus, load, holder, code):  # noqa: F811
    fake_gpus({"load": load, "processes": [{"command": holder, "memory": GIB}]})
    assert list(found_on("sleeps", gpus=["0"])) == [code]


@pytest.mark.studies
def test_a_gpu_that_idles_in_the_warm_up_alone_is_busy(fake_gpus, tmp_path):  # noqa: F811
    fake_gpus({"processes": [{"command": "compiles_first", "memory": GIB}]})
    state = tmp_path / "nvml/state.json"
    found = found_on("compiles_first", state, concurrency=1, warmup="3s", gpus=["0"])
    assert list(found) == ["gpu_busy"] and "load was 96%" in found["gpu_busy"]


@pytest.mark.studies
def test_a_full_client_is_named_in_place_of_the_idle_cores(monkeypatch):
    # No real client is sure to get most of a core, so here any use of the CPU counts as full.
    monkeypatch.setattr(recorder, "_FULL_AT", 0)
    assert list(found_on("sleeps")) == ["client"]


@pytest.mark.studies
def test_a_job_that_sleeps_has_idle_cores():
    Path("lines.txt").write_text("one\ntwo\n")
    command = ["sh", "-c", 'sleep 1; cp "$0" "$1"', "{input}", "{output}"]
    study = study_of(
        {"kind": "command", "protocol": "none", "command": command},
        load={"input_data": os.path.abspath("lines.txt")},
        space={"replicas": [1, 2]},
    )
    assert [finding.code for finding in findings_in(study.trial().metrics)] == ["cores_idle"]


@pytest.mark.studies
def test_a_run_at_a_chosen_rate_keeps_its_closed_loop():
    run = toy("--slots", 1, slo={"mean": "100ms"}).trial(workers=4)
    assert run.metrics.request_rate and run.at_full_load.concurrency == 4


@pytest.mark.release
@pytest.mark.alone
@pytest.mark.parametrize(
    ("fault", "concurrency", "cpus", "codes"),
    [
        ("computes", 2, 1, ["cores_busy"]),
        ("computes", 8, 1, ["cores_busy", "waiting_to_run"]),
        ("computes", 1, 2, ["one_busy_thread"]),
        ("takes_fresh_memory", 1, 2, ["cores_idle", "page_faults"]),
    ],
)
def test_a_server_that_works(fault, concurrency, cpus, codes):
    assert codes_when_quiet(fault, concurrency=concurrency, cpus=cpus, duration="1s") == codes


@pytest.mark.release
@pytest.mark.alone
def test_a_server_whose_model_does_not_stay_in_memory():
    with open("weights", "wb") as file:
        file.write(os.urandom(2**18))
        file.flush()
        os.fsync(file.fileno())
    codes = codes_when_quiet("reads_from_disk", os.path.abspath("weights"), concurrency=1)
    assert codes == ["disk_faults"]


@pytest.mark.release
@pytest.mark.alone
def test_a_server_beside_a_busy_neighbour():
    spin = f"import os\nos.sched_setaffinity(0, [{CPUS[0]}])\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as neighbour:
        try:
            assert codes_when_quiet("computes", concurrency=1, duration="1s") == ["cpus_taken"]
        finally:
            neighbour.kill()


@pytest.mark.studies
def test_a_study_and_its_report_name_what_limits_each_side(tmp_path, known_scores):
    file = toy_study(tmp_path, "--reply-ms", 50, **ONE_OR_FOUR, trials=2)
    said = autotune("study", "--config", file, "--name", "why").stdout
    found = autotune_json("report", "why", "--html", "page.html")["findings"]
    sides = [(each["side"], each["code"]) for each in found]
    assert sides == [("baseline", "cores_idle"), ("best", "cores_idle")]
    assert found[1]["text"] in said
    assert "What limits the best" in Path("page.html").read_text()


def triton_with(lengths):
    """A model whose runs take 10 ms, and a file of requests with some of these lengths."""
    triton_wheel.need()
    sleep = "        time.sleep(0.01)\n        return ["
    code = "import time\n" + ECHO.replace("        return [", sleep)
    folder = model(Path("models/m").absolute(), PYTHON + "max_batch_size: 64\n", "model.py", code)
    picked = random.Random(1).choices(lengths, k=100)
    requests = [{"x": {"content": [1.0] * length, "shape": [length]}} for length in picked]
    Path("requests.json").write_text(json.dumps({"data": requests}))
    return folder, os.path.abspath("requests.json")


@pytest.mark.engines
@pytest.mark.parametrize(
    ("lengths", "concurrency", "codes"),
    [
        (range(5, 60), 16, {"mixed_lengths"}),
        ([20], 16, set()),
        (range(5, 60), 1, {"too_light_to_batch"}),
    ],
)
def test_real_triton_cannot_merge_mixed_lengths(demo_cache, lengths, concurrency, codes):
    folder, requests = triton_with(lengths)
    load = {"concurrency": concurrency, "input_data": requests, "warmup": "0s", "duration": "2s"}
    study = study_of({"kind": "triton", "model": str(folder), "embedded": True}, load=load)
    metrics = study.trial(dynamic_batching=True, max_queue_delay_microseconds=2000).metrics
    assert {finding.code for finding in findings_in(metrics)} & BATCHES == codes
    held = {knob.name for knob in study.plan.space.varied if knob.only_merges}
    assert held == {"dynamic_batching", "preferred_batch_size", "max_queue_delay_microseconds"}
