"""The verdict of a gate, as a summary and as JSON."""

from typing import Any

from autotune.metrics import Place, metrics_in
from autotune.report.caveats import plain_files_notes
from autotune.report.disturbed import disturbed_facts, notes_beside
from autotune.report.gate_plan import differences_table, gate_facts, rule_json
from autotune.report.headline import asked_figures
from autotune.report.llm_verdict import llm_changes
from autotune.report.parts import parts_table
from autotune.report.percentiles import mark_legend, typical_run
from autotune.report.plan import conditions_of
from autotune.report.shared_json import outcome_json, places_json, side_json, subject_json
from autotune.report.summary import Figures, Summary, Tone
from autotune.report.wording import (
    gain_text,
    lower_is_better_text,
    metric_rows,
    share_text,
)
from autotune.study.method import gate as method
from autotune.study.method.confirm import MOST_PAIRS
from autotune.study.method.doubt import Doubt
from autotune.study.method.failures import failed
from autotune.study.method.verdict import Verdict
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.run import Run
from autotune.units import counted

_REMEDIES = {
    method.TOO_FEW_PAIRS: "Give a longer --time-budget.",
    method.TOO_NOISY: f"Give a longer --duration, or a --time-budget for up to {MOST_PAIRS} pairs.",
    method.BASELINE_FAILED: "Mend the baseline, or allow for its errors with --max-error-rate.",
    method.FAILED_BY_CHANCE: "Run it again, on a host that does nothing else.",
    method.CLIENT_WAS_FULL: "Give the client more cores with --client-cpus.",
}


def gate_summary(study: StoredStudy) -> Summary:
    plan, gate, verdict = study.plan, study.plan.gate, study.verdict
    assert gate
    about = gate_facts(plan, gate, conditions_of(plan))
    differences = [differences_table(gate)] if gate.differences else []
    if verdict is None:
        title = f"No verdict yet, after {counted(len(study.runs), 'run')}."
        resume = f"To go on, repeat the command with --name {study.name}"
        return Summary(title, "unsure", about, differences, [resume, *gate.warnings])
    rows = [*_outcome_facts(study, verdict), *_caveats(study, verdict), *about]
    tables = [*_figures(study, verdict), *differences]
    return Summary(*_headline(study, verdict), rows, tables, _notes(study))


def _headline(study: StoredStudy, verdict: Verdict) -> tuple[str, Tone]:
    assert study.plan.gate and verdict.paired
    allowed = share_text(study.plan.gate.max_drop)
    if verdict.doubt:
        return f"Inconclusive: {verdict.doubt.cause}.", "unsure"
    if verdict.paired.candidate_fault:
        how_often = _how_often(verdict.best_runs)
        return f"Failed: the candidate failed or broke a limit in {how_often}.", "bad"
    if verdict.kind == "worse":
        return f"Failed: the candidate is more than {allowed} slower.", "bad"
    return f"Passed: the candidate is not more than {allowed} slower.", "good"


def _how_often(runs: list[Run]) -> str:
    return f"{len(failed(runs))} of {counted(len(runs), 'run')}"


def _failure_lines(verdict: Verdict) -> list[str]:
    sides = {"candidate": verdict.best_runs, "baseline": verdict.baseline_runs}
    return [
        f"The {arm}, in {_how_often(runs)}: {str(failed(runs)[-1].reason).rstrip('.')}."
        for arm, runs in sides.items()
        if failed(runs)
    ]


def _remedy(doubt: Doubt) -> str:
    return _REMEDIES.get(doubt, "Give a longer --duration.")


def _outcome_facts(study: StoredStudy, verdict: Verdict) -> list[tuple[str, str]]:
    rows = []
    if verdict.gain:
        rows.append(("Speed", f"{gain_text(verdict.gain)}, by {study.plan.objective.gain_in}"))
    if lines := _failure_lines(verdict):
        rows.append(("Failures", "\n".join(lines)))
    if verdict.doubt:
        rows.append(("To settle it", _remedy(verdict.doubt)))
    evidence = f"{counted(verdict.pairs, 'pair')} of fresh runs, stored in {study.folder}"
    return [*rows, ("Evidence", evidence)]


def _caveats(study: StoredStudy, verdict: Verdict) -> list[tuple[str, str]]:
    rows = llm_changes(typical_run(verdict.baseline_runs), typical_run(verdict.best_runs))
    return rows + disturbed_facts([*verdict.baseline_runs, *verdict.best_runs])


def _notes(study: StoredStudy) -> list[str]:
    assert study.plan.gate
    rows = _caveats(study, study.verdict) if study.verdict else []
    notes = notes_beside(rows, study.notes())
    return [*study.plan.gate.warnings, *plain_files_notes(study.plan), *notes]


def _figures(study: StoredStudy, verdict: Verdict) -> list[Figures]:
    plan = study.plan
    sides = {"baseline": typical_run(verdict.baseline_runs)}
    sides["candidate"] = typical_run(verdict.best_runs)
    both = list(sides.values())
    limited = asked_figures(plan)
    legend = mark_legend(both, metrics_in(Place.TABLES, limited))
    if verdict.gain and plan.objective.sign < 0:
        legend.append(lower_is_better_text(plan))
    tables = [Figures(["", ">Baseline", ">Candidate"], metric_rows(both, limited=limited), legend)]
    if parts := parts_table(sides, plan.spec):
        headers = ["Part", "", *(f">{label}" for label in parts.labels)]
        tables.append(Figures(headers, parts.rows, parts.notes))
    return tables


def gate_json(study: StoredStudy) -> dict[str, Any]:
    """Gives a verification's keys where they apply, and `gate`. With no verdict, some are null."""
    plan, gate, verdict = study.plan, study.plan.gate, study.verdict
    assert gate
    doubt = verdict.doubt if verdict else None
    passed = verdict.kind != "worse" if verdict and not doubt else None
    caveats = _caveats(study, verdict) if verdict else []
    return {
        **subject_json(study.name, plan),
        **outcome_json(verdict),
        "inconclusive": doubt and {"cause": doubt.cause, "remedy": _remedy(doubt), "command": None},
        "gate": {"passed": passed, **rule_json(gate)},
        "baseline": side_json(gate.baseline.settings, verdict.baseline_runs if verdict else []),
        "best": side_json(gate.candidate.settings, verdict.best_runs if verdict else []),
        "server_starts": study.server_starts,
        "pairs": verdict and verdict.pairs,
        "failures": _failure_lines(verdict) if verdict else [],
        "load": plan.spec.load.plain(),
        **places_json(plan),
        "notes": [*(f"{label}: {text}" for label, text in caveats), *_notes(study)],
    }
