"""From settings to the whole launch. A trial, `run` and every export come through here."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from autotune.errors import BadInput, DoesNotFit, Infeasible
from autotune.files.server_section import ServerSpec
from autotune.host.knobs.allocator import with_allocator
from autotune.host.knobs.placement import bind_to, bound_cpus
from autotune.host.knobs.process import with_process_knobs
from autotune.host.knobs.replicas import share_out, usable_each
from autotune.host.machine.topology import Topology
from autotune.knobs import REPLICAS, Value
from autotune.launch import Launch, Process
from autotune.servers.catalog import kind_of, process_settings
from autotune.servers.image import in_image
from autotune.servers.server import Demand, Server, Share


def replicas_in(settings: Mapping[str, Value], spec: ServerSpec) -> int:
    """Counts the copies that autotune starts."""
    return int(settings.get(REPLICAS, 1)) if kind_of(spec).takes_replicas(spec) else 1


def shares_of(
    server: Server,
    settings: Mapping[str, Value],
    topology: Topology,
    pool: frozenset[int],
    demand: Demand,
    for_trial: bool,
) -> list[Share]:
    """Divides the CPUs that the settings bind the server to among its replicas."""
    count = replicas_in(settings, server.spec)
    bound = bound_cpus(settings, topology, pool)
    try:
        parts = share_out(topology, bound, count)
    except DoesNotFit as error:
        if for_trial:  # another binding may have the cores, so the study goes on
            raise Infeasible(error.message.rstrip(".")) from None
        raise
    node_of = {cpu: node for node in topology.memory_nodes for cpu in topology.nodes[node].cpus}
    return [
        Share(
            usable_each(topology, parts),
            demand,
            for_trial,
            visible_cpus=len(pool),
            cores=tuple(topology.cores(cpus)),
            node_of={cpu: node_of[cpu] for cpu in sorted(cpus & node_of.keys())},
            replica=replica,
        )
        for replica, cpus in enumerate(parts)
    ]


def assemble(
    server: Server,
    settings: Mapping[str, Value],
    topology: Topology,
    pool: frozenset[int],
    demand: Demand,
    for_trial: bool,
    *,
    rehearsal: bool = False,
    port_shift: int = 0,
    runs_here: bool = False,
    open_at: str | None = None,
) -> Launch:
    """Describes every replica, with its binding, environment and allocator, and any image.

    `rehearsal`, `port_shift` and `open_at` are those of each `Share`. `runs_here` marks a launch
    for real clients that autotune itself starts, as it does a trial's.
    """
    is_our_child = (for_trial or rehearsal or runs_here) and not server.spec.image

    def bind(process: Process, shares: Sequence[Share]) -> Process:
        cpus = frozenset(cpu for share in shares for core in share.cores for cpu in core)
        return bind_to(process, settings, topology, cpus)

    def complete(process: Process) -> Process:
        spec = server.spec
        gpus = (spec.gpus or None) if process.gpus is None else process.gpus
        # A knob beats server.env, or it would be reported as tuned and do nothing.
        env = {**spec.env, **process.env}
        passed = {
            name: ours for name, ours in spec.passed_env.items() if env[name] == spec.env[name]
        }
        env = {name: value for name, value in env.items() if name not in passed}
        process = replace(process, env=env, passed=passed, user=spec.user, gpus=gpus)
        if open_at:
            everywhere = bool(server.why_not_one_address())
            process = replace(process, open_at=open_at, listens_everywhere=everywhere)
        own = process_settings(settings, spec)
        process = with_process_knobs(process, own, starts_here=is_our_child)
        return with_allocator(process, settings, in_image=bool(spec.image))

    shares = [
        replace(share, rehearsal=rehearsal, port_shift=port_shift, open_at=open_at)
        for share in shares_of(server, settings, topology, pool, demand, for_trial)
    ]
    launch = server.launch_replicas(settings, shares, bind)
    _check_names(launch)
    launch = replace(launch, processes=tuple(map(complete, launch.processes)))
    return in_image(launch, server.spec, for_trial)


def _check_names(launch: Launch) -> None:
    """Refuses a name, from a user's files, that leads out of its folder or through a link."""
    links = set(map(PurePosixPath, launch.links))
    for path in map(PurePosixPath, (*launch.files, *launch.links)):
        if path.is_absolute() or ".." in path.parts or links.intersection(path.parents):
            raise BadInput(
                f"The server's file {path} would lie outside its own folder.",
                "Check the names of the model and its members.",
            )
