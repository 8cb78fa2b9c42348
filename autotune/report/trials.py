"""A study's runs as a table, as CSV and as JSON."""

import csv
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, TextIO

from rich.console import Console

from autotune.knobs import spell
from autotune.metrics import METRICS, P99
from autotune.report.caveats import plain_files_notes
from autotune.report.headline import FOR_LLM
from autotune.report.lines import Row, print_rows
from autotune.report.percentiles import mark_legend, mark_of
from autotune.report.selection import Column, figures_of
from autotune.report.terminal import footnotes, printable, say
from autotune.report.wording import ROLES, UNSET, change_words, short_names_legend, switch_words
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.run import TRIAL_ROLES, Run

_STATES = {
    "infeasible": "infeasible: the run failed, gave wrong answers or broke a limit.",
    "stopped_early": "stopped early: it was too far behind the best to be worth finishing.",
    "voided": "voided: something outside disturbed the run, so it does not count.",
}


def show_trials(
    console: Console, study: StoredStudy, runs: Sequence[Run], more: Sequence[Column] = ()
) -> None:
    """Prints a line for each run, with `more` columns beside the usual ones."""
    plan, figures = study.plan, figures_of(study)
    say(console, f"{study.name}: {plan.objective.name}, {plan.engine.name} engine", "bold")
    if not runs:
        say(console, "No trial matches." if study.runs else "No trial has begun.")
        return
    host = ["host"] if _several_hosts(study) else []
    beside = [P99]
    if plan.streamed:
        beside = [metric for metric in FOR_LLM.figures if metric is not plan.objective.metric]
    names = ["number", "role", *host, "score", *(metric.name for metric in beside)]
    columns = list({f.header: f for f in (*map(figures.__getitem__, names), *more)}.values())
    apart = {field.knob.name for field in columns if field.knob}

    def row(run: Run) -> Row:
        words = [run.arm] if plan.gate else change_words(plan.space, run.settings, apart)
        paragraphs = [(words + switch_words(run), "")]
        if run.state == "stopped_early":
            paragraphs[0][0].append("(stopped early)")
        elif not run.ok:
            paragraphs.append((f"{run.state}: {run.reason or 'no result yet'}".split(), "yellow"))
        return Row([_figure(field, run) for field in columns], paragraphs)

    headers = [(">" if field.parse or field.knob else "") + field.header for field in columns]
    last = "Side" if plan.gate else "Other changes" if apart else "Changes"
    print_rows(console, [*headers, last], list(map(row, runs)))
    footnotes(console, _legend(study, runs, columns))


def _figure(column: Column, run: Run) -> str:
    if (value := column.of(run)) is None:
        return UNSET
    return column.text(value) + (mark_of(column.metric, run.metrics) if column.metric else "")


def _legend(study: StoredStudy, runs: Sequence[Run], columns: Sequence[Column]) -> list[str]:
    """Explains the table's marks and words. Roles and states keep the names that filters take."""
    metrics = [column.metric for column in columns if column.metric]
    roles = dict.fromkeys(run.role for run in runs if run.role not in TRIAL_ROLES)
    states = dict.fromkeys(run.state for run in runs if run.state in _STATES)
    return [
        *mark_legend((run.metrics for run in runs), metrics),
        *(f"{role}: {ROLES[role]}." for role in roles),
        *(_STATES[state] for state in states),
        *([] if study.plan.gate else short_names_legend(study.plan.space, runs)),
        *plain_files_notes(study.plan),
    ]


def _several_hosts(study: StoredStudy) -> bool:
    return len({run.host for run in study.runs}) > 1


def trials_json(study: StoredStudy, runs: Sequence[Run]) -> dict[str, Any]:
    keys = ("number", "role", "host", "state", "reason", "score", "settings", "metrics")
    trials = [
        {key: fields[key] for key in keys}
        | {"blocks": _blocks_json(run)}
        | ({"side": run.arm} if study.plan.gate else {})
        for run, fields in zip(runs, map(asdict, runs), strict=True)
    ]
    about = {"study": study.name, "engine": study.plan.engine.name}
    return about | {"trials": trials, "notes": plain_files_notes(study.plan)}


def _blocks_json(run: Run) -> list[dict[str, Any]] | None:
    """Gives each block that a switched run measured."""
    if not run.switching:
        return None
    blocks = zip(run.switching.blocks, run.block_scores, strict=False)
    return [{"settings": settings, "score": score} for settings, score in blocks]


def write_csv(file: TextIO, study: StoredStudy, runs: Sequence[Run]) -> None:
    """Writes a row for each run: what it was, its figures, and every knob's value."""
    knobs = [knob.name for knob in study.plan.space.knobs]
    metrics = [metric for metric in METRICS.values() if metric.csv]
    if not study.plan.streamed:
        metrics = [metric for metric in metrics if not metric.is_for_llm]
    first = ["number", "role", "state", "reason", "score"]
    last = ["host"] if _several_hosts(study) else []
    writer = csv.writer(file, lineterminator="\n")
    side = ["side"] if study.plan.gate else []
    writer.writerow(map(_cell, [*first, *(metric.csv for metric in metrics), *knobs, *last, *side]))
    for run in runs:
        row = [getattr(run, name) for name in first]
        row += [metric.of(run.metrics) for metric in metrics]
        row += [run.settings.get(name) for name in knobs]
        row += [getattr(run, name) for name in last]
        row += [run.arm] if side else []
        writer.writerow(map(_cell, row))


def _cell(value: Any) -> str:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str):
        return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(value)
    return "" if value is None else spell(value)
