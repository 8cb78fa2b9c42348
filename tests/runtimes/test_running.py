"""The real runtimes: in studies, and in the module that ships."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from onnx import TensorProto

from autotune.files.load_section import LoadSpec
from autotune.host.machine.topology import read_topology
from autotune.host.owner import owning
from autotune.launch import MemoryPolicy
from autotune.load.drive.destinations import RuntimeWorkers
from autotune.load.drive.probe import probe_worker
from autotune.load.drive.run import run_load
from autotune.load.preparing import prepare
from autotune.servers.assemble import assemble
from autotune.servers.server import Share
from tests.host.trees import host_at
from tests.runtimes.support import DEMAND, hollow_translator, onnx_file, opened
from tests.support import REPO, autotune, autotune_json

CPUS = sorted(os.sched_getaffinity(0))[:2]
pytestmark = [
    pytest.mark.engines,
    pytest.mark.usefixtures("demo_cache"),
    pytest.mark.skipif(len(CPUS) < 2, reason="two workers need two CPUs"),
]
# More than one of each, so that the runtime starts threads of its own.
THREADS = {
    "onnxruntime": {"intra_op_num_threads": 3, "execution_mode": "ORT_PARALLEL"},
    "ctranslate2": {"inter_threads": 2, "intra_threads": 1},
}


def python(*arguments, expect=0):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == expect, done.stderr
    return done


def export(kind):
    server = {"kind": kind} | ({"model": str(onnx_file())} if kind == "onnxruntime" else {})
    opened(**server).prepare(print)
    profile = {"format": 1, "server": server, "settings": {"replicas": 2} | THREADS[kind]}
    profile["server_cpus"] = ",".join(map(str, CPUS))
    Path("profile.yaml").write_text(yaml.safe_dump(profile))
    autotune("export", "profile.yaml", "--format", "server", "-o", "out")
    return f"tuned_{kind}"


def write_module(settings=None, **place):
    server = opened("onnxruntime", onnx_file())
    launch = server.launch_replicas(
        settings or {}, [Share(1, DEMAND, False)], lambda process, _: replace(process, **place)
    )
    Path("out").mkdir()
    Path("out/tuned_onnxruntime.py").write_text(launch.files["tuned_onnxruntime.py"])
    return "tuned_onnxruntime"


def in_pool(*arguments):
    return json.loads(python(REPO / "tests/runtimes/pool_user.py", *arguments).stdout)


@pytest.mark.parametrize(
    "kind, method, first", [("onnxruntime", "spawn", ["numpy"]), ("ctranslate2", "fork", [])]
)
def test_the_exported_module_keeps_every_thread_on_its_own_processs_cores(kind, method, first):
    module = export(kind)
    rounds = in_pool(module, method, 2, *first)
    assert len({worker["pid"] for workers in rounds for worker in workers}) == 4
    for workers in rounds:
        places = sorted(sorted({tuple(cpus) for cpus in each["threads"]}) for each in workers)
        assert places == [[(CPUS[0],)], [(CPUS[1],)]]
        assert all(len(worker["threads"]) >= 3 for worker in workers)
    lines = sorted(python(f"out/{module}.py").stdout.splitlines())
    assert [line.split(":")[0] for line in lines] == [
        f"Worker {slot} on CPUs [{cpu}]" for slot, cpu in enumerate(CPUS)
    ]


def test_run_translates_a_file_line_for_line():
    export("ctranslate2")
    lines = [" ".join(["bake", "milo", "tune"][: number % 4]) for number in range(300)]
    Path("source.txt").write_text("\ufeff" + "\r\n".join(lines) + "\r\n")
    translated = autotune("run", "profile.yaml", "source.txt").stdout.splitlines()
    assert translated == [" ".join(word[::-1] for word in line.split()) for line in lines]


def test_a_runtime_from_before_the_fork_is_an_error_and_no_deadlock():
    [[worker], _] = in_pool(write_module(), "fork", 1, "onnxruntime")
    assert "onnxruntime was imported before this forked process started" in worker["error"]


def test_a_process_too_many_gets_no_cores_of_another():
    module = write_module()
    code = f"import sys; sys.path[0] = 'out'; import {module} as tuned; tuned.worker.model()"
    second = f"import subprocess; sys.exit(subprocess.call([sys.executable, '-c', {code!r}]))"
    assert "every slot is taken" in python("-c", f"{code}\n{second}", expect=1).stderr


def test_the_module_sets_its_memory_policy(host_root):
    if read_topology(host_at(host_root)).no_memory_policy:
        pytest.skip("no memory policy can be set here")
    module = write_module(memory_policy=MemoryPolicy("bind", frozenset({0})))
    assert in_pool(module, "fork", 1)[0][0]["bound"]


@pytest.mark.parametrize(
    "settings, place, words",
    [
        ({"provider": "CUDAExecutionProvider", "device_id": 99}, {}, "The worker did not start"),
        ({}, {"cpus": {CPUS[0], 1000}}, "absent or not ours to use"),
    ],
)
def test_the_module_never_runs_elsewhere_in_silence(settings, place, words):
    said = python(f"out/{write_module(settings, **place)}.py", expect=1).stderr
    assert words in said and "Traceback" not in said


@pytest.mark.parametrize("kind", ["onnxruntime", "ctranslate2"])
def test_the_module_shows_no_traceback_for_a_file_of_another_kind(kind):
    Path("noise").write_bytes(b"\xff\xfe noise")
    said = python(f"out/{export(kind)}.py", "noise", expect=1).stderr
    assert "Error: " in said and "Traceback" not in said


def test_text_reaches_the_runtime_as_text_and_its_prints_stay_off_the_pipe(host_root, tmp_path):
    Path("sitecustomize.py").write_text(
        "import sys; sys.addaudithook(lambda event, about: event == 'import' "
        "and about[0] == 'onnxruntime' and print('a banner', flush=True))"
    )
    model = onnx_file(op="Identity", shape=("rows", 1), kind=TensorProto.STRING)
    server, host = (
        opened("onnxruntime", model, env={"PYTHONPATH": str(tmp_path)}),
        host_at(host_root),
    )
    np.savez("texts.npz", x=[["café"]])
    load = LoadSpec(input_data="texts.npz", warmup="0s", duration="50ms")
    traffic, topology = prepare(server.target, load, server.signature(), 0), read_topology(host)
    launch = assemble(server, {}, topology, topology.cpus, DEMAND, for_trial=True)
    with owning(host, "test", False) as owner, owner.running(launch, tmp_path / "log", None) as up:
        probe_worker(traffic, up.pipes[0], 60)
        replies = run_load(traffic, RuntimeWorkers(up.pipes), load).replies
    assert traffic.decode(replies[0][0])["y"].tolist() == [["café"]]
    assert "a banner" in (tmp_path / "log").read_text()


def study(kind, space, baseline, trials):
    keys = {"server": {"kind": kind}, "tune": [], "space": space, "baseline": baseline}
    keys |= {"load": {"warmup": "0s", "duration": "100ms"}, "server_cpus": ",".join(map(str, CPUS))}
    Path("study.yaml").write_text(yaml.safe_dump(keys))
    result = autotune_json("study", "--config", "study.yaml", "--trials", trials)
    assert result["verdict"] in ("gain", "no_gain_shown")
    assert result["baseline"]["metrics"]["errors"] == 0
    return result, autotune_json("trials")["trials"]


def test_a_study_of_onnxruntimes_demo():
    _, trials = study("onnxruntime", {"replicas": [1, 2]}, {"intra_op_num_threads": 1}, 2)
    assert [trial["settings"]["replicas"] for trial in trials] == [1, 2]
    assert {trial["state"] for trial in trials} <= {"ok", "stopped_early"}


def test_a_study_of_ctranslate2s_demo_counts_sentences_and_finds_the_same_answers():
    _, trials = study(
        "ctranslate2", {"batch_size": [4, 5]}, {"intra_threads": 1, "batch_size": 4}, 2
    )
    assert {trial["state"] for trial in trials} <= {"ok", "stopped_early"}
    rows = [t["metrics"]["inferences_per_s"] / t["metrics"]["requests_per_s"] for t in trials]
    assert rows == pytest.approx([4, 5])


def test_a_model_that_the_runtime_cannot_load_stops_the_study_with_its_words():
    done = autotune("study", "--server", "ctranslate2", "--model", hollow_translator(), expect=2)
    assert "model.bin is incomplete" in " ".join(done.stderr.split())
