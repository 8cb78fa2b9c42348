"""Decides when the search should leave a model's batching knobs alone.

It reads only the stored trials, so a resumed study decides the same, and a report can say what was
decided.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from autotune.knobs import Knob, Settings
from autotune.measurement import Queue
from autotune.study.findings.finding import Finding
from autotune.study.findings.of_runs import hardest_load
from autotune.study.findings.queues import failure_to_merge, trusted_queue
from autotune.study.runs.run import Run, trials_among
from autotune.study.space.space import Space

WITNESSES = 2  # trials, with different batching, that must fail to merge
MERGED = 1.2  # requests a batch. One trial with as many shows that batching can work
TIE = 0.05  # a logarithm: a smaller lead is taken for noise, so that the held values stay put


@dataclass(frozen=True)
class Hold:
    """Batching knobs that the search keeps as they are in its leading trial."""

    finding: Finding
    knobs: tuple[Knob, ...]
    leader: Settings

    @property
    def values(self) -> Settings:
        return self.values_in(self.leader)

    def values_in(self, settings: Settings) -> Settings:
        return {knob.name: settings[knob.name] for knob in self.knobs if knob.name in settings}


def hold_after(space: Space, runs: Sequence[Run], sign: int) -> Hold | None:
    """Gives the hold that these runs call for, if requests waited in them and were never merged."""
    trials = trials_among(runs)
    good = [run for run in trials if run.ok]
    queues = [(run, queue) for run in trials if (queue := _queue_of(run))]
    for model in dict.fromkeys(queue.model for _, queue in queues):
        own = [(run, queue) for run, queue in queues if queue.model == model]
        if not good or any(queue.requests_per_batch >= MERGED for _, queue in own):
            continue
        knobs = _batching_knobs(space, model)
        failures = {
            space.identity(run.settings, knobs): finding
            for run, _ in own
            if (finding := failure_in(run))
        }
        if len(failures) >= WITNESSES:
            best = max(run.merit(sign) for run in good)
            leader = next(run for run in good if run.merit(sign) > best - TIE)
            return Hold(next(iter(failures.values())), knobs, space.nearest(leader.settings))
    return None


def held_trials(space: Space, runs: Sequence[Run], sign: int) -> list[Run]:
    """Lists the trials that kept to a hold."""
    trials, held = trials_among(runs), []
    if not any(map(failure_in, trials)):
        return []
    for index, run in enumerate(trials):
        hold = hold_after(space, trials[:index], sign)
        if hold and run.role == "search" and hold.values_in(run.settings) == hold.values:
            held.append(run)
    return held


def failure_in(run: Run) -> Finding | None:
    """Finds that requests waited in a run, and were not merged."""
    load = hardest_load(run)
    queue = trusted_queue(load) if load else None
    return failure_to_merge(queue) if queue else None


def _queue_of(run: Run) -> Queue | None:
    load = hardest_load(run)
    return load.queue if load else None


def _batching_knobs(space: Space, model: str) -> tuple[Knob, ...]:
    """Lists a model's searched batching knobs. Those of a model that is alone have no prefix."""
    own = [knob for knob in space.varied if knob.name.rpartition(".")[0] in ("", model)]
    return tuple(knob for knob in own if knob.only_merges)
