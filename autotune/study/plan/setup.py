"""Turns what the user asked for into the means of measuring it, and those into a plan."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace

from autotune.errors import Problem
from autotune.files.document import Document
from autotune.files.llm_keys import check_llm_keys
from autotune.files.server_section import LLM_PROTOCOLS, ServerSpec
from autotune.files.study_file import StudySpec
from autotune.host.knobs.allocator import allocator_knob
from autotune.host.knobs.cpu_power import GOVERNOR
from autotune.host.knobs.kernel import KERNEL_NAMES, usual_name
from autotune.host.knobs.kernel_state import KnobState, survey
from autotune.host.knobs.placement import (
    CPU_BINDING,
    Pools,
    bound_cpus,
    placement_knobs,
    split_cpus,
)
from autotune.host.knobs.process import process_knobs
from autotune.host.knobs.replicas import replicas_knob
from autotune.host.machine.describe import describe_host, huge_page_problems
from autotune.host.machine.gpus import memory_limit_problems, resolve_gpus
from autotune.host.machine.topology import Topology, read_topology
from autotune.host.root import Host
from autotune.knobs import Choice, Knob, Settings
from autotune.load.mix import check_mix
from autotune.load.remote.client_host import ClientHost
from autotune.servers.catalog import kind_of, open_server
from autotune.servers.file_marks import mark_files
from autotune.servers.image import is_official, pin_image, topology_for
from autotune.servers.server import Demand, Server
from autotune.study.mode import Mode, mode_of
from autotune.study.objective import Search, objective_for, with_arrivals_settled
from autotune.study.plan import mix
from autotune.study.plan.access import check_variables, client_host_of, let_in
from autotune.study.plan.budget import Budget
from autotune.study.plan.defaults import complete_load, says_nothing, seed_for
from autotune.study.plan.demand import demand_of
from autotune.study.plan.inheritance import Inheritance
from autotune.study.plan.plan import (
    MODEL_SECONDS,
    Command,
    Plan,
    load_fingerprints,
)
from autotune.study.plan.uneven import useless_batching
from autotune.study.plan.versions import server_fingerprint
from autotune.study.space.build import as_begun, build_space
from autotune.study.space.constraints import with_constraints
from autotune.study.space.guesses import guesses_by_name, placement_guesses
from autotune.study.space.left_out import left_out_of
from autotune.study.space.space import Space
from autotune.units import format_cpus

NO_BINDING = Problem("the server's pool is one node with one thread a core")


@dataclass(frozen=True)
class Setup:
    """The live objects that a study runs with. Its `Plan` is the part that can be stored."""

    spec: StudySpec  # resolved
    asked: StudySpec
    document: Document
    host: Host
    topology: Topology
    pools: Pools
    server: Server
    mode: Mode
    demand: Demand
    command: Command = ()
    earlier: Plan | None = None  # of the study that it resumes
    client: ClientHost | None = None  # if the load comes from another machine
    built_on: Inheritance | None = None

    @property
    def writes_knobs(self) -> bool:
        return changes_the_kernel(self.spec)

    def plan(self, problems: list[Problem]) -> Plan:
        """Makes the plan. It reads the kernel's knobs, so a study first owns the host."""
        spec, server, pool = self.spec, self.server, self.pools.server
        cpus = self.topology.usable_count(pool)
        placement = placement_knobs(self.topology, pool)
        knobs = [*self._server_knobs(cpus), allocator_knob(), *placement]
        useless = useless_batching(knobs, spec, self.mode.traffic)
        knobs = [knob for knob in knobs if knob.name not in useless]
        self._refuse_inert()
        kernel = self._kernel_knobs()
        official = is_official(spec.server)
        of_processes, unavailable = process_knobs(
            self.host, spec.server, spec, official_image=official
        )
        taken = {knob.name for knob in knobs}  # by the placeholders of a user's command
        of_processes = [knob for knob in of_processes if knob.name not in taken]
        unavailable = {name: why for name, why in unavailable.items() if name not in taken}
        knobs += of_processes
        space, untunable = build_space(spec, self.document, kernel, knobs, unavailable)
        if not self.mode.can_switch:
            space = replace(space, knobs=tuple(replace(k, live=False) for k in space.knobs))
        if self.earlier:
            space = as_begun(space, self.earlier.space, set(map(usual_name, spec.space)))
        space = replace(space, cpus=self._cpus_by_binding(placement[0]))
        space = with_constraints(space, spec.constraints, self.document)
        if "server" in spec.tune:
            untunable |= {**server.inert, **useless}
        if "placement" in spec.tune and all(knob.group != "placement" for knob in space.varied):
            untunable |= {k.name: NO_BINDING for k in placement if k.name not in spec.space}
        known = [*knobs, *(state.knob() for state in kernel)]
        left_out = left_out_of(space, (k for k in known if k.name not in untunable), spec)
        guesses, record = self._guesses(space, cpus, placement), describe_host(self.host)
        space = replace(space, guesses=tuple(guesses))
        built_on = self.built_on and self.built_on.for_study(spec, space)
        seconds = server.demo.budget_s if server.demo and not spec.trials else MODEL_SECONDS
        return Plan(
            spec=spec,
            asked=self.asked.plain(),
            engine=server.engine,
            host=record,
            space=built_on.lessons.widened(space) if built_on else space,
            built_on=built_on,
            budget=Budget.of(spec.trials, spec.time_budget, seconds),
            fingerprints={
                "model": server.fingerprint(),
                "server": server_fingerprint(spec.server, server.engine),
                **load_fingerprints(spec.load),
            },
            files=mark_files(server.model_files()),
            default_load=says_nothing(self.asked.load),
            untunable=untunable,
            left_out=left_out,
            command=self.command,
            may_refuse=self.demand.may_refuse,
            streamed=server.target.protocol in LLM_PROTOCOLS,
            holds_rates=self.earlier.holds_rates if self.earlier else True,
            host_is_plain_files=self.host.is_plain_files,
            problems=(
                *problems,
                *self.pools.problems,
                *huge_page_problems(record.shape),
                *server.problems(self.demand),
                *(self.mode.traffic.notes if self.mode.traffic else ()),
                *self._idle_flags(),
                *mix.problems(spec),
            ),
        )

    def building_on(self, taken: Inheritance) -> "Setup":
        """Fits the knobs of an old study file to those that the server has now."""
        pool = self.pools.server
        own = self._server_knobs(self.topology.usable_count(pool))
        knobs = [*own, allocator_knob(), *placement_knobs(self.topology, pool)]
        fitted = taken.fitted_knobs(self.spec, self.document, knobs)
        spec, asked = (each.model_copy(update=fitted) for each in (self.spec, self.asked))
        return replace(self, spec=spec, asked=asked, built_on=taken)

    def _kernel_knobs(self) -> list[KnobState]:
        """Surveys the kernel, less the optional knobs that it lacks and nobody asked for."""
        spec = self.spec
        named = set(map(usual_name, (*spec.space, *spec.baseline)))
        states = survey(self.host, sets_governor="host" in spec.tune or GOVERNOR in spec.space)
        return [s for s in states if s.name in named or not (s.row.optional and s.is_lacking)]

    def _guesses(self, space: Space, cpus: int, placement: list[Knob]) -> list[Settings]:
        server, demand = self.server, self.demand
        guesses = server.first_guesses(cpus, demand)
        if not guesses:
            guesses = guesses_by_name(space, cpus, demand.rows * demand.concurrency)
        guesses = self.mode.objective.guesses(guesses, cpus)
        first = guesses[0] if guesses else {}
        nodes = len(self.topology.nodes_of(self.pools.server))
        return [
            *guesses,
            *self.mode.replica_guesses(space, first, cpus, nodes),
            *placement_guesses(placement, first),
        ]

    def _refuse_inert(self) -> None:
        for section, names in (("space", self.spec.space), ("baseline", self.spec.baseline)):
            for name in sorted(self.server.inert.keys() & names.keys()):
                problem = self.server.inert[name]
                raise self.document.error((section, name), problem.cause, problem.remedy)

    def _server_knobs(self, cpus: int) -> list[Knob]:
        server, mode, pool = self.server, self.mode, self.pools.server
        knobs = server.knobs(cpus, self.demand, len(pool))
        knobs += server.study_knobs(self.spec, mode.traffic, self.demand)
        if kind_of(server.spec).takes_replicas(server.spec):
            # A server's replicas need a load balancer, so they are searched only when named.
            knobs = [replicas_knob(self.topology, pool, named_only=mode.has_client), *knobs]
        search = Search(self.spec, self.demand, cpus, mode.has_client, mode.traffic)
        return mode.objective.knobs(knobs, search)

    def _cpus_by_binding(self, binding: Knob) -> dict[str, int]:
        assert isinstance(binding.accepts, Choice)
        topology, pool = self.topology, self.pools.server
        return {
            str(name): topology.usable_count(bound_cpus({CPU_BINDING: name}, topology, pool))
            for name in binding.accepts.values
        }

    def _idle_flags(self) -> list[Problem]:
        problems = []
        if self.spec.gpu_memory_limit:
            server = self.spec.server
            problems += memory_limit_problems(server.gpus, os.environ | server.env)
        problems += self.mode.problems(self.asked)
        return problems + self.mode.objective.problems(self.spec, self.mode.traffic)


def changes_the_kernel(spec: StudySpec) -> bool:
    """Says whether a study searches or pins any of the kernel's knobs."""
    return "host" in spec.tune or any(usual_name(name) in KERNEL_NAMES for name in spec.space)


def set_up(
    document: Document,
    host: Host,
    earlier: Plan | None,
    say: Callable[[str], None],
    *,
    dry_run: bool = False,
    opened: Server | None = None,
    built_on: Inheritance | None = None,
) -> Setup:
    """Checks everything that can be checked without starting a server.

    `doctor` gives the server as it has `opened` it, also on a host that lacks its program.
    """
    asked = document.check(StudySpec)
    mode_class = mode_of(asked.server)
    mode_class.check_image(asked.server)
    check_variables(asked, document)
    mix.refuse_without_client(asked, mode_class, document)
    client = client_host_of(asked, document, mode_class, say)
    begun_with = earlier.spec.server if earlier else None
    server = opened or _open(pin_image(asked.server, begun_with), begun_with)
    let_in(server, asked, document, mode_class)
    topology = topology_for(server.spec, read_topology(host))
    streamed = server.target.protocol in LLM_PROTOCOLS
    check_llm_keys(document, asked.load, asked.slo, streamed=streamed)
    settled = with_arrivals_settled(asked)
    objective = objective_for(settled, streamed=streamed)
    check_mix(server.target, asked.load)
    has_client_here = mode_class.has_client and not client
    pools = split_cpus(topology, asked.server_cpus, asked.client_cpus, has_client_here)
    spec = asked.model_copy(
        update={
            "load": complete_load(settled.load, server, mode_class, objective),
            "objective": objective.name,
            "seed": seed_for(asked, earlier),
            "server_cpus": format_cpus(pools.server),
            "client_cpus": format_cpus(pools.client) or None,
            "tune": earlier.spec.tune if earlier and "tune" not in document.data else asked.tune,
            "start_timeout": asked.start_timeout or server.start_timeout_s,
        }
    )
    mode = mode_class(server, spec, objective, host)
    # A demo is built after the plan is shown, unless the user's data must be fitted to it first.
    server.dry_run = dry_run
    if dry_run and server.demo and not server.demo.base().is_dir():
        unchecked = ", so the input data is not checked" if spec.load.input_file else ""
        say(f"A dry run does not build {server.demo.model}{unchecked}.")
    elif not server.demo or spec.load.input_file:
        mode.prepare(say)
    largest = mode.traffic.largest_rows if mode.traffic else spec.load.batch_size or 1
    rows = objective.least_batch_limit(largest)
    resolved = server.spec
    if resolved.max_rows and resolved.max_rows < rows:
        raise document.error(
            ("server", "max_rows"), f"the load has requests of {rows} rows", "Give at least that."
        )
    if not resolved.command:  # what a user's own command accepts is not ours to set
        load = mix.with_max_rows(spec.load, mode.traffic, resolved.max_rows, document)
        mode.spec = spec = spec.model_copy(update={"load": load})
        rows = max([resolved.max_rows or rows, *(part.max_rows or 0 for part in load.mix)])
        resolved = resolved.model_copy(update={"max_rows": rows})
    may_refuse = earlier.may_refuse if earlier else objective.may_refuse(asked)
    setup = Setup(
        spec=spec.model_copy(update={"server": resolved}),
        asked=asked,
        document=document,
        host=host,
        topology=topology,
        pools=pools,
        server=server,
        mode=mode,
        demand=replace(
            demand_of(spec, resolved, largest),
            may_refuse=may_refuse,
            may_refuse_for=mix.models_that_may_refuse(asked, server),
        ),
        earlier=earlier,
        client=client,
    )
    built_on = earlier.built_on if earlier else built_on
    return setup.building_on(built_on) if built_on else setup


def _open(wanted: ServerSpec, earlier: ServerSpec | None) -> Server:
    """Opens the server. A resumed study keeps its version and its GPU, whatever has changed."""
    env = os.environ | wanted.env
    chosen = wanted.model_copy(update={"gpus": resolve_gpus(wanted.gpus, env, take_best=False)})
    server = open_server(chosen)
    pinned: dict[str, object] = {}
    if earlier and server.spec.model == earlier.model:
        pinned |= kind_of(wanted).kept_on_resume(wanted, earlier)
    if not wanted.gpus:
        gpus = earlier.gpus if earlier else resolve_gpus((), env, server.takes_best_gpu)
        if gpus:
            pinned["gpus"] = gpus
    return open_server(chosen.model_copy(update=pinned)) if pinned else server
