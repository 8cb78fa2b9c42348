"""The knobs that a model's config and backend allow."""

import re
from dataclasses import replace

from autotune.knobs import BATCH_LIMIT, Choice, IntRange, Knob, Value
from autotune.servers.kinds.triton.backends import (
    BACKENDS,
    STREAMS,
    Batch,
    Scope,
    Threads,
    takes_only_full_batches,
)
from autotune.servers.kinds.triton.instances import CPU, counts_of
from autotune.servers.kinds.triton.models import Model
from autotune.servers.server import Demand

BATCHING = "dynamic_batching"
PREFERRED = "preferred_batch_size"
DELAY = "max_queue_delay_microseconds"
CPU_INSTANCES = "cpu_instances"
GPU_INSTANCES = "gpu_instances"
HOST_POLICY = "host_policy"
ARENA = "enable_mem_arena"
THREADS = {name: tuple(each.name for each in row.threads) for name, row in BACKENDS.items()}
DELAYS_MICROS = (0, 100, 500, 1000, 2000, 5000, 10_000)
MOST = 4096
MOST_PER_GPU = 4
MOST_ROWS = 2**31 - 1

ACCEPTS: dict[str, IntRange | Choice] = {
    BATCHING: Choice((False, True)),
    BATCH_LIMIT: IntRange(1, MOST_ROWS),
    PREFERRED: IntRange(1, MOST_ROWS),
    DELAY: IntRange(0, 2**63 - 1),
    GPU_INSTANCES: IntRange(0, MOST),
    CPU_INSTANCES: IntRange(0, MOST),
    **{
        each.name: IntRange(each.default, MOST) for row in BACKENDS.values() for each in row.threads
    },
    STREAMS: IntRange(0, MOST),
    ARENA: Choice((0, 1)),
    HOST_POLICY: Choice(("none", "split")),
}


def device_of(name: str) -> int | None:
    """Returns the device whose instances a knob counts, or None for any other knob."""
    if match := re.fullmatch(r"gpu(\d*)_instances", name, re.ASCII):
        return int(match[1] or 0)
    return CPU if name == CPU_INSTANCES else None


def _instances_name(device: int, gpus: int) -> str:
    if device == CPU:
        return CPU_INSTANCES
    return GPU_INSTANCES if gpus == 1 else f"gpu{device}_instances"


def parameter(model: Model, name: str) -> int:
    """Returns a parameter's value in the config, or what the backend takes in its place."""
    given = model.config.parameters
    text = given[name].string_value.strip().lower() if name in given else ""
    if name == ARENA:
        return int(text in ("", "1", "true", "on"))
    if text.isdecimal() and len(text) < 20:
        return int(text)
    return next((each.default for each in model.behaviour.threads if each.name == name), 0)


def threads_in_use(model: Model) -> list[Threads]:
    """Returns the thread counts that the backend reads under this model's config."""
    return [
        each
        for each in model.behaviour.threads
        if not each.only_with or parameter(model, each.only_with) == 1
    ]


def model_knobs(model: Model, cpus: int, cores: int, gpus: int, demand: Demand) -> list[Knob]:
    """Returns the knobs that one model's config and backend allow.

    `demand.rows` is the least that the batch limit may be.
    """
    counts, backend = counts_of(model.config, model.backend, gpus), model.behaviour
    knobs = [
        # A bulk job cuts its chunks to fit the limit, so that matters even if nothing is merged.
        replace(knob, only_merges=not (demand.chunk_rows and knob.name == BATCH_LIMIT))
        for knob in _batching_knobs(model, demand)
    ]
    for device, count in counts.items():
        least = 1 if len(counts) == 1 else 0
        if device == CPU:
            search = IntRange(least, max(2, cpus), log=True)
            help = "Copies of the model on the CPUs"
        else:
            search = IntRange(least, MOST_PER_GPU)
            help = "Copies of the model on the GPU"
        name = _instances_name(device, gpus)
        knobs.append(Knob(name, "server", IntRange(least, MOST), search, count, help=help))
    if CPU not in counts:
        return knobs

    knobs += [_thread_knob(model, each, cpus, cores) for each in threads_in_use(model)]
    knobs += [idle(_thread_knob(model, each, cpus, cores)) for each in backend.ignored_threads]
    if STREAMS in backend.parameters:
        help = "Requests that share the model's threads at once"
        streams = _knob(STREAMS, IntRange(1, cpus, log=True), parameter(model, STREAMS), help)
        knobs.append(replace(streams, at_most=CPU_INSTANCES))
    if ARENA in backend.parameters:
        arena = _knob(ARENA, ACCEPTS[ARENA], parameter(model, ARENA), "Keep freed memory for reuse")
        knobs.append(replace(arena, named_only=True))
    if cpus > 1 and not any(group.host_policy for group in model.config.instance_group):
        help = "`split` binds each CPU instance to cores of its own"
        policy = _knob(HOST_POLICY, ACCEPTS[HOST_POLICY], "none", help)
        # A policy binds an instance's own threads, and not a pool that does the work for all.
        working = (each for each in backend.threads if each.within_an_operation)
        has_one_pool = any(each.scope is not Scope.INSTANCE for each in working)
        knobs.append(replace(policy, named_only=has_one_pool))
    return knobs


def idle(knob: Knob) -> Knob:
    """Returns a knob that has no effect here: it is not searched, but a profile may name it."""
    return replace(knob, search=Choice((knob.default,)), named_only=True, when=None)


def _knob(name: str, search: IntRange | Choice, default: Value, help: str) -> Knob:
    if isinstance(search, IntRange) and search.low == search.high:
        # The one value alone would be forced on every trial. A default of 0 means "you choose".
        search = Choice((default,) if default in (0, search.low) else (search.low, default))
    return Knob(name, "server", ACCEPTS[name], search, default, help=help)


def _thread_knob(model: Model, threads: Threads, cpus: int, cores: int) -> Knob:
    work = "share one operation" if threads.within_an_operation else "run separate operations"
    help = f"Threads of {threads.scope.value} that {work}"
    knob = _knob(threads.name, IntRange(1, cpus, log=True), parameter(model, threads.name), help)
    return replace(
        knob,
        automatic=(0, cores if threads.counts_the_machine else cpus),
        threads_of=(CPU_INSTANCES,) if threads.scope is Scope.INSTANCE else (),
    )


def _batching_knobs(model: Model, demand: Demand) -> list[Knob]:
    config = model.completed
    # Between 0 and any other limit, the shapes that clients send would change.
    if not config.max_batch_size or config.HasField("sequence_batching"):
        return []
    batcher, merges = config.dynamic_batching, config.HasField(BATCHING)
    help = "Merge waiting requests into one run of the model"
    switch = _knob(BATCHING, ACCEPTS[BATCHING], merges, help)
    limit = _limit_knob(model, demand)
    help = "Longest wait for a batch to fill"
    delay = _knob(DELAY, Choice(DELAYS_MICROS), batcher.max_queue_delay_microseconds, help)
    if takes_only_full_batches(model.behaviour, config):
        return [idle(switch), limit, idle(delay)]
    others = [_preferred_knob(model, demand), delay]
    if model.behaviour.batch is Batch.EXACTLY_THE_LIMIT:
        others = [delay]  # a smaller batch is padded, and saves nothing
    # Priorities and queue policies would go with the block.
    if {field.name for field, _ in batcher.ListFields()} - {DELAY, PREFERRED}:
        return [limit, *others]
    if model.completion.adds_batcher or (merges and not model.is_complete):
        return [idle(switch), limit, *others]
    on = (BATCHING, True)
    return [
        switch,
        # With no batcher the limit changes nothing, unless a bulk job cuts its chunks to fit it.
        replace(limit, when=None if demand.chunk_rows else on),
        *(replace(knob, when=on) for knob in others),
    ]


def _highest_limit(model: Model) -> int:
    is_built_in = model.behaviour.batch is Batch.UP_TO_THE_PLAN
    if is_built_in or model.completion.overrules_limit:
        return int(model.completed.max_batch_size)
    return MOST_ROWS


def _limit_knob(model: Model, demand: Demand) -> Knob:
    limit = model.completed.max_batch_size
    least = demand.rows if demand.may_refuse else limit
    most = max(least, min(demand.rows_of(demand.concurrency), _highest_limit(model)))
    if model.completion.overrules_limit or takes_only_full_batches(model.behaviour, model.config):
        least = most = limit
    help = "Most rows in a batch; a larger request is refused"
    knob = _knob(BATCH_LIMIT, IntRange(least, most, log=True), limit, help)
    accepts = IntRange(demand.rows, MOST_ROWS)
    return replace(knob, accepts=accepts, never_lowered=not demand.may_refuse)


def _preferred_knob(model: Model, demand: Demand) -> Knob:
    """Returns the knob that gives smaller batches where the limit may not be lowered."""
    config, usual = model.completed, demand.usual_rows or demand.rows
    most = min(demand.chunk_rows or usual * max(2, demand.concurrency), _highest_limit(model))
    least = 1 if demand.chunk_rows else min(usual, most)
    sizes = config.dynamic_batching.preferred_batch_size
    knob = _knob(
        PREFERRED,
        IntRange(least, most, log=True),
        max(sizes, default=config.max_batch_size),
        "Rows at which a batch leaves at once; a larger request is still served",
    )
    return replace(
        knob,
        at_most=BATCH_LIMIT,
        default_of=None if sizes else BATCH_LIMIT,
        named_only=demand.may_refuse,
    )


def ensemble_limit(model: Model, demand: Demand) -> list[Knob]:
    """Returns the knob for an ensemble's batch limit, which only a bulk job may lower.

    A bulk job that is short of memory needs a low limit, and no member's may be below it.
    """
    limit = model.config.max_batch_size
    if not (model.backend == "ensemble" and limit and demand.chunk_rows and demand.may_refuse):
        return []
    search = IntRange(min(demand.rows, limit), min(limit, demand.chunk_rows), log=True)
    knob = _knob(BATCH_LIMIT, search, limit, "Most rows in a batch, for it and all its members")
    return [replace(knob, accepts=IntRange(1, limit))]


def prefixed(knob: Knob, prefix: str) -> Knob:
    """Returns the knob with `prefix` before its name, and before the names that it refers to."""
    when, threads_of = knob.when, knob.threads_of
    if when:
        when = (prefix + when[0], when[1])
    if threads_of:
        threads_of = tuple(prefix + name for name in threads_of)
    return replace(
        knob,
        name=prefix + knob.name,
        when=when,
        threads_of=threads_of,
        at_most=knob.at_most and prefix + knob.at_most,
        default_of=knob.default_of and prefix + knob.default_of,
    )
