"""Turns a profile into a study that has only a confirmation."""

from dataclasses import replace

from autotune.errors import DoesNotFit, Problem
from autotune.files.document import Document
from autotune.files.profile import Profile
from autotune.files.study_file import Conditions
from autotune.host.applied import read_applied
from autotune.host.describe import describe_host, shape_differences
from autotune.host.kernel import KERNEL_KNOBS
from autotune.host.root import Host
from autotune.knobs import Choice, Settings
from autotune.study.plan import Plan
from autotune.study.setup import Setup
from autotune.study.space import Space

DEFAULT_STARTS = 1 + 2 * 12
_KERNEL = {row.name for row in KERNEL_KNOBS}


def document_for(profile: Profile, host: Host) -> Document:
    """A study file with every knob pinned to the profile's value."""
    written = profile.plain()
    data = {key: written[key] for key in (*Conditions.model_fields, "server") if key in written}
    if _differences(profile, host):
        data = {key: value for key, value in data.items() if not key.endswith("_cpus")}
    # A study reads kernel knobs from the host, where this profile may be applied; see `plan_for`.
    baseline = {name: value for name, value in profile.baseline.items() if name not in _KERNEL}
    pins = {name: profile.baseline[name] for name in profile.baseline.keys() & _KERNEL}
    return Document(
        data=data | {"tune": [], "space": pins | profile.settings, "baseline": baseline}
    )


def plan_for(setup: Setup, profile: Profile, label: str, problems: list[Problem]) -> Plan:
    plan = setup.plan(problems)
    now, applied = plan.space.baseline, read_applied(setup.host)
    recorded = (applied.originals if applied else {}) | profile.baseline
    baseline: Settings = now | {
        name: recorded[name] for name in recorded.keys() & now.keys() & _KERNEL
    }
    for name, problem in plan.untunable.items():
        wanted = {side[name] for side in (profile.settings, recorded) if name in side}
        # One that the profile leaves alone matters to neither side.
        if len(wanted) > 1 or (name not in recorded and wanted != {now.get(name)}):
            raise DoesNotFit(f"{name} cannot be set here: {problem.cause}.", problem.remedy)
        if name in now:
            baseline[name] = now[name]
    knobs = tuple(
        replace(
            knob,
            default=baseline[knob.name],
            search=knob.search if knob.name in profile.settings else Choice((baseline[knob.name],)),
        )
        if knob.group == "host"
        else knob
        for knob in plan.space.knobs
    )
    problems = list(plan.problems)
    if differences := _differences(profile, setup.host):
        cause = f"The profile was measured on another shape of host ({'; '.join(differences)})."
        problems.append(Problem(cause, "Its CPU pools are chosen afresh."))
    budget = plan.budget if plan.spec.time_budget else replace(plan.budget, starts=DEFAULT_STARTS)
    return replace(
        plan, space=Space(knobs, baseline), budget=budget, problems=tuple(problems), verifies=label
    )


def _differences(profile: Profile, host: Host) -> list[str]:
    return shape_differences(profile.host.shape, describe_host(host).shape) if profile.host else []
