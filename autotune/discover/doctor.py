"""What a study could do on this host, and what stands in its way."""

import os
from dataclasses import dataclass, field

from autotune.discover.live import Live, find_live
from autotune.discover.model_check import Checked
from autotune.errors import Problem
from autotune.files.profile import HostRecord
from autotune.host.knobs.allocator import INSTALL_ALLOCATOR, allocator_knob, installed_allocators
from autotune.host.knobs.kernel_state import KnobState, survey
from autotune.host.knobs.placement import Pools, placement_knobs, split_cpus
from autotune.host.knobs.process import process_knobs
from autotune.host.knobs.replicas import replicas_knob
from autotune.host.machine.describe import describe_host, huge_page_problems
from autotune.host.machine.gpus import Gpu, survey_gpus
from autotune.host.machine.knob_files import active_word
from autotune.host.machine.topology import Topology, read_topology, whole_topology
from autotune.host.machine.tuned import tuned_problems
from autotune.host.root import Host
from autotune.host.undo.applied import read_applied
from autotune.host.undo.lock import current_holder
from autotune.host.undo.recovery import recover
from autotune.knobs import REPLICAS, Choice, Knob, Value
from autotune.servers.catalog import find_servers, kind_of
from autotune.servers.image import is_official
from autotune.servers.server import Demand, Server
from autotune.study.mode import mode_of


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
    gpus: list[Gpu] = field(default_factory=list)
    mistakes: list[Problem] = field(default_factory=list)  # they keep the model from loading
    running: list[Live] = field(default_factory=list)
    checked: Checked = field(default_factory=Checked)


def examine(host: Host, checked: Checked) -> Findings:
    """Looks at the host, and adds what was found in any model."""
    model = checked.model
    server, mistakes, problems = model.server, model.mistakes, model.problems + recover(host)
    record, topology = describe_host(host), read_topology(host)
    has_client = mode_of(server.spec).has_client if server else True
    pools = split_cpus(topology, None, None, has_client)
    knobs = [_kernel_finding(state) for state in survey(host)]
    knobs += _process_findings(host, server)
    knobs += [
        _finding(knob) for knob in (*placement_knobs(topology, pools.server), allocator_knob())
    ]
    gpus, gpu_problems = survey_gpus()
    problems += [*pools.problems, *_host_problems(host, record), *gpu_problems]
    if not server or kind_of(server.spec).takes_replicas(server.spec):
        knobs.append(_finding(replicas_knob(topology, pools.server, named_only=has_client)))
    if server:
        load = server.default_load()
        concurrency = load.concurrency or 1
        demand = Demand(load.batch_size or 1, concurrency, concurrency)
        cpus = topology.usable_count(pools.server)
        knobs += [KnobFinding(k, k.default) for k in server.knobs(cpus, demand, len(pools.server))]
    problems += model.advice
    problems += [checked.study_needs] if checked.study_needs else []
    whole, programs, running = whole_topology(host), find_servers(), find_live(host)
    problems += [Problem(f"{live} is running.", live.advice) for live in running]
    return Findings(
        record,
        whole,
        topology,
        pools,
        programs,
        server,
        knobs,
        problems,
        gpus,
        mistakes,
        running,
        checked,
    )


def _kernel_finding(state: KnobState) -> KnobFinding:
    path = os.fspath(state.files[0]) if state.files else None
    return KnobFinding(state.knob(), state.value, state.problem, path, state.row.alias)


def _process_findings(host: Host, server: Server | None) -> list[KnobFinding]:
    spec = server.spec if server else None
    knobs, problems = process_knobs(host, spec, official_image=bool(spec and is_official(spec)))
    return [KnobFinding(knob, knob.default, problems.get(knob.name)) for knob in knobs]


def _finding(knob: Knob) -> KnobFinding:
    if knob.search != Choice((knob.default,)):
        return KnobFinding(knob, knob.default)
    if knob.group == "placement" or knob.name == REPLICAS:
        return KnobFinding(knob, knob.default, Problem("no other choice on the server's CPUs"))
    missing = (
        hint for name, hint in INSTALL_ALLOCATOR.items() if name not in installed_allocators()
    )
    return KnobFinding(knob, knob.default, Problem("no other is installed", " ".join(missing)))


def _host_problems(host: Host, record: HostRecord) -> list[Problem]:
    problems = tuned_problems(host)
    if holder := current_holder(host):
        problems.append(Problem(f"This host is in use by {holder}: values may be a run's."))
    if applied := read_applied(host):
        problems.append(
            Problem(f"The profile {applied.profile} is applied.", "`autotune status` has more.")
        )
    problems += huge_page_problems(record.shape)
    for path in sorted(host.root.glob("sys/kernel/mm/transparent_hugepage/hugepages-*/enabled")):
        if (mode := active_word(host.read(str(path)))) in ("always", "madvise"):
            problems.append(
                Problem(
                    f"{path.parent.name} is {mode}, whatever transparent_hugepage_mode says.",
                    f"Write `inherit` to {path} to put it under that knob.",
                )
            )
    return problems
