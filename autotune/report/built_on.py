"""Says what a study took from an old one, in its plan and its verdict."""

from typing import Any

from autotune.choices import all_of
from autotune.study.plan.inheritance import Inheritance
from autotune.study.plan.plan import Plan
from autotune.units import counted


def built_on_facts(plan: Plan) -> list[tuple[str, str]]:
    if not (taken := plan.built_on):
        return []
    what = all_of(_parts(taken) or ["nothing"])
    lines = [f"the {taken.kind} {taken.name}: {what}"]
    lessons = taken.lessons
    if lessons.idle:
        lines.append(f"Did nothing there: {', '.join(lessons.idle)}")
    if lessons.leaders and lessons.then.cpus not in (None, lessons.now.cpus):
        lines.append(f"Its server had {counted(lessons.then.cpus or 0, 'CPU')}")
    if lessons.leaders or lessons.readings:
        lines.append("Old results only guide the search, and are not evidence")
    return [("Built on", "\n".join(lines))]


def _parts(taken: Inheritance) -> list[str]:
    lessons = taken.lessons
    if taken.kind == "profile":
        return ["its conditions", "its settings"] if taken.study_file else ["its settings"]
    parts = ["its study file"] if taken.study_file else []
    if lessons.leaders:
        parts.append(counted(len(lessons.leaders), "leader"))
    if lessons.readings:
        failed = f" ({lessons.failures} failed)" if lessons.failures else ""
        parts.append(counted(len(lessons.readings), "result") + failed)
    return parts


def built_on_json(plan: Plan) -> dict[str, Any] | None:
    if not (taken := plan.built_on):
        return None
    lessons = taken.lessons
    return {
        "name": taken.name,
        "kind": taken.kind,
        "leaders": lessons.leaders,
        "results": len(lessons.readings),
        "failed": [reading.settings for reading in lessons.readings if reading.merit is None],
        "did_nothing": lessons.idle,
    }
