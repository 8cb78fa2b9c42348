"""A study's runs and decisions, kept in an Optuna study."""

import socket
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

import optuna
from optuna.trial import TrialState
from pydantic import TypeAdapter

from autotune.errors import BadInput
from autotune.study.runs import FORMAT, Run

T = TypeVar("T")

optuna.logging.set_verbosity(optuna.logging.WARNING)


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Store:
    def __init__(self, study: optuna.Study) -> None:
        self.study = study
        self.host = socket.gethostname()  # what new runs are stored under
        self.load()

    def load(self) -> None:
        self._decisions = self.study.user_attrs
        if self._decisions.get("format", FORMAT) > FORMAT:
            raise BadInput("This study was stored by a later autotune.", "Upgrade autotune.")
        trials = self.study.get_trials(deepcopy=False)
        self.runs: list[Run] = [
            _adapter(Run).validate_python(trial.user_attrs["run"])
            for trial in trials
            if "run" in trial.user_attrs
        ]
        self.last_ran: datetime | None = trials[-1].datetime_start if trials else None

    def atomically(self, act: Callable[[], T]) -> T:
        """Calls `act` with no other writer in between. A journal has only the one."""
        return act()

    def recall(self, name: str, kind: type[T]) -> T | None:
        stored = self._decisions.get(name)
        return None if stored is None else _adapter(kind).validate_python(stored)

    def keep(self, name: str, value: object) -> None:
        self._decisions[name] = _adapter(type(value)).dump_python(value, mode="json")
        self.study.set_user_attr(name, self._decisions[name])

    def decide(self, name: str, kind: type[T], choose: Callable[[], T]) -> T:
        """Chooses once. A resumed study gets the stored choice, whatever its clock says."""
        if (choice := self.recall(name, kind)) is None:
            self.keep(name, choice := choose())
        return choice

    def begin(self, trial: optuna.Trial, run: Run) -> None:
        trial.set_user_attr("run", _adapter(Run).dump_python(run, mode="json"))
        self.runs.append(run)

    def end(self, trial: optuna.Trial, run: Run) -> None:
        # The record comes first: once it is written the run is kept, whatever happens next.
        trial.set_user_attr("run", _adapter(Run).dump_python(run, mode="json"))
        self.runs[[each.number for each in self.runs].index(run.number)] = run
        trial.set_constraint("infeasible", run.state == "infeasible")
        self._close(trial.number, run)

    def close_abandoned(self) -> None:
        """Closes what a killed study left open."""
        self.mark_abandoned()
        runs = {run.number: run for run in self.runs}
        for frozen in self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            if run := runs.get(frozen.number):
                trial = optuna.Trial(self.study, frozen._trial_id)
                trial.set_user_attr("run", _adapter(Run).dump_python(run, mode="json"))
            self._close(frozen.number, run)

    def mark_abandoned(self) -> None:
        """For when no study is running: in memory only, so that a reader can call it too."""
        self.runs = [
            replace(run, state="interrupted", reason="the study was killed")
            if run.state == "running"
            else run
            for run in self.runs
        ]

    def _close(self, number: int, run: Run | None) -> None:
        if run is None or not run.finished:
            self.study.tell(number, state=TrialState.FAIL)
        elif run.state == "stopped_early":
            self.study.tell(number, state=TrialState.PRUNED)
        else:
            # A crash is complete, as Optuna's own tools learn nothing from a failed trial.
            self.study.tell(number, run.fair_score or 0.0)
