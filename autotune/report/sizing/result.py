"""Sizes both sides of a stored study, or says why that cannot be done."""

from dataclasses import asdict, dataclass, field
from typing import Any

from autotune.metrics import THROUGHPUT
from autotune.report.settle import Settlement
from autotune.report.sizing.assumptions import assumptions_of, warnings_of_side
from autotune.report.sizing.measuring import how_to_finish, how_to_measure
from autotune.report.wording import rows_vary
from autotune.study.method.confirm import Confirmation
from autotune.study.method.sweep import has_levels
from autotune.study.method.verdict import Verdict
from autotune.study.results.capacity import (
    REQUESTS,
    SEARCH_ERROR,
    Capacity,
    Target,
    capacity_of,
    lasting_share,
    on_one_host,
)
from autotune.study.results.stored_study import StoredStudy


@dataclass(frozen=True)
class Sizing:
    """The answer to --target-rate. A side is None if it does not keep the limits."""

    target: Target
    unit: str  # of the target
    baseline: Capacity | None = None
    best: Capacity | None = None  # the baseline's, unless other settings are recommended
    recommends: bool = False
    assumes: list[tuple[str, str]] = field(default_factory=list)  # each with a label
    warnings: list[str] = field(default_factory=list)
    missing: str | None = None  # why neither side has figures
    next_step: Settlement | None = None  # that would give figures, or better ones


def sizing_of(study: StoredStudy, target: Target) -> Sizing:
    """Sizes a study from the runs that its verdict rests on, which no choice has favoured."""
    plan, verdict = study.plan, study.verdict
    # Rows are all that a job has, and all that two sides share if each has its own size of call.
    is_job = not (has_levels(plan) or plan.attachment)
    metric = THROUGHPUT if is_job or rows_vary(plan) else REQUESTS
    unit = metric.unit.name
    if not verdict:
        return Sizing(target, unit, missing="It has no verdict.", next_step=how_to_finish(study))
    if not (is_job or plan.objective.chooses_rate):
        missing = "It did not measure the highest rate within a latency limit."
        return Sizing(target, unit, missing=missing, next_step=how_to_measure(study))

    confirmation = study.store.recall("confirmation", Confirmation)
    waited = bool(confirmation and confirmation.held_s)
    sides = {"baseline": (verdict.baseline_runs, verdict.sustained.baseline)}
    if verdict.recommends:
        sides["best settings"] = (verdict.best_runs, verdict.sustained.candidate)
    sized, warnings = [], []
    for name, (every_run, held) in sides.items():
        runs, lasting = on_one_host(every_run), lasting_share(held.course, waited=waited)
        error = 0 if is_job else SEARCH_ERROR
        sized.append(capacity_of(runs, target, metric, lasting=lasting, error=error))
        warnings += warnings_of_side(name, runs, held, sized[-1], lasting)
    if not any(sized):
        return _unsized(study, verdict, target, unit)

    is_rough = not plan.holds_rates and not is_job
    if is_rough:
        warnings.append(
            "An earlier release measured these rates, in short steps that can overstate them by a "
            "fifth. You may need more hosts."
        )
    has_one_run = not is_job and any(side and side.runs == 1 for side in sized)
    return Sizing(
        target,
        unit,
        baseline=sized[0],
        best=sized[-1],
        recommends=verdict.recommends,
        assumes=assumptions_of(study, verdict, metric),
        warnings=warnings,
        next_step=how_to_measure(study) if is_rough or has_one_run else None,
    )


def _unsized(study: StoredStudy, verdict: Verdict, target: Target, unit: str) -> Sizing:
    if verdict.baseline_runs:
        missing = "No settings were shown to keep the limits, and more hosts would not change that."
        return Sizing(target, unit, missing=missing)
    next_step = how_to_measure(study) if has_levels(study.plan) else None
    return Sizing(target, unit, missing="It ended before its first run did.", next_step=next_step)


def sizing_json(sizing: Sizing) -> dict[str, Any]:
    """Gives the `capacity` of `report --json`."""
    target, step = sizing.target, sizing.next_step
    return {
        "baseline": sizing.baseline and asdict(sizing.baseline),
        "best": sizing.best and asdict(sizing.best),
        "target_rate": target.rate,
        "unit": sizing.unit,
        "headroom_percent": round(100 * target.headroom, 9),
        "host_cost": target.host_cost,
        "assumes": [f"{label}: {text}" for label, text in sizing.assumes],
        "warnings": sizing.warnings,
        "missing": sizing.missing,
        "remedy": step and step.remedy,
        "command": step and step.command,
    }
