"""What a profile records about the host that it was measured on."""

import os
import platform
import re

from autotune.files.profile import HostRecord, HostShape
from autotune.host.root import Host, read_or_empty
from autotune.host.topology import whole_topology
from autotune.host.tuned import active_tuned_profile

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
    cpuinfo = host.read("proc/cpuinfo") or read_or_empty("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)", cpuinfo, re.MULTILINE)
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
        cpu_model=model[1] if model else None,
        tuned_profile=active_tuned_profile(host),
    )


def shape_differences(measured: HostShape, here: HostShape) -> list[str]:
    return [
        f"{words}: {getattr(measured, name)} measured, {getattr(here, name) or 'none'} here"
        for name, words in _SHAPE_WORDS.items()
        if getattr(measured, name) not in (None, getattr(here, name))
    ]
