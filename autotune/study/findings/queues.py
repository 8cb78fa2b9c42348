"""The findings about a model's queue and batches, where its server counts them."""

from collections.abc import Iterator

from autotune.measurement import Measurement, Queue
from autotune.study.findings.finding import Finding, in_flight
from autotune.units import format_number

TOO_LIGHT = "too_light_to_batch"
LEAST_REQUESTS = 20
ENOUGH_WAITING = 2  # requests, for a batch to be made of
POOR_FILL = 0.25  # of the further requests that a batch could have taken
ALL_BUT_ALONE = 1.5  # requests a batch
LONG_QUEUE = 2  # times the time in the model
MOSTLY = 0.7  # of the latency
SLACK = 1.5  # by which the server's figures may exceed the client's


def queue_findings(metrics: Measurement) -> list[Finding]:
    """Lists what one measurement shows of its slowest model."""
    if not (queue := trusted_queue(metrics)):
        return []
    return [*_batches(queue), *_time_spent(queue, metrics)]


def trusted_queue(metrics: Measurement) -> Queue | None:
    """Gives the server's figures, unless they are too few or disagree with the client's.

    They cover the warm-up too, in which a stall can build a queue that was never there again.
    """
    queue = metrics.queue
    if not (queue and metrics.latency_ms) or metrics.requests < LEAST_REQUESTS:
        return None
    loads = (metrics, *metrics.parts.values())
    slowest_ms = max(each.latency_ms.mean for each in loads if each.latency_ms)
    agrees = queue.queue_ms + queue.compute_ms <= SLACK * slowest_ms
    return queue if agrees and queue.waiting_requests <= SLACK * in_flight(metrics) else None


def _room(queue: Queue) -> float:
    """Counts the usual requests that a full batch holds."""
    return (queue.batch_limit or 0) * queue.requests_per_batch / queue.rows_per_batch


def failure_to_merge(queue: Queue) -> Finding | None:
    """Finds that batches stayed small, though requests waited and there was room for them."""
    possible = min(_room(queue), queue.waiting_requests)
    if possible < ENOUGH_WAITING or queue.requests_per_batch - 1 >= POOR_FILL * (possible - 1):
        return None
    evidence = f"{_held(queue)}, while {format_number(queue.waiting_requests)} requests waited"
    alike = queue.alike_in_a_row
    if queue.shapes and queue.shapes > 1 and alike and alike <= 2 * queue.requests_per_batch:
        return Finding(
            "mixed_lengths",
            "Requests of mixed lengths could not be merged",
            f"{evidence}. They come in {queue.shapes:.0f} shapes, and a batch takes only one.",
            "Pad them to one length in the client, or set allow_ragged_batch if the model can "
            "take it.",
        )
    return Finding(
        "not_merged",
        "Waiting requests were not merged",
        f"{evidence}.",
        "Check that the inputs which reach it have one shape, and the same parameters.",
    )


def small_batches(queue: Queue) -> Finding | None:
    """Finds why batches were small although they had room, if they were."""
    waiting = queue.waiting_requests
    if waiting >= ENOUGH_WAITING or _room(queue) < 2:
        return failure_to_merge(queue)
    if queue.requests_per_batch >= ALL_BUT_ALONE:
        return None
    return Finding(
        TOO_LIGHT,
        "The load was too light to batch",
        f"{_held(queue)}, as only {waiting:.1f} requests waited on average.",
        "If real traffic is heavier, study it at that load. If not, a queue delay only adds "
        "latency.",
    )


def _held(queue: Queue) -> str:
    return (
        f"Batches of {queue.model} held {format_number(queue.rows_per_batch)} of "
        f"{queue.batch_limit or 0:,.0f} rows"
    )


def _batches(queue: Queue) -> Iterator[Finding]:
    if not queue.batch_limit:
        return
    waiting = queue.waiting_requests
    # Full means that one more request would not fit, or next to it.
    if queue.requests_per_batch >= 0.9 * max(1, int(_room(queue) + 0.01)):
        if waiting >= ENOUGH_WAITING:
            yield Finding(
                "batches_full",
                "Its batches were full",
                f"{_held(queue)}, while {format_number(waiting)} requests waited.",
                "Try a larger preferred_batch_size or max_batch_size.",
            )
    elif small := small_batches(queue):
        yield small


def _time_spent(queue: Queue, metrics: Measurement) -> Iterator[Finding]:
    assert metrics.latency_ms
    waited, computed = format_number(queue.queue_ms), format_number(queue.compute_ms)
    evidence = (
        f"A request waited {waited} ms for the model {queue.model}, and spent {computed} ms in it."
    )
    latency_ms = max(metrics.latency_ms.mean, queue.queue_ms + queue.compute_ms)
    if queue.queue_ms >= LONG_QUEUE * queue.compute_ms and queue.waiting_requests >= 1:
        batching = ", or batching if its requests can be merged" if queue.batch_limit == 0 else ""
        yield Finding(
            "queueing",
            "Requests mostly waited in the queue",
            evidence,
            f"Try more instances if CPUs or a GPU are free{batching}.",
        )
    elif queue.compute_ms >= MOSTLY * latency_ms:
        yield Finding(
            "computing",
            "The time went into the model itself",
            evidence,
            "Try more threads for each instance if CPUs are free, or a faster model.",
        )
