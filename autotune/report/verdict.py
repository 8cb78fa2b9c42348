"""The verdict, for people and as JSON."""

from dataclasses import asdict
from typing import Any

from rich.console import Console

from autotune.knobs import Settings, Value, changes_from
from autotune.metrics import Place, metrics_in
from autotune.report import grounds
from autotune.report.built_on import built_on_facts, built_on_json
from autotune.report.caveats import caveats_of
from autotune.report.commands import command_on
from autotune.report.findings import findings_json, show_findings
from autotune.report.gate import gate_json
from autotune.report.llm import FORMULAS
from autotune.report.llm_verdict import llm_facts
from autotune.report.mixes import mixes_json, show_mixes
from autotune.report.parts import parts_table, show_parts
from autotune.report.percentiles import mark_legend, typical_run
from autotune.report.plan import conditions_of, unsearched_json
from autotune.report.rehearsal import probed_text, rehearsal_json
from autotune.report.settle import Settlement, settlement_of
from autotune.report.since_measured import model_has_changed, recorded_json
from autotune.report.terminal import facts, footnotes, say, say_next, say_warnings, table
from autotune.report.wording import (
    changes_text,
    gain_text,
    limits_text,
    metric_rows,
    shown,
)
from autotune.study.method.sweep import every_start, stored_sweep
from autotune.study.method.verdict import Verdict
from autotune.study.objective import Advice
from autotune.study.plan.budget import measured_seconds
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.merge import merged_metrics
from autotune.study.runs.run import Run
from autotune.units import counted, format_duration, format_size


def changes_of(baseline: Settings, best: Settings) -> dict[str, Value | None]:
    """A knob that no longer applies is changed to nothing."""
    return {**changes_from(baseline, best), **{name: None for name in baseline if name not in best}}


def _side(settings: dict[str, Any], runs: list[Run]) -> dict[str, Any]:
    metrics = merged_metrics(runs)
    return {"settings": settings, "metrics": metrics and asdict(metrics)}


def verdict_json(study: StoredStudy) -> dict[str, Any]:
    """Gives a study's result as JSON. All that needs a verdict is null while it has none."""
    if study.plan.gate:
        return gate_json(study)
    plan, verdict, baseline = study.plan, study.verdict, study.plan.space.baseline
    changes = changes_of(baseline, verdict.best) if verdict else {}
    miss = verdict and verdict.nearest_miss
    return {
        "study": study.name,
        "engine": plan.engine.name,
        "objective": {"name": plan.objective.name, "unit": plan.objective.unit},
        "verdict": verdict and verdict.kind,
        "conclusive": verdict and verdict.conclusive,
        "inconclusive": _doubt_json(study),
        "gain": verdict and verdict.gain and verdict.gain.model_dump(),
        "smallest_detectable_percent": verdict and verdict.smallest_detectable_percent,
        "baseline": _side(baseline, verdict.baseline_runs if verdict else study.runs_of(baseline)),
        "best": verdict and _side({**baseline, **changes}, verdict.best_runs),
        "changes": changes,
        "profile": study.profile_path and str(study.profile_path),
        "server_starts": study.server_starts,
        "pairs": verdict and verdict.pairs,
        "switched": _switched_json(study),
        "one_start": study.on_one_start,
        "run_seconds": (verdict and measured_seconds(verdict.baseline_runs)) or None,
        "sustained": verdict and _sustained_json(verdict),
        "rehearsal": rehearsal_json(study),
        "findings": findings_json(study),
        "failures": grounds.failure_lines(study),
        "nearest_miss": miss
        and {"number": miss.number, "reason": miss.reason, **_side(miss.settings, [miss])},
        "bulk": study.advice and asdict(study.advice),
        "mixes": mixes_json(study),
        "changed_answers": study.changed_answers
        and dict(zip(("differ", "compared"), study.changed_answers, strict=True)),
        "moved_answers": study.moved_answers and asdict(study.moved_answers),
        "recorded": recorded_json(study),
        "load": plan.spec.load.plain(),
        "default_load": plan.default_load,
        "built_on": built_on_json(plan),
        "server_cpus": plan.spec.server_cpus,
        "client_cpus": plan.spec.client_cpus,
        "client_host": plan.spec.client_host,
        **unsearched_json(plan),
        "notes": [*_warnings_in_rows(study), *study.notes()],
    }


def _settlement(study: StoredStudy) -> Settlement | None:
    doubt = study.verdict.doubt if study.verdict else None
    return settlement_of(study, doubt) if doubt else None


def _doubt_json(study: StoredStudy) -> dict[str, Any] | None:
    if not (study.verdict and (doubt := study.verdict.doubt)):
        return None
    return {"cause": doubt.cause, **asdict(settlement_of(study, doubt))}


def _switched_json(study: StoredStudy) -> dict[str, Any] | None:
    if not (pairs := study.switched_pairs):
        return None
    paired = study.verdict.paired if study.verdict else None
    return {
        "blocks": pairs.blocks,
        "settle_s": pairs.timing.settle_s,
        "measure_s": pairs.timing.measure_s,
        "carried_over": bool(paired and paired.carried_over),
    }


def _sustained_json(verdict: Verdict) -> dict[str, Any] | None:
    held = verdict.sustained
    if not held.candidate.runs:
        return None
    timelines = {
        name: [asdict(moment) for run in side.runs[-1:] for moment in run.timeline]
        for name, side in (("baseline", held.baseline), ("candidate", held.candidate))
    }
    return {"seconds": held.candidate.runs[0].held_s, **timelines}


def _warnings_in_rows(study: StoredStudy) -> list[str]:
    """Words as notes what people are warned of in the headline and the rows under it."""
    notes = []
    if study.verdict and study.verdict.doubt:
        notes.append(f"Inconclusive: {study.verdict.doubt.cause}.")
    if study.plan.mode.has_levels and (skipped := grounds.not_sustained_text(study)):
        notes.append(f"The sustained run was {skipped}.")
    return notes + [f"{label}: {text}" for label, text in caveats_of(study)]


def sweep_json(study: StoredStudy) -> dict[str, Any] | None:
    if not (swept := stored_sweep(study.store)):
        return None
    sides = {arm: swept.of(arm)[-1:] for arm in ("baseline", "best")}
    points = {
        arm: [asdict(p) for curve in last for p in curve.points] for arm, last in sides.items()
    }
    return {"axis": swept.axis, "levels": swept.levels, **points}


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
        limited = plan.spec.slo.limits()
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
    say_warnings(console, study.notes())


def show_next_step(console: Console, study: StoredStudy) -> None:
    if (settlement := _settlement(study)) and settlement.command:
        command = settlement.command
    elif study.verdict is None and study.plan.resumes_by_name:
        command = command_on(study, "study --name")
    elif study.verdict and study.verdict.recommends and not study.plan.verifies:
        command = command_on(study, "export", "-o", "tuned.yaml")
    else:
        command = command_on(study, "trials", *([] if study.plan.resumes_by_name else ["--all"]))
    console.print()
    # Never wrapped, so that it can be pasted.
    say_next(console, command)
