"""Builds a study's space from the built-in knobs and the user's `tune`, `space` and `baseline`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from autotune.errors import Problem, nearest_name
from autotune.files.document import Document, Key
from autotune.files.space_entry import SpaceEntry
from autotune.files.study_file import StudySpec
from autotune.host.knobs.kernel import usual_name
from autotune.host.knobs.kernel_state import KnobState
from autotune.knobs import AnyValue, Choice, IntRange, Knob, Value, is_batch_limit, normalise, spell
from autotune.study.space.space import Space

FRACTION_STEPS = 9


def build_space(
    spec: StudySpec,
    document: Document,
    kernel: Sequence[KnobState],
    others: Sequence[Knob],
    unavailable: Mapping[str, Problem] | None = None,
) -> tuple[Space, dict[str, Problem]]:
    """Gives the space, and why each wanted knob that is left out cannot be tuned.

    The `unavailable` are among the `others`, and cannot be set here.
    """
    spec = spec.model_copy(update={"space": {usual_name(n): e for n, e in spec.space.items()}})
    states = {state.name: state for state in kernel}
    known = {knob.name: knob for knob in (*others, *(state.knob() for state in kernel))}
    for section, names in (("space", spec.space), ("baseline", spec.baseline)):
        for name in names:
            if name not in known:
                raise document.error((section, name), "unknown knob", _remedy(name, known, spec))

    for name in known.keys() & {known[named].instead_of for named in spec.space}:
        known[name] = replace(known[name], named_only=True)
    knobs, untunable = [], {}
    switches = {knob.when[0] for knob in known.values() if knob.when}  # which others need
    for name, knob in known.items():
        entry, state = spec.space.get(name), states.get(name)
        if knob.named_only and not entry and name not in (*spec.baseline, *switches):
            continue
        wanted = bool(entry) or (knob.group in spec.tune and not knob.named_only)
        if entry:
            knob = replace(knob, search=_search_of(knob, entry, document))
        problem = state.problem if state else (unavailable or {}).get(name)
        if problem and wanted:
            untunable[name] = problem
        is_mentioned = bool(entry) or name in spec.baseline
        if knob.optional and not is_mentioned and (problem or not wanted):
            continue
        if state and state.value is None:
            continue
        knob = replace(knob, default=_baseline_of(knob, spec, document, on_host=bool(state)))
        if not wanted or name in untunable or knob.search == Choice(()):
            knob = replace(knob, search=Choice((knob.default,)))
        knobs.append(knob)

    knobs = _follow_the_baseline(knobs, known, spec)
    space = Space(tuple(knobs), normalise({}, knobs))
    _refuse_idle_entries(space, spec, document)
    return space, untunable


def as_begun(space: Space, stored: Space, named: set[str]) -> Space:
    """Keeps a resumed study to its own knobs, and to the way in which it measures each."""
    earlier = {knob.name: knob for knob in stored.knobs}
    knobs = []
    for knob in space.knobs:
        was = earlier.get(knob.name)
        if knob.optional and knob.name not in named:
            if not was:
                continue
            if was.named_only:  # it is there for the user's `baseline` alone
                knob = replace(knob, search=was.search)
        knobs.append(replace(knob, live=bool(was and was.live)))
    return Space(tuple(knobs), normalise({}, knobs))


def _follow_the_baseline(knobs: list[Knob], known: dict[str, Knob], spec: StudySpec) -> list[Knob]:
    """Moves the defaults and ranges that hang on a value which the user's `baseline` changed."""
    by_name = {knob.name: knob for knob in knobs}
    for knob in knobs:
        name = knob.name
        if knob.default_of in by_name and name not in spec.baseline:
            default = by_name[str(knob.default_of)].default
            is_fixed = knob.search == Choice((knob.default,)) and name not in spec.space
            search = Choice((default,)) if is_fixed else knob.search
            by_name[name] = replace(knob, default=default, search=search)
        if not (knob.never_lowered and int(knob.default) > int(known[name].default)):
            continue
        low, search = int(knob.default), knob.search
        if isinstance(search, IntRange) and search.high > low:
            search = replace(search, low=low)
        else:
            search = Choice((low,))
        by_name[name] = replace(knob, search=search)
        # Where the knob does not apply, the server is back at its own, lower value.
        if knob.when and knob.when[0] not in spec.space:
            parent, value = knob.when
            by_name[parent] = replace(by_name[parent], search=Choice((value,)))
    return list(by_name.values())


def _remedy(name: str, known: dict[str, Knob], spec: StudySpec) -> str:
    placeholder = f" A knob of your own needs {{{name}}} in server.command or server.env."
    return nearest_name(name, known) + (placeholder if spec.server.command else "")


def _parse(knob: Knob, value: Value, document: Document, key: Key) -> Value:
    try:
        return knob.accepts.parse(value)
    except ValueError as error:
        rows = "A batch limit below the largest request, or --max-rows, would refuse it."
        raise document.error(key, str(error), rows if is_batch_limit(knob.name) else "") from None


def _search_of(knob: Knob, entry: SpaceEntry, document: Document) -> IntRange | Choice:
    key = ("space", knob.name)
    if entry.low is None or entry.high is None:
        values = (_parse(knob, value, document, (*key, n)) for n, value in enumerate(entry.values))
        return Choice(tuple(dict.fromkeys(values)))
    if entry.step:
        return Choice(tuple(_parse(knob, value, document, key) for value in entry.stepped()))
    low, high = entry.low, entry.high
    whole = isinstance(low, int) and isinstance(high, int)
    if whole or not isinstance(knob.accepts, AnyValue):
        if is_batch_limit(knob.name) and isinstance(knob.accepts, IntRange):
            low = max(low, min(high, knob.accepts.low))  # the load's rows bound it from below
        if isinstance(knob.accepts, IntRange):  # a range from 0 would hold what lies between
            knob = replace(knob, accepts=replace(knob.accepts, or_zero=False))
        for end in (low, high):
            _parse(knob, end, document, key)
        if isinstance(knob.accepts, Choice):
            inside = [v for v in knob.accepts.values if not isinstance(v, str) and low <= v <= high]
            return Choice(tuple(inside))
        return IntRange(int(low), int(high), entry.log)
    steps = (np.geomspace if entry.log and low > 0 else np.linspace)(low, high, FRACTION_STEPS)
    fractions = (_parse(knob, float(f"{step:.4g}"), document, key) for step in steps)
    return Choice(tuple(dict.fromkeys(fractions)))


def _baseline_of(knob: Knob, spec: StudySpec, document: Document, on_host: bool) -> Value:
    key = ("baseline", knob.name)
    if knob.name in spec.baseline:
        value = _parse(knob, spec.baseline[knob.name], document, key)
        if on_host and value != knob.default:
            raise document.error(
                key,
                f"the host has {spell(knob.default)}, and its own values are the baseline",
                "Leave this line out, or set the value first with `autotune apply`.",
            )
        return value
    if not isinstance(knob.accepts, AnyValue):
        return knob.default
    if isinstance(knob.search, Choice) and len(knob.search.values) == 1:
        return knob.search.values[0]
    raise document.error(
        ("space", knob.name) if knob.name in spec.space else ("server", "command"),
        f"{{{knob.name}}} has no baseline" if spec.server.command else "has no baseline",
        f"Give the value that runs today, as `baseline: {{{knob.name}: VALUE}}`.",
    )


def _refuse_idle_entries(space: Space, spec: StudySpec, document: Document) -> None:
    """Refuses a line that could never take effect, since it must be a mistake."""
    for knob in space.knobs:
        if knob.when is None:
            continue
        parent, value = knob.when
        remedy = f"Add `{parent}: {spell(value)}` beside it."
        cause = f"applies only while {parent} is {spell(value)}"
        if knob.name in spec.baseline and knob.name not in space.baseline:
            raise document.error(("baseline", knob.name), cause, remedy)
        if knob.name in spec.space and value not in space.values[parent]:
            raise document.error(("space", knob.name), cause, remedy)
