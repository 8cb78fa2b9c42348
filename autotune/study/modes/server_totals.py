"""What a server says of its own work, where it keeps count: its batches, queue and cache hits."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from autotune.load.traffic import Traffic
from autotune.measurement import Measurement, Queue

Totals = dict[str, Counter[str]]  # by model


def read_totals(traffic: Traffic, addresses: Sequence[str]) -> Totals:
    """Asks each replica for its counts, and sums them."""
    totals: Totals = defaultdict(Counter)
    for address in addresses:
        for model, counts in traffic.protocol.model_totals(address).items():
            totals[model].update({name: round(count) for name, count in counts.items()})
    return totals


def work_between(before: Totals, after: Totals) -> Totals:
    """Gives the counts that were added to each model, with all its versions together."""
    work: Totals = defaultdict(Counter)
    for version, counts in after.items():
        work[version.rpartition("/")[0]] += counts - before.get(version, Counter())
    return dict(work)


def queue_of(
    work: Totals, traffic: Traffic, limits: Mapping[str, int], *, sent: int, requests_per_s: float
) -> Queue | None:
    """Describes the model in which the `sent` requests spent the most time.

    `limits` has the rows of a full batch for each tuned model, if the server's kind knows them.
    """
    ran = [model for model in limits or work if model in work and _computed(work[model]) > 0]
    ran = [model for model in ran if work[model]["batches"] and work[model]["rows"]]
    if not (ran and sent):
        return None
    model = max(ran, key=lambda name: work[name]["queue_ns"] + _compute_ns(work[name]))
    counts, requests = work[model], _computed(work[model])
    queue = Queue(
        model,
        queue_ms=counts["queue_ns"] / requests / 1e6,
        compute_ms=_compute_ns(counts) / requests / 1e6,
        waiting_requests=requests_per_s * counts["queue_ns"] / sent / 1e9,  # Little's law
        requests_per_batch=requests / counts["batches"],
        rows_per_batch=counts["rows"] / counts["batches"],
        batch_limit=limits.get(model),
    )
    askers = [each for each in traffic.each_part if each.protocol.target.model_name == model]
    if len(askers) != 1 or not (shapes := askers[0].shapes):
        return queue
    changes = sum(shape != shapes[number - 1] for number, shape in enumerate(shapes))
    return replace(queue, shapes=len(set(shapes)), alike_in_a_row=len(shapes) / max(1, changes))


def _computed(counts: Counter[str]) -> int:
    return counts["success"] - counts["cache_hit"]


def _compute_ns(counts: Counter[str]) -> int:
    return sum(count for name, count in counts.items() if name.startswith("compute_"))


def with_totals(metrics: Measurement, traffic: Traffic, by_model: Totals) -> Measurement:
    """Adds the batch achieved, and a warning of any cache hits, to a measurement.

    Of several models, such as an ensemble's members, the highest figure stands for all. A part of a
    mix gets that of its own model.
    """
    work, parts = list(by_model.values()), dict(metrics.parts)
    for part in traffic.parts:
        own = by_model.get(part.traffic.protocol.target.model_name)
        if own and own["batches"]:
            rows = own["rows"] / own["batches"]
            parts[part.name] = replace(parts[part.name], rows_per_batch=rows)
    batches = [each["rows"] / each["batches"] for each in work if each["batches"]]
    hits = max((each["cache_hit"] / each["success"] for each in work if each["success"]), default=0)
    warnings = metrics.warnings
    if hits:
        warnings += (
            f"The server's response cache answered {min(1, hits):.0%} of the requests, as the "
            "inputs repeat. Turn it off to measure the model.",
        )
    highest = max(batches, default=None)
    return replace(metrics, rows_per_batch=highest, warnings=warnings, parts=parts)
