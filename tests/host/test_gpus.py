import os

import pynvml
import pytest

from autotune.errors import BadInput
from autotune.host.machine.gpus import (
    GpuProcess,
    GpuWatch,
    best_gpu,
    list_gpus,
    resolve_gpus,
    survey_gpus,
    visible_gpus,
)
from tests.nvml import GIB, fake_gpus  # noqa: F401

# ruff: noqa: F811

US, PARENT, NOBODY = os.getpid(), os.getppid(), 2**22 + 1
CALLS = ("GetName", "MemoryInfo", "UtilizationRates", "RunningProcesses")


def holding(pid, gibibytes, **more):
    return {"pid": pid, "memory": gibibytes * GIB, **more}


def test_a_device_is_described_with_its_processes(fake_gpus):
    processes = [holding(US, 2), holding(NOBODY, 1, untold=True)]
    (uuid,) = fake_gpus({"used": GIB, "load": 35, "processes": processes})
    (gpu,) = list_gpus()
    assert (gpu.index, gpu.uuid, gpu.name, gpu.load) == (0, uuid, "NVIDIA A10", 0.35)
    assert (gpu.memory_used_bytes, gpu.memory_free_bytes) == (4 * GIB, 20 * GIB)
    assert gpu.processes[0].name
    assert gpu.processes[0].memory_bytes == 2 * GIB
    assert gpu.processes[1] == GpuProcess(NOBODY, None, None)


@pytest.mark.parametrize("call", CALLS)
def test_an_unsupported_call_costs_only_its_own_figure(fake_gpus, call):
    (uuid,) = fake_gpus({"unsupported": [call]})
    (gpu,) = list_gpus()
    figures = (gpu.name, gpu.memory_total_bytes, gpu.load, gpu.processes)
    assert [figure is None for figure in figures] == [each == call for each in CALLS]
    assert resolve_gpus([], {}, take_best=True) == (uuid,)


@pytest.mark.parametrize("broken", [{"lost": True}, {"unsupported": ["UUID"]}])
def test_a_lost_device_is_left_out_and_the_others_keep_their_numbers(fake_gpus, broken):
    fake_gpus(broken, {})
    gpus, problems = survey_gpus()
    assert [gpu.index for gpu in gpus] == [1]
    assert "GPU 0 is left out" in problems[0].cause


def test_no_driver_is_no_error_and_a_broken_one_is_named(fake_gpus):
    fake_gpus({}, init_error=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    assert survey_gpus() == ([], [])
    assert resolve_gpus([], {}, take_best=True) == ()
    watch = GpuWatch(None)
    watch.sample([US])
    assert (watch.peak_bytes, watch.mean_load(watch.counters()), watch.caveat) == (None, None, None)
    with pytest.raises(BadInput, match="no GPU"):
        resolve_gpus(["0"], {}, take_best=True)
    fake_gpus({}, init_error=pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    assert "version mismatch" in survey_gpus()[1][0].cause


@pytest.mark.parametrize(
    ("devices", "best"),
    [
        ([{"used": 20 * GIB}, {"used": GIB}, {"used": 2 * GIB}], 1),
        ([{"load": 95}, {"used": 4 * GIB}], 1),
        ([{"used": 23 * GIB}, {"load": 20}], 1),
        ([{"load": 100, "used": GIB}, {"load": 100}], 1),
        ([{"load": 50, "unsupported": ["Memory"]}, {"unsupported": ["Memory"]}], 1),
        ([{}, {}], 0),
    ],
)
def test_the_best_device_is_free_and_idle(fake_gpus, devices, best):
    fake_gpus(*devices)
    assert best_gpu(list_gpus()).index == best


def test_devices_are_chosen_by_uuid_however_they_are_named(fake_gpus):
    a, b, c = fake_gpus({"load": 90}, {}, {"used": GIB})
    assert resolve_gpus([], {}, take_best=True) == (b,)
    assert resolve_gpus([], {}, take_best=False) == ()
    assert resolve_gpus([], {"CUDA_VISIBLE_DEVICES": ""}, take_best=True) == ()
    assert resolve_gpus(["2", " GPU-aaaa", "BBBB", c], {}, take_best=True) == (c, a, b)
    assert resolve_gpus(["all"], {}, take_best=False) == (a, b, c)
    for wrong in ("3", "GPU-", "", "-1", "GPU-ffff"):
        with pytest.raises(BadInput) as error:
            resolve_gpus([wrong], {}, take_best=True)
        assert f"1 ({b})" in error.value.remedy


@pytest.mark.parametrize(
    ("value", "seen"),
    [("2, 0", [2, 0]), ("GPU-bbbb", [1]), ("", []), ("-1", []), ("1,7,0", [1]), ("MIG-1f", [-1])],
)
def test_a_server_sees_what_cuda_would_show_it(fake_gpus, value, seen):
    uuids = fake_gpus({}, {}, {})
    env = {"CUDA_VISIBLE_DEVICES": value}
    assert [gpu.index for gpu in visible_gpus((), env)] == seen
    assert [gpu.index for gpu in visible_gpus(uuids[::-1], env)] == [2, 1, 0]
    assert len(visible_gpus((), {})) == 3


def test_memory_is_summed_over_our_processes_and_devices_alone(fake_gpus):
    fake_gpus({}, {}, {})
    watch = GpuWatch(None)
    first = {"load": 100, "processes": [holding(US, 1), holding(PARENT, 2), holding(1, 8)]}
    neighbours = {"load": 100, "processes": [holding(1, 8)]}
    fake_gpus(first, {"processes": [holding(US, 4)]}, neighbours)
    watch.sample([US, PARENT])
    before = watch.counters()
    fake_gpus({"load": 40, "processes": [holding(US, 1)]}, {"load": 20}, neighbours)
    watch.sample([US, PARENT])
    fake_gpus({"lost": True}, {"lost": True}, neighbours)
    watch.sample([US, PARENT])
    assert (watch.peak_bytes, watch.caveat) == (7 * GIB, None)
    increase = {name: count - before[name] for name, count in watch.counters().items()}
    assert watch.mean_load(increase) == pytest.approx(0.3)


def test_a_neighbours_work_is_not_a_cpu_servers(fake_gpus):
    watch = GpuWatch(fake_gpus({"processes": [holding(NOBODY, 1)]}))
    fake_gpus({"load": 80, "processes": [holding(NOBODY, 5), holding(1, 3)]})
    watch.sample([US])
    assert (watch.peak_bytes, watch.mean_load(watch.counters())) == (None, None)


@pytest.mark.parametrize(
    "device",
    [
        {"processes": [holding(NOBODY, 3)]},
        {"processes": [holding(US, 3, untold=True)]},
        {"processes": [holding(US, 3)], "unsupported": ["RunningProcesses"]},
    ],
)
def test_without_figures_for_our_pids_the_devices_growth_stands_in_and_says_so(fake_gpus, device):
    watch = GpuWatch(fake_gpus({"used": GIB}))
    fake_gpus({"used": GIB, "load": 50} | device)
    watch.sample([US])
    assert (watch.peak_bytes, watch.mean_load(watch.counters())) == (3 * GIB, 0.5)
    assert "pids are the host's" in watch.caveat
