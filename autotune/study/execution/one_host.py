"""Runs a study on this host, or what is left of it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from autotune.errors import Problem
from autotune.host.owner import owning
from autotune.host.permissions.drafts import replace_file
from autotune.host.permissions.sudo import make_folder
from autotune.servers.catalog import kind_of
from autotune.study.execution.labs import lab_for_every_phase
from autotune.study.execution.watcher import Watcher
from autotune.study.method.phases import tune, verify
from autotune.study.method.sweep import sweep, sweep_on_shared_start
from autotune.study.method.verdict import verdict_of
from autotune.study.own_files import OwnFiles
from autotune.study.plan.plan import Plan, refuse_mismatch
from autotune.study.plan.setup import Setup
from autotune.study.plan.versions import versions_of
from autotune.study.results.lookup import read_study
from autotune.study.results.stored_study import PROFILE, Ending, StoredStudy
from autotune.study.runs.answers import ANSWERS
from autotune.study.storage import study_folder
from autotune.study.storage.store import Store
from autotune.study.trial.runner import Runner

if TYPE_CHECKING:
    from autotune.study.storage.database import Database


def resumable(folder: Path, database: "Database | None" = None) -> StoredStudy | None:
    """Finds a study to go on with. One that measured nothing is not, as it may have been mended."""
    study = read_study(folder, database)
    if not study or study.never_served:
        return None
    return study if any(run.finished for run in study.runs) else None


def run_on_this_host(
    setup: Setup,
    make_plan: Callable[[list[Problem]], Plan],
    folder: Path,
    watcher: Watcher,
    *,
    started_at: float,
) -> StoredStudy:
    """Runs whatever the study in `folder` still lacks, and writes its profile.

    The time budget counts from `started_at`, on the monotonic clock, so that set-up is inside it.
    """
    name = folder.name
    earlier = resumable(folder)
    if earlier and earlier.verdict:
        refuse_mismatch(name, earlier.plan, make_plan([]), finished=True)
        watcher.say(f"The study {name} has finished, so its verdict stands.")
        return _conclude(setup, folder, earlier.plan)

    with owning(setup.host, f"study {name}", setup.writes_knobs) as owner:
        plan = make_plan(owner.problems)
        if earlier:
            refuse_mismatch(name, earlier.plan, plan, finished=False)
        watcher.planned(name, plan, sum(run.finished for run in earlier.runs) if earlier else 0)
        setup.mode.prepare(watcher.say)
        stored = read_study(folder)
        afresh = bool(stored and stored.never_served)
        with study_folder.writing(folder, plan.objective.sign, afresh=afresh) as store:
            if not earlier:
                (folder / ANSWERS).unlink(missing_ok=True)
                (folder / PROFILE).unlink(missing_ok=True)  # a shared study may have had the name
            store.keep("plan", plan)
            keep_versions(store, plan)
            runner = Runner(setup, plan, owner, folder, watcher.staged)
            lab = lab_for_every_phase(store, plan, runner, watcher, started_at)
            lab.measure = OwnFiles(setup.server, store).noted_after(lab.measure)
            lab.may_share_starts = True
            runner.use_again = partial(sweep_on_shared_start, lab, plan)
            load_sweep = partial(sweep, lab, plan, runner.started)
            if plan.verifies:
                verify(lab, plan.space.origin, load_sweep)
            else:
                tune(lab, load_sweep)
    return _conclude(setup, folder, plan)


def keep_versions(store: Store, plan: Plan) -> None:
    """Stores the versions of what does the measuring, for whoever reads the study later."""
    store.decide("versions", dict[str, str], lambda: versions_of(plan.spec.server, plan.engine))


def _conclude(setup: Setup, folder: Path, plan: Plan) -> StoredStudy:
    """Stores the ending and the profile. It may be repeated, as a study can be killed before it."""
    study = read_study(folder)
    assert study and study.verdict
    if not study.store.recall("ending", Ending):
        with study_folder.writing(folder, plan.objective.sign) as store:
            keep_ending(setup, plan, store)
        study = StoredStudy(folder, plan, store)
    if not (folder / PROFILE).exists():
        write_profile(study)
    return study


def keep_ending(setup: Setup, plan: Plan, store: Store) -> None:
    """Stores the date, and what the server says of the best settings."""
    verdict = verdict_of(store, plan.space, plan.objective.sign)
    assert verdict
    caveats = setup.server.caveats(verdict.best)
    if plan.engine.embedded:
        caveats += kind_of(plan.spec.server).embedded_caveats(verdict.best, plan.space.baseline)
    store.keep("ending", Ending.today(caveats))


def write_profile(study: StoredStudy) -> None:
    if path := study.profile_path:
        make_folder(path.parent)
        replace_file(path, study.profile().text())
