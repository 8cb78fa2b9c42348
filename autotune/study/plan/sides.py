"""Sets up the two sides of a gate under one load, and plans it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from autotune.errors import AutotuneError, BadInput, Problem
from autotune.files.document import Document
from autotune.files.profile import Profile
from autotune.files.server_section import LLM_PROTOCOLS
from autotune.files.study_file import Conditions, StudySpec
from autotune.host.undo.applied import read_applied
from autotune.knobs import Settings
from autotune.study.mode import mode_of
from autotune.study.plan.differences import (
    describe_side,
    differences_of,
    has_same_files,
    sameness_warnings,
)
from autotune.study.plan.gate import Gate, Side
from autotune.study.plan.plan import Plan
from autotune.study.plan.setup import Setup
from autotune.study.plan.verification import plan_for

BASELINES_PLAN = "the baseline's plan"  # a decision; the study's own plan is the candidate's
_EACH_SIDES_OWN = ("baseline", "start_timeout")
_SHARED = [key for key in Conditions.model_fields if key not in _EACH_SIDES_OWN]


@dataclass(frozen=True)
class Contender:
    """One side of a gate, ready to be started."""

    label: str
    profile: Profile
    setup: Setup


@dataclass(frozen=True)
class Sides:
    """Both sides of a gate, and its rule."""

    baseline: Contender
    candidate: Contender
    max_drop: float
    answers_must_agree: bool  # even where the models differ
    names_old_model: bool  # by a flag, so it need not be the one that the profile was measured on

    def plans(self, problems: list[Problem]) -> tuple[Plan, Plan]:
        """Plans the baseline and the candidate. The candidate's plan holds the `Gate`."""
        old, new = self.baseline, self.candidate
        with about_the_baseline(old.label):
            before = plan_for(old.setup, old.profile, old.label, [])
        after = plan_for(new.setup, new.profile, new.label, problems)
        self.refuse_unlike_requests()
        baseline = Side(old.label, _settings(old, before, new.profile), describe_side(before))
        candidate = Side(new.label, _settings(new, after, old.profile), describe_side(after))
        differences = differences_of(before, baseline.settings, after, candidate.settings)
        warnings = [
            *self._changed_baseline(before, after),
            *self._unlike_conditions(),
            *sameness_warnings(before, after, differences),
        ]
        gate = Gate(
            baseline,
            candidate,
            self.max_drop,
            compares_answers=self.answers_must_agree or _answer_alike(before, after),
            differences=differences,
            warnings=tuple(warnings),
        )
        space = replace(after.space, baseline=baseline.settings)
        return before, replace(after, gate=gate, space=space, recorded=None)

    def refuse_unlike_requests(self) -> None:
        """Refuses generated requests that differ between the sides, as soon as both are known."""
        old, new = _generated_inputs(self.baseline.setup), _generated_inputs(self.candidate.setup)
        if old is None or new is None:
            return
        for name in sorted(old.keys() | new.keys()):
            if old.get(name) != new.get(name):
                raise BadInput(
                    f"The two models take different inputs, so no one load fits both: {name} is "
                    f"{old.get(name, 'absent')} in the baseline and {new.get(name, 'absent')} in "
                    "the candidate.",
                    "Give requests that both take with --input-data or --shape, or hold the "
                    "candidate to a limit with `autotune bench --slo`.",
                )

    def _changed_baseline(self, before: Plan, after: Plan) -> list[str]:
        """Warns of a baseline that is no longer what was measured, or refuses one that is lost."""
        old, new = self.baseline, self.candidate
        change = before.recorded.model_change if before.recorded else ""
        if not change or self.names_old_model:
            return []
        changed = f"The model of {old.label} has changed since it was measured ({change})"
        # One profile on two builds of a server asks nothing about the model.
        is_about_builds = old.profile.evidence == new.profile.evidence and (
            before.engine != after.engine or before.spec.server.image != after.spec.server.image
        )
        if has_same_files(before, after) and not is_about_builds:
            raise BadInput(
                f"{changed}, and both sides would load the same files.",
                f"Keep a copy of the old model, and name it in {old.label} or with "
                f"--against-model. To compare only settings, take `evidence` out of {old.label}.",
            )
        return [f"{changed}. The baseline is what is there now."]

    def _unlike_conditions(self) -> list[str]:
        old, new = self.baseline, self.candidate
        theirs, ours = old.profile.plain(), new.profile.plain()
        unlike = [k for k in _SHARED if k != "seed" and k in theirs and theirs[k] != ours.get(k)]
        if not unlike:
            return []
        return [
            f"The profiles differ in {', '.join(unlike)}. Both sides run under what {new.label} "
            "and the flags give, so that difference is not measured."
        ]


@contextmanager
def about_the_baseline(label: str) -> Iterator[None]:
    """Says of an error that it is the baseline's, as its words could be about either side."""
    try:
        yield
    except AutotuneError as error:
        error.message = f"The baseline, {label}: {error.message}"
        for flag in ("--server-binary", "--model-version", "--image", "--python"):
            twin = "--against-" + flag.rpartition("-")[2]
            error.remedy = error.remedy.replace(flag, twin)
        raise


def with_a_load(candidate: Profile, baseline: Profile) -> Profile:
    """Gives a candidate that describes no load the baseline's conditions, where it has none."""
    if candidate.load.plain():
        return candidate
    own = candidate.plain()
    taken = {key: getattr(baseline, key) for key in (*_SHARED, "host") if key not in own}
    return candidate.model_copy(update=taken)


def put_under_load_of(candidate: Setup, document: Document) -> None:
    """Writes the candidate's load, objective, limits, CPUs and seed over the baseline's."""
    settled = candidate.spec.plain()
    for key in _SHARED:
        document.data.pop(key, None)
    document.data |= {key: settled[key] for key in _SHARED if key in settled}
    server = document.check(StudySpec).server
    if mode_of(server) is not type(candidate.mode):
        raise BadInput(
            "Work reaches it in another way than the candidate, so no one load fits both.",
            "Compare two servers, two runtimes, two functions or two jobs.",
        )


def refuse_unlike_replies(baseline: Setup, candidate: Setup) -> None:
    if len({side.server.target.protocol in LLM_PROTOCOLS for side in (baseline, candidate)}) > 1:
        raise BadInput(
            "Only one side is a language model's server, so no one load fits both.",
            "Give both profiles the same server.protocol.",
        )


def _settings(side: Contender, plan: Plan, other: Profile) -> Settings:
    """Gives a side's settings, without what it would inherit from the other's being applied."""
    applied = read_applied(side.setup.host)
    others = other.settings.keys() - side.profile.settings.keys()
    originals = applied.originals if applied else {}
    return plan.space.origin | {name: originals[name] for name in others if name in originals}


def _answer_alike(before: Plan, after: Plan) -> bool:
    """Says whether both sides are known to load one model, and to be asked in one way."""
    old, new = before.spec.server, after.spec.server
    if not (old.model and new.model):
        return False  # a command or a function may choose its model in any way
    if (old.kind, old.protocol, old.signature) != (new.kind, new.protocol, new.signature):
        return False
    if old.model.startswith("demo:"):
        return old.model == new.model
    return bool(before.files.marks) and has_same_files(before, after)


def _generated_inputs(setup: Setup) -> dict[str, str] | None:
    """Words each input that is generated. It gives None until the model has described them."""
    load, traffic = setup.spec.load, setup.mode.traffic
    if traffic is None:
        return None
    loads = [load.of_part(part) for part in load.mix] or [load]
    names = [f" of the part {part.name}" for part in load.mix] or [""]
    inputs = {}
    for whose, own, part in zip(names, loads, traffic.each_part, strict=True):
        if own.input_file or not part.signature:
            continue
        for spec in part.signature.inputs:
            if spec.name in own.shape:
                inputs[spec.name + whose] = spec.dtype
            elif not spec.optional:
                inputs[spec.name + whose] = f"{spec.dtype} {list(spec.shape or ())}"
    return inputs
