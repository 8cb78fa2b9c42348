"""The limits that a run must keep: those of `slo`, errors and memory."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from autotune.files.slo import Slo
from autotune.files.study_file import Conditions
from autotune.measurement import Measurement, ServerUsage
from autotune.metrics import BYTES, METRICS, Metric
from autotune.stats import enough_to_show, shown_rarer
from autotune.study.runs.run import Check, Run
from autotune.units import format_number, format_size

RISK = 0.05
LEAST_OF_A_PART = 10  # requests in a run that counts, so that its answers and speed are seen
ERRORS = "errors"
MEMORY = "memory"
GPU_MEMORY = "GPU memory"
LARGEST_BATCH = "largest batch"  # the memory that it is estimated to need
KEPT_UP = "keeping up"  # with the lowest rate that was tried
_SIZES = {
    MEMORY: "it used {}",
    GPU_MEMORY: "it used {} of GPU memory",
    LARGEST_BATCH: "its largest batch would take about {}",
}


def checks_of(
    conditions: Conditions, metrics: Measurement, slower_than: Callable[..., int]
) -> tuple[Check, ...]:
    """Holds a measurement to every limit, and each part of a mix to its own.

    `slower_than` counts the requests above some seconds, or those of a `part` that it is given.
    """
    allowed, slos = conditions.max_error_rate, conditions.slos()
    # Where every part keeps the limit on errors, so does the whole.
    checks = [] if metrics.parts else [_error_check(metrics, allowed)]
    checks += _slo_checks(conditions.slo, metrics, slower_than)
    for name, part in metrics.parts.items():
        own = _slo_checks(slos[name], part, partial(slower_than, part=name))
        checks += [replace(check, part=name) for check in (_error_check(part, allowed), *own)]
    if metrics.server:
        checks += memory_checks(conditions, metrics.server)
    return tuple(checks)


def _error_check(metrics: Measurement, allowed: float) -> Check:
    total = metrics.requests + metrics.errors
    return Check(ERRORS, metrics.error_rate, allowed, metrics.errors, total, allowed)


def _slo_checks(slo: Slo, metrics: Measurement, slower_than: Callable[[float], int]) -> list[Check]:
    checks, seconds = [], slo.times()
    for metric, limit in slo.limits().items():
        if (value := metric.of(metrics)) is None:
            continue
        if metric.percentile:
            share = 1 - metric.percentile / 100
            if metrics.llm and metric.token_time:
                late = metrics.llm.late_requests[metric.name]
            else:
                late = slower_than(seconds[metric])
            checks.append(Check(metric.name, value, limit, late, metrics.requests, share))
        else:
            checks.append(Check(metric.name, value, limit))
    return checks


def share_check(metric: Metric, seconds: float, late: int, total: int) -> Check:
    """Holds a percentile to its limit where only the late requests are known, and not its value."""
    assert metric.percentile
    share, limit = 1 - metric.percentile / 100, 1000 * seconds
    return Check(metric.name, limit, limit, late, total, share, too_many=late > share * total)


def memory_checks(conditions: Conditions, usage: ServerUsage) -> tuple[Check, ...]:
    """Holds the server's peaks to the limits on memory that the user gave."""
    sizes = (
        (MEMORY, usage.peak_memory_bytes, conditions.memory_limit),
        (GPU_MEMORY, usage.gpu_memory_bytes, conditions.gpu_memory_limit),
    )
    return tuple(Check(name, used, limit) for name, used, limit in sizes if used and limit)


def requests_needed(conditions: Conditions) -> int:
    """Counts the fewest requests that can show that every limit on a share of them holds."""
    return max(needed_by_part(conditions).values())


def needed_by_part(conditions: Conditions) -> dict[str, int]:
    """Counts the requests of the whole load that it takes for each part, and under "" for all."""
    needed = {}
    for name, slo in conditions.slos().items():
        shares = [1 - metric.percentile / 100 for metric in slo.times() if metric.percentile]
        if conditions.max_error_rate:
            shares.append(conditions.max_error_rate)
        own = max((enough_to_show(share, RISK) for share in shares), default=0)
        if name:
            own = math.ceil(max(own, LEAST_OF_A_PART) / conditions.load.shares[name])
        needed[name] = own
    return needed


def safely_within(check: Check) -> bool:
    """Says whether a few runs like this one would, together, show that the limit holds."""
    if check.broken or not check.allowed_share:
        return not check.broken
    by_half = check.bad <= check.total * check.allowed_share / 2
    return by_half or shown_rarer(check.bad, check.total, check.allowed_share, RISK)


def unproven(runs: Sequence[Run]) -> str | None:
    """Says why these runs together fail to show that the limits hold, if they do fail to."""
    pooled: dict[str, list[Check]] = defaultdict(list)
    for run in runs:
        for check in run.checks:
            pooled[check.title].append(check)
    for name, checks in pooled.items():
        bad, total = sum(check.bad for check in checks), sum(check.total for check in checks)
        if checks[0].part and checks[0].name == ERRORS and not total:
            return f"no request of the part {checks[0].part} fell into the measured time"
        if checks[0].allowed_share and not shown_rarer(bad, total, checks[0].allowed_share, RISK):
            what = "failed" if checks[0].name == ERRORS else "were late"
            return f"{bad:,} of {total:,} requests {what}, which does not prove the {name} limit"
    return None


def describe(check: Check) -> str:
    """Words how a limit was broken."""
    if check.name == KEPT_UP:
        return f"it did not keep up with {format_number(check.value)} requests/s"
    if check.too_close:
        return f"{check.bad:,} of {check.total:,} requests is too close to the {check.title} limit"
    if check.too_many:
        late = f"{check.bad:,} of {check.total:,} requests were late"
        return f"{late}, which breaks the {check.title} limit of {check.limit:g} ms"
    if check.name == ERRORS:
        limit = f", over the limit of {check.limit * 100:g}%" if check.limit else ""
        whose = f" to {check.part}" if check.part else ""
        return f"{check.bad:,} of {check.total:,} requests{whose} failed{limit}"
    if words := _SIZES.get(check.name):
        used = words.format(format_size(check.value))
        return f"{used}, over the limit of {format_size(check.limit)}"
    unit = METRICS[check.name].unit
    if unit is BYTES:
        value, limit = format_size(check.value), format_size(check.limit)
    else:
        value = f"{format_number(check.value)} {unit.name}".strip()
        limit = f"{check.limit:g} {unit.name}".strip()
    side = "under" if check.is_floor else "over"
    return f"{check.title} was {value}, {side} the limit of {limit}"
