"""Runs a gate on this host, or what is left of it."""

from pathlib import Path

from autotune.errors import Problem
from autotune.host.owner import owning
from autotune.study.execution.labs import lab_for
from autotune.study.execution.one_host import keep_versions, resumable
from autotune.study.execution.watcher import Watcher
from autotune.study.method.gate import run_gate
from autotune.study.own_files import OwnFiles, without_own_files
from autotune.study.plan.plan import Plan, refuse_mismatch
from autotune.study.plan.sides import BASELINES_PLAN, Sides, about_the_baseline
from autotune.study.results.lookup import read_study
from autotune.study.results.stored_study import Ending, StoredStudy
from autotune.study.storage import study_folder
from autotune.study.trial.two_sides import TwoSides, forget_answers


def run_gate_here(
    sides: Sides, problems: list[Problem], folder: Path, watcher: Watcher, *, started_at: float
) -> StoredStudy:
    """Runs whatever pairs the gate in `folder` still lacks."""
    name, earlier = folder.name, resumable(folder)
    if earlier and earlier.verdict:
        refuse_other_gate(earlier, sides.plans([]))
        watcher.say(f"The gate {name} has finished, so its verdict stands.")
        return earlier

    setups = sides.baseline.setup, sides.candidate.setup
    writes_knobs = any(setup.writes_knobs for setup in setups)
    with owning(setups[0].host, f"study {name}", writes_knobs) as owner:
        before, plan = plans = sides.plans([*owner.problems, *problems])
        assert plan.gate
        if earlier:
            refuse_other_gate(earlier, plans)
        watcher.planned(name, plan, sum(run.finished for run in earlier.runs) if earlier else 0)
        for setup in setups:
            setup.mode.prepare(watcher.say)
        with study_folder.writing(folder, plan.objective.sign, afresh=not earlier) as store:
            if not earlier:
                forget_answers(folder)
            store.keep(BASELINES_PLAN, before)
            store.keep("plan", plan)
            keep_versions(store, plan)
            measure = TwoSides(sides, plans, owner, folder, watcher.staged).measure
            lab = lab_for(store, plan, measure, owner, watcher, started_at)
            for setup in setups:
                lab.measure = OwnFiles(setup.server, store).noted_after(lab.measure)
            run_gate(lab, plan.gate)
            store.keep("ending", Ending.today())
    done = read_study(folder)
    assert done
    return done


def baselines_plan(study: StoredStudy | None) -> Plan | None:
    plan = study.store.recall(BASELINES_PLAN, Plan) if study else None
    return without_own_files(plan, study.store) if study and plan else None


def refuse_other_gate(earlier: StoredStudy, plans: tuple[Plan, Plan]) -> None:
    """Refuses a stored gate if either side has changed, or an old pass would excuse a new build."""
    before, after = plans
    refuse_mismatch(earlier.name, earlier.plan, after, finished=False)
    if stored := baselines_plan(earlier):
        with about_the_baseline(str(before.verifies)):
            refuse_mismatch(earlier.name, stored, before, finished=False)
