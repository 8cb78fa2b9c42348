"""A study's runs and decisions, kept in an Optuna study."""

import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

import optuna
from optuna.samplers import BaseSampler
from optuna.study import StudyDirection
from optuna.trial import TrialState
from pydantic import TypeAdapter

from autotune.errors import BadInput
from autotune.knobs import Settings, Value
from autotune.study.runs.run import FORMAT, Role, Run

T = TypeVar("T")

optuna.logging.set_verbosity(optuna.logging.WARNING)


NEVER_SERVED = "never served"  # the decision that no start gave a result
Choices = Mapping[str, Sequence[Value]]  # each searched knob's values

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def _is_later(record: object) -> bool:
    """Says whether a later format wrote a record, which may then have any other keys."""
    written = record.get("format") if isinstance(record, dict) else None
    return isinstance(written, int) and written > FORMAT


def _write(trial: optuna.Trial, run: Run) -> None:
    trial.set_user_attr("run", _adapter(Run).dump_python(run, mode="json"))


def direction_of(sign: int) -> StudyDirection:
    return StudyDirection.MAXIMIZE if sign > 0 else StudyDirection.MINIMIZE


class _AlreadyChosen(BaseSampler):
    """Answers Optuna with our settings, so that its own tools see them as a trial's parameters."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        return {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Any, trial: Any, param_name: str, param_distribution: Any
    ) -> Value:
        return self._settings[param_name]


class Store:
    """Each run is a trial with a `run` attribute, and each decision an attribute of the study."""

    def __init__(self, study: optuna.Study) -> None:
        self.study = study
        self._open: dict[int, optuna.Trial] = {}  # by number, the runs that were begun here
        self.host = socket.gethostname()  # what new runs are stored under
        self.load()

    def load(self) -> None:
        """Reads the runs and the decisions afresh."""
        self._decisions = self.study.user_attrs
        trials = self.study.get_trials(deepcopy=False)
        records = [trial.user_attrs["run"] for trial in trials if "run" in trial.user_attrs]
        if any(map(_is_later, (self._decisions, *records))):
            raise BadInput("This study was stored by a later autotune.", "Upgrade autotune.")
        self.runs: list[Run] = list(map(_adapter(Run).validate_python, records))
        # The numbers of the runs that release 0.1.0 stored, which had no such key.
        self.by_first_release = {each["number"] for each in records if "held_s" not in each}
        self.last_ran: datetime | None = trials[-1].datetime_start if trials else None

    def atomically(self, act: Callable[[], T]) -> T:
        """Calls `act` with no other writer in between. A journal has only the one."""
        return act()

    def recall(self, name: str, kind: type[T]) -> T | None:
        """Gives the decision that was kept under a name, if there is one."""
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

    def begin(self, role: Role, step: str, settings: Settings, choices: Choices) -> Run:
        """Stores a new run as running. The knobs in `choices` become its trial's parameters."""
        self.study.sampler = _AlreadyChosen(settings)
        trial = self.study.ask()
        for name, values in choices.items():
            trial.suggest_categorical(name, values)
        run = Run(
            state="running",
            number=trial.number,
            role=role,
            step=step,
            host=self.host,
            settings=settings,
        )
        run = self._comparable(run)
        _write(trial, run)
        self.runs.append(run)
        self._open[run.number] = trial
        return run

    def end(self, run: Run) -> None:
        """Stores the outcome of a run that was begun."""
        self._end_trial(self._open.pop(run.number), run)

    def _comparable(self, run: Run) -> Run:
        """Gives a new run the factor of its host. Here there is only one host."""
        return run

    def _end_trial(self, trial: optuna.Trial, run: Run) -> None:
        # The record comes first: once it is written the run is kept, whatever happens next.
        _write(trial, run)
        self.runs[[each.number for each in self.runs].index(run.number)] = run
        trial.set_constraint("infeasible", run.state == "infeasible")
        self._close(trial.number, run)

    def close_abandoned(self) -> None:
        """Closes what a killed study left open."""
        self.mark_abandoned()
        runs = {run.number: run for run in self.runs}
        for frozen in self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            if run := runs.get(frozen.number):
                _write(optuna.Trial(self.study, frozen._trial_id), run)
            self._close(frozen.number, run)

    def mark_abandoned(self) -> None:
        """Marks runs that were left running as interrupted, in memory only, as a reader may."""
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
