"""MIG slices, and a Jetson's GPU."""

import os

import pynvml
import pytest

from autotune.discover.gpus import gpu_facts
from autotune.errors import BadInput
from autotune.files.server_section import ServerSpec
from autotune.host.machine import gpus
from autotune.host.machine.gpus import (
    VISIBLE,
    GpuWatch,
    list_gpus,
    memory_limit_problems,
    resolve_gpus,
    survey_gpus,
    visible_gpus,
)
from tests.nvml import GIB, fake_gpus, slice_of  # noqa: F401
from tests.support import autotune, toy_study

# ruff: noqa: F811


def test_slices_are_listed_and_named_in_place_of_their_device(fake_gpus):
    parent, whole = fake_gpus({"slices": [{"total": 5 * GIB}, {"total": 10 * GIB}]}, {})
    first, second = slice_of(0, 0), slice_of(0, 1)
    assert [(gpu.label, gpu.uuid, gpu.memory_total_bytes // GIB) for gpu in list_gpus()] == [
        ("0:0", first, 5),
        ("0:1", second, 10),
        ("1", whole, 24),
    ]
    assert "GPU 0:1" in dict(gpu_facts(list_gpus()))
    for name in ("0:1", second, "mig-01"):
        assert resolve_gpus([name], {}, take_best=True) == (second,)
    assert [gpu.uuid for gpu in visible_gpus((), {VISIBLE: "0"})] == [first]
    for wrong in ("0", parent, "0:2", "1:0", "MIG-"):
        with pytest.raises(BadInput) as error:
            resolve_gpus([wrong], {}, take_best=True)
        assert f"0:1 ({second})" in error.value.remedy


def test_the_best_is_never_a_device_in_mig_mode_or_a_slice_at_work(fake_gpus):
    _, busy = fake_gpus({"total": 80 * GIB, "slices": []}, {"load": 90})
    assert resolve_gpus([], {}, take_best=True) == (busy,)
    assert "GPU 0 is left out: it is in MIG mode" in survey_gpus()[1][0].cause
    in_use = {"total": 12 * GIB, "processes": [{"pid": 1, "memory": GIB}]}
    fake_gpus({"total": 80 * GIB, "slices": [in_use, {"total": 10 * GIB}]})
    assert resolve_gpus([], {}, take_best=True) == (slice_of(0, 1),)


@pytest.mark.parametrize("chosen", [None, [slice_of(0, 1)]])
def test_a_slices_memory_is_watched(fake_gpus, chosen):
    fake_gpus({"slices": [{}, {}]})
    watch = GpuWatch(chosen)
    fake_gpus({"slices": [{}, {"processes": [{"pid": os.getpid(), "memory": 3 * GIB}]}]})
    watch.sample([os.getpid()])
    assert (watch.peak_bytes, watch.mean_load(watch.counters())) == (3 * GIB, None)


def test_a_limit_that_cannot_be_watched_is_named(fake_gpus, tmp_path):
    fake_gpus({"slices": [{}]})
    assert not memory_limit_problems((), {VISIBLE: slice_of(0, 0)})
    study = toy_study(tmp_path, gpu_memory_limit="1g")
    done = autotune("study", "--config", study, "--dry-run", env=os.environ | {VISIBLE: "MIG-1f"})
    assert "does not tell the memory of GPU MIG-1f" in " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize("has_nvml", [False, True])
def test_a_jetsons_gpu_goes_by_its_number(fake_gpus, monkeypatch, tmp_path, has_nvml):
    monkeypatch.setattr(gpus, "JETSON_FILES", [tmp_path])
    error = 0 if has_nvml else pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
    fake_gpus({"uuid": "36baf986-0000", "unsupported": ["Memory"]}, init_error=error)
    for asked in ([], ["all"], ["0"]):
        assert resolve_gpus(asked, {}, take_best=True) == ("0",)
    assert "does not hold" in memory_limit_problems(["0"], {})[0].cause


@pytest.mark.parametrize("asked", ["none", " None", ["NONE"]])
def test_none_hides_every_gpu(fake_gpus, asked):
    fake_gpus({})
    spec = ServerSpec(kind="triton", gpus=asked, env={"A": "1"})
    assert (spec.gpus, spec.env) == ((), {"A": "1", VISIBLE: ""})
    assert not visible_gpus(spec.gpus, spec.env)
