"""A profile as the launch that real clients get. `run` and every export start from it."""

from dataclasses import dataclass, replace

from autotune.errors import BadInput
from autotune.files.profile import Profile
from autotune.host.kernel import KERNEL_KNOBS, KernelKnob
from autotune.host.placement import split_cpus
from autotune.host.topology import Topology
from autotune.knobs import Value
from autotune.launch import Launch, Process
from autotune.servers.assemble import assemble, demand_for
from autotune.servers.catalog import open_server
from autotune.servers.server import Server, default_concurrency
from autotune.units import parse_cpus


@dataclass(frozen=True)
class Deployment:
    server: Server
    launch: Launch

    @property
    def process(self) -> Process:
        (process,) = self.launch.processes
        return process


def deployment_of(profile: Profile, topology: Topology, here: bool) -> Deployment:
    """`here=False` gives the real server, even if this host lacks it."""
    if profile.server is None:
        raise BadInput(
            "The profile has no `server` section, so it does not say what to start.",
            "Use a profile that `autotune export` wrote, or add the section of a study file.",
        )
    server, load = open_server(profile.server, here), profile.load
    if not (load.concurrency or load.request_rate):
        load = load.model_copy(update={"concurrency": default_concurrency()})
    rows = profile.server.max_rows or load.batch_size or 1
    demand = demand_for(profile.model_copy(update={"load": load}), rows)
    settings, pool = profile.baseline | profile.settings, server_pool(profile, topology)
    launch = assemble(server, settings, topology, pool, demand, private=False)
    processes = tuple(unbound_if_whole(one, profile, topology) for one in launch.processes)
    return Deployment(server, replace(launch, processes=processes))


def server_pool(profile: Profile, topology: Topology) -> frozenset[int]:
    if profile.server_cpus is None:
        return topology.cpus
    try:
        return parse_cpus(profile.server_cpus)
    except ValueError:
        return split_cpus(topology, profile.server_cpus, None).server  # node0, or a mistake


def unbound_if_whole(process: Process, profile: Profile, topology: Topology) -> Process:
    """A profile that names no CPUs must not be tied to those that this host happens to have."""
    whole = profile.server_cpus is None and process.cpus == topology.cpus
    return replace(process, cpus=None) if whole else process


def kernel_settings(profile: Profile) -> list[tuple[KernelKnob, Value]]:
    settings = profile.settings
    return [(row, settings[row.name]) for row in KERNEL_KNOBS if row.name in settings]
