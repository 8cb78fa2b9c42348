"""Warns of what a comparison's table does not show: another model, and disturbed runs."""

from collections.abc import Iterator, Sequence

from autotune.files.profile import Evidence
from autotune.report.compare_sides import Side
from autotune.report.disturbed import disturbed_text
from autotune.servers.file_marks import FileMarks
from autotune.study.objective import objective_named
from autotune.study.plan.recorded import model_change
from autotune.units import format_number


def comparison_warnings(sides: Sequence[Side]) -> list[str]:
    warnings = [*_other_models(sides), *_sides_of_gates(sides)]
    has_other_models = bool(warnings)
    for side in sides:
        warnings += [f"{side.label}: {caveat}" for caveat in side.caveats]
        if has_other_models and (recorded := _recorded_text(side)):
            warnings.append(f"{side.label}: {recorded}")
        if disturbed := disturbed_text(side.runs):
            warnings.append(f"{side.label}: {disturbed}")
    return warnings


def _model_of(side: Side) -> Evidence | None:
    """Gives the marks of the model that a side was measured on, if they are known."""
    if not side.study:
        return side.profile.evidence if side.profile else None
    plan = side.study.plan
    if plan.gate:
        return None  # it has two
    # A command's fingerprint is that of its words, and says nothing of its model.
    fingerprint = plan.fingerprints.get("model") if plan.spec.server.model else None
    return Evidence.model_construct(files=plan.files.marks, model_fingerprint=fingerprint)


def _other_models(sides: Sequence[Side]) -> Iterator[str]:
    first = _model_of(sides[0])
    for side in sides[1:]:
        if not (first and (own := _model_of(side))):
            continue
        # Unless both have marks of their files, only the fingerprints can be compared.
        measured = first if own.files else first.model_copy(update={"files": {}})
        if change := model_change(measured, FileMarks(own.files), own.model_fingerprint):
            yield (
                f"{side.label} was measured on another model than {sides[0].label} ({change}), "
                "so its settings alone do not explain a difference. `autotune verify --against` "
                "compares two models."
            )


def _sides_of_gates(sides: Sequence[Side]) -> Iterator[str]:
    gates = {side.study.name: side.study.plan.gate for side in sides if side.study}
    for name, gate in gates.items():
        if gate and gate.differences:
            differences = ", ".join(each.what for each in gate.differences)
            yield f"{name} is a gate, whose sides differ in {differences}."


def _recorded_text(side: Side) -> str | None:
    profile = side.profile
    if not (profile and profile.objective and profile.evidence and profile.evidence.score):
        return None
    unit = objective_named(profile.objective).unit
    return f"It recorded {format_number(profile.evidence.score)} {unit}."
