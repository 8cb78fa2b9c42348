"""How a load test did against --slo, for the terminal, as JSON and as a summary."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autotune.files.study_file import Conditions
from autotune.load.drive.run import LoadResult
from autotune.measurement import Measurement
from autotune.metrics import METRICS
from autotune.report.bench import level_name, level_notes
from autotune.report.headline import headline_in
from autotune.report.parts import parts_in
from autotune.report.percentiles import mark_legend
from autotune.report.summary import Figures, Summary
from autotune.report.wording import figure_text, limits_text
from autotune.study.runs.limits import checks_of, describe


@dataclass(frozen=True)
class HeldLevel:
    """One level of a load test, and the limits that it broke."""

    level: Measurement
    faults: list[str]

    def __str__(self) -> str:
        return f"At {level_name(self.level)}, {'; '.join(self.faults)}."


def held_to_limits(result: LoadResult, conditions: Conditions) -> HeldLevel:
    checks = checks_of(conditions, result.measurement, result.slower_than)
    faults = [describe(check) for check in checks if check.broken]
    checked = {check.name for check in checks}
    faults += [
        f"{m.name} was not measured" for m in conditions.slo.limits() if m.name not in checked
    ]
    return HeldLevel(result.measurement, faults)


def kept_text(levels: Sequence[HeldLevel]) -> str | None:
    """Names the levels that kept every limit, if any did."""
    kept = [level_name(each.level) for each in levels if not each.faults]
    return f"Every limit was kept at {', '.join(kept)}." if kept else None


def limits_json(levels: Sequence[HeldLevel], *, was_cut_short: bool) -> dict[str, Any]:
    passed = bool(kept_text(levels)) and not was_cut_short
    return {"passed": passed, "broken": [each.faults for each in levels]}


def bench_summary(
    levels: Sequence[HeldLevel],
    conditions: Conditions,
    about: list[tuple[str, str]],
    failure: str | None,
) -> Summary:
    """Sums up a load test that has limits. A `failure` is what cut it short."""
    kept = None if failure else kept_text(levels)
    title = f"Passed: {kept[0].lower()}{kept[1:]}" if kept else "Failed: a limit was broken."
    broken = "\n".join(str(each) for each in levels if each.faults)
    rows = [("Limits", limits_text(conditions)), *about]
    if broken:
        rows.insert(0, ("Broken", broken))
    if failure:
        title = "Failed: the load test did not reach its end."
        rows.insert(0, ("Cause", failure))
    measured = [each.level for each in levels]
    notes = [f"At {level_name(level)}: {note}" for level in measured for note in level_notes(level)]
    return Summary(title, "good" if kept else "bad", rows, [_figures(measured, conditions)], notes)


def _figures(levels: Sequence[Measurement], conditions: Conditions) -> Figures:
    limited = [metric for slo in conditions.slos().values() for metric in slo.limits()]
    usual = headline_in(levels[0]).figures
    metrics = list(dict.fromkeys([*usual, *limited, METRICS["errors"]]))
    rows = [
        [label, *(figure_text(metric, each) for metric in metrics)]
        for level in levels
        for label, each in [(level_name(level), level), *level.parts.items()]
    ]
    legend = mark_legend([*levels, *parts_in(levels)], metrics)
    return Figures(["Load", *(f">{metric.label}" for metric in metrics)], rows, legend)
