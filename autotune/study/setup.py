"""From what the user asked for to a plan, and to the means of measuring it."""

import secrets
from dataclasses import dataclass, replace

from autotune.errors import Problem
from autotune.files.document import Document
from autotune.files.study_file import StudySpec
from autotune.host.allocator import allocator_knob
from autotune.host.describe import describe_host
from autotune.host.kernel import KERNEL_KNOBS, survey, usual_name
from autotune.host.placement import Pools, placement_knobs, split_cpus
from autotune.host.root import Host
from autotune.host.topology import Topology, read_topology
from autotune.load.traffic import Traffic, prepare
from autotune.servers.assemble import demand_for
from autotune.servers.catalog import open_server
from autotune.servers.server import Demand, Server
from autotune.study.budget import Budget
from autotune.study.guesses import guesses_by_name, placement_guesses
from autotune.study.knob_space import build_space
from autotune.study.objectives import objective_for
from autotune.study.plan import (
    DEMO_SECONDS,
    MODEL_SECONDS,
    START_TIMEOUT_S,
    Plan,
    file_fingerprint,
    input_file,
    resolve_load,
)
from autotune.study.watcher import Watcher
from autotune.units import format_cpus

NO_BINDING = Problem("the server's pool is one node with one thread a core")


@dataclass
class Setup:
    spec: StudySpec  # resolved
    asked: StudySpec
    document: Document
    host: Host
    topology: Topology
    pools: Pools
    server: Server
    demand: Demand
    default_load: bool
    traffic: Traffic | None  # None until the model is built, or the server has described it

    @property
    def writes_knobs(self) -> bool:
        named = set(map(usual_name, self.spec.space))
        return "host" in self.spec.tune or any(row.name in named for row in KERNEL_KNOBS)

    def prepare_traffic(self, watcher: Watcher) -> None:
        if self.traffic is None:
            self.traffic = _traffic(self.server, self.spec, watcher)

    def plan(self, problems: list[Problem]) -> Plan:
        """Reads the kernel's knobs, so a study calls it only once it owns the host."""
        spec, server, pool = self.spec, self.server, self.pools.server
        cpus = self.topology.usable_count(pool)
        placement = placement_knobs(self.topology, pool)
        knobs = [*server.knobs(cpus, self.demand, len(pool)), allocator_knob(), *placement]
        space, untunable = build_space(spec, self.document, survey(self.host), knobs)
        if "placement" in spec.tune and all(knob.group != "placement" for knob in space.varied):
            untunable |= {k.name: NO_BINDING for k in placement if k.name not in spec.space}
        rows_at_once = self.demand.rows * self.demand.concurrency
        guesses = server.first_guesses(cpus, self.demand) or guesses_by_name(
            space, cpus, rows_at_once
        )
        guesses += placement_guesses(placement, guesses[0] if guesses else {})
        seconds = DEMO_SECONDS if server.is_demo and not spec.trials else MODEL_SECONDS
        return Plan(
            spec=spec,
            asked=self.asked.plain(),
            engine=server.engine,
            host=describe_host(self.host),
            space=replace(space, guesses=tuple(guesses)),
            budget=Budget.of(spec.trials, spec.time_budget, seconds),
            fingerprints={
                "model": server.fingerprint(),
                "input data": file_fingerprint(input_file(spec.load)),
            },
            default_load=self.default_load,
            untunable=untunable,
            problems=(*problems, *self.pools.problems, *server.problems()),
        )


def set_up(document: Document, host: Host, earlier: Plan | None, watcher: Watcher) -> Setup:
    """Checks everything that can be checked without starting a server."""
    asked = document.check(StudySpec)
    wanted = asked.server
    if wanted.kind == "command" and not wanted.directory and document.path:
        wanted = wanted.model_copy(update={"directory": str(document.path.absolute().parent)})
        asked = asked.model_copy(update={"server": wanted})
    server = open_server(wanted)
    if earlier and wanted.model_version is None and server.spec.model == earlier.spec.server.model:
        # A version that landed since the study began must not take the pinned one's place.
        pinned = earlier.spec.server.model_version
        server = open_server(wanted.model_copy(update={"model_version": pinned}))

    topology = read_topology(host)
    pools = split_cpus(topology, asked.server_cpus, asked.client_cpus)
    load, default_load = resolve_load(asked.load, server)
    seed = asked.seed if asked.seed is not None else earlier and earlier.spec.seed
    spec = asked.model_copy(
        update={
            "load": load,
            "objective": objective_for(asked).name,
            "seed": secrets.randbelow(10**6) if seed is None else seed,
            "server_cpus": format_cpus(pools.server),
            "client_cpus": format_cpus(pools.client),
            "start_timeout": asked.start_timeout or START_TIMEOUT_S,
        }
    )
    # A demo is built after the plan is shown, unless the user's data must be fitted to it first.
    traffic = None if server.is_demo and not input_file(load) else _traffic(server, spec, watcher)
    rows = traffic.largest_rows if traffic else load.batch_size or 1
    if server.spec.max_rows and server.spec.max_rows < rows:
        raise document.error(
            ("server", "max_rows"), f"the load has requests of {rows} rows", "Give at least that."
        )
    resolved = server.spec
    if resolved.kind != "command":
        resolved = resolved.model_copy(update={"max_rows": resolved.max_rows or rows})
    spec = spec.model_copy(update={"server": resolved})
    demand = demand_for(spec, resolved.max_rows or rows)
    return Setup(
        spec, asked, document, host, topology, pools, server, demand, default_load, traffic
    )


def _traffic(server: Server, spec: StudySpec, watcher: Watcher) -> Traffic | None:
    server.prepare(watcher.say)
    signature = server.signature()
    if signature is None and server.target.protocol != "http":
        return None
    return prepare(server.target, spec.load, signature, spec.seed or 0)
