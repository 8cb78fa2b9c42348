"""Watches a running server from outside: that it lives, and what it uses."""

import os
from collections.abc import Mapping
from dataclasses import replace

from autotune.errors import CannotTell
from autotune.host.machine.attached import Attached
from autotune.host.machine.cpu_time import CpuCounters
from autotune.host.machine.memory import PeakMemory
from autotune.host.machine.processes import started_at
from autotune.host.root import Host
from autotune.measurement import Measurement, ServerUsage
from autotune.study.attach.address import sockets_at
from autotune.study.modes.disturbance import host_warnings


class Usage:
    """Reads the CPU time and memory of a server that listens at `address`, and limits neither."""

    def __init__(self, host: Host, server: Attached, cpus: frozenset[int], address: str) -> None:
        self._server, self._address = server, address
        self._tuner = Attached(os.getpid(), started_at(os.getpid()))
        self._sockets = sockets_at(address)
        self._cpu, self._peak = CpuCounters(host, cpus), PeakMemory()
        self._cpu.add_quotas_of(server.pid)
        self._peak.sample(server.pids())

    def check_alive(self) -> None:
        if not self._server.is_alive():
            raise CannotTell(f"the server, process {self._server.pid}, ended or restarted")

    def check_same_start(self) -> None:
        """Ends the study if the server has gone, also from under a supervisor that lives on."""
        self.check_alive()
        if self._sockets and not self._sockets & sockets_at(self._address):
            raise CannotTell(f"the server at {self._address} ended or restarted")
        self._peak.sample(self._server.pids())

    def counters(self) -> dict[str, float]:
        """Gives the cumulative CPU counters, whose increase `added_to` takes."""
        return self._cpu.read(self._server.pids(), self._tuner.pids())

    def added_to(self, metrics: Measurement, increase: Mapping[str, float]) -> Measurement:
        usage = ServerUsage(
            cpu_s=max(0.0, increase.get("server_cpu_s", 0.0)),
            peak_memory_bytes=self._peak.bytes,
            context_switches=round(increase.get("context_switches", 0)),
            activity=self._cpu.activity(increase, metrics.seconds),
        )
        disturbance = self._cpu.disturbance(increase, metrics.seconds)
        # Neighbours are part of how a server in use runs, and so are no fault in the measuring.
        warnings = host_warnings(replace(disturbance, other_processes=0))
        return replace(
            metrics, server=usage, disturbance=disturbance, warnings=(*metrics.warnings, *warnings)
        )
