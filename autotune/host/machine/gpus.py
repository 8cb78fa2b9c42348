"""Reads NVIDIA GPUs through NVML. A host with no GPU or no driver simply has none.

CUDA numbers devices in another order than nvidia-smi, so they are chosen by UUID. CUDA cannot use
a device in MIG mode whole, so its slices are listed in its place.
"""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import psutil

from autotune.errors import BadInput, Problem
from autotune.host.root import read_or_empty

VISIBLE = "CUDA_VISIBLE_DEVICES"
UUID_PREFIXES = ("GPU-", "MIG-")
# A Jetson's GPU has one of these, and before JetPack 6 there is no NVML to list it.
JETSON_FILES = ("/dev/nvhost-gpu", "/dev/nvgpu")
MOST_FREEING_S = 30.0
FREED_WITHIN_BYTES = 2**28
# The counters of each device. The sum is of whole percents, so that its increase is exact.
_LOAD_SUM, _READINGS = "gpu_{}_load_sum", "gpu_{}_readings"


@dataclass(frozen=True)
class GpuProcess:
    """A process that holds memory on a GPU."""

    pid: int
    name: str | None  # None if there is no such process here: in a container, pids are the host's
    memory_bytes: int | None


@dataclass(frozen=True)
class Gpu:
    """One GPU's state. None stands for what the device or its driver does not tell."""

    index: int  # as nvidia-smi counts
    uuid: str  # its number, if it has no UUID that CUDA would take, as on a Jetson
    name: str | None = None
    memory_total_bytes: int | None = None
    memory_used_bytes: int | None = None
    load: float | None = None  # the share of the last moment in which a kernel ran, 0 to 1
    processes: tuple[GpuProcess, ...] | None = None
    slice: int | None = None  # its number within the device, for a MIG slice

    @property
    def label(self) -> str:
        """Returns its number, which for a slice is like 0:1."""
        return str(self.index) if self.slice is None else f"{self.index}:{self.slice}"

    @property
    def memory_free_bytes(self) -> int | None:
        if self.memory_total_bytes is None or self.memory_used_bytes is None:
            return None
        return self.memory_total_bytes - self.memory_used_bytes


def _ask_nvml(call: str, *arguments: Any) -> Any:
    """Returns the result of an NVML call, or None if NVML cannot say.

    Any call may be unsupported, and any device lost.
    """
    import pynvml

    try:
        return getattr(pynvml, call)(*arguments)
    except pynvml.NVMLError:
        return None


def _open_devices() -> tuple[dict[Gpu, Any], list[Problem]]:
    """Returns the handle of each working device or slice, and the problems with the rest."""
    import pynvml

    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        if getattr(error, "value", None) == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            return {}, []
        return {}, [Problem(f"NVML lists no GPU: {error}.", "See whether `nvidia-smi` works.")]
    devices, problems = {}, []
    for index in range(count):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid = pynvml.nvmlDeviceGetUUID(handle)
        except pynvml.NVMLError as error:
            problems.append(Problem(f"GPU {index} is left out: {error}.", "See `nvidia-smi`."))
            continue
        mode, _pending = _ask_nvml("nvmlDeviceGetMigMode", handle) or (None, None)
        if mode != pynvml.NVML_DEVICE_MIG_ENABLE:
            devices[Gpu(index, uuid if uuid.startswith(UUID_PREFIXES) else str(index))] = handle
        elif slices := _open_slices(index, handle):
            devices |= slices
        else:
            cause = f"GPU {index} is left out: it is in MIG mode, and has no slice that we may see."
            problems.append(Problem(cause, "Make one with `nvidia-smi mig`, or turn MIG off."))
    return devices, problems


def _open_slices(index: int, parent: Any) -> dict[Gpu, Any]:
    slices = {}
    for number in range(_ask_nvml("nvmlDeviceGetMaxMigDeviceCount", parent) or 0):
        handle = _ask_nvml("nvmlDeviceGetMigDeviceHandleByIndex", parent, number)
        uuid = None if handle is None else _ask_nvml("nvmlDeviceGetUUID", handle)
        if uuid:
            slices[Gpu(index, uuid, slice=number)] = handle
    return slices


def _load(handle: Any) -> float | None:
    rates = _ask_nvml("nvmlDeviceGetUtilizationRates", handle)
    return None if rates is None else rates.gpu / 100


def _used_bytes(handle: Any) -> int | None:
    memory = _ask_nvml("nvmlDeviceGetMemoryInfo", handle)
    return None if memory is None else int(memory.used)


def _bytes_by_pid(handle: Any) -> dict[int, int | None] | None:
    """Returns the bytes that each pid holds on a device."""
    found = _ask_nvml("nvmlDeviceGetComputeRunningProcesses", handle)
    return None if found is None else {each.pid: each.usedGpuMemory for each in found}


def _unowned_bytes(handle: Any) -> int:
    """Returns the memory in use that belongs to no process, so that a neighbour's is left out."""
    owned = sum(filter(None, (_bytes_by_pid(handle) or {}).values()))
    return (_used_bytes(handle) or 0) - owned


def _describe(gpu: Gpu, handle: Any) -> Gpu:
    memory, holders = _ask_nvml("nvmlDeviceGetMemoryInfo", handle), _bytes_by_pid(handle)
    processes = tuple(
        GpuProcess(pid, read_or_empty(f"/proc/{pid}/comm").strip() or None, size)
        for pid, size in (holders or {}).items()
    )
    return replace(
        gpu,
        name=_ask_nvml("nvmlDeviceGetName", handle),
        memory_total_bytes=None if memory is None else memory.total,
        memory_used_bytes=None if memory is None else memory.used,
        load=_load(handle),
        processes=None if holders is None else processes,
    )


def survey_gpus() -> tuple[list[Gpu], list[Problem]]:
    """Returns the working devices, and what is wrong with the others or with the driver."""
    devices, problems = _open_devices()
    if not devices and any(map(os.path.exists, JETSON_FILES)):
        return [Gpu(0, "0", "NVIDIA Jetson")], problems
    return [_describe(gpu, handle) for gpu, handle in devices.items()], problems


def list_gpus() -> list[Gpu]:
    return survey_gpus()[0]


def best_gpu(gpus: Iterable[Gpu]) -> Gpu | None:
    """Returns the GPU with the most free memory, weighed by the share of time that it is idle."""

    def worth(gpu: Gpu) -> tuple[float, int, float]:
        # NVML tells no slice's load, so one that someone uses is taken to be half busy.
        guess = 0.5 if gpu.processes else 0.0
        free, idle = gpu.memory_free_bytes or 0, 1 - (guess if gpu.load is None else gpu.load)
        return free * idle, free, idle

    return max(gpus, key=worth, default=None)


def _matching_gpus(name: str, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Returns those that a number, a slice's number such as 0:1, or the start of a UUID names."""
    if name.isdecimal():
        return [gpu for gpu in gpus if gpu.index == int(name)]
    if ":" in name:
        return [gpu for gpu in gpus if gpu.label == name]
    start = name.upper()
    if not start.startswith(UUID_PREFIXES):
        start = f"GPU-{start}"
    if start in UUID_PREFIXES:
        return []
    return [gpu for gpu in gpus if gpu.uuid.upper().startswith(start)]


def visible_gpus(chosen: Sequence[str], env: Mapping[str, str]) -> list[Gpu]:
    """Returns the GPUs that a server would see, in its own order of devices."""
    gpus = list_gpus()
    if not gpus or not (chosen or VISIBLE in env):
        return gpus
    seen: list[Gpu] = []
    for name in map(str.strip, chosen or env[VISIBLE].split(",")):
        found = _matching_gpus(name, gpus)
        if name.isdecimal():
            found = found[:1]  # of a device in MIG mode, CUDA takes the first slice
        elif name.startswith("MIG-") and not found:
            found = [Gpu(index=-1, uuid=name)]  # NVML may hide a slice that CUDA can use
        if len(found) != 1 or found[0] in seen:
            break  # as CUDA does
        seen += found
    return seen


def resolve_gpus(asked: Sequence[str], env: Mapping[str, str], take_best: bool) -> tuple[str, ...]:
    """Returns the UUIDs to give a server. With none, it sees what its environment lets it."""
    if not asked:
        best = best_gpu(list_gpus()) if take_best and VISIBLE not in env else None
        return (best.uuid,) if best else ()
    gpus = list_gpus()
    if not gpus:
        raise BadInput(
            f"--gpus {','.join(asked)}: this host has no GPU that NVML can see.",
            "Leave out --gpus and server.gpus, or see `autotune doctor`.",
        )
    uuids = []
    for name in map(str.strip, asked):
        every = name.lower() == "all"
        found = gpus if every else _matching_gpus(name, gpus)
        if len(found) != 1 and not every:
            listed = ", ".join(f"{gpu.label} ({gpu.uuid})" for gpu in gpus)
            raise BadInput(
                f"--gpus: {name!r} names {'several GPUs' if found else 'no GPU'} of this host.",
                f"Use `all`, `none`, or one of: {listed}.",
            )
        uuids += [gpu.uuid for gpu in found]
    return tuple(dict.fromkeys(uuids))


def memory_limit_problems(chosen: Sequence[str], env: Mapping[str, str]) -> list[Problem]:
    """Says where a limit on a server's GPU memory cannot be enforced."""
    gpus = visible_gpus(chosen, env)
    if not gpus:
        return [Problem("There is no GPU here, so its memory limit holds nothing back.")]
    return [
        Problem(
            f"NVML does not tell the memory of GPU {gpu.uuid}, so the GPU memory limit does not "
            "hold there.",
            "For a MIG slice, try sudo. A Jetson's GPU has no memory of its own.",
        )
        for gpu in gpus
        if gpu.memory_used_bytes is None
    ]


class GpuWatch:
    """A record of a server's GPU memory and load.

    Make it before the server starts. No UUIDs means all devices.
    """

    def __init__(self, uuids: Sequence[str] | None) -> None:
        devices = _open_devices()[0]
        self._handles = [h for gpu, h in devices.items() if not uuids or gpu.uuid in uuids]
        self._used_before = [_used_bytes(handle) for handle in self._handles]
        self._earlier_pids = {
            pid for handle in self._handles for pid in _bytes_by_pid(handle) or ()
        }
        self._unowned_before = list(map(_unowned_bytes, self._handles))
        self._pids: set[int] = set()  # the server's that have held memory
        self._in_use: set[int] = set()
        self._counters = {
            name.format(number): 0.0
            for name in (_LOAD_SUM, _READINGS)
            for number in range(len(self._handles))
        }
        self._peak_of_processes = 0
        self._peak_growth = 0

    @property
    def peak_bytes(self) -> int | None:
        """Returns the server's peak GPU memory, or None if it was never seen on a GPU."""
        return self._peak_of_processes or self._peak_growth or None

    @property
    def caveat(self) -> str | None:
        """Returns a warning if the peak is the whole device's growth, not the server's own."""
        if self._peak_of_processes or not self._peak_growth:
            return None
        return (
            "GPU memory is the growth of the whole device's, since NVML gives none for the "
            "server's processes (in a container, its pids are the host's)."
        )

    def sample(self, pids: Sequence[int]) -> None:
        """Takes one reading of each device, for the server that consists of `pids`."""
        counted = grown = 0
        for number, handle in enumerate(self._handles):
            holders = _bytes_by_pid(handle) or {}
            ours = [size for pid, size in holders.items() if pid in pids]
            self._pids |= holders.keys() & pids
            unseen = any(not psutil.pid_exists(pid) for pid in holders.keys() - self._earlier_pids)
            size = sum(filter(None, ours))
            counted += size
            if not size and (ours or unseen or not holders):
                now, before = _used_bytes(handle), self._used_before[number]
                size = 0 if now is None or before is None else max(0, now - before)
                grown += size
                self._pids |= holders.keys() - self._earlier_pids
            if size or ours:
                self._in_use.add(number)
        self._read_loads()
        self._peak_of_processes = max(self._peak_of_processes, counted)
        self._peak_growth = max(self._peak_growth, grown)

    def wait_until_freed(self) -> None:
        """Waits until the devices have back the memory of a server that has ended.

        The driver may hold it for seconds more, and the next server would find too little.
        """
        deadline = time.monotonic() + MOST_FREEING_S
        while any(map(self._is_held, self._in_use)) and time.monotonic() < deadline:
            time.sleep(0.1)

    def _is_held(self, number: int) -> bool:
        handle, before = self._handles[number], self._unowned_before[number]
        if self._pids & (_bytes_by_pid(handle) or {}).keys():
            return True
        return _unowned_bytes(handle) > before + FREED_WITHIN_BYTES

    def _read_loads(self) -> None:
        for number, handle in enumerate(self._handles):
            if (load := _load(handle)) is not None:
                self._counters[_LOAD_SUM.format(number)] += round(100 * load)
                self._counters[_READINGS.format(number)] += 1

    def counters(self) -> dict[str, float]:
        """Returns the cumulative counters of load, whose increase `mean_load` takes."""
        self._read_loads()  # so that even the shortest time has a reading
        return dict(self._counters)

    def mean_load(self, increase: Mapping[str, float]) -> float | None:
        """Returns the mean load of the server's devices while `counters` rose by `increase`.

        It counts anyone's work.
        """
        in_use = tuple(self._in_use)
        total = sum(increase.get(_LOAD_SUM.format(number), 0.0) for number in in_use)
        readings = sum(increase.get(_READINGS.format(number), 0.0) for number in in_use)
        return total / readings / 100 if readings else None
