"""Chooses which launch a run starts, and keeps its ports from everyone but our own client."""

import os
from dataclasses import dataclass, replace

from autotune.errors import DoesNotFit, Problem
from autotune.host.machine.network import why_no_own_network
from autotune.knobs import Settings
from autotune.launch import Launch
from autotune.servers.assemble import assemble
from autotune.servers.server import Port
from autotune.study.plan.setup import Setup


@dataclass(frozen=True)
class SafeLaunch:
    """A launch that a study may start, and where."""

    launch: Launch
    own_network: bool = False  # whether it must start in a loopback-only network
    other_ports: tuple[Port, ...] = ()  # that it opens beside the measured one
    unprobed: tuple[str, ...] = ()  # what the export opens and this does not, with the reason


def trial_launch(setup: Setup, settings: Settings) -> SafeLaunch:
    """Gives a trial's launch. It raises DoesNotFit if others could reach its port."""
    launch = _assemble(setup, settings, rehearsal=False)
    if setup.client:
        exposure = why_open_to_all(setup)
        if exposure and not setup.client.may_listen_everywhere:
            raise DoesNotFit(exposure.cause, "Add --yes to agree to that.")
        return SafeLaunch(launch)
    if not any(process.listens_everywhere for process in launch.processes):
        return SafeLaunch(launch)
    if obstacle := _obstacle(launch):
        exposure = setup.server.exposure()
        raise DoesNotFit(f"{exposure.cause}, and {obstacle}.", exposure.remedy)
    return SafeLaunch(_without_outside(launch), own_network=True)


def why_open_to_all(setup: Setup) -> Problem | None:
    """Says why a trial cannot listen on only the address that its client host needs, if so."""
    problem = setup.server.why_not_one_address() if setup.client else None
    if not problem:
        return None
    return Problem(
        f"{problem.cause}. With a client host, anyone who reaches this host can reach each run.",
        problem.remedy or "A firewall can keep all but the client host out.",
    )


def rehearsal_launch(setup: Setup, settings: Settings) -> SafeLaunch:
    """Gives the export's launch where its ports can be kept private, and otherwise a trial's."""
    launch, ports = _assemble(setup, settings, rehearsal=True), setup.server.ports()
    # Any port but the first has its real number, which the live server may hold.
    if len(ports) < 2 and not any(process.listens_everywhere for process in launch.processes):
        # An exported container is on the host's network, and a command may bind every address.
        may_open_more = setup.client and not all(port.host for port in ports)
        if launch.container or may_open_more:
            return trial_launch(setup, settings)
        return SafeLaunch(launch)
    others = tuple(port for port in ports[1:] if port.protocol)
    if obstacle := _obstacle(launch):
        unprobed = tuple(f"the {port.name} port, since {obstacle}" for port in others)
        return replace(trial_launch(setup, settings), unprobed=unprobed)
    return SafeLaunch(_without_outside(launch), own_network=True, other_ports=others)


def _assemble(setup: Setup, settings: Settings, *, rehearsal: bool) -> Launch:
    return assemble(
        setup.server,
        settings,
        setup.topology,
        setup.pools.server,
        setup.demand,
        for_trial=not rehearsal,
        rehearsal=rehearsal,
        open_at=setup.client.address if setup.client and not rehearsal else None,
    )


def _obstacle(launch: Launch) -> str | None:
    """Says why the launch and our client cannot share a loopback-only network, if they cannot."""
    if launch.container and len(launch.processes) > 1:
        return "replicas in containers share no private network"
    if launch.container and not os.environ.get("DOCKER_HOST", "unix:").startswith("unix:"):
        return "DOCKER_HOST cannot be reached from a loopback-only network"
    return why_no_own_network()


def _without_outside(launch: Launch) -> Launch:
    """Gives a container a network of its own, which our client then joins."""
    if not launch.container:
        return launch
    return replace(launch, container=replace(launch.container, network="none"))
