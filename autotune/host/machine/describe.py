"""Describes a host, as a profile records the one that it was measured on."""

import os
import platform
import re

from autotune.errors import Problem
from autotune.files.profile import HostRecord, HostShape
from autotune.host.machine.topology import whole_topology
from autotune.host.machine.tuned import active_tuned_profile
from autotune.host.root import Host, read_or_empty
from autotune.units import format_size

LARGE_HUGE_PAGE = 32 * 2**20  # Arm has 32 MiB with 16 KiB pages, and 512 MiB with 64 KiB
_SHAPE_WORDS = {
    "architecture": "architecture",
    "cpus": "CPUs",
    "nodes": "NUMA nodes",
    "threads_per_core": "threads a core",
    "page_bytes": "bytes a page",
    "huge_page_bytes": "bytes a huge page",
}


def describe_host(host: Host) -> HostRecord:
    topology = whole_topology(host)
    huge_page = host.read("sys/kernel/mm/transparent_hugepage/hpage_pmd_size")
    return HostRecord(
        shape=HostShape(
            architecture=host.read("proc/sys/kernel/arch") or platform.machine(),
            cpus=len(topology.cpus),
            nodes=len(topology.nodes),
            threads_per_core=max(map(len, topology.siblings.values())),
            page_bytes=os.sysconf("SC_PAGE_SIZE"),
            huge_page_bytes=int(huge_page) if huge_page.isdecimal() else None,
        ),
        name=host.read("proc/sys/kernel/hostname") or platform.node(),
        kernel=host.read("proc/sys/kernel/osrelease") or None,
        cpu_model=_cpu_model(host.read("proc/cpuinfo") or read_or_empty("/proc/cpuinfo")),
        tuned_profile=active_tuned_profile(host),
    )


def _cpu_model(cpuinfo: str) -> str | None:
    """Returns the CPU's model from the text of /proc/cpuinfo.

    An Arm kernel gives no name, but the numbers of the core's designer and of its design.
    """
    fields = dict(re.findall(r"^(\w[\w ]*?)\s*: (.+)", cpuinfo.partition("\n\n")[0], re.MULTILINE))
    if {"CPU implementer", "CPU part"} <= fields.keys():
        return f"implementer {fields['CPU implementer']} part {fields['CPU part']}"
    return fields.get("model name")


def huge_page_problems(shape: HostShape) -> list[Problem]:
    """Returns a warning if the host's huge pages are large enough to cost much memory."""
    size = shape.huge_page_bytes or 0
    if size < LARGE_HUGE_PAGE:
        return []
    return [
        Problem(
            f"A huge page is {format_size(size)} here, so THP can cost much memory.",
            "Compare peak memory between runs, or set --memory-limit.",
        )
    ]


def shape_differences(measured: HostShape, here: HostShape) -> list[str]:
    """Returns a phrase for each recorded part of the measured shape that differs here."""
    return [
        f"{words}: {getattr(measured, name)} measured, {getattr(here, name) or 'none'} here"
        for name, words in _SHAPE_WORDS.items()
        if getattr(measured, name) not in (None, getattr(here, name))
    ]
