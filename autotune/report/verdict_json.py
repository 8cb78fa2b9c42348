"""The verdict of a study or a verification, as JSON."""

from dataclasses import asdict
from typing import Any

from autotune.report import grounds
from autotune.report.built_on import built_on_json
from autotune.report.caveats import caveats_of, notes_of
from autotune.report.findings import findings_json
from autotune.report.gate import gate_json
from autotune.report.mixes import mixes_json
from autotune.report.plan import unsearched_json
from autotune.report.rehearsal import rehearsal_json
from autotune.report.settle import settlement_of
from autotune.report.shared_json import outcome_json, places_json, side_json, subject_json
from autotune.report.since_measured import recorded_json
from autotune.report.verdict import changes_of
from autotune.study.method.sweep import stored_sweep
from autotune.study.method.verdict import Verdict
from autotune.study.plan.budget import measured_seconds
from autotune.study.results.stored_study import StoredStudy


def verdict_json(study: StoredStudy) -> dict[str, Any]:
    """Gives a study's result as JSON. All that needs a verdict is null while it has none."""
    if study.plan.gate:
        return gate_json(study)
    plan, verdict, baseline = study.plan, study.verdict, study.plan.space.baseline
    changes = changes_of(baseline, verdict.best) if verdict else {}
    miss = verdict and verdict.nearest_miss
    baseline_runs = verdict.baseline_runs if verdict else study.runs_of(baseline)
    return {
        **subject_json(study.name, plan),
        **outcome_json(verdict),
        "inconclusive": _doubt_json(study),
        "smallest_detectable_percent": verdict and verdict.smallest_detectable_percent,
        "baseline": side_json(baseline, baseline_runs),
        "best": verdict and side_json({**baseline, **changes}, verdict.best_runs),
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
        and {"number": miss.number, "reason": miss.reason, **side_json(miss.settings, [miss])},
        "bulk": study.advice and asdict(study.advice),
        "mixes": mixes_json(study),
        "changed_answers": study.changed_answers
        and dict(zip(("differ", "compared"), study.changed_answers, strict=True)),
        "moved_answers": study.moved_answers and asdict(study.moved_answers),
        "recorded": recorded_json(study),
        "load": plan.spec.load.plain(),
        "default_load": plan.default_load,
        "built_on": built_on_json(plan),
        **places_json(plan),
        **unsearched_json(plan),
        "notes": [*_warnings_in_rows(study), *notes_of(study)],
    }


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
