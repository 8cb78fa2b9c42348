"""What would settle an inconclusive study, in words and as a command to paste."""

import math
import shlex
from dataclasses import dataclass

from autotune.files.study_file import GROUPS
from autotune.metrics import METRICS, MILLISECONDS
from autotune.report.commands import Flag, command_on, flag_words, repeated_command
from autotune.study.method.doubt import Doubt
from autotune.study.method.lab import MOST_SHARE
from autotune.study.plan.budget import start_seconds
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.limits import ERRORS, GPU_MEMORY, LARGEST_BATCH, MEMORY
from autotune.study.runs.run import WRONG_ANSWERS, Check, Run

ENOUGH_STARTS = 24  # for a short search, both sustained runs and four pairs
ENOUGH_TRIALS = 10
HEADROOM = 1.25  # above the nearest miss, for a limit that is to be met
_MEMORY_FLAGS = {
    MEMORY: "--memory-limit",
    LARGEST_BATCH: "--memory-limit",
    GPU_MEMORY: "--gpu-memory-limit",
}


@dataclass(frozen=True)
class Settlement:
    """The next step after an inconclusive study."""

    remedy: str
    command: str | None


def settlement_of(study: StoredStudy, doubt: Doubt) -> Settlement:
    """Advises the smallest change to the study that would remove the doubt."""
    plan = study.plan
    if doubt.example:
        return _after_failures(study, doubt.example, doubt)
    if doubt.lacks == "time":
        return _with_more_time(study, doubt)
    if doubt.lacks == "time to settle":
        remedy = "Find the cause, or hold it for longer to see whether it levels off."
        return _with_more_time(study, doubt, remedy)
    if doubt.lacks == "a steady server" and any(run.harmful_changes == {} for run in study.runs):
        remedy = "Lighten the load, or loosen --slo or --max-error-rate if the service allows."
        return Settlement(remedy, None)
    if doubt.lacks == "a steady server":
        remedy = "Attach again when the server stays up, and has enough traffic."
        if plan.attachment and plan.attachment.counters:
            remedy += " Or measure it under a load of ours, with -u in place of --metrics."
        return Settlement(remedy, None)
    if doubt.lacks == "trials":
        return _repeat(study, "Search more trials.", ("--trials", str(ENOUGH_TRIALS)))
    if plan.verifies:
        return Settlement("Verify a profile that changes something.", None)
    if set(plan.spec.tune) != set(GROUPS):
        remedy = "Search more groups of knobs, or name some under `space` in a study file."
        return _repeat(study, remedy, ("--tune", ",".join(GROUPS)))
    remedy = "Name knobs under `space` in a study file, or mend what keeps others from being tuned."
    return Settlement(remedy, "autotune doctor")


def _with_more_time(
    study: StoredStudy, doubt: Doubt, remedy: str = "Give it more time."
) -> Settlement:
    budget = study.plan.budget
    spent_s = max((run.spent_s for run in study.runs), default=0.0)
    had_s = spent_s if budget.starts else budget.seconds
    seconds = max(doubt.longer * had_s, ENOUGH_STARTS * start_seconds(study.runs))
    if doubt.example:  # it ran out of its share, which should hold the longest start allowed
        seconds = max(seconds, (study.plan.spec.start_timeout or 0) / MOST_SHARE)
    minutes = math.ceil(seconds / 60)
    time = f"{math.ceil(minutes / 60)}h" if minutes > 120 else f"{minutes}m"
    return _repeat(study, remedy, ("--time-budget", time))


def _after_failures(study: StoredStudy, nearest: Run, doubt: Doubt) -> Settlement:
    if nearest.allowed_s and nearest.seconds >= nearest.allowed_s:
        return _with_more_time(study, doubt)
    looser = [_looser(check) for check in nearest.checks if check.broken]
    if looser and not nearest.wrong_answers and None not in looser:
        remedy = "Lighten the load, or loosen the limit if your service can bear that."
        return _repeat(study, remedy, *filter(None, looser))
    remedy = f"Mend the cause, which the logs in {study.folder / 'logs'} may show."
    if late := [c.part for c in nearest.checks if c.broken and c.part and c.name != ERRORS]:
        remedy = f"Lighten the load, or give {late[0]} a looser slo in load.mix if it can bear one."
    if WRONG_ANSWERS in nearest.faults:
        remedy = "If such differences are harmless, raise --tolerance."
    return Settlement(remedy, command_on(study, "trials", "--all", "--state", "infeasible"))


def _looser(check: Check) -> Flag | None:
    """Gives the flag for a limit that the run would have kept, if there is a sensible one."""
    value = check.value / HEADROOM if check.is_floor else check.value * HEADROOM
    if check.name == ERRORS:
        return ("--max-error-rate", f"{200 * check.value:.2g}%") if check.value < 0.25 else None
    if flag := _MEMORY_FLAGS.get(check.name):
        return flag, f"{math.ceil(value / 2**20)}MiB"
    is_time = check.name in METRICS and METRICS[check.name].unit is MILLISECONDS
    if is_time and not check.part:  # no flag sets a part's
        return "--slo", f"{check.name}={float(f'{value:.2g}'):g}ms"
    return None


def _repeat(study: StoredStudy, remedy: str, *changes: Flag) -> Settlement:
    """Offers the study's own command under a new name, with some flags changed."""
    if not study.plan.command:
        flags = shlex.join(flag_words(changes))
        return Settlement(f"{remedy} Repeat its command with {flags} and a new --name.", None)
    new_name = ("--name", f"{study.name}-again")
    return Settlement(remedy, repeated_command(study, [*changes, new_name]))
