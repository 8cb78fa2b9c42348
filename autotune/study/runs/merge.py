"""Merges the measurements of several runs into one."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from statistics import mode
from typing import Any

from autotune.measurement import Measurement, Queue
from autotune.metrics import METRICS
from autotune.study.runs.run import Check, Run

_MERGES = {metric.source: metric.merge for metric in METRICS.values() if metric.merge}


def merged_metrics(runs: Sequence[Run]) -> Measurement | None:
    """Merges each figure as its row of the table of metrics says. None if nothing was measured."""
    parts = [run.metrics for run in runs if run.metrics]
    if len(parts) < 2:
        return parts[0] if parts else None
    return replace(merged(parts), warnings=tuple(warnings_of(runs)))


def merged_readings(
    parts: Sequence[tuple[Measurement, Sequence[Check]]],
) -> tuple[Measurement, tuple[Check, ...]]:
    """Merges several measurements of one start. Of each limit's checks, the worst stands."""
    metrics = merged([measurement for measurement, _ in parts])
    by_name: dict[str, list[Check]] = {}
    for check in (check for _, checks in parts for check in checks):
        by_name.setdefault(check.title, []).append(check)
    worst = [
        replace(
            max(checks, key=lambda check: (check.broken, check.excess, check.value)),
            bad=sum(check.bad for check in checks),
            total=sum(check.total for check in checks),
        )
        for checks in by_name.values()
    ]
    return metrics, tuple(worst)


def merged(parts: Sequence[Measurement]) -> Measurement:
    """Merges the figures of some measurements. The warnings are the first one's."""
    errors: Counter[str] = Counter()
    messages: dict[str, str] = {}
    for part in parts:
        errors += Counter(part.errors_by_kind)
        messages |= part.error_messages
    figures: Measurement = _merged_figures(parts)
    if figures.llm:
        late: Counter[str] = Counter()
        for part in parts:
            late.update(part.llm.late_requests if part.llm else {})
        figures = replace(figures, llm=replace(figures.llm, late_requests=dict(late)))
    names = dict.fromkeys(name for part in parts for name in part.parts)
    mixed = {name: merged([p.parts[name] for p in parts if name in p.parts]) for name in names}
    figures = replace(figures, queue=_merged_queue(parts))
    return replace(figures, errors_by_kind=dict(errors), error_messages=messages, parts=mixed)


def _merged_queue(parts: Sequence[Measurement]) -> Queue | None:
    """Merges the queues of the model that was most often the slowest."""
    queues = [part.queue for part in parts if part.queue]
    if not queues:
        return None
    model = mode(queue.model for queue in queues)
    queue: Queue = _merged_figures([each for each in queues if each.model == model], "queue.")
    return queue


def _merged_figures(records: Sequence[Any], path: str = "") -> Any:
    """Merges like records field by field, and the records inside them too."""
    joined = {}
    for field in fields(records[0]):
        values = [getattr(record, field.name) for record in records]
        present = [value for value in values if value is not None]
        if merge := _MERGES.get(path + field.name):
            joined[field.name] = merge(present)
        elif present and is_dataclass(present[0]):
            joined[field.name] = _merged_figures(present, f"{path}{field.name}.")
    return replace(records[0], **joined)


def warnings_of(runs: Sequence[Run]) -> list[str]:
    """Lists each kind of warning once, with how many of the runs had it."""
    kinds: dict[str, list[str]] = {}
    for metrics in (run.metrics for run in runs if run.metrics):
        for warning in metrics.warnings:
            without_figures = re.sub(r"[\d.,]+", "", warning)
            kinds.setdefault(without_figures, []).append(warning)
    return [f"In {len(alike)} of {len(runs)} runs: {alike[-1]}" for alike in kinds.values()]
