"""The real tritonserver of NVIDIA's wheel, under our launches and through the real command."""

import json
import os
import re
import shlex
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from onnx import TensorProto
from tritonclient.http import InferenceServerClient, InferInput

from autotune.files.load_section import LoadSpec
from autotune.files.server_section import ServerSpec
from autotune.host.machine.topology import read_topology
from autotune.host.owner import owning
from autotune.load.drive.destinations import Listeners
from autotune.load.drive.run import run_load
from autotune.load.preparing import fetch_signature, prepare
from autotune.load.protocols.control import get_json
from autotune.load.protocols.protocol import NotReady
from autotune.servers.assemble import assemble
from autotune.servers.kinds.triton.log import explain
from autotune.servers.kinds.triton.program import ONNX_BACKEND
from autotune.servers.kinds.triton.server import Triton
from autotune.servers.server import Demand
from tests import triton_wheel
from tests.host.trees import host_at, wait_until
from tests.load.servers import free_ports
from tests.servers.triton_models import CALLER, ONNX, PYTHON, ensemble, everything_in, model
from tests.support import autotune, autotune_json

pytestmark = pytest.mark.engines
QUICK = ("--tune", "server", "--warmup", "0s", "--duration", "200ms", "--concurrency", 4)
ONE = "instance_group { count: 1 }\n"


@pytest.fixture(autouse=True)
def wheel(demo_cache):
    triton_wheel.need()


@pytest.fixture
def started(host_root, tmp_path):
    @contextmanager
    def start(path, settings=(), memory_limit=None, protocol="kserve-http"):
        spec = ServerSpec(kind="triton", model=str(path), embedded=True, protocol=protocol)
        server, host = Triton(spec), host_at(host_root)
        server.prepare(print)
        topology = read_topology(host)
        launch = assemble(server, dict(settings), topology, topology.cpus, Demand(1, 8, 8), True)
        with (
            owning(host, "test", False) as owner,
            owner.running(launch, tmp_path / "log", memory_limit) as running,
        ):
            wait_until(lambda: running.listening() or running.death())
            yield server, running

    return start


def ask(address, name, x):
    tensor = InferInput("x", list(x.shape), "BYTES" if x.dtype == object else "FP32")
    with InferenceServerClient(address) as client:
        return client.infer(name, [tensor.set_data_from_numpy(x)]).as_numpy("y")


def batches_run(address, rows):
    """How many batches of each size `m` ran. Triton answers first, and counts a moment later."""

    def counted():
        [counts] = get_json(address, "/v2/models/m/stats", 5)["model_stats"]
        sizes = {b["batch_size"]: b["compute_infer"]["count"] for b in counts["batch_stats"]}
        return sum(size * count for size, count in sizes.items()) >= rows and sizes

    return wait_until(counted)


def stubs():
    children = psutil.Process().children(recursive=True)
    return [each for each in children if each.name().startswith("triton_python")]


def real_server(folder, monkeypatch):
    """A `tritonserver` on PATH that has an ONNX backend, and keeps to loopback."""
    (folder / "backends" / "onnxruntime").mkdir(parents=True)
    (folder / "backends" / "onnxruntime" / "model.py").symlink_to(ONNX_BACKEND)
    (folder / "backends" / "python").symlink_to(triton_wheel.WHEEL.home / "backends" / "python")
    environment = triton_wheel.WHEEL.environment(os.environ)
    start = ["env", *map("=".join, environment.items()), str(triton_wheel.WHEEL.program)]
    end = [f"--backend-directory={folder / 'backends'}", "--grpc-address=127.0.0.1"]
    end += ["--allow-http=false", "--allow-metrics=false", "--exit-timeout-secs=0"]
    (folder / "tritonserver").write_text(
        f'#!/bin/sh\nexec {shlex.join(start)} "$@" {shlex.join(end)}'
    )
    (folder / "tritonserver").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def test_a_study_leaves_the_repository_alone_and_its_export_serves(tmp_path, monkeypatch):
    repository = tmp_path / "modèles à moi"
    config = f'\ufeff# ours\n{ONNX.replace("FP32", "fp32")}max_batch_size: "64"\n{ONE}'
    folder = model(repository / "m", config)
    before = everything_in(repository)
    load = ("--shape", "x:3", "--max-rows", 1, *QUICK)
    study = autotune_json(
        "study", "--server", "triton", "--embedded", "--model", folder, "--trials", 2, *load
    )
    assert study["engine"] == "embedded"
    trials = autotune_json("trials", "--all")["trials"]
    assert {trial["state"] for trial in trials} <= {"ok", "stopped_early"}

    real_server(tmp_path / "real", monkeypatch)
    autotune("export", "--trial", 1, "--format", "server", "-o", "out")
    assert "+dynamic_batching" in Path("out/config.diff").read_text()
    assert Path("out/config.pbtxt").read_text().startswith("# ours\n")
    [port] = free_ports(1)
    with subprocess.Popen(["out/start.sh"], env=os.environ | {"PORT": str(port)}) as server:
        try:
            address, target = (
                f"127.0.0.1:{port}",
                Triton(ServerSpec(kind="triton", model=str(folder))).target,
            )

            def signature():
                assert server.poll() is None
                try:
                    return fetch_signature(target, address, 5)
                except NotReady:
                    return None

            wait_until(signature)
            tuned = next(trial for trial in trials if trial["number"] == 1)["settings"]
            assert signature().max_rows == tuned["max_batch_size"] != 64
            flags = ("-u", address, "-m", "m", "--protocol", "kserve-grpc", "--shape", "x:3")
            [level] = autotune_json("bench", *flags, *QUICK[2:])["levels"]
            assert level["requests"] > level["errors"] == 0
        finally:
            server.terminate()
    assert everything_in(repository) == before


def test_each_request_of_a_merged_batch_gets_its_own_rows(tmp_path, started):
    batching = "dynamic_batching { max_queue_delay_microseconds: 60000000 }"
    folder = model(tmp_path / "m", f"{ONNX}{ONE}max_batch_size: 6\n{batching}")
    requests = [np.random.default_rng(n).random((n, 5), np.float32) for n in (1, 2, 3)]
    with started(folder) as (_, running), ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda x: ask(running.address, "m", x), requests))
        assert batches_run(running.address, rows=6) == {6: 1}
    for x, y in zip(requests, answers, strict=True):
        np.testing.assert_array_equal(y, -x)


def test_requests_of_unlike_lengths_are_all_answered(tmp_path, started):
    folder = model(tmp_path / "m", f"{ONNX}{ONE}max_batch_size: 8\ndynamic_batching {{ }}")
    requests = [np.full((1, 1 + n % 3), n, np.float32) for n in range(30)]
    with started(folder) as (_, running), ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda x: ask(running.address, "m", x), requests))
    assert [y.tolist() for y in answers] == [(-x).tolist() for x in requests]


@pytest.mark.parametrize("settings", [{}, {"max_batch_size": 9, "cpu_instances": 1}])
def test_a_model_with_no_config_is_completed_as_we_expect(tmp_path, started, settings):
    folder = model(tmp_path / "m", None, op="Identity", kind=TensorProto.STRING, shape=["rows"])
    with started(folder, settings) as (server, running):
        config = get_json(running.address, "/v2/models/m/config", 5)
        served = fetch_signature(server.target, running.address, 5)
        words = np.array([["é".encode()], [b""]], object)
        assert ask(running.address, "m", words).tolist() == words.tolist()
    batches = server.batches(settings)
    assert "dynamic_batching" in config
    assert config["max_batch_size"] == batches.rows
    assert config["instance_group"][0]["count"] == batches.at_once
    assert (served.inputs, served.outputs) == (
        server.signature().inputs,
        server.signature().outputs,
    )


def test_an_ensemble_loads_with_its_members_tuned(tmp_path, started):
    folder, x = ensemble(tmp_path / "repository"), np.ones((4, 2), np.float32)
    before = everything_in(folder.parent)
    guess = Triton(ServerSpec(kind="triton", model=str(folder), embedded=True)).first_guesses(
        1, Demand(1, 8, 8)
    )[0]
    with started(folder, guess) as (_, running):
        np.testing.assert_array_equal(ask(running.address, "chain", x), -x)
        config = get_json(running.address, "/v2/models/negate/config", 5)
    assert config["max_batch_size"] == 16
    [preferred] = config["dynamic_batching"]["preferred_batch_size"]
    assert preferred == guess["negate.preferred_batch_size"] == 8
    assert everything_in(folder.parent) == before  # no __pycache__ beside the Python member


def test_a_model_that_calls_another_finds_it_loaded_and_no_cache_answers(tmp_path, started):
    model(tmp_path / "negate", ONNX + ONE, shape=["length"])
    folder = model(tmp_path / "m", PYTHON + "response_cache { enable: true }", "model.py", CALLER)
    with started(folder) as (server, running):
        for _ in range(2):
            assert ask(running.address, "m", np.ones(1, np.float32)).tolist() == [-1]
        assert batches_run(running.address, rows=2) == {1: 2}
    assert "response cache of m is off" in " ".join(map(str, server.problems()))


@pytest.mark.parametrize(
    ("protocol", "strategy"),
    [("kserve-http", "direct { }"), ("kserve-grpc", "oldest { max_candidate_sequences: 2 }")],
)
def test_each_request_to_a_sequence_model_is_a_whole_sequence(
    tmp_path, started, protocol, strategy
):
    config = f"{PYTHON}max_batch_size: 2 sequence_batching {{ {strategy} }}"
    # One payload, so the same id is in flight many times over.
    load = LoadSpec(
        concurrency=8, input_data="zero", shape={"x": (2,)}, warmup="0s", duration="0.2s"
    )
    with started(model(tmp_path / "m", config, "model.py"), protocol=protocol) as (server, running):
        traffic = prepare(server.target, load, server.signature(), 0)
        result = run_load(traffic, Listeners([running.address]), load, min_requests=100).measurement
    assert (result.errors, result.requests >= 100) == (0, True)
    assert "conflict" not in (tmp_path / "log").read_text()


def test_split_binds_every_thread_of_each_instance(tmp_path, started):
    settings = {"host_policy": "split", "cpu_instances": 2}
    with started(model(tmp_path / "m", ONNX, shape=["length"]), settings) as (_, running):
        assert ask(running.address, "m", np.ones(1, np.float32)).tolist() == [-1]
        bound = [
            {frozenset(os.sched_getaffinity(thread.id)) for thread in stub.threads()}
            for stub in stubs()
        ]
        flags = " ".join(stubs()[0].parent().cmdline())
    given = re.findall(r"cpu-cores=(\S+)", flags)
    given = [frozenset(map(int, re.findall(r"\d+", cpus))) for cpus in given]
    assert len(bound) == 2
    assert set().union(*bound) == set(given)


def test_the_bulk_users_settings_break_the_limit_and_leak_no_shared_memory(started):
    with started("demo:text", memory_limit=400 * 2**20, protocol="kserve-grpc") as (
        server,
        running,
    ):
        maps = "".join(Path(f"/proc/{stub.pid}/maps").read_text() for stub in stubs())
        regions = set(re.findall(r"/dev/shm/\S+", maps))
        load = server.demo.bulk_load.model_copy(update={"concurrency": 2, "input_data": "zero"})
        run_load(
            prepare(server.target, load, server.signature(), 0), Listeners([running.address]), load
        )
        assert running.out_of_memory
    assert regions
    assert not any(map(os.path.exists, regions))


@pytest.mark.parametrize(
    ("config", "file", "code", "said"),
    [
        (PYTHON, "model.py", "import absent_module", "No module named 'absent_module'"),
        (PYTHON, "model.py", "raise OSError('no weights')", "OSError: no weights"),
        (ONNX.replace('"y"', '"z"') + ONE, "model.onnx", "", "names the output z"),
    ],
)
def test_why_a_model_does_not_load_is_read_from_the_log(
    tmp_path, started, config, file, code, said
):
    with started(model(tmp_path / "m", config, file, code)) as (server, running):
        assert running.death()
    cause = server.explain((tmp_path / "log").read_text(errors="replace"))
    assert said in cause.text
    assert cause.fatal
    assert "\\n" not in json.dumps(cause.text)


@pytest.mark.parametrize(
    ("config", "flag", "said"),
    [
        (None, "--frobnicate=1", "does not know the flag --frobnicate"),
        (None, "--allow-http=false", "another process listens on 127.0.0.1:"),
        (ONNX, "--allow-http=false", "lacks the backend 'onnxruntime'"),
        (PYTHON + "max_batch_size: -1", "--allow-http=false", "must be non-negative"),
    ],
)
def test_why_the_server_does_not_start_is_read_from_the_log(tmp_path, config, flag, said):
    (tmp_path / "models").mkdir()
    if config:
        model(tmp_path / "models" / "m", config)
    argv, environment = triton_wheel.triton_command()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        argv += ["--model-repository=models", "--allow-metrics=false", flag]
        argv += ["--grpc-address=127.0.0.1", f"--grpc-port={taken.getsockname()[1]}"]
        done = subprocess.run(argv, env=environment, capture_output=True, timeout=60)
    assert said in explain((done.stdout + done.stderr).decode(errors="replace")).text


def test_a_study_of_a_sequence_model_plans_with_no_batching(tmp_path):
    folder = model(tmp_path / "m", ONNX + "max_batch_size: 4 sequence_batching { }")
    flags = ("--server", "triton", "--embedded", "--model", folder, "--shape", "x:3", "--dry-run")
    plan = autotune("study", *flags, "--tune", "server")
    assert "cpu_instances" in plan.stdout + plan.stderr
    assert "dynamic_batching" not in plan.stdout + plan.stderr
