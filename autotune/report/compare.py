"""Trials, studies and profiles side by side, with only what differs."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console

from autotune.metrics import Metric, Place, metrics_in
from autotune.report.caveats import plain_files_notes
from autotune.report.compare_sides import Side, is_within_noise, lead_of, verdicts_gain
from autotune.report.compare_warnings import comparison_warnings
from autotune.report.conditions import unlike_conditions
from autotune.report.headline import asked_figures, headline_in
from autotune.report.parts import part_metrics, part_rows, parts_in
from autotune.report.percentiles import mark_legend, typical_run
from autotune.report.shared_json import side_json
from autotune.report.terminal import facts, say, table
from autotune.report.wording import (
    GAIN_LOWERED,
    UNSET,
    lower_is_better_text,
    metric_rows,
    short_runs_legend,
    shown,
    signed,
)

_MARKS = {True: " ~", False: "", None: " ?"}
_APART = (
    "A trial is one reading, and the confirmation ran at another time, so the host's drift is in "
    "its gain. Compare it with trial 0 too."
)


def _differing(sides: Sequence[Side]) -> list[str]:
    names = dict.fromkeys(name for side in sides for name in side.settings)
    return [name for name in names if len({shown(side.settings.get(name)) for side in sides}) > 1]


def _unlike_conditions(sides: Sequence[Side]) -> dict[str, list[str | None]]:
    return unlike_conditions([side.study.plan if side.study else None for side in sides])


def _part_metrics(sides: Sequence[Side]) -> list[Metric]:
    conditions = [side.study.plan.spec for side in sides if side.study]
    return part_metrics([typical_run(side.runs) for side in sides], conditions)


def _asked_figures(sides: Sequence[Side]) -> list[Metric]:
    return [metric for side in sides if side.study for metric in asked_figures(side.study.plan)]


def _figure_rows(sides: Sequence[Side]) -> Iterator[list[str]]:
    typical = [typical_run(side.runs) for side in sides]
    tested = {metric.label: metric for each in typical for metric in headline_in(each).figures}
    whole = metric_rows(typical, limited=_asked_figures(sides))
    for label, *cells in [*whole, *part_rows(typical, _part_metrics(sides))]:
        measured = [cell for cell, side in zip(cells, sides, strict=True) if side.runs]
        if set(measured) == {UNSET} or (len(set(measured)) == 1 and measured[1:]):
            continue
        if metric := tested.get(label):
            marks = [_MARKS[is_within_noise(sides[0], side, metric)] for side in sides]
            cells = [cell + mark for cell, mark in zip(cells, marks, strict=True)]
        yield [label, *cells]
    yield ["Runs", *(str(len(side.runs) or UNSET) for side in sides)]


def _side_by_side(lines: Sequence[Sequence[str]], room: int) -> list[list[int]]:
    """The columns of as many tables as it takes. Each has the names and the first side."""
    widths = [max(map(cell_len, column)) + 2 for column in zip(*lines, strict=True)]
    tables = [[0, 1, 2]]
    for column in range(3, len(widths)):
        if sum(widths[each] for each in (*tables[-1], column)) - 2 > room:
            tables.append([0, 1])
        tables[-1].append(column)
    return tables


def show_comparison(console: Console, sides: Sequence[Side]) -> None:
    names = _differing(sides)
    rows = [[name, *(shown(side.settings.get(name)) for side in sides)] for name in names]
    figures = list(_figure_rows(sides)) if any(side.runs for side in sides) else []
    leads = [lead_of(sides[0], side) for side in sides]
    if any(leads):
        texts = [signed(x["percent"]) + _MARKS[x["within_noise"]] if x else "" for x in leads]
        figures.append(["Gain", *texts])
    lines = [["", *(side.label for side in sides)], *rows, *figures]
    for number, columns in enumerate(_side_by_side(lines, console.width) if lines[1:] else ()):
        head, *body = ([line[column] for column in columns] for line in lines)
        result = table(["", *(f">{label}" for label in head[1:])], body)
        if rows:
            result.rows[len(rows) - 1].end_section = True
        if any(leads):
            result.rows[-1].style = "bold"
        if number:
            console.print()
        console.print(result)
    if not names:
        say(console, "Their settings are the same.")
    for line in _legend(sides, figures, leads):
        say(console, line)
    confirmed = {side.runs[0].role == "confirm" for side in sides if side.runs}
    if any(leads) and len(confirmed) > 1:
        say(console, _APART, "yellow")
    for side in sides:
        if failed := next((run for run in side.runs if not run.ok), None):
            say(console, f"{side.label}: {failed.reason or 'no result yet'}", "yellow")
    if engines := dict.fromkeys(side.study.plan.engine.name for side in sides if side.study):
        say(console, f"Engine: {', '.join(engines)}")
    for note in [*_plain_files_notes(sides), *comparison_warnings(sides)]:
        say(console, note, "yellow")
    _show_conditions(console, sides, any(leads))


def _plain_files_notes(sides: Sequence[Side]) -> list[str]:
    plans = {side.study.name: side.study.plan for side in sides if side.study}
    return [f"{name}: {note}" for name, plan in plans.items() for note in plain_files_notes(plan)]


def _legend(
    sides: Sequence[Side], figures: Sequence[Sequence[str]], leads: Sequence[dict[str, Any] | None]
) -> Iterator[str]:
    """Explains the table's marks, and a gain that its figures do not lead one to expect."""
    first, labels = sides[0], {row[0] for row in figures}
    metrics = metrics_in(Place.TABLES, _asked_figures(sides))
    metrics = [metric for metric in metrics if metric.label in labels]
    typical = [typical_run(side.runs) for side in sides]
    if parts := parts_in(typical):
        metrics += _part_metrics(sides)
    yield from mark_legend([*typical, *parts], metrics)
    if any(cell.endswith(" ~") for row in figures for cell in row):
        yield f"~ differs from {first.label} by no more than the noise between runs"
    if any(lead and lead["within_noise"] is None for lead in leads):
        yield "? may be noise: this study has repeated nothing yet"
    if not (first.study and any(leads)):
        return
    if first.study.plan.objective.sign < 0:
        yield lower_is_better_text(first.study.plan)
    verdict = first.study.verdict
    if any(run.role != "confirm" for side in sides for run in side.runs):
        yield from short_runs_legend(verdict)
    if verdict and verdict.gain_was_lowered and any(verdicts_gain(first, side) for side in sides):
        yield GAIN_LOWERED


def _show_conditions(console: Console, sides: Sequence[Side], scored: bool) -> None:
    unlike = _unlike_conditions(sides)
    if unlike:
        console.print()
        rows = [
            (label, f"{side.label}: {text}")
            for label, texts in unlike.items()
            for side, text in zip(sides, texts, strict=True)
            if text is not None
        ]
        facts(console, rows)
    if len({side.study.folder for side in sides if side.study}) < 2:
        return
    if scored:
        note = "Studies run at different times, and a host drifts. `autotune verify` takes turns."
        say(console, note, "yellow")
    elif unlike:
        say(console, "No gain is given between studies that measured different things.", "yellow")


def comparison_json(sides: Sequence[Side]) -> dict[str, Any]:
    def item(side: Side) -> dict[str, Any]:
        return {
            "label": side.label,
            "study": side.study and side.study.name,
            "engine": side.study and side.study.plan.engine.name,
            **side_json(side.settings, side.runs),
            "gain": lead_of(sides[0], side),
        }

    return {
        "items": list(map(item, sides)),
        "differences": {n: [side.settings.get(n) for side in sides] for n in _differing(sides)},
        "conditions": {label.lower(): row for label, row in _unlike_conditions(sides).items()},
        "notes": [*_plain_files_notes(sides), *comparison_warnings(sides)],
    }
