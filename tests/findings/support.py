"""Measurements with one bottleneck each, and a simulated Triton whose batches can be spoiled."""

from dataclasses import replace

from autotune.knobs import IntRange
from autotune.measurement import Activity, Disturbance, Latency, Measurement, Queue, ServerUsage
from autotune.study.plan.budget import Budget
from tests.report.studies import Bench, knob, plan_of

CALM = Activity(8, None, 0.2, 0, 0.05, 100, 0, 0)
# 32 requests in flight, half of them in a batch and half waiting for the next.
BATCHING = Queue("ranker", 14, 14, 14, 16, 16, 64, shapes=1, alike_in_a_row=100)
UNMERGED = replace(
    BATCHING,
    queue_ms=30,
    compute_ms=1,
    waiting_requests=30,
    requests_per_batch=1.02,
    rows_per_batch=1.02,
)
MIXED = replace(UNMERGED, shapes=49, alike_in_a_row=1.02)


def measured(busy=6.2, *, gpu=None, steal=0, throttled=0, others=0, keys=(), **activity):
    """Two seconds of a server on 8 CPUs. As it stands, nothing limits it."""
    usage = ServerUsage(2 * busy, 2**28, activity=replace(CALM, **activity))
    if gpu is not None:
        usage = replace(usage, gpu_memory_bytes=2**30, gpu_load=gpu)
    usual = Measurement(2, 2000, 1000, 1000, Latency(32, 32, 33, 34, 35), concurrency=32)
    usual = replace(usual, server=usage, disturbance=Disturbance(steal, throttled, others))
    return replace(usual, **{"client_cpu_s": 0.1, **dict(keys)})


def with_queue(queue=BATCHING, **changes):
    return measured(keys={"queue": replace(queue, **changes)})


def triton_plan(trials=12, instances=8, threads=8, **keys):
    on = ("dynamic_batching", True)
    batching = (
        knob("dynamic_batching", False, True),
        replace(knob("preferred_batch_size", IntRange(1, 32)), when=on, default=32),
        replace(knob("delay", 0, 100, 500, 2000, 10_000), when=on),
    )
    knobs = [replace(each, only_merges=True) for each in batching]
    knobs += [knob("workers", IntRange(1, instances)), knob("threads", IntRange(1, threads))]
    plan = plan_of(knobs, Budget(3600, trials, 80), **keys)
    space = plan.space
    guesses = tuple({"dynamic_batching": True, "delay": delay} for delay in (2000, 0, 500))
    space = replace(space, baseline=space.normal({}), guesses=guesses)
    return replace(plan, space=space)


def by_workers(settings):
    return 100 * min(settings["workers"], 4)


class Triton(Bench):
    """A server whose batches hold `merges(settings)` requests while batching is on."""

    def __init__(self, plan, truth=by_workers, merges=lambda settings: 1.02):
        super().__init__(plan, truth)
        self.merges = merges

    def reading(self, run, load):
        metrics, settings = super().reading(run, load), run.settings
        limit = settings.get("preferred_batch_size", 0)
        size = min(limit, self.merges(settings)) or 1
        latency = metrics.latency_ms.mean
        queue = Queue("ranker", 0.8 * latency, 0.1 * latency, 6.4, size, size, limit, 49, 1.02)
        return replace(metrics, queue=queue)
