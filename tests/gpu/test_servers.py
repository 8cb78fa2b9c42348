"""Studies of a PyTorch server on a real GPU. Each planted limit gets its finding, and no other."""

import json
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import pytest

from tests.gpu.support import HERE, ON_A_GPU, busy_neighbour, codes, first_gpu, study  # noqa: F401
from tests.support import AUTOTUNE, autotune_json, first_of_free_ports

pytestmark = ON_A_GPU


def study_of(work, *flags, **keys):
    command = [sys.executable, str(HERE / "torch_server.py"), "{port}", work, "{batch}"]
    server = {"kind": "command", "command": command, "protocol": "http"}
    knobs = {"space": {"batch": [1, 16]}, "baseline": {"batch": 1}}
    return study(server, "--concurrency", 16, *flags, **knobs | keys)


@pytest.mark.parametrize(
    ("work", "found"),
    [
        ("multiplies", ["gpu_busy"]),
        ("prepares_on_the_cpu", ["one_busy_thread", "gpu_idle"]),
        ("takes_turns", ["one_busy_thread"]),
        ("sleeps", ["gpu_idle"]),
        ("leaves_the_gpu_alone", ["cores_idle"]),
    ],
)
def test_a_planted_limit_is_named(work, found):
    verdict, _ = study_of(work)
    assert codes(verdict) == found


def test_a_neighbours_work_is_not_that_of_a_server_that_leaves_the_gpu_alone():
    with busy_neighbour():
        verdict, [run] = study_of("leaves_the_gpu_alone")
    usage = run["metrics"]["server"]
    assert (usage["gpu_memory_bytes"], usage["gpu_load"]) == (None, None)
    assert codes(verdict) == ["cores_idle"]


def test_a_full_client_is_named_in_place_of_the_idle_gpu():
    keys = {"space": {"batch": [512, 1024]}, "baseline": {"batch": 512}}
    verdict, _ = study_of("does_little", "--concurrency", 512, "--client-cpus", 0, **keys)
    assert codes(verdict) == ["client"]


def test_batching_wins_and_its_profile_serves_from_the_gpu(first_gpu, monkeypatch):  # noqa: F811
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    verdict, _ = study_of("multiplies", "--gpus", 0, trials=2)
    assert (verdict["verdict"], verdict["changes"]) == ("gain", {"batch": 16})

    port = first_of_free_ports(1)
    command = [*AUTOTUNE, "run", verdict["profile"], "--trust", "--port", str(port)]
    with subprocess.Popen(command) as served:
        try:
            assert answer_from(port, served) == {"y": 3}
            assert len(autotune_json("doctor")["gpus"][0]["processes"]) == 1
        finally:
            served.terminate()
    assert autotune_json("doctor")["gpus"][0]["processes"] == []


def answer_from(port, served):
    while served.poll() is None:
        with suppress(OSError):
            return json.load(urllib.request.urlopen(f"http://127.0.0.1:{port}/", b'{"x": 3}', 30))
        time.sleep(0.2)
