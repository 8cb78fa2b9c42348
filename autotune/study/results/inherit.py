"""Reads what a stored study or a profile has to hand on to a new study."""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from statistics import fmean
from typing import Any

from autotune.errors import BadInput
from autotune.files.profile import HostRecord, Profile
from autotune.host.knobs.kernel import KERNEL_NAMES, usual_name
from autotune.host.machine.describe import shape_differences
from autotune.knobs import Settings
from autotune.study.method.failures import mostly_failed
from autotune.study.method.verdict import verdict_of
from autotune.study.plan.inheritance import Inheritance, scale_of
from autotune.study.plan.verification import study_keys_of
from autotune.study.results.effects import KnobEffects, knob_effects
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.run import Run, key_of
from autotune.study.space.lessons import Lessons, Reading, Scale
from autotune.study.space.space import Space
from autotune.study.storage.store import Store

MOST_LEADERS = 3
MOST_READINGS = 100
# Of an effect and its error together. More shows only that the runs were too few.
IDLE_WITHIN = 0.06
_POOLS = ("server_cpus", "client_cpus")
_RESOLVED = ("model_version", "model_versions", "gpus")  # a profile has these, asked for or not


def inherit_study(study: StoredStudy, here: HostRecord) -> Inheritance:
    """Takes what the user asked of a study, and its lessons so far."""
    plan = study.plan
    if plan.verifies:
        raise BadInput(
            f"--from: {study.name} is a verification, which searched nothing.",
            f"Give the profile that it measured, {plan.verifies}.",
        )
    # An attached study's file says how to reach a server, and not how to start one.
    asked = {} if plan.attachment else _portable(deepcopy(plan.asked), plan.host, here)
    scale = scale_of(plan.spec, plan.space)
    lessons = lessons_of(study.store, plan.space, plan.objective.sign, scale)
    return Inheritance(study.name, "study", asked, lessons, plan.objective.name)


def inherit_profile(profile: Profile, name: str, here: HostRecord) -> Inheritance:
    """Takes a profile's conditions as a study file, and its settings as the only leader."""
    data = study_keys_of(profile)
    data.pop("seed", None)
    if evidence := profile.evidence:  # a study wrote it, and filled in what its user left open
        server = data.get("server", {})
        for key in _RESOLVED:
            server.pop(key, None)
        if server.get("max_rows") == (profile.load.batch_size or 1):
            del server["max_rows"]
        if not evidence.pool_chosen:
            data = {key: value for key, value in data.items() if key not in _POOLS}
    lessons = Lessons((profile.baseline | profile.settings,), scale_of(profile))
    return Inheritance(name, "profile", _portable(data, profile.host, here), lessons)


def _portable(data: dict[str, Any], there: HostRecord | None, here: HostRecord) -> dict[str, Any]:
    """Leaves out what belonged to the old study's name, or to its host."""
    data.pop("name", None)
    baseline = data.pop("baseline", {})
    baseline = {name: v for name, v in baseline.items() if usual_name(name) not in KERNEL_NAMES}
    if baseline:
        data["baseline"] = baseline
    if there and shape_differences(there.shape, here.shape):
        return {key: value for key, value in data.items() if key not in _POOLS}
    return data


def lessons_of(store: Store, space: Space, sign: int, scale: Scale) -> Lessons:
    """Sums a study up as its leaders, one reading for each of its settings, and its idle knobs."""
    alike: dict[object, list[Run]] = defaultdict(list)
    for run in store.runs:
        if run.finished and run.is_ordinary:
            alike[key_of(run.settings)].append(run)
    readings = [_reading(runs, sign) for runs in alike.values()][:MOST_READINGS]
    good = [reading for reading in readings if reading.merit is not None]
    ranked = [each.settings for each in sorted(good, key=lambda each: -(each.merit or 0))]
    if (verdict := verdict_of(store, space, sign)) and verdict.recommends:
        ranked.insert(0, verdict.best)
    # Leaders that differ only in the kernel's small knobs would all be the same trial.
    leaders: dict[object, Settings] = {}
    for settings in ranked:
        leaders.setdefault(space.identity(settings, space.other_knobs), settings)
    idle = [row.knob.name for row in knob_effects(store, space, sign) if _did_nothing(row)]
    return Lessons(
        leaders=tuple(leaders.values())[:MOST_LEADERS],
        then=scale,
        readings=tuple(readings),
        idle=tuple(idle),
        space=space,
    )


def _reading(runs: Sequence[Run], sign: int) -> Reading:
    """Merges the runs of the same settings."""
    merits = [run.merit(sign) for run in runs if run.state != "infeasible"]
    return Reading(runs[0].settings, None if mostly_failed(runs) else fmean(merits))


def _did_nothing(row: KnobEffects) -> bool:
    if row.clear or not (row.best and row.worst):
        return False
    ends = (row.best.estimate, row.worst.estimate)
    return all(abs(end.value) + end.error < IDLE_WITHIN for end in ends)
