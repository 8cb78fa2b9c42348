"""What the tests on a real GPU share. Each needs the device to itself."""

import importlib.util
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.support import autotune_json

HERE = Path(__file__).parent
MIB, GIB = 2**20, 2**30
ON_A_GPU = [
    pytest.mark.release,
    pytest.mark.alone,
    pytest.mark.timeout(600),
    pytest.mark.skipif(
        not (shutil.which("nvidia-smi") and importlib.util.find_spec("torch")),
        reason="it needs an NVIDIA GPU and PyTorch",
    ),
]
NEIGHBOUR = """\
import torch
held, square = torch.empty(2**32, dtype=torch.uint8, device=0), torch.ones(4096, 4096, device=0)
for turn in range(10**9):
    (square @ square).sum().item()
    if turn == 400:  # by now NVML has seen the load
        print(flush=True)
"""


@pytest.fixture(autouse=True)
def first_gpu(monkeypatch):
    """Keeps a test to one device, and gives its UUID."""
    [uuid] = nvidia_smi("uuid")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", uuid)
    return uuid


def nvidia_smi(*fields):
    query = ["--id=0", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(["nvidia-smi", *query], text=True).strip().split(", ")


@contextmanager
def busy_neighbour():
    """Runs a program that holds over 4 GiB of the GPU and keeps it busy, and gives its pid."""
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR], stdout=subprocess.PIPE) as neighbour:
        try:
            assert neighbour.stdout.readline()
            yield neighbour.pid
        finally:
            neighbour.kill()


def study(server, *flags, load=None, expect=0, **keys):
    """Runs a short study, and gives its verdict and its runs."""
    Path("requests.jsonl").write_text("".join(f'{{"x": {x}}}\n' for x in range(1, 5)))
    load = {"input_data": "requests.jsonl", "warmup": "1s", "duration": "2s"} | (load or {})
    usual = {"server": server, "load": load, "tune": ["server"], "trials": 1, "seed": 1}
    Path("study.yaml").write_text(yaml.safe_dump(usual | keys))
    verdict = autotune_json("study", "--config", "study.yaml", *flags, expect=expect)
    return verdict, autotune_json("trials", "--all")["trials"]


def codes(verdict, side="baseline"):
    return [finding["code"] for finding in verdict["findings"] if finding["side"] == side]
