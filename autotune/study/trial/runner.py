"""Makes one run: changes the host, starts a server, measures it, and puts everything back."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from autotune.errors import BadInput, Infeasible, OutOfTime, RunFailed, Voided
from autotune.host.machine.network import loopback_only
from autotune.host.owner import Owner
from autotune.load.remote.client_host import ClientLost
from autotune.measurement import Measurement
from autotune.servers.catalog import kind_of
from autotune.study.mode import Measurable, ServerFailed, Stage, Start
from autotune.study.plan.plan import Plan
from autotune.study.plan.setup import Setup
from autotune.study.runs.limits import memory_checks
from autotune.study.runs.run import Outcome, Run
from autotune.study.trial.judge import Judge
from autotune.study.trial.ports import SafeLaunch, rehearsal_launch, trial_launch


class Runner:
    """Starts and measures the servers of one study. `folder` gets their logs and answers."""

    def __init__(
        self,
        setup: Setup,
        plan: Plan,
        owner: Owner,
        folder: Path,
        on_stage: Callable[[Stage], None] = lambda stage: None,
    ) -> None:
        self._on_stage = on_stage
        self._stage: Stage = "starting"
        self._setup, self._plan, self.owner, self._folder = setup, plan, owner, folder
        self.judge = Judge(plan, folder)
        # Is handed the server of a shared run, once that has been measured.
        self.use_again: Callable[[Run, Measurable, Measurement], None] = lambda *_: None
        owner.spare(setup.pools.client - setup.pools.server)

    def measure(self, run: Run, rival: float | None) -> Outcome:
        """Measures a run's settings once, on a fresh start."""
        began = time.monotonic()
        try:
            if run.role == "rehearse":
                return self._rehearse(run)
            return self._measure(run, rival)
        except ServerFailed as failure:
            self._stop_unless_settings_can_help(failure, run)
            checks = memory_checks(self._plan.spec, failure.too_large) if failure.too_large else ()
            failed = Outcome(state="infeasible", reason=failure.reason, checks=checks)
            # Nothing had been switched yet, so neither side is more to blame.
            is_shared = run.switching and not failure.was_ready
            return replace(failed, sides=(failed, failed)) if is_shared else failed
        except Infeasible as failure:
            return Outcome(state="infeasible", reason=str(failure))
        except ClientLost as lost:
            self._await_client(run, began)
            return Outcome(state="voided", reason=str(lost))
        except Voided as spoiled:
            return Outcome(state="voided", reason=str(spoiled))
        except OutOfTime:
            raise OutOfTime(
                "being measured" if self._stage == "measuring" else self._stage
            ) from None

    def _await_client(self, run: Run, began: float) -> None:
        """Gives a lost client host as long to come back as a server has to start."""
        assert self._setup.client
        left_s = self._plan.budget.seconds if run.allowed_s is None else run.allowed_s
        left_s -= time.monotonic() - began
        self._setup.client.await_return(min(self._plan.spec.start_timeout or 0, max(0, left_s)))

    def _reach_client(self) -> None:
        """Comes before a launch is made, since the client host's address is part of that."""
        if self._setup.client:
            self._setup.client.be_ready()

    def _measure(self, run: Run, rival: float | None) -> Outcome:
        began, outcome = time.monotonic(), None
        try:
            with self.started(run) as server:
                starting_s = round(time.monotonic() - began, 3)
                outcome = self.judge.measure(server, run.settings, rival)
                outcome = replace(outcome, starting_s=starting_s)
                if run.is_shared and outcome.score and outcome.metrics:
                    self.use_again(run, server, outcome.metrics)
        except Infeasible:
            if not (outcome and run.is_shared):  # what befalls it under other loads decides nothing
                raise
        return outcome

    @contextmanager
    def started(self, run: Run) -> Iterator[Measurable]:
        """Keeps a fresh server up under a run's settings, for any number of measurements."""
        self._reach_client()
        launch = trial_launch(self._setup, run.settings)
        with self._prepared(run, launch) as start, self._setup.mode.started(start) as server:
            yield server

    def _rehearse(self, run: Run) -> Outcome:
        """Starts the export's own launch, and probes all that it must serve."""
        self._reach_client()
        setup = self._setup
        launch, most_rows = rehearsal_launch(setup, run.settings), setup.demand.rows
        with self._prepared(run, launch) as start:
            admitted = setup.server.most_rows(self._plan.space.baseline)
            outcome = setup.mode.rehearse(start, most_rows if self._plan.may_refuse else admitted)
        return replace(outcome, unprobed=launch.unprobed)

    @contextmanager
    def _prepared(self, run: Run, safe: SafeLaunch) -> Iterator[Start]:
        """Changes the host for a run, and moves into a network of its own if it needs one."""
        setup, plan = self._setup, self._plan
        setup.mode.check_model(plan.fingerprints["model"])
        allowed_s = plan.budget.seconds if run.allowed_s is None else run.allowed_s
        start = Start(
            run,
            safe.launch,
            self.owner,
            self._log(run),
            client_cpus=setup.pools.client,
            time_budget=plan.spec.time_budget,
            deadline=time.monotonic() + allowed_s,
            on_stage=self._reach,
            other_ports=safe.other_ports,
            may_refuse=plan.may_refuse,
            may_refuse_for=setup.demand.may_refuse_for,
            client=setup.client if safe.launch.processes[0].open_at else None,
        )
        self._reach("starting")
        network = loopback_only() if safe.own_network else nullcontext()
        # THP only affects later page faults, so the host changes before the server starts.
        with self.owner.changed(run.settings), network:
            yield start

    @property
    def rehearsal_starts(self) -> float:
        return self._setup.mode.rehearsal_starts()

    def _reach(self, stage: Stage) -> None:
        self._stage = stage
        self._on_stage(stage)

    def _log(self, run: Run) -> Path:
        return self._folder / "logs" / f"{run.number}.log"

    def _stop_unless_settings_can_help(self, failure: ServerFailed, run: Run) -> None:
        """Ends the study where the baseline fails in a way that only the user can mend."""
        if failure.too_large or run.role == "rehearse":
            return
        reason, cause = failure.reason, failure.cause
        message = f"{reason[0].upper()}{reason[1:].rstrip('.')}."
        see_log = f"Its log is {self._log(run)}."
        remedy = f"{cause.remedy} {see_log}".strip() if cause else see_log
        if cause and cause.fatal and run.settings == self._plan.space.baseline:
            raise BadInput(message, remedy) from None
        if run.role != "baseline" or failure.was_ready:
            return
        if failure.timed_out:
            remedy = f"If it only needs longer, raise --start-timeout. {see_log}"
            raise RunFailed(message, remedy) from None
        if kind_of(self._plan.spec.server).defaults_must_start:
            raise RunFailed(message, remedy) from None
