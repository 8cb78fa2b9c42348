"""Shows what limited the baseline and the best, and how a finding steered the search."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console

from autotune.report.terminal import facts, say
from autotune.study.findings.finding import Finding
from autotune.study.findings.hold import held_trials, hold_after
from autotune.study.findings.of_runs import findings_of, why_trials_did_not_batch
from autotune.study.findings.ranges import range_ends
from autotune.study.method.steering import FREE_EVERY, ONLY_BATCHING_LEFT
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.run import Run, trials_among
from autotune.study.space.space import Space

NOTHING_FOUND = "Nothing that was measured stands out."
_HEADINGS = {
    "baseline": "What limited the baseline",
    "best": "What limits the best",
    "search": "What the search met",
}


@dataclass(frozen=True)
class Side:
    """The findings of the baseline, of the best, or of the search's trials."""

    name: str
    findings: list[Finding]

    @property
    def heading(self) -> str:
        return _HEADINGS[self.name]


def findings_by_side(study: StoredStudy) -> list[Side]:
    """Lists each side with its findings. It is empty if no side has any."""
    if not (verdict := study.verdict):
        return []
    sides = [Side("baseline", findings_of(verdict.baseline_runs))]
    if verdict.recommends:
        sides.append(Side("best", findings_of(verdict.best_runs)))
    shown = {finding.code for side in sides for finding in side.findings}
    met = [finding for finding in _met_by_search(study) if finding.code not in shown]
    if verdict.recommends and not study.plan.verifies:
        met += range_ends(study.plan.space, verdict.best)
    if met:
        sides.append(Side("search", met))
    return sides if any(side.findings for side in sides) else []


def _met_by_search(study: StoredStudy) -> list[Finding]:
    """Says why batching could not help, also if neither side batches, and what was done then."""
    space, sign = study.plan.space, study.plan.objective.sign
    trials = trials_among(study.runs)
    found = why_trials_did_not_batch(trials)
    held = held_trials(space, study.runs, sign)
    ended_early = study.store.recall("search ended", str) == ONLY_BATCHING_LEFT
    if not (held or ended_early):
        return found
    evidence = (
        f"Nothing was being merged, so {len(held)} of its {len(trials)} trials "
        "left batching as it was in the best one so far."
    )
    if ended_early:
        evidence += " It ended early, as even the largest batch and longest delay merged nothing."
    advice = "Once requests can be merged, run a new study to tune batching."
    if not hold_after(space, study.runs, sign):
        advice = "A later trial did merge requests, so batching was searched again after it."
    return [*found, Finding("search_steered", "The search turned to other knobs", evidence, advice)]


def findings_json(study: StoredStudy) -> list[dict[str, str]]:
    return [
        {"code": finding.code, "side": side.name, "text": finding.text}
        for side in findings_by_side(study)
        for finding in side.findings
    ]


def show_findings(console: Console, study: StoredStudy) -> None:
    for side in findings_by_side(study):
        console.print()
        say(console, side.heading, "bold")
        texts = [finding.text for finding in side.findings] or [NOTHING_FOUND]
        facts(console, [("-", text) for text in texts])


def steering_news(space: Space, runs: Sequence[Run], ended: Run, sign: int) -> str | None:
    """Says that a run which has just ended began a hold on the batching knobs, or lifted one."""
    if not trials_among([ended]):
        return None
    before = hold_after(space, [run for run in runs if run.number != ended.number], sign)
    now = hold_after(space, runs, sign)
    if now and not before:
        return (
            f"{now.finding.title}. {now.finding.evidence} While other knobs are left to try, only "
            f"one trial in {FREE_EVERY} will change batching."
        )
    if before and not now:
        return "That trial merged requests, so batching is searched again."
    return None
