"""What a study could do on this host, and what stands in its way."""

import os
from dataclasses import dataclass

from autotune.errors import BadInput, Problem
from autotune.files.profile import HostRecord
from autotune.files.study_file import ServerSpec
from autotune.host.allocator import INSTALL_ALLOCATOR, allocator_knob, installed_allocators
from autotune.host.applied import read_applied
from autotune.host.describe import describe_host
from autotune.host.kernel import KnobState, survey
from autotune.host.knob_files import active_word
from autotune.host.lock import current_holder
from autotune.host.placement import Pools, placement_knobs, split_cpus
from autotune.host.recovery import recover
from autotune.host.root import Host
from autotune.host.topology import Topology, read_topology, whole_topology
from autotune.host.tuned import tuned_problems
from autotune.knobs import Choice, Knob, Value
from autotune.servers.catalog import find_servers, open_server
from autotune.servers.server import Demand, Server
from autotune.units import format_size

LARGE_HUGE_PAGE = 32 * 2**20


@dataclass(frozen=True)
class KnobFinding:
    knob: Knob
    value: Value | None
    problem: Problem | None = None
    path: str | None = None
    alias: str | None = None


@dataclass(frozen=True)
class Findings:
    host: HostRecord
    whole: Topology
    usable: Topology
    pools: Pools
    programs: list[tuple[str, str | None]]
    server: Server | None
    knobs: list[KnobFinding]
    problems: list[Problem]


def examine(host: Host, spec: ServerSpec | None) -> Findings:
    """BadInput for a model with a mistake in it."""
    server, problems = _open(spec) if spec else (None, [])
    problems += recover(host)
    record, topology = describe_host(host), read_topology(host)
    pools = split_cpus(topology, None, None)
    knobs = [_kernel_finding(state) for state in survey(host)]
    knobs += [
        _finding(knob) for knob in (*placement_knobs(topology, pools.server), allocator_knob())
    ]
    problems += [*pools.problems, *_host_problems(host, record)]
    if server:
        load = server.default_load()
        concurrency = load.concurrency or 1
        demand = Demand(load.batch_size or 1, concurrency, concurrency)
        cpus = topology.usable_count(pools.server)
        knobs += [KnobFinding(k, k.default) for k in server.knobs(cpus, demand, len(pools.server))]
        problems += server.problems()
    whole = whole_topology(host)
    return Findings(record, whole, topology, pools, find_servers(), server, knobs, problems)


def _open(spec: ServerSpec) -> tuple[Server, list[Problem]]:
    try:
        return open_server(spec), []
    except BadInput as error:
        # A model can be checked without the real server. If the model is at fault, this fails too.
        if spec.kind == "command":
            raise
        embedded = open_server(spec.model_copy(update={"embedded": True}))
        return embedded, [Problem(error.message, error.remedy)]


def _kernel_finding(state: KnobState) -> KnobFinding:
    path = os.fspath(state.files[0]) if state.files else None
    return KnobFinding(state.knob(), state.value, state.problem, path, state.row.alias)


def _finding(knob: Knob) -> KnobFinding:
    if knob.search != Choice((knob.default,)):
        return KnobFinding(knob, knob.default)
    if knob.group == "placement":
        return KnobFinding(knob, knob.default, Problem("no other choice on this host"))
    missing = (
        hint for name, hint in INSTALL_ALLOCATOR.items() if name not in installed_allocators()
    )
    return KnobFinding(knob, knob.default, Problem("no other is installed", " ".join(missing)))


def _host_problems(host: Host, record: HostRecord) -> list[Problem]:
    problems = tuned_problems(host)
    if holder := current_holder(host):
        problems.append(Problem(f"This host is in use by {holder}: values may be a trial's."))
    if applied := read_applied(host):
        problems.append(
            Problem(f"The profile {applied.profile} is applied.", "`autotune status` has more.")
        )
    if (size := record.shape.huge_page_bytes or 0) >= LARGE_HUGE_PAGE:
        problems.append(
            Problem(
                f"A huge page is {format_size(size)} here, so THP can cost much memory.",
                "Compare peak memory between trials, or set --memory-limit.",
            )
        )
    for path in sorted(host.root.glob("sys/kernel/mm/transparent_hugepage/hugepages-*/enabled")):
        if (mode := active_word(host.read(str(path)))) in ("always", "madvise"):
            problems.append(
                Problem(
                    f"{path.parent.name} is {mode}, whatever transparent_hugepage_mode says.",
                    f"Write `inherit` to {path} to put it under that knob.",
                )
            )
    return problems
