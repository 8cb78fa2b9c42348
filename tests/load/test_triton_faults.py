"""Real Triton's refusals, and what it says of the models that it is loading."""

import json
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest

from autotune.files.load_section import LoadSpec
from autotune.host.machine.listener import listeners
from autotune.load.drive.probe import Refused, probe
from autotune.load.preparing import fetch_signature, prepare
from autotune.load.protocols.control import http_call
from autotune.load.protocols.loading import has_finished_loading
from autotune.load.protocols.protocol import NeverReady, NotServed, Target
from tests import triton_wheel
from tests.host.trees import wait_until
from tests.load.servers import free_ports
from tests.load.support import QUICK
from tests.support import autotune

pytestmark = pytest.mark.engines
both = pytest.mark.parametrize("protocol", ["kserve-http", "kserve-grpc"])

CONFIG = """backend: "python" max_batch_size: 1
input [{name: "x" data_type: TYPE_FP32 dims: [1]}]
output [{name: "y" data_type: TYPE_FP32 dims: [1]}]
"""
MODEL = """
import os, time
import triton_python_backend_utils as utils

class TritonPythonModel:
    def initialize(self, args):
        while args["model_name"] == "late" and not os.path.exists(args["model_repository"] + "/go"):
            time.sleep(0.05)
        assert args["model_name"] != "broken"

    def execute(self, requests):
        time.sleep(0.02)
        values = (utils.get_input_tensor_by_name(each, "x").as_numpy() for each in requests)
        return [utils.InferenceResponse([utils.Tensor("y", x)]) for x in values]
"""
MODELS = {
    "short": "dynamic_batching {default_queue_policy {max_queue_size: 1}}",
    "hasty": "dynamic_batching {default_queue_policy {default_timeout_microseconds: 5000}}",
    "late": "",
    "broken": "",
}


@contextmanager
def triton_with(folder, *flags):
    triton_wheel.need()
    for name, more in MODELS.items():
        (folder / name / "1").mkdir(parents=True)
        (folder / name / "config.pbtxt").write_text(CONFIG + more)
        (folder / name / "1" / "model.py").write_text(MODEL)
    http, grpc = free_ports(2)
    argv, environment = triton_wheel.triton_command()
    argv += [f"--model-repository={folder}", "--model-control-mode=explicit", *flags]
    argv += ["--http-address=127.0.0.1", f"--http-port={http}", "--allow-metrics=false"]
    argv += ["--grpc-address=127.0.0.1", f"--grpc-port={grpc}", "--disable-auto-complete-config"]
    log = folder / "log"
    with log.open("wb") as file:
        server = subprocess.Popen(argv, env=environment, stdout=file, stderr=file)
    try:
        wait_until(lambda: listeners(f"127.0.0.1:{http}") or server.poll() is not None)
        yield {"kserve-http": f"127.0.0.1:{http}", "kserve-grpc": f"127.0.0.1:{grpc}"}
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    with triton_with(folder, "--load-model=short", "--load-model=hasty") as addresses:
        yield addresses


@both
@pytest.mark.parametrize(
    ("model", "remedy"), [("short", "max_queue_size"), ("hasty", "default_timeout_microseconds")]
)
def test_a_full_or_expired_queue_names_its_setting(triton, protocol, model, remedy):
    words = ("-u", triton[protocol], "--protocol", protocol, "-m", model, "--concurrency", 8)
    (level,) = json.loads(autotune("bench", *words, *QUICK, "--json").stdout)["levels"]
    assert level["errors"] and f"Raise {remedy}" in " ".join(level["warnings"])


@both
def test_a_request_above_the_limit_names_the_limit(triton, protocol):
    target = Target(protocol, "short")
    unlimited = replace(fetch_signature(target, triton[protocol], 10), max_rows=None)
    with pytest.raises(Refused) as error:
        probe(prepare(target, LoadSpec(batch_size=2), unlimited, 0), triton[protocol], 10)
    assert "with -b 1," in error.value.remedy


@pytest.mark.parametrize(
    ("protocol", "port"),
    [("kserve-http", "grpc"), ("kserve-grpc", "http"), ("tfserving-grpc", "grpc")],
)
def test_another_protocol_is_not_waited_for(triton, protocol, port):
    with pytest.raises(NeverReady) as error:
        fetch_signature(Target(protocol, "short"), triton[f"kserve-{port}"], 10)
    assert "--protocol" in error.value.remedy


def test_it_has_finished_loading_except_while_it_loads(tmp_path):
    with triton_with(tmp_path / "models", "--load-model=short") as addresses:

        def finished(name):
            asked = addresses.items()
            return {has_finished_loading(Target(protocol, name), at, 10) for protocol, at in asked}

        def load(name):
            path = f"/v2/repository/models/{name}/load"
            return http_call(addresses["kserve-http"], "POST", path, 60).status

        for protocol, address in addresses.items():
            with pytest.raises(NotServed):
                fetch_signature(Target(protocol, "typo"), address, 10)
        assert finished("typo") == {True}
        loading = threading.Thread(target=load, args=("late",))
        loading.start()
        wait_until(lambda: finished("late") == {False})
        (tmp_path / "models" / "late" / "go").touch()
        loading.join()
        assert load("broken") != 200
        assert finished("broken") == {True}


def test_a_restricted_server_wants_credentials(tmp_path):
    flags = ("--http-restricted-api=metadata:key=1", "--grpc-restricted-protocol=metadata:key=1")
    with triton_with(tmp_path / "models", *flags) as addresses:
        for protocol, address in addresses.items():
            with pytest.raises(NeverReady) as error:
                fetch_signature(Target(protocol, "short"), address, 10)
            assert "wants credentials" in error.value.remedy
