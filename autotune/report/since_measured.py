"""Says how a verified profile stands against what it recorded: its model, and its speed."""

import math
from statistics import fmean
from typing import Any

from autotune.report.disturbed import disturbed_facts
from autotune.stats import percent
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.run import Run
from autotune.units import format_number

WORTH_SAYING_PERCENT = 10  # of a loss, where the model is the same


def model_has_changed(study: StoredStudy) -> bool:
    return bool(study.plan.recorded and study.plan.recorded.model_change)


def verification_caveats(study: StoredStudy) -> list[tuple[str, str]]:
    """Gives the rows that belong right under a verification's gain."""
    recorded, paired = study.plan.recorded, study.verdict.paired if study.verdict else None
    rows = []
    if recorded and recorded.model_change:
        text = (
            f"The model is not the one that the profile was measured on ({recorded.model_change}). "
            "A gain is only over the baseline's settings on this same model. To compare two "
            "models, give --against-model."
        )
        rows.append(("New model", text))
    if speed := _speed_text(study):
        rows.append(("Recorded", speed))
    if study.plan.verifies and paired:
        rows += disturbed_facts([*paired.baseline, *paired.candidate])
    return rows


def recorded_json(study: StoredStudy) -> dict[str, Any] | None:
    if not (recorded := study.plan.recorded):
        return None
    return {
        "model_changed": bool(recorded.model_change),
        "score": recorded.score,
        "score_now": _score_now(study),
        "change_percent": _change_percent(study),
    }


def _score_now(study: StoredStudy) -> float | None:
    runs: list[Run] = study.runs_of(study.plan.space.origin)
    scores = [run.score for run in runs if run.score]
    return fmean(scores) if scores else None


def _change_percent(study: StoredStudy) -> float | None:
    """Gives the change in speed since the profile was measured, if the two scores compare."""
    recorded, now = study.plan.recorded, _score_now(study)
    if not (recorded and recorded.score and now) or recorded.unlike:
        return None
    return percent(study.plan.objective.sign * math.log(now / recorded.score))


def _speed_text(study: StoredStudy) -> str | None:
    recorded, now, change = study.plan.recorded, _score_now(study), _change_percent(study)
    if not (recorded and now):
        return None
    if not (recorded.model_change or (change and change <= -WORTH_SAYING_PERCENT)):
        return None
    if not recorded.score:
        return "The profile records no speed to compare with. Export it again from its study."
    if change is None:
        return f"Its speed does not compare, as it had another {', '.join(recorded.unlike)}."
    unit = study.plan.objective.unit
    return (
        f"The profile's settings gave {format_number(recorded.score)} {unit} then, and "
        f"{format_number(now)} now: {abs(change):.0f}% {'slower' if change < 0 else 'faster'}. "
        "Those were measured at different times, and a host drifts."
    )
