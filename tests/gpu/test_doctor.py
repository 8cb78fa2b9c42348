"""What doctor says of a real GPU, against nvidia-smi and CUDA."""

import subprocess
import sys

import pytest

from tests.gpu.support import GIB, MIB, ON_A_GPU, busy_neighbour, first_gpu, nvidia_smi  # noqa: F401
from tests.support import autotune, autotune_json

pytestmark = ON_A_GPU


def test_an_idle_device_reads_as_in_nvidia_smi():
    gpu = autotune_json("doctor")["gpus"][0]
    name, uuid, *sizes = nvidia_smi("name", "uuid", "memory.total", "memory.free")
    print(autotune("doctor").stdout, gpu, sizes)
    assert (gpu["name"], gpu["uuid"], gpu["processes"]) == (name, uuid, [])
    ours = [gpu[f"memory_{each}_bytes"] / MIB for each in ("total", "free")]
    assert ours == pytest.approx(list(map(int, sizes)), abs=2)


def test_another_programs_memory_and_load_are_shown():
    with busy_neighbour() as pid:
        gpu, said = autotune_json("doctor")["gpus"][0], autotune("doctor").stdout
    print(gpu)
    [process] = gpu["processes"]
    assert process["pid"] == pid and 4 * GIB < process["memory_bytes"] < 6 * GIB
    assert gpu["load"] > 0.85 and f"pid {pid} (python" in said


def test_cuda_takes_the_variable_that_names_the_best_device():
    best = autotune_json("doctor")["best_gpu"]
    code = "import torch; print(torch.cuda.get_device_properties(0).uuid)"
    said = subprocess.check_output(["env", best["env"], sys.executable, "-c", code], text=True)
    assert f"GPU-{said.strip()}" == best["uuid"]
