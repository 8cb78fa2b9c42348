"""The verdict, for people: its headline, its rows, its table and the next step."""

import os
from itertools import count

from rich.console import Console

from autotune.knobs import Settings, Value, changes_from
from autotune.metrics import Place, metrics_in
from autotune.report import grounds
from autotune.report.built_on import built_on_facts
from autotune.report.caveats import caveats_of, notes_of
from autotune.report.commands import command_on
from autotune.report.findings import show_findings
from autotune.report.headline import asked_figures
from autotune.report.llm import FORMULAS
from autotune.report.llm_verdict import llm_facts
from autotune.report.mixes import show_mixes
from autotune.report.parts import parts_table, show_parts
from autotune.report.percentiles import mark_legend, typical_run
from autotune.report.plan import conditions_of
from autotune.report.rehearsal import probed_text
from autotune.report.settle import Settlement, settlement_of
from autotune.report.since_measured import model_has_changed
from autotune.report.terminal import facts, footnotes, say, say_next, say_warnings, table
from autotune.report.wording import (
    changes_text,
    gain_text,
    limits_text,
    metric_rows,
    shown,
)
from autotune.study.method.sweep import every_start
from autotune.study.method.verdict import Verdict
from autotune.study.objective import Advice
from autotune.study.results.stored_study import StoredStudy
from autotune.units import counted, format_duration, format_size


def changes_of(baseline: Settings, best: Settings) -> dict[str, Value | None]:
    """A knob that no longer applies is changed to nothing."""
    return {**changes_from(baseline, best), **{name: None for name in baseline if name not in best}}


def _settlement(study: StoredStudy) -> Settlement | None:
    doubt = study.verdict.doubt if study.verdict else None
    return settlement_of(study, doubt) if doubt else None


def headline(study: StoredStudy, with_gain: bool = True) -> tuple[str, str]:
    """The verdict in a sentence, and its style."""
    if not (verdict := study.verdict):
        runs = counted(len(every_start(study.store)), "run")
        if study.never_served:
            return f"No verdict: none of {runs} gave a result.", "bold red"
        return f"No verdict yet, after {runs}.", "bold yellow"
    if verdict.doubt:
        return f"Inconclusive: {verdict.doubt.cause}.", "bold yellow"
    gain = f": {gain_text(verdict.gain)}" if verdict.gain and with_gain else ""
    if verdict.kind == "gain":
        what = f"Confirmed gain in {study.plan.objective.gain_in}"
        if model_has_changed(study):
            return f"{what}, but on a model that has changed{gain}", "bold yellow"
        return f"{what}{gain}", "bold green"
    if verdict.kind == "meets_limits":
        return "Meets the limits, which the baseline does not.", "bold green"
    if verdict.kind == "infeasible":
        how = "was confirmed to meet" if any(run.ok for run in study.runs) else "meets"
        return f"Nothing {how} the limits: {limits_text(study.plan.spec)}.", "bold red"
    if verdict.kind == "worse" and not verdict.paired:
        return "The profile does not serve all that its baseline serves.", "bold red"
    if verdict.kind == "worse":
        return f"The profile is worse than its baseline{gain or '.'}", "bold red"
    return "No gain shown. Keep the baseline.", "bold yellow"


def _advice_facts(advice: Advice) -> list[tuple[str, str]]:
    seconds = advice.expected_seconds
    time = f"about {format_duration(seconds)}" if seconds >= 1 else "under a second"
    expect = f"{counted(advice.rows, 'row')} in {time}"
    if advice.peak_memory_bytes:
        expect += f", with a peak memory of {format_size(advice.peak_memory_bytes)}"
    send = f"chunks of {counted(advice.chunk_size, 'row')}"
    if advice.requests_in_flight:
        send += f", {counted(advice.requests_in_flight, 'request')} in flight"
    return [("Send", send), ("Expect", expect)]


def verdict_facts(study: StoredStudy) -> list[tuple[str, str]]:
    """What the verdict rests on, and what it holds for."""
    plan, verdict = study.plan, study.verdict
    if verdict is None:
        last = [("Last", str(run.reason)) for run in study.runs[-1:] if study.never_served]
        return [*last, *conditions_of(plan), *built_on_facts(plan)]
    rows = [*_outcome_facts(study, verdict), *_evidence_facts(study, verdict)]
    return [*rows, *conditions_of(plan), *built_on_facts(plan)]


def _outcome_facts(study: StoredStudy, verdict: Verdict) -> list[tuple[str, str]]:
    """Says what was found, and what to do about it."""
    space, rows = study.plan.space, []
    if verdict.paired:
        changes = changes_of(space.baseline, verdict.paired.candidate[0].settings)
        moves = (
            f"{name} from {shown(space.baseline.get(name))} to {shown(value)}"
            for name, value in changes.items()
            if name in space.baseline and value is not None
        )
        new = (f"{n} {shown(value)}" for n, value in changes.items() if n not in space.baseline)
        rows.append(("Changes" if verdict.recommends else "Tried", ", ".join([*moves, *new])))
    rows += caveats_of(study)
    if verdict.kind == "meets_limits" and verdict.paired:
        rows.append(("Limits", grounds.broken_counts_text(verdict.paired)))
    if miss := verdict.nearest_miss or (verdict.doubt and verdict.doubt.example):
        settings = changes_text(space, miss.settings)
        rows.append(("Nearest", f"trial {miss.number} ({settings}): {miss.reason}"))
    if settlement := _settlement(study):
        rows.append(("To settle it", settlement.remedy))
    if study.advice:
        rows += _advice_facts(study.advice)
    return rows


def _evidence_facts(study: StoredStudy, verdict: Verdict) -> list[tuple[str, str]]:
    evidence = grounds.evidence_text(study, verdict)
    unmeasured = verdict.kind == "meets_limits" and not verdict.gain
    if (smallest := verdict.smallest_detectable_percent) and not unmeasured:
        evidence += f"; smallest visible gain {smallest:.1f}%"
    rows = {
        "Evidence": evidence,
        "Runs": grounds.run_length_text(study, verdict),
        "Sustained": grounds.sustained_text(study, verdict),
        "Probed": probed_text(study),
        "Failures": "\n".join(grounds.failure_lines(study)),
    }
    return [(label, text) for label, text in rows.items() if text]


def show_verdict(console: Console, study: StoredStudy) -> None:
    plan, verdict, rows = study.plan, study.verdict, verdict_facts(study)
    say(console, *headline(study))
    if verdict and verdict.gain and verdict.kind in ("no_gain_shown", "meets_limits"):
        rows.insert(1, ("Measured", f"{plan.objective.name} {gain_text(verdict.gain)}"))
    facts(console, [*rows, *llm_facts(verdict)] if verdict else rows)
    if verdict is None:
        return
    if verdict.recommends:
        baseline = plan.space.baseline
        changes = changes_of(baseline, verdict.best)
        lines = [(name, shown(baseline.get(name)), shown(value)) for name, value in changes.items()]
        result = table(["", ">Baseline", ">Best"], lines)
        result.add_section()
        sides = [typical_run(verdict.baseline_runs), typical_run(verdict.best_runs)]
        limited = asked_figures(plan)
        for row in metric_rows(sides, limited=limited):
            result.add_row(*row)
        console.print()
        console.print(result)
        legend = mark_legend(sides, metrics_in(Place.TABLES, limited))
        footnotes(console, [*legend, *(FORMULAS if plan.streamed else ())])
    arms = {"baseline": verdict.baseline_runs}
    if verdict.recommends:
        arms["best"] = verdict.best_runs
    show_parts(console, parts_table({arm: typical_run(arms[arm]) for arm in arms}, plan.spec))
    show_mixes(console, study)
    show_findings(console, study)
    say_warnings(console, notes_of(study))


def show_next_step(console: Console, study: StoredStudy) -> None:
    if (settlement := _settlement(study)) and settlement.command:
        command = settlement.command
    elif study.verdict is None and study.plan.resumes_by_name:
        command = command_on(study, "study --name")
    elif study.verdict and study.verdict.recommends and not study.plan.verifies:
        command = command_on(study, "export", "-o", _free_profile_name())
    else:
        command = command_on(study, "trials", *([] if study.plan.resumes_by_name else ["--all"]))
    console.print()
    # Never wrapped, so that it can be pasted.
    say_next(console, command)


def _free_profile_name() -> str:
    """Names a file that `export` will not refuse, as an earlier study's may be here."""
    names = ("tuned.yaml" if n == 1 else f"tuned-{n}.yaml" for n in count(1))
    return next(name for name in names if not os.path.lexists(name))
