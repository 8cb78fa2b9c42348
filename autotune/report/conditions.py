"""Tells whether two studies measured under the same conditions. Values decide, not their words."""

from collections.abc import Sequence
from typing import Any

from autotune.files.load_section import PartSpec
from autotune.metrics import METRICS
from autotune.report.plan import conditions_of
from autotune.report.wording import UNSET, limits_text, rows_vary
from autotune.study.plan.plan import REPLAYED_LOG, Plan

_DECIDE_A_SCORE = {"Goal", "Load", "CPUs", "Client", "GPUs", "Host"}
_LOGS = ("request_timestamps", "request_intervals")  # known by their contents
_TIMING = {"warmup", "duration", "timeout"}  # how a load is watched, and not what it is


def unlike_conditions(plans: Sequence[Plan | None]) -> dict[str, list[str | None]]:
    """Words each condition that differs, for each plan. A profile has none, and gets None."""
    measured = [plan for plan in plans if plan]
    with_checksum = len({_inputs(plan) for plan in measured if plan.spec.load.input_file}) > 1
    texts = [_texts(plan, with_checksum=with_checksum) if plan else None for plan in plans]
    values = [_texts(plan) | {"Goal": _goal(plan), "Load": _load(plan)} for plan in measured]
    return {
        label: [rows.get(label, UNSET) if rows else None for rows in texts]
        for label in dict.fromkeys(label for rows in values for label in rows)
        if any(rows.get(label) != values[0].get(label) for rows in values)
    }


def scores_compare(one: Plan, other: Plan) -> bool:
    """Says whether the goal, the load and the host were the same."""
    return not unlike_conditions([one, other]).keys() & _DECIDE_A_SCORE


def _texts(plan: Plan, *, with_checksum: bool = False) -> dict[str, str]:
    texts = dict(conditions_of(plan))
    if with_checksum and plan.spec.load.input_file:  # one path may have held other requests
        texts["Load"] += f" (checksum {_inputs(plan)})"
    goal = f"{plan.objective.name}, with {limits_text(plan.spec)}"
    return texts | {"Goal": goal, "Host": plan.host.name or UNSET}


def _goal(plan: Plan) -> tuple[object, ...]:
    spec = plan.spec
    slos = {part: slo.limits() for part, slo in spec.slos().items() if slo.limits()}
    limits = (slos, spec.memory_limit, spec.gpu_memory_limit, spec.max_error_rate)
    return (plan.objective.name, *limits)


def _inputs(plan: Plan) -> str:
    """Names a file of requests by its contents, wherever it lay."""
    load = plan.spec.load
    contents = plan.fingerprints.get("input data") if load.input_file else None
    return str(contents or load.input_data or "random")


def _part(plan: Plan, part: PartSpec) -> tuple[object, ...]:
    """Gives what shapes one part's requests. The whole load's checksum covers its files."""
    load = plan.spec.load
    own, share = load.of_part(part), round(load.shares[part.name], 9)
    inputs = [load.input_files.index(path) for path in own.input_files] or own.input_data
    rows = own.batch_size or (None if own.input_file else 1)
    where = (part.path, part.model_name, part.signature)
    return (part.name, share, *where, inputs or "random", rows, own.shape)


def _load(plan: Plan) -> dict[str, Any]:
    """Gives all that shapes the requests, with defaults spelt out and idle keys left out."""
    load = plan.spec.load
    keys = load.model_dump(exclude=_TIMING) | {"input_data": _inputs(plan), "rows": plan.spec.rows}
    keys["mix"] = [_part(plan, part) for part in load.mix]
    keys |= dict.fromkeys(_LOGS, plan.fingerprints.get(REPLAYED_LOG))
    if rows_vary(plan):
        del keys["batch_size"]
    elif not load.input_file:
        keys["batch_size"] = load.batch_size or 1
    if plan.objective.metric is METRICS["rate"]:
        del keys["concurrency"]  # it only gives the search for the rate a place to start
    elif not load.request_rate:
        del keys["request_distribution"]
    return keys
