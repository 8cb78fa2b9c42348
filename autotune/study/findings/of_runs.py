"""Gives the findings that several runs of the same settings agree on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from autotune.measurement import Measurement
from autotune.study.findings.finding import Finding
from autotune.study.findings.queues import TOO_LIGHT, queue_findings, small_batches, trusted_queue
from autotune.study.findings.resources import resource_findings
from autotune.study.runs.merge import merged
from autotune.study.runs.run import Run
from autotune.units import format_number

FAR_BELOW = 0.5  # of what it serves at full load
NEARLY = 0.9


def findings_in(metrics: Measurement) -> list[Finding]:
    """Lists what limited one measurement."""
    if not (metrics.requests and metrics.seconds):
        return []
    return [*resource_findings(metrics), *queue_findings(metrics)]


def hardest_load(run: Run) -> Measurement | None:
    """Gives the measurement that shows a run's limits. A rate that was chosen leaves room."""
    return run.at_full_load or run.metrics


def findings_of(runs: Sequence[Run]) -> list[Finding]:
    """Lists the findings that hold in most of the runs, and in their merged figures."""
    loads = [load for load in map(hardest_load, runs) if load]
    if not loads:
        return []
    votes = Counter(finding.code for load in loads for finding in findings_in(load))
    warnings = tuple(warning for load in loads for warning in load.warnings)
    common = tuple(w for w in warnings if _count_alike(w, warnings) > len(loads) / 2)
    whole = replace(merged(loads), warnings=common)
    found = [finding for finding in findings_in(whole) if votes[finding.code] > len(loads) / 2]
    if any(run.at_full_load for run in runs):
        found = [replace(each, title=f"{each.title} at full load") for each in found]
    return [*_held_by_latency(runs), *found]


def why_trials_did_not_batch(trials: Sequence[Run]) -> list[Finding]:
    """Says why even the trial that merged the most requests merged few, if it did."""
    loads = [load for load in map(hardest_load, trials) if load]
    queues = [queue for queue in map(trusted_queue, loads) if queue and queue.batch_limit]
    if not queues:
        return []
    most = max(queue.requests_per_batch for queue in queues)
    found = [small_batches(queue) for queue in queues if queue.requests_per_batch >= NEARLY * most]
    # Where nothing merges, requests that waited in vain say more than a trial in which none did.
    return sorted(filter(None, found), key=lambda each: each.code == TOO_LIGHT)[:1]


def _count_alike(warning: str, warnings: Sequence[str]) -> int:
    return sum(each.partition(":")[0] == warning.partition(":")[0] for each in warnings)


def _held_by_latency(runs: Sequence[Run]) -> list[Finding]:
    """Finds that the highest rate within the limits is far below what the server can serve."""
    pairs = [(r.metrics, r.at_full_load) for r in runs if r.ok and r.metrics and r.at_full_load]
    if len(pairs) <= len(runs) / 2:
        return []
    reached, most = (merged(side).requests_per_s for side in zip(*pairs, strict=True))
    if reached >= FAR_BELOW * most:
        return []
    finding = Finding(
        "latency_limit",
        "The latency limit came first",
        f"It allowed {format_number(reached)} of the {format_number(most)} requests/s that were "
        "served at full load.",
        "Shorten each request's own time, as with a shorter batch delay, or loosen --slo.",
    )
    return [finding]
