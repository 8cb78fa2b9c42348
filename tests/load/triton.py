"""A real Triton on loopback, with small models of the Python backend."""

import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from autotune.load.protocols.control import get_json
from autotune.load.protocols.protocol import NotReady
from tests.load.servers import free_ports
from tests.triton_wheel import triton_command


def _tensors(side, *tensors):
    listed = (
        f'{{name: "{name}" data_type: TYPE_{kind} dims: {dims}}}' for name, kind, dims in tensors
    )
    return f"{side} [{', '.join(listed)}]\n"


def _echo(*tensors):
    return "".join(
        _tensors(side, *((letter + name, kind, dims) for name, kind, dims in tensors))
        for side, letter in (("input", "X"), ("output", "Y"))
    )


MODELS = {
    "tiny": "max_batch_size: 64 dynamic_batching {}\n" + _echo(("", "FP32", [4])),
    "criteo": "max_batch_size: 1024 dynamic_batching {}\n"
    + _tensors("input", ("ids", "INT64", [26]), ("dense", "FP32", [13]))
    + _tensors("output", ("score", "FP32", [1])),
    "varied": "max_batch_size: 8\n" + _echo(("ids", "INT32", [-1]), ("text", "STRING", [1])),
    "cached": "response_cache {enable: true}\n" + _echo(("", "FP32", [4])),
    "sequence": "max_batch_size: 1 sequence_batching {}\n" + _echo(("", "FP32", [4])),
}


class Triton(NamedTuple):
    addresses: dict[str, str]  # by protocol
    pid: int


@contextmanager
def serving(folder, names, prefix=(), configs=MODELS, code=None, metrics_port=None, more=()):
    code = code or Path(__file__).with_name("triton_model.py").read_text()
    for name in names:
        (folder / "models" / name / "1").mkdir(parents=True)
        (folder / "models" / name / "config.pbtxt").write_text(
            f'backend: "python"\n{configs[name]}'
        )
        (folder / "models" / name / "1/model.py").write_text(code)
    http, grpc = free_ports(2)
    argv, environment = triton_command()
    flags = [
        f"--model-repository={folder / 'models'}",
        *("--http-address=127.0.0.1", f"--http-port={http}"),
        *("--grpc-address=127.0.0.1", f"--grpc-port={grpc}"),
        *("--cache-config=local,size=1048576", "--exit-timeout-secs=2"),
        *more,
    ]
    metrics = ["--metrics-address=127.0.0.1", f"--metrics-port={metrics_port}"]
    flags += metrics if metrics_port else ["--allow-metrics=false"]
    log = folder / "triton.log"
    with log.open("wb") as file:
        server = subprocess.Popen(
            [*prefix, *argv, *flags], env=environment, stdout=file, stderr=file
        )
    try:
        _wait_for(server, f"127.0.0.1:{http}", log)
        yield Triton(
            {"kserve-http": f"127.0.0.1:{http}", "kserve-grpc": f"127.0.0.1:{grpc}"}, server.pid
        )
    finally:
        _end(server)


def _end(server):
    """Kills the server first, so that its stubs can clean up their shared memory as they go."""
    stubs = psutil.Process(server.pid).children(recursive=True) if server.poll() is None else []
    server.kill()
    server.wait()
    _, hung = psutil.wait_procs(stubs, timeout=5)
    for stub in hung:
        with suppress(psutil.NoSuchProcess):
            stub.kill()


def _wait_for(server, address, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return get_json(address, "/v2", 5)
        except NotReady:
            time.sleep(0.1)
    raise AssertionError(f"Triton did not start:\n{log.read_text(errors='replace')[-3000:]}")
