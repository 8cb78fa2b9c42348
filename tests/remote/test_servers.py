"""Each kind of server and of load, with its client on the other machine."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from autotune.host.machine.listener import tcp_listeners
from tests import triton_wheel
from tests.containers.engine import install_engine
from tests.host.trees import wait_until
from tests.load.llm import COMMAND
from tests.remote.machines import CLIENT, NAME, TUNER, finished, inside
from tests.remote.support import LOAD, asked, remote_study
from tests.servers.triton_models import ECHO, PYTHON, model
from tests.support import autotune_json

pytestmark = pytest.mark.release
QUICK = ("--client-host", NAME, "--trials", 1, "--warmup", "0s", "--duration", "500ms")


def hosts_listened_on(machines, *words):
    """Runs a study, and gives each address on which its machine had an open port."""
    study, hosts = machines.start(*words, stdout=None), set()
    while study.poll() is None:
        time.sleep(0.02)
        hosts |= {str(each.host) for each in tcp_listeners(machines.tuner)}
    finished(study)
    metrics = autotune_json("report")["baseline"]["metrics"]
    assert metrics["requests"] > 0 == metrics["errors"]
    return hosts


def as_profile(**keys):
    study = yaml.safe_load(Path("study.yaml").read_text())
    profile = {key: study[key] for key in ("server", "load", "baseline", "client_host")}
    Path("p.yaml").write_text(yaml.safe_dump(profile | {"format": 1} | keys))
    return "p.yaml"


def test_real_triton_listens_on_the_one_address(machines, tmp_path, demo_cache):
    triton_wheel.need()
    folder = model(tmp_path / "repository/m", PYTHON + "max_batch_size: 4\n", "model.py")
    words = ("study", "--server", "triton", "--embedded", "--model", folder, "--shape", "x:4")
    assert hosts_listened_on(machines, *words, *QUICK) == {TUNER}


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_real_triton_lets_no_one_load_a_model(machines, tmp_path, demo_cache, protocol):
    triton_wheel.need()
    code = ECHO + "\n    def more(self):\n        triton.load_model('other')\n"
    folder = model(tmp_path / "repository/m", PYTHON + "max_batch_size: 4\n", "model.py", code)
    server = {"kind": "triton", "model": str(folder), "protocol": f"kserve-{protocol}"}
    server |= {"embedded": True, "args": ["--model-control-mode=explicit"]}
    Path("s.yaml").write_text(yaml.safe_dump({"server": server}))
    words = ("study", "--config", "s.yaml", "--shape", "x:4", *QUICK[:-1], "60s")
    study = machines.start(*words)
    wait_until(lambda: machines.client_side("sender"), 120)
    (port,) = {each.port for each in tcp_listeners(machines.tuner)}
    client = f"tritonclient.{protocol} as t; t.InferenceServerClient('{TUNER}:{port}')"
    asking = [sys.executable, "-c", f"import {client}.unload_model('m')"]
    done = subprocess.run([*inside(machines.client), *asking], capture_output=True, env={})
    study.send_signal(signal.SIGINT)
    finished(study, expect=130)
    assert b"restricted" in done.stderr


def test_the_embedded_engine_listens_on_the_one_address(machines, demo_cache):
    words = ("study", "--server", "tfserving", "--embedded", *QUICK)
    assert hosts_listened_on(machines, *words) == {TUNER}


@pytest.mark.parametrize("protocol", ["tfserving-grpc", "tfserving-rest"])
def test_real_tf_serving_needs_a_yes(sealed, demo_cache, protocol):
    if not (program := os.environ.get("TENSORFLOW_MODEL_SERVER")):
        pytest.skip("TENSORFLOW_MODEL_SERVER names no binary")
    words = ("study", "--server", "tfserving", "--server-binary", program, "--protocol", protocol)
    said = sealed.autotune(*words, *QUICK, expect=2)
    assert "TF Serving cannot listen on one address alone" in said and not sealed.ssh_calls()
    assert hosts_listened_on(sealed, *words, *QUICK, "--yes") & {"0.0.0.0", "::"}


def test_a_container_joins_the_hosts_network_on_the_one_address(machines, tmp_path, monkeypatch):
    engine = install_engine(tmp_path, monkeypatch)
    engine.add_image("app")
    server = {"image": "app", "container": {"workdir": str(tmp_path)}}
    words = remote_study(address=("--host", "0.0.0.0"), server=server)
    assert hosts_listened_on(machines, *words) == {TUNER}
    assert "--network=host" in engine.runs()[0] and not engine.containers()


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("", 2)])
def test_a_terminal_is_asked_before_a_port_opens_to_all(sealed, answer, code):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        keys.write(f"{answer}\n".encode())
        words = remote_study(address=("--really-at", "0.0.0.0"))
        assert "Go on? [y/N]" in sealed.autotune(*words, stdin=stdin, expect=code)
    assert Path("asked.jsonl").exists() == bool(answer)


def test_a_server_that_opens_more_than_it_was_told_to_is_stopped(sealed):
    said = sealed.autotune(*remote_study("--really-at", "0.0.0.0"), expect=2)
    assert "opened its port on every interface, so it was stopped" in said
    assert not Path("asked.jsonl").exists()


def test_a_server_that_stays_on_loopback_is_explained(machines):
    said = machines.autotune(*remote_study(address=()), "--yes", expect=2)
    assert "listens on loopback only, where the client host cannot reach it" in said


def test_an_open_loop_of_bursts_keeps_its_schedule(machines):
    load = LOAD | {"concurrency": None, "request_rate": 100, "burst": 5, "duration": "2s"}
    words = remote_study(load=load | {"request_distribution": "constant"}, baseline={"workers": 4})
    metrics = machines.autotune_json(*words)["baseline"]["metrics"]
    assert metrics["requests_per_s"] == pytest.approx(100, rel=0.1) and not metrics["errors"]


def test_a_language_models_tokens_are_timed_on_the_client(machines):
    command = [*COMMAND, "--host", "127.0.0.1", "--port", "{port}", "--slots", "{workers}"]
    load = {"concurrency": 1, "prompt_tokens": 20, "output_tokens": 4, "duration": "300ms"}
    server = {"command": list(map(str, command)), "protocol": "openai-chat"}
    words = remote_study(server=server, load=load | {"warmup": "0s"})
    metrics = machines.autotune_json(*words)["baseline"]["metrics"]
    assert 20 <= metrics["llm"]["ttft_ms"]["p50"] <= metrics["latency_ms"]["p50"] < 20_000


def test_a_profile_is_verified_in_switched_blocks(machines):
    remote_study("--under-batch", 3, baseline={"workers": 1})
    profile = as_profile(settings={"workers": 1, "sched_policy": "batch"})
    result = machines.autotune_json("verify", profile, "--trust")
    assert result["verdict"] == "gain" and result["switched"] and result["gain"]["low"] > 50
    assert CLIENT in asked("peer")


def test_a_gate_measures_both_sides_over_one_connection(known_scores, machines):
    remote_study()
    Path(as_profile(settings={"workers": 4})).rename("old.yaml")
    words = ("verify", as_profile(settings={"workers": 1}), "--against", "old.yaml", "--trust")
    assert f"Client on {NAME}" in machines.autotune(*words, expect=3)
    assert set(asked("pid")) == set(asked("pid", peer=CLIENT))
    assert len(machines.ssh_calls()) == 1
    wait_until(machines.has_nothing_left)


def test_the_client_host_of_anothers_study_is_shown_before_it_is_built_on(machines):
    machines.autotune(*remote_study(), "--name", "old", "--results-dir", "theirs")
    said = machines.autotune("study", "--from", "theirs/old", expect=2)
    assert f"log in to a client host, and sends it the requests: {NAME}" in said
    assert len(machines.ssh_calls()) == 1


def test_sustained_runs_and_the_sweep_come_from_the_client_host(known_scores, machines):
    words = remote_study(trials=2, time_budget="10m")
    result = machines.autotune_json(*words, env={"TOY_STARTS_ARE_SLOW": "1"})
    assert result["verdict"] == "gain" and result["sustained"]
    assert set(asked("pid", host=TUNER)) == set(asked("pid", peer=CLIENT))
    assert len(machines.ssh_calls()) == 1
