"""A profile as the launch that real clients get. `run` and every export start from it."""

from dataclasses import dataclass, field, replace

from autotune.deploy.model_changes import model_caveats
from autotune.errors import BadInput, DoesNotFit, Infeasible
from autotune.files.profile import Evidence, Profile
from autotune.files.server_section import ServerSpec
from autotune.host.knobs.kernel import KERNEL_KNOBS, KernelKnob
from autotune.host.knobs.placement import split_cpus
from autotune.host.machine.gpus import UUID_PREFIXES, VISIBLE, list_gpus, resolve_gpus
from autotune.host.machine.topology import Topology
from autotune.host.process.container_command import engine_process
from autotune.knobs import CLIENT_KNOBS, Settings, Value
from autotune.launch import Launch, Process, Symbol
from autotune.servers.assemble import assemble, shares_of
from autotune.servers.catalog import open_server
from autotune.servers.image import check_image, pin_image, topology_for
from autotune.servers.server import Server, Share
from autotune.study.mode import Mode, mode_of
from autotune.study.plan.demand import demand_of
from autotune.units import parse_cpus

LAST_PORT = 65535


@dataclass(frozen=True)
class Deployment:
    server: Server
    launch: Launch
    settings: Settings = field(default_factory=dict)
    share: Share | None = None  # the first replica's
    evidence: Evidence | None = None
    port: int | None = None  # the first replica's first, if it is not the server's usual one
    port_shift: int = 0  # by which its other ports have moved

    @property
    def process(self) -> Process:
        """The first replica. The others differ only in their binding and their port."""
        return self.launch.processes[0]

    def starts(self) -> list[Process]:
        """Lists what this host runs for each replica: itself, or its container's command."""
        launch = self.launch
        return [
            engine_process(launch, one, ["--rm"]) if launch.container else one
            for one in launch.processes
        ]

    @property
    def mode(self) -> type[Mode]:
        return mode_of(self.server.spec)

    def ports(self, first: int | None = None) -> list[int]:
        """Gives the port of each replica that listens on one."""
        first = first or self.port or self.server.default_port
        listening = [one for one in self.launch.processes if one.address is Symbol.PORT]
        return [first + n * self.server.port_step for n in range(len(listening))]

    def where(self, first: int | None = None) -> str:
        ports = list(map(str, self.ports(first)))
        if len(ports) > 4:
            ports[2:-1] = ["..."]
        return f"ports {', '.join(ports)}" if len(ports) > 1 else f"port {ports[0]}"

    def caveats(self) -> list[str]:
        """Lists what the user must add, or keep, to get what was measured."""
        changed = model_caveats(self.server, self.evidence)
        return changed + self.host_caveats() + client_caveats(self.settings)

    def host_caveats(self) -> list[str]:
        caveats = []
        if (count := len(self.ports())) > 1:
            caveats.append(f"The {count} replicas need a load balancer across their ports.")
        if self.process.gpus:
            caveats.append(
                f"{VISIBLE} names the measured host's GPUs by UUID: "
                "on another host, change server.gpus in the profile."
            )
        return caveats


def deployment_of(
    profile: Profile,
    topology: Topology,
    runs_here: bool,
    *,
    port: int | None = None,
    move_all_ports: bool = False,
) -> Deployment:
    """Assembles a profile's launch. Unless it `runs_here`, this host need not have the server.

    `port` replaces the first port. With `move_all_ports`, the others keep their distance from it.
    """
    if profile.server is None:
        raise BadInput(
            "The profile has no `server` section, so it does not say what to start.",
            "Add the section of a study file, which `autotune init` writes for a running server. "
            "To change that server without a start, use `autotune apply PROFILE --pid PID`.",
        )
    mode_of(profile.server).check_image(profile.server)
    check_image(profile.server)
    spec = _with_uuids(pin_image(profile.server) if runs_here else profile.server, runs_here)
    server, topology = open_server(spec, runs_here), topology_for(spec, topology)
    demand = demand_of(profile, profile.server)
    settings, pool = profile.baseline | profile.settings, server_pool(profile, topology)
    share = shares_of(server, settings, topology, pool, demand, for_trial=False)[0]
    shift = port - server.default_port if port and move_all_ports else 0
    try:
        launch = assemble(
            server,
            settings,
            topology,
            pool,
            demand,
            for_trial=False,
            port_shift=shift,
            runs_here=runs_here,
        )
    except Infeasible as cause:
        raise BadInput(
            f"The profile's settings cannot start: {cause}.", "Change them, or study again."
        ) from None
    processes = tuple(unbound_if_whole(one, profile, topology) for one in launch.processes)
    launch = replace(launch, processes=processes)
    deployment = Deployment(server, launch, settings, share, profile.evidence, port, shift)
    if port:
        _check_ports(deployment, port)
    return deployment


def _check_ports(deployment: Deployment, first: int) -> None:
    if not deployment.ports():
        raise BadInput("--port: the profile starts nothing that listens.", "Leave it out.")
    if (last := deployment.ports()[-1]) > LAST_PORT:
        raise BadInput(f"--port: the last replica's would be {last}.", "Give a lower one.")
    for port in deployment.server.ports()[1:]:
        number = port.number + deployment.port_shift
        if number == first or not 0 < number <= LAST_PORT - (last - first):
            raise BadInput(f"--port: the {port.name} port would be {number}.", "Give another.")


def _with_uuids(spec: ServerSpec, runs_here: bool) -> ServerSpec:
    """Names the spec's GPUs by their UUIDs.

    A study writes UUIDs. A person may write numbers, which only this host can translate.
    """
    if not spec.gpus or (not runs_here and all(n.startswith(UUID_PREFIXES) for n in spec.gpus)):
        return spec
    try:
        return spec.model_copy(update={"gpus": resolve_gpus(spec.gpus, {}, take_best=False)})
    except BadInput:
        ours = ", ".join(gpu.uuid for gpu in list_gpus()) or "none"
        raise DoesNotFit(
            f"The profile is for the GPUs {', '.join(spec.gpus)}, and this host has {ours}.",
            "Name this host's in server.gpus, or run a study here.",
        ) from None


def client_caveats(settings: Settings) -> list[str]:
    listed = ", ".join(f"{name}={settings[name]}" for name in CLIENT_KNOBS if name in settings)
    return [f"Set these in your client, since no server can: {listed}."] if listed else []


def server_pool(profile: Profile, topology: Topology) -> frozenset[int]:
    if profile.server_cpus is None:
        return topology.cpus
    try:
        return parse_cpus(profile.server_cpus)
    except ValueError:
        return split_cpus(topology, profile.server_cpus, None).server  # node0, or a mistake


def unbound_if_whole(process: Process, profile: Profile, topology: Topology) -> Process:
    """Takes away a binding to all of this host's CPUs, unless the profile names them.

    Such a profile must not be tied to the CPUs that this host happens to have.
    """
    whole = profile.server_cpus is None and process.cpus == topology.cpus
    return replace(process, cpus=None) if whole else process


def kernel_settings(profile: Profile) -> list[tuple[KernelKnob, Value]]:
    settings = profile.settings
    return [(row, settings[row.name]) for row in KERNEL_KNOBS if row.name in settings]
