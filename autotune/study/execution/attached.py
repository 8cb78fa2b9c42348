"""Runs a study of a server that is already running."""

import math
import time
from pathlib import Path

from autotune.host.owner import Owner
from autotune.stats import mean_of
from autotune.study.attach.pace import block_rules_for
from autotune.study.attach.runner import AttachedRunner
from autotune.study.attach.setup import AttachedSetup
from autotune.study.execution.labs import lab_for
from autotune.study.execution.one_host import keep_versions, write_profile
from autotune.study.execution.watcher import Watcher
from autotune.study.method.confirm import RISK, SMALLEST_GAIN
from autotune.study.method.phases import CANNOT_TELL, tune_live
from autotune.study.plan.plan import Plan
from autotune.study.results.stored_study import PROFILE, Ending, StoredStudy
from autotune.study.runs.answers import ANSWERS
from autotune.study.storage import study_folder

SERVERS_OWN_LATENCY = (
    "The latency is the server's own count, which leaves out any wait before it reads a request. "
    "Check your clients' latency once the profile is applied."
)


def run_attached(
    setup: AttachedSetup, plan: Plan, owner: Owner, folder: Path, watcher: Watcher
) -> StoredStudy:
    """Runs the whole study, and writes its profile. Its time budget counts from now."""
    # The lab takes off all of the owner's sleep, and some may have come before the user's yes.
    started_at = time.monotonic() - owner.seconds_asleep
    for stale in (ANSWERS, PROFILE):
        (folder / stale).unlink(missing_ok=True)
    runner = AttachedRunner(setup, plan, owner, folder, watcher.staged)
    runner.probe()
    with study_folder.writing(folder, plan.objective.sign, afresh=True) as store:
        store.keep("plan", plan)
        keep_versions(store, plan)
        lab = lab_for(store, plan, runner.measure, owner, watcher, started_at)
        lab.block_rules = block_rules_for(plan)
        tune_live(lab)
        if doubt := _lost_requests(StoredStudy(folder, plan, store)):
            store.keep(CANNOT_TELL, doubt)
        caveats = _caveats(StoredStudy(folder, plan, store))
        store.keep("ending", Ending.today(caveats))
    study = StoredStudy(folder, plan, store)
    write_profile(study)
    return study


def _lost_requests(study: StoredStudy) -> str | None:
    """Doubts a gain in the counters that came with fewer requests.

    Clients that wait for each reply send fewer when they wait longer, wherever they do that.
    """
    attachment, verdict = study.plan.attachment, study.verdict
    if not (attachment and attachment.counters and verdict and verdict.recommends):
        return None
    assert verdict.paired
    ratios = [
        math.log(after.metrics.requests_per_s / before.metrics.requests_per_s)
        for before, after in zip(verdict.paired.baseline, verdict.paired.candidate, strict=True)
        if before.score and after.score and before.metrics and after.metrics
    ]
    if len(ratios) < 2:
        return None
    change = mean_of(ratios)
    if -change.value <= max(change.margin(RISK), SMALLEST_GAIN):
        return None
    return (
        f"the counters showed a gain, but also {-math.expm1(change.value):.0%} fewer requests, so "
        "clients may have waited where the server does not count it"
    )


def _caveats(study: StoredStudy) -> tuple[str, ...]:
    """Says what counters could not see of the settings that are recommended."""
    attachment, verdict = study.plan.attachment, study.verdict
    if not (attachment and attachment.counters and verdict and verdict.recommends):
        return ()
    return (SERVERS_OWN_LATENCY,) if attachment.counters.series.latency else ()
