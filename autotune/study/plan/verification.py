"""Turns a profile into a study that has only a confirmation."""

from dataclasses import replace
from typing import Any

from autotune.errors import DoesNotFit, Problem
from autotune.files.document import Document
from autotune.files.profile import Profile
from autotune.files.study_file import Conditions
from autotune.host.knobs.kernel import KERNEL_NAMES
from autotune.host.knobs.process import DEFAULTS
from autotune.host.machine.describe import describe_host, shape_differences
from autotune.host.root import Host
from autotune.host.undo.applied import read_applied
from autotune.study.plan.plan import Plan
from autotune.study.plan.recorded import Recorded, model_change, unlike_conditions
from autotune.study.plan.setup import Setup
from autotune.study.space.space import Space

DEFAULT_STARTS = 1 + 2 * 12


def study_keys_of(profile: Profile) -> dict[str, Any]:
    """Gives the keys that a profile shares with a study file."""
    written = profile.plain()
    return {key: written[key] for key in (*Conditions.model_fields, "server") if key in written}


def document_for(profile: Profile, host: Host) -> Document:
    """Writes a study file with every knob pinned to the profile's value."""
    data = study_keys_of(profile)
    if _differences(profile, host):
        data = {key: value for key, value in data.items() if not key.endswith("_cpus")}
    # A study takes kernel knobs from the host, where the profile may be applied; see `plan_for`.
    kernel = {name: value for name, value in profile.baseline.items() if name in KERNEL_NAMES}
    others = {name: value for name, value in profile.baseline.items() if name not in KERNEL_NAMES}
    return Document(
        data=data | {"tune": [], "space": kernel | profile.settings, "baseline": others}
    )


def plan_for(setup: Setup, profile: Profile, label: str, problems: list[Problem]) -> Plan:
    """Plans a verification, from the recorded kernel values or else those before `apply`."""
    plan, applied = setup.plan(problems), read_applied(setup.host)
    now, pins = plan.space.baseline, profile.baseline | profile.settings
    before = now | (applied.originals if applied else {}) | profile.baseline
    baseline = dict(now)
    for name in sorted(pins.keys() & KERNEL_NAMES):
        if name not in plan.untunable:
            baseline[name] = before[name]
        elif pins[name] != before.get(name):  # one that is the same on both sides can be left
            raise _cannot_set(name, plan.untunable[name])
    for name in sorted(pins.keys() & DEFAULTS.keys() & plan.untunable.keys()):
        if not pins[name] == now[name] == DEFAULTS[name]:
            raise _cannot_set(name, plan.untunable[name])
    knobs = [replace(k, default=baseline.get(k.name, k.default)) for k in plan.space.knobs]
    space = Space(tuple(knobs), baseline)

    problems = list(plan.problems)
    if differences := _differences(profile, setup.host):
        cause = f"The profile was measured on another shape of host ({'; '.join(differences)})."
        problems.append(Problem(cause, "Its CPU pools are chosen afresh."))
    budget = plan.budget if plan.spec.time_budget else replace(plan.budget, starts=DEFAULT_STARTS)
    return replace(
        plan,
        space=space,
        budget=budget,
        problems=tuple(problems),
        verifies=label,
        left_out={},
        recorded=_recorded(profile, plan),
    )


def _recorded(profile: Profile, plan: Plan) -> Recorded | None:
    if not (evidence := profile.evidence):
        return None
    model = plan.spec.server.model
    # The fingerprint of a demo is that of its builder, and a command's leaves out its files.
    fingerprint = plan.fingerprints["model"] if model and not model.startswith("demo:") else None
    return Recorded(
        model_change(evidence, plan.files, fingerprint),
        evidence.score,
        unlike_conditions(profile, plan.spec, plan.host),
    )


def _cannot_set(name: str, problem: Problem) -> DoesNotFit:
    return DoesNotFit(f"{name} cannot be set here: {problem.cause}.", problem.remedy)


def _differences(profile: Profile, host: Host) -> list[str]:
    return shape_differences(profile.host.shape, describe_host(host).shape) if profile.host else []
