"""Studies of Python functions on a real GPU."""

import importlib.util
import re
import subprocess
import sys

import pytest

from tests.gpu.support import GIB, HERE, ON_A_GPU, first_gpu, study  # noqa: F401
from tests.support import autotune

pytestmark = ON_A_GPU


def study_of(entry, *flags, env=None, **keys):
    library = entry.removeprefix("on_")
    if not importlib.util.find_spec(library):
        pytest.skip(f"it needs {library}")
    server = {"kind": "python", "entry": f"{HERE}/functions.py:{entry}", "python": sys.executable}
    return study(server | {"env": env or {}}, *flags, **keys)


def only(**values):
    """Gives the keys of a study that searches these knobs alone, from the first value of each."""
    baseline = {name: each[0] for name, each in values.items()}
    return {"space": values, "baseline": baseline, "tune": [], "trials": 4}


@pytest.mark.parametrize("entry", ["on_torch", "on_jax", "on_cupy"])
def test_a_call_is_timed_until_the_gpu_has_done_its_work(entry):
    _, [run] = study_of(entry)
    loop = subprocess.check_output([sys.executable, HERE / "functions.py", entry], text=True)
    _, waited = map(float, loop.split())
    print(run["metrics"]["latency_ms"], "against", loop)
    assert run["metrics"]["latency_ms"]["mean"] == pytest.approx(waited, rel=0.15)


def test_tf32_fails_the_answers_check_until_the_advised_tolerance_allows_it():
    keys = only(precision=["float32", "tf32"])
    verdict, runs = study_of("on_torch", **keys)
    [reason] = [run["reason"] for run in runs if run["state"] == "infeasible"]
    print(reason)
    assert verdict["changes"] == {}
    tolerance = re.search(r"TF32.*--tolerance (\S+%)", reason)[1]

    verdict, _ = study_of("on_torch", "--tolerance", tolerance, "--name", "allowed", **keys)
    assert (verdict["verdict"], verdict["changes"]) == ("gain", {"precision": "tf32"})
    autotune("export", "--format", "server", "-o", "tuned")
    code = "import tuned_python as t; t.start(); import torch; "
    code += "print(t.infer({'x': 1}).device, torch.backends.cuda.matmul.allow_tf32)"
    said = subprocess.check_output([sys.executable, "-c", code], cwd="tuned", text=True)
    assert said == "cuda:0 True\n"


def test_the_advised_variable_turns_tf32_off():
    keys = only(precision=["float32", "tf32"]) | {"trials": 2}
    _, runs = study_of("on_torch", env={"NVIDIA_TF32_OVERRIDE": "0"}, **keys)
    assert {run["settings"]["precision"] for run in runs} == {"float32", "tf32"}
    assert {run["state"] for run in runs} == {"ok"}


def test_a_trial_that_takes_too_much_of_the_gpus_memory_is_infeasible():
    _, runs = study_of("on_torch", "--gpu-memory-limit", "3GiB", **only(spare_gib=[0, 4, 1000]))
    by_size = {run["settings"]["spare_gib"]: run for run in runs}
    assert 0 < by_size[0]["metrics"]["server"]["gpu_memory_bytes"] < 3 * GIB
    assert "GPU memory limit of 3" in by_size[4]["reason"]
    assert "out of memory" in by_size[1000]["reason"]
