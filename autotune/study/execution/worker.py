"""What a worker of a shared study does next: a trial, the later phases, or nothing."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from autotune.errors import OutOfTime
from autotune.study.method.choice import CHOICES, Selection
from autotune.study.method.confirm import (
    MOST_PAIRS,
    Confirmation,
    paired_result,
    plan_confirmation,
    risk_left,
    sides_by_step,
)
from autotune.study.method.guided import sampler_for
from autotune.study.method.lab import OUT_OF_TIME, Lab, OpenRun
from autotune.study.method.model.sampler import Sampler
from autotune.study.method.phases import tune
from autotune.study.method.search import begin_shared_trial, require_service
from autotune.study.plan.budget import FEWEST_PAIRS
from autotune.study.storage.shared_store import Claim
from autotune.study.storage.worker_store import Superseded, WorkerStore

MOST_POLL_S = 2.0


@dataclass
class SharedWorker:
    """One host's part in a shared study."""

    lab: Lab
    store: WorkerStore
    say: Callable[[str], None]
    on_claim: Callable[[], None]  # this host's runs will be the evidence
    conclude: Callable[[], None]  # keeps "ending", the last thing that a study stores
    after_confirming: Callable[[], None] | None = None
    sampler: Sampler = field(init=False)

    def __post_init__(self) -> None:
        self.sampler = sampler_for(self.lab)

    def work(self) -> None:
        """Takes turns until the study has ended, whoever ends it."""
        said = None
        while not self.store.recall("ending", dict):
            try:
                turn = self.next_turn()
                if isinstance(turn, OpenRun):
                    self._finish(turn)
                    continue
                if self.store.recall("search ended", str):
                    require_service(self.lab)
                if isinstance(turn, Claim):
                    self._run_later_phases(turn)
                elif turn:
                    if turn != said:
                        self.say(turn)
                        said = turn
                    time.sleep(min(self.store.beat_s, MOST_POLL_S))
            except Superseded as loss:
                self.say(f"This worker was silent for too long, so {loss}.")

    def _finish(self, turn: OpenRun) -> None:
        try:
            self.lab.finish(turn)
        except OutOfTime:  # this host's baseline took all that was left
            self.store.decide("search ended", str, lambda: OUT_OF_TIME)

    def next_turn(self) -> OpenRun | Claim | str | None:
        """Gives a run that it has begun, its claim, or what it waits for. None at the end."""
        return self.store.atomically(self._choose)

    def _choose(self) -> OpenRun | Claim | str | None:
        lab, store = self.lab, self.store
        if store.recall("ending", dict):
            return None
        if not store.recall("search ended", str):
            begun = begin_shared_trial(lab, self.sampler, store.alive)
            if isinstance(begun, OpenRun):
                return begun
            # Each of these may yet die with its worker, and have to be made again.
            if begun is None or any(run.state == "running" for run in lab.runs):
                return "Waiting for the other hosts' trials."
            store.keep("search ended", begun)
        claim = store.recall("claim", Claim)
        if claim is None or claim.host not in store.alive:
            claim = self._take_over(claim)
        if claim.host == store.host:
            return claim
        return f"{claim.host} runs the later phases. Waiting for its verdict."

    def _take_over(self, stale: Claim | None) -> Claim:
        """Claims the later phases. One left half done starts again, so none spans two hosts."""
        lab, store = self.lab, self.store
        half_used = []
        confirmation = store.recall("confirmation", Confirmation)
        if stale and not store.recall("candidate", Selection):
            half_used = [run for run in lab.runs[stale.since :] if run.finished]
            for choice in CHOICES:
                store.keep(choice, None)
        elif confirmation and not self._settled():
            half_used = [run for run in lab.runs if run.role == "confirm" and run.finished]
            # The same candidate, at only the risk that the abandoned looks have not used.
            risk = risk_left(confirmation, lab.runs)
            # One is left out, to pay for this host's fresh baseline.
            candidate, held_s = confirmation.candidate, confirmation.held_s
            pairs = max(FEWEST_PAIRS, min(MOST_PAIRS, lab.pairs_left(candidate, held_s=held_s) - 1))
            if lab.budget.starts:  # the voided runs are given back to it
                pairs = len(confirmation.candidate_first)
            store.keep("confirmation", plan_confirmation(lab, candidate, pairs, risk, held_s))
        elif confirmation and not paired_result(confirmation, lab.runs, lab.sign):
            store.keep("finished", True)  # voiding the pairs would erase the candidate's failure
        voided = (*(stale.voided if stale else ()), *(run.number for run in half_used))
        claim = Claim(store.host, len(lab.runs), voided)
        store.keep("claim", claim)
        if not self._settled():
            self.on_claim()
        store.load()
        return claim

    def _settled(self) -> bool:
        """Says whether the stored runs decide the verdict, which then gets no second draw."""
        lab = self.lab
        confirmation = lab.store.recall("confirmation", Confirmation)
        sides = sides_by_step(confirmation, lab.runs).values() if confirmation else ()
        failed = any(run.arm == "candidate" and run.state == "infeasible" for run in sides)
        decided = confirmation and (failed or paired_result(confirmation, lab.runs, lab.sign))
        return bool(decided or lab.store.recall("finished", bool))

    def _run_later_phases(self, claim: Claim) -> None:
        lab, store = self.lab, self.store
        self.say(f"The search has ended. This host, {store.host}, runs the later phases.")
        store.claim, lab.compares_from = claim, claim.since
        after_confirming = self.after_confirming
        try:
            if not self._settled():
                # It may have joined too late for a baseline, and so lack the right answers.
                lab.run("retest", f"retest/claim/{claim.since}", lab.space.baseline)
            elif any(r.role == "confirm" and r.finished for r in lab.runs[: claim.since]):
                after_confirming = None  # it belongs on the host that confirmed
            if not store.recall("finished", bool):
                tune(lab, after_confirming)
            self.conclude()
        finally:
            store.claim = None
