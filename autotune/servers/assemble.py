"""From settings to the whole launch. A trial, `run` and every export come through here."""

import math
from collections.abc import Mapping
from dataclasses import replace

from autotune.files.study_file import MOST_RATE, Conditions, LoadSpec
from autotune.host.allocator import with_allocator
from autotune.host.placement import bind, bound_cpus
from autotune.host.topology import Topology
from autotune.knobs import Value
from autotune.launch import Launch, Process
from autotune.load.run import most_in_flight
from autotune.servers.server import Demand, Server, Share

USUAL_LATENCY_S = 0.05  # stands in for a latency limit, where there is none


def demand_for(conditions: Conditions, rows: int) -> Demand:
    load, limits = conditions.load, conditions.slo.limits()
    in_flight = most_in_flight(load)
    if conditions.objective == "max-rate" or (conditions.objective is None and limits):
        in_flight = max(in_flight, most_in_flight(LoadSpec(request_rate=MOST_RATE)))
    # Little's law: an open loop holds its rate times its latency.
    waiting = (load.request_rate or 0) * max(limits.values(), default=USUAL_LATENCY_S)
    concurrency = load.concurrency or min(in_flight, max(4, math.ceil(waiting)))
    usual_rows = load.batch_size or (rows if load.input_data else 1)
    return Demand(rows, in_flight, concurrency, min(rows, usual_rows))


def assemble(
    server: Server,
    settings: Mapping[str, Value],
    topology: Topology,
    pool: frozenset[int],
    demand: Demand,
    private: bool,
) -> Launch:
    def complete(process: Process) -> Process:
        # A knob beats server.env, or it would be reported as tuned and do nothing.
        process = replace(process, env={**server.spec.env, **process.env}, user=server.spec.user)
        return with_allocator(bind(process, settings, topology, pool), settings)

    cpus = topology.usable_count(bound_cpus(settings, topology, pool))
    launch = server.launch(settings, Share(cpus, demand, private, visible_cpus=len(pool)))
    return replace(launch, processes=tuple(map(complete, launch.processes)))
