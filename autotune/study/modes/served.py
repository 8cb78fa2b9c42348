"""A server that listens, and a client of ours that sends it requests."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from autotune.errors import Problem
from autotune.files.load_section import LoadSpec
from autotune.files.server_section import ServerSpec
from autotune.files.study_file import Conditions
from autotune.host.machine.listener import is_on_loopback_only
from autotune.host.machine.port_workers import PortWorkers
from autotune.host.process.running import Running
from autotune.knobs import Settings
from autotune.load.drive.client_limits import check_concurrency, connection_ceiling
from autotune.load.drive.destinations import Destination
from autotune.study.mode import TRUST_NOTE, Start
from autotune.study.modes.client_side import listeners_for
from autotune.study.modes.probes import Prober
from autotune.study.modes.readiness import Bystanders, Readiness
from autotune.study.modes.ready_server import ReadyServer
from autotune.study.modes.request_mode import RequestMode
from autotune.study.runs.run import Outcome


class Served(RequestMode):
    has_client = True
    instead_of_serving = ""

    @classmethod
    def concurrency(cls, load: LoadSpec, usual: int | None) -> int | None:
        return None if load.request_rate else load.concurrency or usual

    @classmethod
    def check_image(cls, spec: ServerSpec) -> None:
        """Accepts any image."""

    @classmethod
    def how_to_ship(cls) -> tuple[str, Sequence[str]]:
        return f"Start the server as it was measured. {TRUST_NOTE}", ["run"]

    def prepare(self, say: Callable[[str], None]) -> None:
        grpc = self.server.target.protocol.endswith("grpc")
        if not self.spec.client_host:  # which is asked for its own limits, before each load
            check_concurrency(self.spec.load.concurrency, connection_ceiling(grpc=grpc))
        super().prepare(say)

    def problems(self, asked: Conditions) -> list[Problem]:
        return []

    def rehearsal_starts(self) -> float:
        ports = [port for port in self.server.ports()[1:] if port.protocol]
        others = len(ports) + len(self.server.neighbours()) / 2
        # Only speeds, which those others have, need a start of the baseline to compare with.
        return 2 * (1 + others) if others else 1

    def rehearse(self, start: Start, most_rows: int | None) -> Outcome:
        with self.started(start) as ready:
            assert isinstance(ready, ReadyServer)
            start.on_stage("measuring")
            # Our own flags decide this for any other server, and a container has its own network.
            is_theirs = bool(self.server.spec.command and not start.launch.container)
            loopback_only = is_theirs and is_on_loopback_only(ready.running.address)
            probes = Prober(self, ready, start, most_rows).probe()
            return Outcome(state="ok", probes=probes, loopback_only=loopback_only)

    @cached_property
    def _bystanders(self) -> Bystanders:
        return Bystanders()

    def readiness(self, running: Running) -> list[Readiness]:
        spec = self.server.spec
        if not spec.command:  # the servers that we know each listen in one process
            return []
        return [
            Readiness(
                PortWorkers(address, partial(running.processes_of, replica)),
                self.spec.start_timeout or 0,
                self._bystanders,
                spec.ready_path,
            )
            for replica, address in enumerate(running.addresses)
        ]

    def destination(self, running: Running, start: Start) -> Destination:
        return listeners_for(running.addresses, start)

    def load_changes(self, settings: Settings) -> dict[str, int]:
        return self.objective.client_load(settings)


MODE = Served
