"""What a verdict rests on, in words: how long its runs were, what held up and what failed."""

import re
from collections import defaultdict
from collections.abc import Sequence

from autotune.report.wording import signed, switch_words
from autotune.stats import percent
from autotune.study.method.confirm import Confirmation, PairedResult
from autotune.study.method.failures import failed
from autotune.study.method.lab import SUSTAINED_S
from autotune.study.method.sustain import HeldSide
from autotune.study.method.sweep import every_start, stored_sweep
from autotune.study.method.verdict import Verdict
from autotune.study.plan.budget import measured_seconds
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.run import Run
from autotune.units import counted, format_duration, format_size

NOTED_GROWTH = 1.1
UNEVEN_LENGTHS = 1.5  # the longest run over the shortest, beyond which a mean misleads
MOST_KINDS = 4  # of failure, among the trials
_PHASES = {
    "rehearse": "in the export's launch",
    "sustain": "under sustained load",
    "confirm": "in the confirmation",
    "sweep": "in the load sweep",
}


def evidence_text(study: StoredStudy, verdict: Verdict) -> str:
    """Counts the pairs and the runs that a verdict comes from."""
    if study.on_one_start:
        runs = counted(verdict.pairs or len(study.runs), "switched run" if verdict.pairs else "run")
        return f"{runs}, on one start of the server"
    if not verdict.pairs:
        return counted(study.server_starts, "run")
    pairs = counted(verdict.pairs, "switched run" if study.switched_pairs else "fresh pair")
    return f"{pairs}, {study.server_starts} runs in all"


def run_length_text(study: StoredStudy, verdict: Verdict) -> str | None:
    """Says for how long each of the verdict's runs was measured."""
    runs = [*verdict.baseline_runs, *(verdict.paired.candidate if verdict.paired else ())]
    if not (seconds := measured_seconds(runs)):
        return None
    text = f"{format_duration(seconds)} measured in each"
    lengths = sorted(run.metrics.seconds for run in runs if run.metrics and run.ok)
    if lengths and lengths[-1] > UNEVEN_LENGTHS * lengths[0]:
        text = f"{format_duration(lengths[0])} to {format_duration(lengths[-1])} measured in each"
    if verdict.paired and (pairs := study.switched_pairs):
        block, settling = map(format_duration, (pairs.timing.measure_s, pairs.timing.settle_s))
        text = f"{pairs.blocks} blocks of {block} in each, with {settling} dropped before a block"
    if held_s := runs[-1].held_s:
        text += f", after {format_duration(held_s)} under load to settle"
    return text


def not_sustained_text(study: StoredStudy) -> str | None:
    """Says why a study that had a candidate to confirm made no sustained run."""
    verdict = study.verdict
    if not verdict or verdict.sustained.candidate.runs:
        return None
    if not study.store.recall("confirmation", Confirmation):
        return None
    if study.on_one_start:
        return None  # its server has been under load all along
    why = study.plan.why_not_sustained
    if not study.plan.mode.has_levels:
        return f"not needed, since {why}"
    if not why and study.store.recall(SUSTAINED_S, float) is not None:
        why = "the budget was too short"
    skipped = f"skipped, since {why}" if why else "not made"
    return (
        f"{skipped}. A slow decay or leak would not show; --time-budget 10m or more looks for one"
    )


def sustained_text(study: StoredStudy, verdict: Verdict) -> str | None:
    """Says how each side fared under sustained load, and what that did to the gain."""
    held = verdict.sustained
    if not held.candidate.runs:
        return not_sustained_text(study)
    sides = {"baseline": held.baseline, "candidate": held.candidate}
    words = {name: _course_words(side) for name, side in sides.items() if side.runs}
    text = "; ".join(f"the {name} {said}" for name, said in words.items())
    if len(words) > 1 and len(set(words.values())) == 1:
        text = f"each side {words['candidate']}"
    text = f"{format_duration(held.candidate.runs[0].held_s)} a side: {text}"
    if verdict.gain_was_lowered:
        text += ". The pairs alone read higher, so the gain is lowered to fit these runs"
    return text


def _course_words(side: HeldSide) -> str:
    if not (course := side.course):
        return "failed" if failed(side.runs) else "answered too seldom to show a trend"
    said = []
    if course.trend:
        said.append(f"was still getting {'better' if course.trend > 0 else 'worse'} at the end")
    if course.stalls:
        said.append("stalled at times")
    elif course.drift:
        change = signed(percent(course.drift))
        settled = "" if course.trend else f" within {format_duration(course.settles_s)}"
        said.append(f"changed by {change}{settled}")
    if course.growth_bytes_per_s:
        said.append(f"kept taking {format_size(60 * course.growth_bytes_per_s)} more a minute")
    elif grown := _memory_growth_words(side.runs[-1]):
        said = [*(said or ["held its speed"]), grown]
    return " and ".join(said) or "held its speed and its memory"


def _memory_growth_words(run: Run) -> str | None:
    """Words a rise in memory that was too small or too uneven to count as a leak."""
    before, after = run.timeline[0].memory_bytes, run.timeline[-1].memory_bytes
    if not (before and after) or after < NOTED_GROWTH * before:
        return None
    return f"grew from {format_size(before)} to {format_size(after)}"


def broken_counts_text(paired: PairedResult) -> str:
    """Says in how many runs each side broke a limit, and how the baseline did."""
    before, after = failed(paired.baseline), failed(paired.candidate)
    return (
        f"the baseline broke a limit in {len(before)} of {len(paired.baseline)} runs, and the best "
        f"in {len(after)} of {len(paired.candidate)}. The baseline's first: {before[0].reason}"
    )


def failure_lines(study: StoredStudy) -> list[str]:
    """Lists every kind of failure with its count and reason, the sweep's too."""
    baseline = study.plan.space.baseline
    starts = [run for run in every_start(study.store) if run.finished]
    groups: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in failed(starts):
        side = "the baseline" if run.settings == baseline else "the candidate"
        if run.switching:
            where = " ".join(switch_words(run)).strip("()")
        elif run.role in _PHASES:
            where = f"{side} {_PHASES[run.role]}"
        else:
            where = "the baseline" if run.settings == baseline else ""
        groups[where, re.sub(r"[\d.,]+", "", run.reason or "")].append(run)
    trials = sorted((runs for (where, _), runs in groups.items() if not where), key=len)[::-1]
    lines = [f"{_numbered(runs)}: {runs[0].reason}" for runs in trials[:MOST_KINDS]]
    if others := [run for runs in trials[MOST_KINDS:] for run in runs]:
        lines.append(f"{_numbered(others)}: other reasons, which `autotune trials --all` lists")
    lines += [
        f"{where}, {counted(len(runs), 'run')}: {runs[0].reason}"
        for (where, _), runs in groups.items()
        if where
    ]
    return lines + _sweep_errors(study)


def _numbered(runs: Sequence[Run]) -> str:
    if len(runs) == 1:
        return f"trial {runs[0].number}"
    return f"{len(runs)} trials, such as {runs[0].number}"


def _sweep_errors(study: StoredStudy) -> list[str]:
    """Lists the first load of the sweep at which each side had failed requests."""
    swept, lines = stored_sweep(study.store), []
    for curve in swept.curves if swept else ():
        if not (point := next((point for point in curve.points if point.errors), None)):
            continue
        side = "the baseline" if curve.run.step == "sweep/baseline" else "the candidate"
        load = f"{point.concurrency} in flight"
        if point.request_rate:
            load = f"{point.request_rate:.3g} requests/s"
        kind = next(iter(point.errors_by_kind), "")
        why = point.error_messages.get(kind) or kind
        counts = f"{point.errors:,} of {point.errors + point.requests:,} requests failed"
        lines.append(f"{side} {_PHASES['sweep']}, at {load}: {counts} ({why})")
    return lines
