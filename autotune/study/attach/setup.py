"""Turns what the user asked of a running server into the means of measuring it, and a plan."""

import os
from dataclasses import dataclass, replace
from functools import partial

from autotune.choices import ANY_OTHER_KIND, either
from autotune.errors import BadInput, Problem
from autotune.files.document import Document
from autotune.files.llm_keys import check_llm_keys
from autotune.files.load_section import LoadSpec
from autotune.files.server_section import LLM_PROTOCOLS
from autotune.files.study_file import StudySpec
from autotune.host.machine.attached import Attached
from autotune.host.machine.describe import describe_host
from autotune.host.machine.processes import thread_cpus
from autotune.host.root import Host
from autotune.knobs import KERNEL_GROUPS
from autotune.load.counters.series import NamedSeries
from autotune.load.drive.client_limits import check_concurrency, connection_ceiling
from autotune.load.inputs.prompts import with_lengths
from autotune.load.mix import prepare_load
from autotune.load.preparing import fetch_signature
from autotune.load.protocols.access import Access
from autotune.load.traffic import Target, Traffic
from autotune.servers.catalog import kind_by_name, kind_named
from autotune.servers.live.process import argv_of, program_index
from autotune.servers.server import Engine
from autotune.study.attach.address import check_address
from autotune.study.attach.knobs import live_space
from autotune.study.attach.pace import budget_problems
from autotune.study.objective import objective_for, with_arrivals_settled
from autotune.study.plan.attachment import Attachment, Counters
from autotune.study.plan.budget import Budget
from autotune.study.plan.defaults import seed_for
from autotune.study.plan.plan import Command, Plan, load_fingerprints
from autotune.study.plan.setup import changes_the_kernel
from autotune.units import format_cpus, parse_cpus

USUAL_SECONDS = 600
WARMUP_S = 0.3  # the server is warm, and only has to fill with our requests
_FIRST_CALL_S = 10.0
_UNDER_LOAD = ("throughput", "p99", "latency", "efficiency", "tokens")
_UNDER_TRAFFIC = ("latency", "efficiency")


@dataclass(frozen=True)
class OurLoad:
    """Requests of our own, and where they go."""

    address: str
    target: Target

    @property
    def access(self) -> Access:
        return self.target.access


@dataclass(frozen=True)
class RealTraffic:
    """The server's own page of metrics, and the series on it that the user named."""

    address: str
    path: str
    named: NamedSeries
    access: Access


@dataclass(frozen=True)
class AttachedSetup:
    """The live objects that an attached study runs with."""

    spec: StudySpec  # resolved
    asked: StudySpec
    document: Document
    host: Host
    server: Attached
    address: str
    access: Access
    traffic: Traffic | None  # of our load
    counters: Counters | None  # without one
    problems: tuple[Problem, ...]

    @property
    def writes_knobs(self) -> bool:
        return changes_the_kernel(self.spec)

    def plan(self, problems: list[Problem], command: Command, neighbours: list[str]) -> Plan:
        """Makes the plan. It reads the present values, so a study first owns the server."""
        spec, server = self.spec, self.server
        space, untunable, left_out = live_space(spec, self.document, self.host, server)
        threads, spared = server.thread_counts()
        attachment = Attachment(
            pid=server.pid,
            processes=len(server.pids()),
            threads=threads,
            spared_threads=spared,
            address=self.address,
            counters=self.counters,
            neighbours=tuple(neighbours),
        )
        plan = Plan(
            spec=spec,
            asked=self.asked.plain(),
            engine=_engine_of(server),
            host=describe_host(self.host),
            space=space,
            budget=Budget(spec.time_budget or USUAL_SECONDS),
            fingerprints=load_fingerprints(spec.load),
            default_load=False,
            untunable=untunable,
            left_out=left_out,
            problems=(*problems, *self.problems),
            command=command,
            host_is_plain_files=self.host.is_plain_files,
            attachment=attachment,
            streamed=bool(self.traffic and self.traffic.protocol.streams),
        )
        return replace(plan, problems=(*plan.problems, *budget_problems(plan)))


def kind_of_process(server: Attached) -> str:
    return kind_by_name(argv_of(server.pid)) or ANY_OTHER_KIND


def _engine_of(server: Attached) -> Engine:
    argv, kind = argv_of(server.pid) or ["a server"], kind_of_process(server)
    program = os.path.basename(argv[program_index(argv)])
    title = program if kind == ANY_OTHER_KIND else kind_named(kind).title
    return Engine(program, embedded=False, description=f"{title}, running as process {server.pid}")


def set_up(
    document: Document, host: Host, server: Attached, source: OurLoad | RealTraffic
) -> AttachedSetup:
    """Checks everything that can be checked without sending a request or changing a thread."""
    asked = with_arrivals_settled(document.check(StudySpec))
    tune = asked.tune if "tune" in document.data else ("process",)
    if others := [group for group in tune if group not in KERNEL_GROUPS]:
        raise document.error(
            ("tune",),
            f"the knobs of `{others[0]}` need a restart, which --attach never makes",
            "Give process, host or both.",
        )
    problems = check_address(server, source.address)
    seed = seed_for(asked)
    cpus = frozenset().union(*(m for pid in server.pids() for m in thread_cpus(pid).values()))
    resolved: dict[str, object] = {"tune": tune, "seed": seed, "server_cpus": format_cpus(cpus)}
    traffic = counters = None
    streamed = isinstance(source, OurLoad) and source.target.protocol in LLM_PROTOCOLS
    check_llm_keys(document, asked.load, asked.slo, streamed=streamed)
    if isinstance(source, OurLoad):
        resolved |= {
            "objective": _objective_under_load(asked, document),
            "load": _complete_load(with_lengths(asked.load) if streamed else asked.load),
            "client_cpus": format_cpus(_client_cpus(asked, document, cpus)),
        }
        traffic = _traffic_for(source, asked.load, seed)
        problems += traffic.notes
    else:
        counters, notes = _counters_for(source, asked)
        resolved["objective"] = _objective_under_traffic(asked, document, counters)
        problems += notes
    spec = asked.model_copy(update=resolved)
    spec = spec.model_copy(update={"objective": objective_for(spec, streamed=streamed).name})
    return AttachedSetup(
        spec,
        asked,
        document,
        host,
        server,
        address=source.address,
        access=source.access,
        traffic=traffic,
        counters=counters,
        problems=tuple(problems),
    )


def _objective_under_load(asked: StudySpec, document: Document) -> str:
    if not (asked.load.concurrency or asked.load.request_rate):
        raise BadInput(
            "The server may be in use, so the load that is added to it must be given.",
            "Add --request-rate R or --concurrency N. To send nothing, use --metrics URL.",
        )
    if asked.objective and asked.objective not in _UNDER_LOAD:
        raise document.error(
            ("objective",),
            f"{asked.objective} chooses its own load, which a server in use must not get",
            f"With --attach, use {either(_UNDER_LOAD)}.",
        )
    return asked.objective or ("p99" if asked.load.request_rate else "throughput")


def _objective_under_traffic(asked: StudySpec, document: Document, counters: Counters) -> str:
    if asked.objective and asked.objective not in _UNDER_TRAFFIC:
        raise document.error(
            ("objective",),
            f"counters under real traffic cannot show a gain in {asked.objective}",
            f"With --metrics, use {either(_UNDER_TRAFFIC)}.",
        )
    if counters.series.latency:
        return asked.objective or "latency"
    if asked.objective == "latency":
        raise document.error(
            ("objective",), "the counters hold no latency", "Name it with --metrics-latency."
        )
    return "efficiency"


def _complete_load(given: LoadSpec) -> LoadSpec:
    return given.model_copy(update={"warmup": given.warmup or WARMUP_S})


def _client_cpus(asked: StudySpec, document: Document, servers: frozenset[int]) -> frozenset[int]:
    """Keeps our load off the server's CPUs, if it leaves any."""
    ours = frozenset(os.sched_getaffinity(0))
    if asked.client_cpus is None:
        return ours - servers or ours
    remedy = f"Choose among CPUs {format_cpus(ours)}."
    try:
        named = parse_cpus(asked.client_cpus)
    except ValueError as error:
        raise document.error(("client_cpus",), str(error), remedy) from None
    if not (named and named <= ours):
        raise document.error(("client_cpus",), "these are not CPUs that we may use", remedy)
    return named


def _traffic_for(source: OurLoad, load: LoadSpec, seed: int) -> Traffic:
    grpc = source.target.protocol.endswith("grpc")
    check_concurrency(load.concurrency, connection_ceiling(grpc=grpc))
    fetched = partial(fetch_signature, address=source.address, timeout=_FIRST_CALL_S)
    return prepare_load(source.target, load, fetched, seed)


def _counters_for(source: RealTraffic, asked: StudySpec) -> tuple[Counters, list[Problem]]:
    # Only here is Prometheus's parser needed, which is slow to import.
    from autotune.load.counters.page import Page
    from autotune.study.attach.counters import check_limits, series_on

    page = Page.fetch(source.address, source.path, _FIRST_CALL_S, source.access)
    series = series_on(page, source.named, asked.server.model_name)
    return Counters(source.path, series), check_limits(asked, series, page)
