"""Trials, verdicts and profiles side by side, with only the knobs that differ."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from rich.console import Console

from autotune.knobs import Settings
from autotune.report.terminal import say, table
from autotune.report.wording import UNSET, metric_rows, shown, signed
from autotune.stats import percent
from autotune.study.metrics import combined
from autotune.study.runs import Run, noise_of
from autotune.study.stored import StoredStudy


@dataclass(frozen=True)
class Side:
    label: str
    settings: Settings
    study: StoredStudy | None = None
    runs: Sequence[Run] = ()


def _differing(sides: Sequence[Side]) -> list[str]:
    names = dict.fromkeys(name for side in sides for name in side.settings)
    return [name for name in names if len({shown(side.settings.get(name)) for side in sides}) > 1]


def _lead(first: Side, side: Side) -> dict[str, Any] | None:
    """Scores compare within one study only, where the load and the host were the same."""
    if side is first or not (
        first.study and side.study and first.study.folder == side.study.folder
    ):
        return None
    sign = side.study.plan.objective.sign
    ours, theirs = ([run.merit(sign) for run in each.runs if run.score] for each in (side, first))
    if not (ours and theirs):
        return None
    verdict, noise = side.study.verdict, noise_of(side.study.runs)
    gap = fmean(ours) - fmean(theirs)
    within = noise and abs(gap) <= noise.difference(ours, theirs).margin(0.025)
    if (
        verdict
        and verdict.gain
        and (first.runs, side.runs) == (verdict.baseline_runs, verdict.best_runs)
    ):
        within = verdict.gain.low <= 0 <= verdict.gain.high
    return {"percent": percent(gap), "within_noise": within}


def show_comparison(console: Console, sides: Sequence[Side]) -> None:
    names = _differing(sides)
    rows = [[name, *(shown(side.settings.get(name)) for side in sides)] for name in names]
    result = table(["", *(f">{side.label}" for side in sides)], rows)
    result.add_section()
    if any(side.runs for side in sides):
        for row in metric_rows([combined(side.runs) for side in sides]):
            result.add_row(*row)
        result.add_row("Runs", *(str(len(side.runs) or UNSET) for side in sides))
    leads = [_lead(sides[0], side) for side in sides]
    marks = {True: " ~", False: "", None: " ?"}
    if any(leads):
        texts = [signed(x["percent"]) + marks[x["within_noise"]] if x else "" for x in leads]
        result.add_row("Gain", *texts, style="bold")
    if result.row_count:
        console.print(result)
    if not names:
        say(console, "Their settings are the same.")
    if any(lead and lead["within_noise"] for lead in leads):
        say(console, "~ within the noise between two starts")
    if any(lead and lead["within_noise"] is None for lead in leads):
        say(console, "? may be noise: this study has repeated nothing yet")
    for side in sides:
        if failed := next((run for run in side.runs if not run.ok), None):
            say(console, f"{side.label}: {failed.reason}", "yellow")
    if engines := dict.fromkeys(side.study.plan.engine.name for side in sides if side.study):
        say(console, f"Engine: {', '.join(engines)}")


def comparison_json(sides: Sequence[Side]) -> dict[str, Any]:
    def item(side: Side) -> dict[str, Any]:
        metrics = combined(side.runs)
        return {
            "label": side.label,
            "study": side.study and side.study.name,
            "engine": side.study and side.study.plan.engine.name,
            "settings": side.settings,
            "metrics": metrics and asdict(metrics),
            "gain": _lead(sides[0], side),
        }

    differences = {name: [side.settings.get(name) for side in sides] for name in _differing(sides)}
    return {"items": list(map(item, sides)), "differences": differences}
