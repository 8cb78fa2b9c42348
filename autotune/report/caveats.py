"""Says what a verdict could not rule out: a rate too high, a cache's gain, unchecked answers."""

from autotune.files.profile import PLAIN_FILES
from autotune.load.replies.outlines import is_envelope
from autotune.measurement import OFF_ITS_CPUS, UNEVEN_WORKERS
from autotune.report.disturbed import notes_beside
from autotune.report.llm_verdict import llm_caveats, one_length_caveats
from autotune.report.rehearsal import rehearsal_caveats
from autotune.report.repeats import has_repeats, repeats_text
from autotune.report.since_measured import verification_caveats
from autotune.study.method.verdict import Verdict
from autotune.study.plan.plan import Plan
from autotune.study.results.slowed_parts import slowed_parts
from autotune.study.results.stored_study import StoredStudy, first_few
from autotune.study.runs.answers import own_name
from autotune.study.runs.movement import Movement
from autotune.study.runs.run import Run


def caveats_of(study: StoredStudy) -> list[tuple[str, str]]:
    """Gives the (label, text) rows that belong right under the gain."""
    verdict = study.verdict
    if verdict is None:
        return []
    runs = verdict.best_runs or verdict.baseline_runs
    rows = [*verification_caveats(study), *rehearsal_caveats(study)]
    rows += [("Kernel", note) for note in plain_files_notes(study.plan)]
    if verdict.recommends and (absent := _absent_baseline(study)):
        rows.append(("Baseline", absent))
    if slowed := slowed_parts(verdict, study.plan.spec):
        rows.append(("Slower", "\n".join(slowed)))
    if overstated := _overstated(verdict):
        rows.append(("Headroom", overstated))
    rows += llm_caveats(verdict)
    rows += one_length_caveats(verdict, study.plan)
    if repeats := _repeats(study, runs, recommends=verdict.recommends):
        rows.append(("Inputs", repeats))
    if verdict.recommends and (unchecked := _unchecked(study, runs)):
        rows.append(("Answers", unchecked))
    elif verdict.recommends and study.moved_answers:
        rows.append(
            ("Answers", moved_text(study.moved_answers, study.runs_of(study.plan.space.baseline)))
        )
    if strayed := _strayed(verdict):
        rows.append(("CPUs", strayed))
    if uneven := _uneven(verdict):
        rows.append(("Workers", uneven))
    return rows


def notes_of(study: StoredStudy) -> list[str]:
    """Gives the notes that end a verdict, less any that a row of `caveats_of` has said."""
    return notes_beside(verification_caveats(study), study.notes())


def plain_files_notes(plan: Plan) -> list[str]:
    """Warns that a study's kernel knobs reached no kernel, if they did not."""
    return [PLAIN_FILES] if plan.on_plain_files else []


def _absent_baseline(study: StoredStudy) -> str | None:
    """Warns of a baseline that never served, which a slip in its command explains as well."""
    runs = study.runs_of(study.plan.space.baseline)
    if not runs or any(run.metrics for run in runs):
        return None
    return (
        "It never served a load, so neither the speed nor the answers were compared with it. "
        "If it does work for you, mend the study file and begin again."
    )


def _sides_warned(verdict: Verdict, words: str) -> list[str]:
    """Names the sides that have a run with a warning that starts with these words."""
    sides = {"the baseline": verdict.baseline_runs, "the candidate": verdict.best_runs}
    return [
        name
        for name, runs in sides.items()
        if any(run.metrics.warnings_starting(words) for run in runs if run.metrics)
    ]


def _uneven(verdict: Verdict) -> str | None:
    """Warns that a side may have been measured with some of its workers idle."""
    uneven = _sides_warned(verdict, UNEVEN_WORKERS)
    if not uneven:
        return None
    return (
        f"With {' and '.join(uneven)}, some runs did not load all the workers alike, so the "
        "figures may be too low. A note below gives their shares."
    )


def _strayed(verdict: Verdict) -> str | None:
    """Warns that a side's threads were not on the CPUs that the two were compared on."""
    strayed = _sides_warned(verdict, OFF_ITS_CPUS)
    if not strayed:
        return None
    return (
        f"With {' and '.join(strayed)}, the server had threads outside its CPUs. The two may not "
        "have had the same CPUs, and may have slowed the client. A note below names the CPUs."
    )


def _overstated(verdict: Verdict) -> str | None:
    """Warns of a score that short runs reached, and a long one did not bear out."""
    sides = {"baseline": verdict.sustained.baseline, "candidate": verdict.sustained.candidate}
    found = [
        f"With the {name} {run.caveat}."
        for name, side in sides.items()
        for run in side.runs[-1:]
        if run.caveat
    ]
    if not found:
        return None
    advice = "Plan for less, or give a longer --duration."
    return f"The rate that short runs reach did not hold. {' '.join(found)} {advice}"


def _repeats(study: StoredStudy, runs: list[Run], *, recommends: bool) -> str | None:
    measured = [run.metrics for run in runs if run.metrics and run.metrics.distinct_requests]
    if not measured:
        return None
    longest = max(measured, key=lambda metrics: metrics.requests_sent or 0)
    repeated = has_repeats(longest)
    has_file = study.plan.spec.load.input_file is not None
    if not repeated and not has_file:
        return None
    text = f"{repeats_text(longest)} in one run."
    # A runtime that is called directly has no cache of replies, but a user's function may.
    may_cache = study.plan.mode.has_client or study.plan.mode.calls_users_code
    if repeated and recommends and may_cache:
        text += (
            " If the server caches replies, the gain may be the cache's. To rule that out, turn"
            " the cache off or give --input-data more requests than it holds."
        )
    return text


def moved_text(moved: Movement, baseline_runs: list[Run]) -> str:
    """Says how far a language model's answers moved, beside how far they move by themselves."""
    text = f"On {moved.prompts} fixed prompts, {moved}."
    if moved.of == "first words":
        return f"{text} The server tells no probabilities, so only a broken model would show."
    own = [run.moved_answers.share for run in baseline_runs if run.moved_answers]
    return f"{text} The baseline's own moved by up to {max(own):.1%}." if own else text


def _unchecked(study: StoredStudy, runs: list[Run]) -> str | None:
    # An id or a time is no part of the answer, and is not worth a line beside the gain.
    varying = [name for name in study.unchecked_outputs if not is_envelope(own_name(name))]
    verb = "varies" if len(varying) == 1 else "vary"
    why = f"{first_few(varying)} {verb} even with the same settings"
    counts = [run.compared_answers for run in runs if run.compared_answers is not None]
    if counts and not any(counts):
        if not varying:
            why = "no part of a reply could be compared with the baseline's"
        return f"Not checked: {why}. These settings may answer wrongly."
    if varying:
        return f"Checked only in part: {why}."
    return None
