"""The search: it runs trials, and decides when there have been enough."""

import math

from autotune.errors import RunFailed
from autotune.study.method.confirm import reserved_starts
from autotune.study.method.lab import AGAIN, Lab, OpenRun
from autotune.study.method.model.sampler import Sampler
from autotune.study.method.steering import ONLY_BATCHING_LEFT, only_batching_is_left, steered
from autotune.study.plan.budget import FEWEST_PAIRS
from autotune.study.runs.run import Run, begun_trials
from autotune.study.space.space import Space
from autotune.study.storage.store import NEVER_SERVED

SEARCH_SHARE = 0.35  # of the time, when --trials does not say
SCARCE_STARTS = 24  # slow ones in a whole budget
MOST_SILENT = 6  # starts in a row that serve nothing, before the fault is taken to be elsewhere
ASKED_AGAIN = "retest/answers"
EXHAUSTED = "every setting was tried"


def search(lab: Lab, sampler: Sampler) -> str:
    """Runs trials, and returns why it stopped."""
    while not (why := _reason_to_stop(lab, sampler)):
        run = lab.run("search", f"search/{len(begun_trials(lab.runs))}", steered(lab, sampler))
        if run.wrong_answers and not lab.stored(ASKED_AGAIN):
            _ask_the_reference_again(lab, run)
    require_service(lab)
    return why


def begin_shared_trial(lab: Lab, sampler: Sampler, alive: set[str]) -> OpenRun | str | None:
    """Begins this host's next run of a shared search, or says why the search has no more.

    It gives None where the last trials are better left to hosts that have their baseline.
    """
    host, trials, wanted = lab.store.host, begun_trials(lab.runs), lab.budget.trials or math.inf
    mine = [run for run in lab.runs if run.host == host and run.finished]
    steps = {run.step: run for run in mine}
    accused, reference = next((run for run in mine if run.wrong_answers), None), _reference(mine)
    if accused and reference:
        if not (again := steps.get(ASKED_AGAIN)):
            return lab.begin("retest", ASKED_AGAIN, reference.settings)
        if _acquits(again, accused) and accused.step + AGAIN not in steps and len(trials) < wanted:
            return lab.begin("search", accused.step + AGAIN, accused.settings)
    if trials and (why := _reason_to_stop(lab, sampler)):
        return why
    if "baseline" in steps:
        return lab.begin("search", f"search/{len(trials)}", steered(lab, sampler))
    # A baseline is worth its place only with a trial to follow it.
    others = [run for run in trials if run.role == "baseline" and run.host in alive]
    if others and len(trials) + sum(not run.finished for run in others) + 2 > wanted:
        return None
    return lab.begin("baseline", "baseline", lab.space.baseline)


def require_service(lab: Lab) -> None:
    """Ends a study in which no run gave a result."""
    if not _served(lab):
        lab.store.keep(NEVER_SERVED, True)
        last = begun_trials(lab.runs)[-1]
        raise RunFailed(
            f"No run gave a result. The last: {last.reason}",
            "Check that the command works by hand; each run's log is in the study's folder.",
        )


def kept_for_choosing(space: Space, trials: int) -> int:
    """Counts the starts kept for choosing among the trials and testing each change."""
    return min(trials // 2, 3 + 2 * len(space.other_knobs))


def _served(lab: Lab) -> bool:
    return any(run.metrics or run.checks for run in lab.runs)


def starts_are_scarce(starts: float, *, are_slow: bool) -> bool:
    """Says whether a budget holds so few slow starts that the search gets all that are free."""
    return are_slow and starts < SCARCE_STARTS


def _reason_to_stop(lab: Lab, sampler: Sampler) -> str | None:
    done, wanted, space = len(begun_trials(lab.runs)), lab.budget.trials, lab.space
    ended = sum(run.finished for run in lab.runs)
    if ended >= MOST_SILENT and not _served(lab):
        return "nothing served"
    if not any(sampler.untried(space.varied)):
        return EXHAUSTED
    if wanted and done >= wanted:
        return "its trials were done"
    if only_batching_is_left(lab):
        return ONLY_BATCHING_LEFT
    is_scarce = starts_are_scarce(len(lab.runs) + lab.starts_left(), are_slow=lab.has_slow_starts)
    kept = 0 if is_scarce else kept_for_choosing(space, done)
    if lab.starts_left() <= reserved_starts(lab) + kept and not _may_seek_a_first_candidate(lab):
        return "the time budget held no more"
    if wanted or done < 3:
        return None
    if not any(sampler.untried(space.other_knobs)):
        return EXHAUSTED
    is_spent = not is_scarce and lab.spent() > SEARCH_SHARE * lab.budget.seconds
    if is_spent or done >= 10 + 15 * len(space.other_knobs):
        return "its share of the budget was spent"
    return None


def _may_seek_a_first_candidate(lab: Lab) -> bool:
    """Says whether the search may use time kept for later phases, which have nothing to test."""
    if any(run.ok and run.settings != lab.space.baseline for run in lab.runs):
        return False
    if any(run.metrics for run in lab.runs):
        return lab.starts_at_a_pinch(after_s=lab.rehearsal_seconds()) > 2 * FEWEST_PAIRS
    # The time that a run took to fail says nothing of a candidate's rehearsal, or of its runs.
    return lab.starts_at_a_pinch() > FEWEST_PAIRS


def _ask_the_reference_again(lab: Lab, accused: Run) -> None:
    """Starts the reference again: if its answers differ at each start, no trial is to blame."""
    reference = _reference(lab.runs)
    if reference and _acquits(lab.run("retest", ASKED_AGAIN, reference.settings), accused):
        lab.run("search", accused.step + AGAIN, accused.settings)


def _reference(runs: list[Run]) -> Run | None:
    """Finds the run that gave the right answers, unless no replies could even be read."""
    return next((run for run in runs if run.metrics and not run.wrong_answers), None)


def _acquits(again: Run, accused: Run) -> bool:
    """Says whether the reference has now shown that more outputs vary by themselves."""
    return set(again.unchecked_outputs) > set(accused.unchecked_outputs)
