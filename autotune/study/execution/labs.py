"""Gives the phases a lab that measures real servers."""

import time
from dataclasses import replace

from autotune.host.owner import Owner
from autotune.study.execution.watcher import Watcher
from autotune.study.method.baseline_runs import RUNS_FOR_SIZING
from autotune.study.method.block_timing import block_rules_of
from autotune.study.method.lab import Lab, Measure
from autotune.study.method.sweep import before_sweep
from autotune.study.plan.plan import Plan
from autotune.study.storage.store import Store
from autotune.study.trial.runner import Runner


def lab_for(
    store: Store, plan: Plan, measure: Measure, owner: Owner, watcher: Watcher, started_at: float
) -> Lab:
    """Makes a lab whose time counts from `started_at`, less any that the host spends asleep."""
    return Lab(
        store,
        plan.space,
        sign=plan.objective.sign,
        budget=plan.budget,
        seed=plan.spec.seed or 0,
        measure=measure,
        clock=lambda: time.monotonic() - started_at - owner.seconds_asleep,
        on_change=watcher.changed,
    )


def lab_for_every_phase(
    store: Store, plan: Plan, runner: Runner, watcher: Watcher, started_at: float
) -> Lab:
    """Makes the lab of a study that also rehearses, sustains and sweeps."""
    return replace(
        lab_for(store, plan, runner.measure, runner.owner, watcher, started_at),
        budget=before_sweep(plan),
        whole_budget=plan.budget,
        sustains=not plan.why_not_sustained,
        rehearsal_starts=runner.rehearsal_starts,
        block_rules=block_rules_of(plan),
        least_baseline_runs=RUNS_FOR_SIZING if plan.objective.chooses_rate else 1,
        lessons=plan.built_on.lessons if plan.built_on else None,
    )
