"""The command that measures a study's highest rate, where the study itself did not."""

import math
import shlex

from autotune.host.permissions.private import open_to_others
from autotune.metrics import P99, TPOT_P99, TTFT_P99
from autotune.report.commands import Flag, command_on, flag_words, repeated_command, results_flag
from autotune.report.settle import Settlement
from autotune.study.mode import TRUST_NOTE
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.merge import merged_metrics
from autotune.study.storage.study_folder import unused_name

LIMIT_OVER_MEASURED = 2  # for an example of a limit, which the baseline can then keep
USUAL_LIMIT_MS = 100.0


def how_to_finish(study: StoredStudy) -> Settlement:
    """Says how a study that has no verdict gets one."""
    if study.never_served or not study.plan.resumes_by_name:
        return Settlement("Repeat its command until it has a verdict.", None)
    return Settlement("If it was interrupted, resume it.", command_on(study, "study --name"))


def how_to_measure(study: StoredStudy) -> Settlement:
    """Gives the shortest command that finds the highest rate of what a finished study found."""
    plan, results = study.plan, study.folder.parent
    if plan.attachment:
        return Settlement(
            "A server in use is never loaded to its limit. Write a study file from it, and study "
            "that with --slo where it serves no traffic.",
            f"autotune init --from-pid {plan.attachment.pid} -o study.yaml",
        )
    name = f"{study.name}-rate"
    if (results / name).exists():
        name = unused_name(results, name)
    limits = _example_limits(study)
    flags = [("--objective", "max-rate"), *limits]
    remedy = f"Measure it with this command, and then size {name}."
    if limits:
        remedy += " Its --slo is only an example, so put in your service's own limit."
    if not plan.verifies and (profile := study.profile_path) and profile.is_file():
        words = ["verify", str(profile), *flag_words(flags)]
        # As for a resume, the study's own command is trusted if nobody else could have written it.
        if study.storage or open_to_others(profile):
            remedy += f" {TRUST_NOTE}"
        else:
            words.append("--trust")
        words += [*results_flag(study), "--name", name]
        return Settlement(remedy, shlex.join(["autotune", *words]))
    if not (plan.verifies or study.profile_path):  # only the baseline is left to measure
        flags += [("--trials", "1"), ("--tune", "server")]
    if not plan.command:
        added = shlex.join(flag_words(flags))
        return Settlement(f"Repeat the study's command with {added} and a new --name.", None)
    without = ("--request-rate", "--time-budget")
    return Settlement(remedy, repeated_command(study, [*flags, ("--name", name)], without))


def _example_limits(study: StoredStudy) -> list[Flag]:
    """Makes up limits from the latency that was measured, if the study has none."""
    if study.plan.spec.latency_limits() or not study.verdict:
        return []
    verdict, flags = study.verdict, []
    metrics = merged_metrics(verdict.baseline_runs) or merged_metrics(verdict.best_runs)
    for metric in (TTFT_P99, TPOT_P99) if study.plan.streamed else (P99,):
        measured = metric.of(metrics)
        limit = LIMIT_OVER_MEASURED * measured if measured else USUAL_LIMIT_MS
        flags.append(("--slo", f"{metric.name}={math.ceil(float(f'{limit:.2g}'))}ms"))
    return flags
