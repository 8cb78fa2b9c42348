"""The sides of a comparison, and how far one leads another beyond the noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from autotune.files.profile import Profile
from autotune.knobs import Settings
from autotune.metrics import Metric
from autotune.report.conditions import scores_compare
from autotune.report.frontier import fair_point
from autotune.stats import log_ratio, percent, pooled_noise
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.run import Run, key_of

Figure = Callable[[Run], float | None]


@dataclass(frozen=True)
class Side:
    """A trial, a side of a study, or a profile."""

    label: str
    settings: Settings
    study: StoredStudy | None = None
    runs: Sequence[Run] = ()
    profile: Profile | None = None
    caveats: Sequence[str] = ()  # that a profile's model has changed since


def _comparable(first: Side, side: Side) -> bool:
    if side is first or not (first.study and side.study):
        return False
    return scores_compare(first.study.plan, side.study.plan)


def _logs(runs: Sequence[Run], figure: Figure) -> list[float]:
    return [math.log(value) for run in runs if (value := figure(run))]


def _gap(first: Side, side: Side, figure: Figure) -> tuple[float, bool | None] | None:
    """Gives the logarithm of the ratio, and whether repeated runs differ by as much."""
    ours, theirs = _logs(side.runs, figure), _logs(first.runs, figure)
    if not (ours and theirs and _comparable(first, side)):
        return None
    repeats: dict[object, list[Run]] = {}
    for folder, study in {s.study.folder: s.study for s in (first, side) if s.study}.items():
        for run in (run for run in study.runs if run.ok and run.is_ordinary):
            arm = run.arm if study.plan.gate else None  # its sides may have the same settings
            repeats.setdefault((folder, run.host, arm, key_of(run.settings)), []).append(run)
    noise = pooled_noise(filter(None, (_logs(runs, figure) for runs in repeats.values())))
    gap = fmean(ours) - fmean(theirs)
    return gap, abs(gap) <= noise.difference(ours, theirs).margin(0.025) if noise else None


def verdicts_gain(first: Side, side: Side) -> tuple[float, bool] | None:
    """Gives the verdict's own gain, and whether it may be noise, if these are its two sides."""
    verdict = side.study.verdict if side.study else None
    is_gate = bool(side.study and side.study.plan.gate)
    if not (verdict and verdict.gain and (verdict.recommends or is_gate)):
        return None
    arms, gain = (verdict.baseline_runs, verdict.best_runs), verdict.gain
    if (first.runs, side.runs) == arms:
        return gain.percent, gain.low <= 0 <= gain.high
    if (side.runs, first.runs) == arms:
        return percent(-log_ratio(gain.percent)), gain.low <= 0 <= gain.high
    return None


def lead_of(first: Side, side: Side) -> dict[str, Any] | None:
    """Gives a side's gain over the first, and whether that may be noise, if they compare."""
    if not (side.study and (gap := _gap(first, side, lambda run: run.fair_score))):
        return None
    own = (percent(side.study.plan.objective.sign * gap[0]), gap[1])
    gain, within = verdicts_gain(first, side) or own
    return {"percent": gain, "within_noise": within}


def is_within_noise(first: Side, side: Side, metric: Metric) -> bool:
    if not side.study:
        return False
    objective = side.study.plan.objective
    if metric is objective.metric:  # so that a figure and its gain never disagree
        lead = lead_of(first, side)
        return bool(lead and lead["within_noise"])

    def figure(run: Run) -> float | None:
        if metric.higher_is_better:
            point = fair_point(run, objective.sign)
            return point[1] if point else None
        point = fair_point(run, objective.sign, metric)
        return point[0] if point else None

    gap = _gap(first, side, figure)
    return bool(gap and gap[1])
