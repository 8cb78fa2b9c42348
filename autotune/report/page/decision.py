"""What the approver reads first: the verdict, the changes with their commands, and the effects."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autotune.files.profile import Gain
from autotune.knobs import CHUNK_SIZE, IN_FLIGHT, spell
from autotune.metrics import METRICS, Place, metrics_in
from autotune.report.caveats import caveats_of, notes_of
from autotune.report.commands import command_on
from autotune.report.effects import (
    EffectLine,
    ValueEffect,
    against_the_verdict,
    effect_lines,
    legend_of,
)
from autotune.report.headline import asked_figures
from autotune.report.page import words
from autotune.report.parts import parts_table
from autotune.report.percentiles import mark_legend, typical_run
from autotune.report.settle import settlement_of
from autotune.report.verdict import changes_of, headline, verdict_facts
from autotune.report.wording import (
    GAIN_LOWERED,
    UNSET,
    goal_text,
    lower_is_better_text,
    metric_rows,
    shown,
    signed,
)
from autotune.stats import log_ratio
from autotune.study.results.effects import KnobEffects
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.run import Run
from autotune.units import counted

_TONES = {"gain": "good", "meets_limits": "good", "infeasible": "bad", "worse": "bad"}
_CHANGE_ROWS = ("Changes", "Tried")
_PARTS = {
    "host": "kernel",
    "process": "server's processes",
    "placement": "use of CPUs and memory",
    "server": "server",
}


@dataclass(frozen=True)
class Ruler:
    """Places gains along a line that holds them all and zero. Gains are logarithms here."""

    ends: Sequence[float]

    def __call__(self, gain: float) -> float:
        """In percent of the line's length."""
        low, high = min([0, *self.ends]), max([0, *self.ends])
        return round(4 + 92 * (gain - low) / (high - low), 2) if high > low else 50


def verdict_section(study: StoredStudy) -> dict[str, Any]:
    plan, verdict = study.plan, study.verdict
    kind, gain = verdict.kind if verdict else None, verdict.gain if verdict else None
    sides = [typical_run(runs) for runs in _sides(study)]
    limited = asked_figures(plan)
    hints = {METRICS[name].label: hint for name, hint in words.METRIC_HINTS.items()}
    tiles = [
        {"label": label, "hint": hints.get(label), "figures": list(map(_tile_figure, figures))}
        for label, *figures in metric_rows(sides, Place.PAGE, limited)
        if set(figures) != {UNSET}
    ]
    marks = mark_legend(sides, metrics_in(Place.PAGE, limited))
    best = "highest" if plan.objective.sign > 0 else "lowest"
    facts = [("Goal", f"the {best} {goal_text(plan)}"), *verdict_facts(study)]
    caveats = caveats_of(study)
    own_places = {*_CHANGE_ROWS, "To settle it", *(label for label, _ in caveats)}
    doubt = verdict.doubt if verdict else None
    meaning = words.INCONCLUSIVE if doubt else words.MEANINGS[kind]
    if kind == "gain" and study.switched_pairs:
        meaning = words.SWITCHED_GAIN
    return {
        "tone": _TONES.get(kind, "unsure") if kind and not doubt else "unsure",
        "title": headline(study, with_gain=False)[0].rstrip("."),
        "meaning": words.NEVER_SERVED if study.never_served else meaning,
        "gain": gain and _interval(gain),
        "gain_leads": kind in ("gain", "worse"),
        "gain_note": gain and plan.objective.sign < 0 and lower_is_better_text(plan),
        "tiles": tiles,
        "parts": parts_table(dict(zip(("baseline", "new"), sides, strict=False)), plan.spec),
        "tile_notes": [*_tile_notes(study, len(sides)), *marks],
        "change": next((row for row in facts if row[0] in _CHANGE_ROWS), None),
        "caveats": caveats,
        "settlement": doubt and settlement_of(study, doubt),
        "facts": [
            (words.LABELS.get(label, label), text)
            for label, text in facts
            if label not in own_places
        ],
        "notes": notes_of(study),
    }


def _sides(study: StoredStudy) -> list[Sequence[Run]]:
    """Gives the baseline's runs, and those of the settings that the verdict is about, if any."""
    if not (verdict := study.verdict):
        return [study.runs_of(study.plan.space.baseline)]
    if verdict.recommends:
        return [verdict.baseline_runs, verdict.best_runs]
    if verdict.kind == "worse" and verdict.paired:
        return [verdict.baseline_runs, verdict.paired.candidate]
    return [verdict.baseline_runs]


def _tile_figure(cell: str) -> str:
    return "no result" if cell == UNSET else cell


def _tile_notes(study: StoredStudy, sides: int) -> list[str]:
    if sides == 1:
        return []
    note = "Baseline → new, over all the pairs."
    if study.verdict and study.verdict.gain_was_lowered:
        note += f" {GAIN_LOWERED}"
    elif study.verdict and study.verdict.gain:
        note += " The gain is worked out pair by pair, so it can differ a little from these."
    return [note]


def _interval(gain: Gain) -> dict[str, Any]:
    logs = {name: log_ratio(value) for name, value in gain}
    place = Ruler(list(logs.values()))
    return {
        "text": {name: signed(value) for name, value in gain},
        "at": {name: place(value) for name, value in logs.items()},
        "zero": place(0),
    }


def changes_section(study: StoredStudy) -> dict[str, Any]:
    plan, verdict, baseline = study.plan, study.verdict, study.plan.space.baseline
    if not (verdict and verdict.recommends):
        resume = None if verdict or not plan.resumes_by_name else command_on(study, "study --name")
        return {"rows": [], "resume": resume}
    knobs = {knob.name: knob for knob in plan.space.knobs}
    rows = [
        {
            "name": name,
            "help": knobs[name].help,
            "part": "client" if name in (CHUNK_SIZE, IN_FLIGHT) else _PARTS[knobs[name].group],
            "before": shown(baseline.get(name)),
            "after": shown(value),
        }
        for name, value in changes_of(baseline, verdict.best).items()
    ]
    parts = {row["part"] for row in rows}
    undo = [("Put the old values back.", "autotune revert")] if plan.attachment else _to_undo(parts)
    return {"rows": rows, "apply": _to_apply(study, parts), "undo": undo}


def _to_apply(study: StoredStudy, parts: set[str]) -> list[tuple[str, str]]:
    """Each step in words, and its command."""
    plan = study.plan
    profile, steps = plan.verifies or "tuned.yaml", []

    def command(word: str, *more: str) -> str:
        return shlex.join(["autotune", word, profile, *more])

    if not plan.verifies:
        steps.append(
            (
                "Save the new settings in a file, called a profile.",
                command_on(study, "export", "-o", profile),
            )
        )
    if "kernel" in parts:
        steps.append(("See what would change in the kernel.", command("apply", "--dry-run")))
        steps.append(("Change it, as root. Add --persist to outlast a reboot.", command("apply")))
    how, shipping = plan.mode.how_to_ship()
    steps.append((how, command(*shipping)))
    if "client" in parts and (advice := study.advice):
        chunks = f"Have the client send chunks of {counted(advice.chunk_size, 'row')}"
        steps.append((f"{chunks}, {advice.requests_in_flight or 1} at a time.", ""))
    return steps


def _to_undo(parts: set[str]) -> list[tuple[str, str]]:
    steps = []
    if "kernel" in parts:
        steps.append(("Put the kernel's values back, as root.", "autotune revert"))
    restart = "Stop what you started, and start it as you do today. Its own files are never edited."
    steps.append((restart, ""))
    if "client" in parts:
        steps.append(("Give the client its old chunk size and number of requests.", ""))
    return steps


def effects_section(study: StoredStudy, effects: Sequence[KnobEffects]) -> dict[str, Any]:
    lines = effect_lines(study, effects)
    ends = [end for line in lines for each in line.effects for end in (each.low, each.high)]
    ruler = Ruler(list(map(log_ratio, ends)))

    def place(percent: float) -> float:
        return ruler(log_ratio(percent))

    def bar(effect: ValueEffect, line: EffectLine) -> dict[str, Any]:
        start, end = sorted((place(0), place(effect.percent)))
        tone = "good" if effect.percent > 0 else "bad"
        return {
            "tone": tone if line.clear and effect.excludes_zero else "unsure",
            "x": start,
            "width": round(end - start, 2),
            "low": place(effect.low),
            "high": place(effect.high),
        }

    rows = [
        {
            "name": line.knob.name,
            "range": str(line.knob.search),
            "baseline": spell(line.baseline),
            "unclear": not line.clear,
            "importance": line.importance,
            "best": _effect_words(line.best, line),
            "worst": _effect_words(line.worst, line),
            "bars": [bar(effect, line) for effect in line.effects],
        }
        for line in lines
    ]
    return {
        "rows": rows,
        "zero": place(0),
        "notes": against_the_verdict(study, lines),
        "legend": legend_of(lines),
    }


def _effect_words(effect: ValueEffect | None, line: EffectLine) -> dict[str, str]:
    if effect is None:
        return {"value": UNSET, "gain": "", "interval": "", "basis": ""}
    interval = f"{signed(effect.low)} to {signed(effect.high)}"
    return {
        "value": spell(effect.value),
        "gain": signed(effect.percent) if effect.basis else "",
        "interval": interval if effect.basis else "",
        "basis": line.word_for(effect),
    }
