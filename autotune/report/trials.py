"""A study's runs as a table, as CSV and as JSON."""

import csv
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, TextIO

from rich.console import Console
from rich.text import Text

from autotune.knobs import spell
from autotune.report.terminal import printable, say, table
from autotune.report.wording import UNSET, changes_text, metric_cells
from autotune.study.runs import Run
from autotune.study.stored import StoredStudy
from autotune.units import format_number


def show_trials(console: Console, study: StoredStudy, runs: Sequence[Run]) -> None:
    plan = study.plan
    say(console, f"{study.name}: {plan.objective.name}, {plan.engine.name} engine", "bold")

    def row(run: Run) -> list[str | Text]:
        details = Text(printable(changes_text(plan.space, run.settings)))
        if run.state == "infeasible" or not run.finished:
            details.append(printable(f"\n{run.state}: {run.reason or 'no result yet'}"), "yellow")
        elif not run.ok:
            details.append(" (stopped early)", "dim")
        score = format_number(run.score) if run.score else UNSET
        return [str(run.number), run.role, score, metric_cells(run.metrics)["p99 ms"], details]

    unit = "Score" if plan.objective.unit == "ms" else plan.objective.unit.capitalize()
    result = table([">#", "Role", f">{unit}", ">p99 ms", "Changes"], map(row, runs))
    for column in result.columns[:-1]:
        column.no_wrap = True
    console.print(result)


def trials_json(study: StoredStudy, runs: Sequence[Run]) -> dict[str, Any]:
    keys = ("number", "role", "host", "state", "reason", "score", "settings", "metrics")
    trials = [{key: fields[key] for key in keys} for fields in map(asdict, runs)]
    return {"study": study.name, "engine": study.plan.engine.name, "trials": trials}


def write_csv(file: TextIO, study: StoredStudy, runs: Sequence[Run]) -> None:
    knobs = [knob.name for knob in study.plan.space.knobs]
    figures = ["requests_per_s", "inferences_per_s", "p50_ms", "p99_ms", "errors", "cpu_s"]
    head = ["number", "role", "state", "reason", "score", *figures, "peak_memory_bytes", *knobs]
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, head))
    for run in runs:
        metrics = run.metrics
        latency, server = metrics and metrics.latency_ms, metrics and metrics.server
        row: list[object] = [run.number, run.role, run.state, run.reason, run.score]
        row += [metrics and metrics.requests_per_s, metrics and metrics.inferences_per_s]
        row += [latency and latency.p50, latency and latency.p99, metrics and metrics.errors]
        row += [server and server.cpu_s, server and server.peak_memory_bytes]
        writer.writerow(map(_cell, [*row, *map(run.settings.get, knobs)]))


def _cell(value: Any) -> str:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str):
        return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(value)
    return "" if value is None else spell(value)
