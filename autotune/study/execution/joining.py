"""Runs this host's part of a study that several hosts share."""

import hashlib
import json
import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from autotune.errors import BadInput, Problem
from autotune.host.machine import processes
from autotune.host.machine.gpus import resolve_gpus
from autotune.host.owner import owning
from autotune.servers.catalog import kind_of
from autotune.study.execution.labs import lab_for_every_phase
from autotune.study.execution.one_host import keep_ending, keep_versions, write_profile
from autotune.study.execution.watcher import Watcher
from autotune.study.execution.worker import SharedWorker
from autotune.study.method.sweep import sweep
from autotune.study.own_files import without_own_files
from autotune.study.plan.mix import with_inputs_of
from autotune.study.plan.plan import Plan, refuse_mismatch
from autotune.study.plan.setup import Setup, set_up
from autotune.study.results.stored_study import Ending, StoredStudy
from autotune.study.runs.answers import ANSWERS
from autotune.study.storage import study_folder
from autotune.study.storage.store import Store
from autotune.study.storage.worker_store import WorkerIdentity, WorkerStore
from autotune.study.trial.runner import Runner
from autotune.units import parse_cpus

if TYPE_CHECKING:
    from autotune.study.storage.database import Database


class Sharing(NamedTuple):
    """Where a study is shared, and how long one of its workers may be silent."""

    database: "Database"
    worker_timeout_s: float


def take_part(
    setup: Setup,
    sharing: Sharing,
    folder: Path,
    watcher: Watcher,
    *,
    problems: list[Problem],
    earlier: StoredStudy | None,
    started_at: float,
) -> StoredStudy:
    """Joins or begins a shared study, and works on it until any of its hosts has ended it."""
    database, timeout_s = sharing
    name, database.say = folder.name, watcher.say
    if (folder / study_folder.JOURNAL).exists():
        raise BadInput(
            f"{folder} holds a study of this host alone.", "Give another --name or --results-dir."
        )
    if earlier and earlier.store.recall("ending", Ending):
        refuse_unlike(name, earlier.plan, setup.plan([]), finished=True)
        watcher.say(f"The study {name} has finished, so its verdict stands.")
        write_profile(earlier)
        return earlier

    # Loaded now, since the sampler first needs it while the other workers wait for their turn.
    import scipy.optimize  # noqa: F401

    with owning(setup.host, f"study {name}", setup.writes_knobs) as owner:
        problems = [*owner.problems, *problems]
        plan = setup.plan(problems)

        def fill_in(store: Store) -> None:
            store.decide("plan", Plan, lambda: plan)

        def has_answers(host: str) -> bool:
            return (folder / host / ANSWERS).exists()

        me, sign = _identity_of(setup, plan), plan.objective.sign
        store = WorkerStore(database, name, sign, me, timeout_s, fill_in, has_answers)
        with store.beating():
            first = _plan_in(store)
            if setup.asked.seed is None and plan.spec.seed != first.spec.seed:
                here = for_this_host(first, plan.spec.server.gpus)
                again = set_up(setup.document, setup.host, here, watcher.say)
                setup = replace(again, command=setup.command)
                plan = setup.plan(problems)
            refuse_unlike(name, first, plan, finished=False)
            plan = replace(plan, budget=first.budget, built_on=first.built_on)
            watcher.planned(name, plan, 0)
            watcher.say(f"Sharing the search as {store.host}, through {database.url}")
            setup.mode.prepare(watcher.say)
            if not any(run.host == store.host and run.finished for run in store.runs):
                (folder / store.host / ANSWERS).unlink(missing_ok=True)
            runner = Runner(setup, plan, owner, folder / store.host, watcher.staged)
            lab = lab_for_every_phase(store, plan, runner, watcher, started_at)

            def on_claim() -> None:
                store.keep("plan", plan)
                store.keep("versions", None)
                keep_versions(store, plan)

            keep_versions(store, plan)
            load_sweep = partial(sweep, lab, plan, runner.started)
            conclude = partial(keep_ending, setup, plan, store)
            SharedWorker(lab, store, watcher.say, on_claim, conclude, load_sweep).work()
            study = StoredStudy(folder, _plan_in(store), store, database.url)
    write_profile(study)
    return study


def _plan_in(store: Store) -> Plan:
    plan = store.recall("plan", Plan)
    assert plan
    return without_own_files(plan, store)


def _identity_of(setup: Setup, plan: Plan) -> WorkerIdentity:
    """Identifies this worker. Two on one machine differ if their root, state or GPUs do."""
    host = setup.host
    marks = [plan.host.name, host.read("etc/machine-id"), str(host.root), str(host.state_dir)]
    identity = hashlib.sha256(json.dumps([*marks, plan.spec.server.gpus]).encode()).hexdigest()
    # It also names a folder.
    hostname = re.sub(r"[^\w.-]", "_", plan.host.name or "").strip(".") or "host"
    return WorkerIdentity(identity[:16], hostname, os.getpid(), processes.started_at(os.getpid()))


def for_this_host(plan: Plan, gpus: tuple[str, ...] | None = None) -> Plan:
    """Adapts another host's plan to set up from: its seed and its versions, but our own GPU."""
    server = plan.spec.server
    if gpus is None:
        gpus = resolve_gpus((), os.environ | server.env, take_best=bool(server.gpus))
    server = server.model_copy(update={"gpus": gpus})
    return replace(plan, spec=plan.spec.model_copy(update={"server": server}))


def refuse_unlike(name: str, first: Plan, mine: Plan, finished: bool) -> None:
    """Refuses a host that would measure something else than the first one did.

    Like hosts may keep the same files in other places, and name their CPUs and GPUs apart.
    """
    theirs, ours = first.spec, mine.spec
    same = ["binary", "directory", *kind_of(ours.server).file_keys]
    if mine.fingerprints["model"]:
        same.append("model")
    if len(theirs.server.gpus) == len(ours.server.gpus):
        same.append("gpus")
    alike: dict[str, object] = {
        "server": ours.server.model_copy(update={k: getattr(theirs.server, k) for k in same})
    }
    if mine.fingerprints["input data"]:
        alike["load"] = with_inputs_of(ours.load, theirs.load)
    for pool in ("server_cpus", "client_cpus"):
        there, here = (getattr(spec, pool) for spec in (theirs, ours))
        if len(parse_cpus(there or "")) == len(parse_cpus(here or "")):
            alike[pool] = there
    if theirs.client_host and ours.client_host:  # each needs a client host of its own
        alike["client_host"] = theirs.client_host
    # Each host's scores are levelled by its own baseline, so their CPUs may differ.
    host = mine.host.model_copy(update={"cpu_model": first.host.cpu_model})
    like_first = replace(mine, spec=ours.model_copy(update=alike), host=host)
    try:
        refuse_mismatch(name, first, like_first, finished)
    except BadInput as error:
        raise BadInput(
            f"The host {mine.host.name} cannot join. {error.message}",
            f"Run the same command as {first.host.name} on a host like it, or give another --name.",
        ) from None
