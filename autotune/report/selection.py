"""Which of a study's runs to list, and in what order."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

from autotune.errors import BadInput, nearest_name
from autotune.knobs import Knob, Value, spell
from autotune.metrics import Metric, Place, metrics_in
from autotune.report.wording import short_name
from autotune.study.method.sweep import every_start
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.run import TRIAL_ROLES, Role, Run, State
from autotune.study.space.space import is_number
from autotune.units import (
    format_number,
    parse_bool,
    parse_number,
)

_CONDITION = re.compile(r"\s*([^=!<>]+?)\s*(==|!=|<=|>=|=|<|>)\s*(.*?)\s*", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Column:
    """Something that a run can be sorted by, filtered on or shown with."""

    header: str
    of: Callable[[Run], Value | None]
    text: Callable[[Any], str] = spell
    parse: Callable[[str], float] | None = None  # None unless it is always a number
    highest_first: bool = False
    knob: Knob | None = None
    metric: Metric | None = None


def _column_for(metric: Metric) -> Column:
    return Column(
        metric.short_label or metric.label,
        lambda run: metric.of(run.metrics),
        metric.unit.show,
        metric.unit.parse,
        highest_first=metric.higher_is_better,
        metric=metric,
    )


def figures_of(study: StoredStudy) -> dict[str, Column]:
    objective = study.plan.objective
    return {
        "number": Column("#", lambda run: run.number, parse=parse_number),
        "role": Column("Role", lambda run: run.role),
        "state": Column("State", lambda run: run.state),
        "host": Column("Host", lambda run: run.host),
        "score": Column(
            objective.heading,
            lambda r: r.score,
            format_number,
            parse_number,
            objective.sign > 0,
            metric=objective.metric,
        ),
        **{metric.name: _column_for(metric) for metric in metrics_in(Place.TRIALS)},
    }


def fields_of(study: StoredStudy) -> dict[str, Column]:
    """A knob answers to its short name as well, and its whole name comes before any of ours."""

    def field(knob: Knob) -> Column:
        return Column(short_name(knob.name), lambda run: run.settings.get(knob.name), knob=knob)

    whole = {knob.name: field(knob) for knob in study.plan.space.knobs}
    return {short_name(name): each for name, each in whole.items()} | figures_of(study) | whole


def find_field(fields: dict[str, Column], name: str, flag: str) -> Column:
    if field := fields.get(name.strip()) or fields.get(name.strip().lower()):
        return field
    raise BadInput(f"{flag}: there is no knob or figure {name}.", nearest_name(name, fields))


def split_words(given: Iterable[str]) -> list[str]:
    """A flag may be repeated, or hold several words with commas between."""
    return [word.strip() for text in given for word in text.split(",") if word.strip()]


@dataclass(frozen=True)
class Query:
    every_role: bool = False
    states: Sequence[str] = ()
    roles: Sequence[str] = ()
    where: Sequence[str] = ()
    sort: str | None = None
    reverse: bool = False
    top: int | None = None


def select(study: StoredStudy, query: Query) -> list[Run]:
    fields = fields_of(study)
    states = _among(query.states, get_args(State), "state")
    roles = _among(query.roles, get_args(Role), "role") or (
        get_args(Role) if query.every_role or study.plan.gate else TRIAL_ROLES
    )
    tests = [_test(fields, condition) for condition in query.where]
    runs = [
        run
        for run in every_start(study.store)
        if run.role in roles and run.state in (states or [run.state])
        if all(test(run) for test in tests)
    ]
    field = find_field(fields, query.sort, "--sort") if query.sort else None
    if (field and field is fields["score"] and not field.knob) or (query.top and not field):
        # The hosts' speeds are evened out, and no run that broke a limit leads one that kept them.
        sign = study.plan.objective.sign
        scored = [run for run in runs if run.score]
        scored.sort(key=lambda r: (r.state == "infeasible", -r.merit(sign)), reverse=query.reverse)
        runs = [*scored, *(run for run in runs if not run.score)]
    elif field:
        runs = _sorted(runs, field, query.reverse)
    elif query.reverse:
        runs.reverse()
    return runs[: query.top]


def _among(given: Sequence[str], valid: Sequence[str], what: str) -> list[str]:
    words = [re.sub("[ -]", "_", word.lower()) for word in split_words(given)]
    for word in words:
        if word not in valid:
            raise BadInput(f"--{what}: there is no {what} {word}.", nearest_name(word, valid))
    return words


def _sorted(runs: Sequence[Run], field: Column, reverse: bool) -> list[Run]:
    """Runs that lack the figure come last, whichever way it goes."""
    having = [(value, run) for run in runs if (value := field.of(run)) is not None]
    having.sort(
        key=lambda pair: (isinstance(pair[0], str), pair[0]), reverse=field.highest_first != reverse
    )
    return [*(run for _, run in having), *(run for run in runs if field.of(run) is None)]


def _test(fields: dict[str, Column], condition: str) -> Callable[[Run], bool]:
    if not (match := _CONDITION.fullmatch(condition)):
        raise BadInput(
            f"--where: cannot read {condition!r}.", "Write it like workers=4, or 'p99<20ms'."
        )
    name, relation, text = match.groups()
    if relation == "==":  # the second sign may be the start of the value
        return _equality(find_field(fields, name, "--where"), condition, (text, f"={text}"), True)
    field = find_field(fields, name, "--where")
    if relation not in _ORDERS:
        return _equality(field, condition, (text,), relation == "=")
    bound = _number(field, condition, text)

    def test(run: Run) -> bool:
        value = field.of(run)
        return value is not None and is_number(value) and _ORDERS[relation](float(value), bound)

    return test


def _number(field: Column, condition: str, text: str) -> float:
    try:
        return (field.parse or parse_number)(text)
    except ValueError as error:
        raise BadInput(f"--where {condition}: {error}.", "Compare it with a number.") from None


def _equality(
    field: Column, condition: str, texts: Sequence[str], wanted: bool
) -> Callable[[Run], bool]:
    bound = _number(field, condition, texts[0]) if field.parse else None

    def equal(value: Value | None, text: str) -> bool:
        with suppress(ValueError):
            if isinstance(value, bool):
                return value == parse_bool(text)
            if isinstance(value, int | float):
                return value == (parse_number(text) if bound is None else bound)
        return isinstance(value, str) and value.lower() == text.lower()

    return lambda run: any(equal(field.of(run), text) for text in texts) == wanted
