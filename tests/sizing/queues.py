"""Queues whose highest rate is known, and the real search for it on the made-up clock."""

import heapq
import random
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from autotune.files.study_file import Conditions
from autotune.load.client import sender, streaming
from autotune.load.drive import recorder, stages
from autotune.load.drive.run import run_load
from autotune.study.objective import Reading, objective_named
from autotune.study.results.capacity import REQUESTS, SEARCH_ERROR, Target, capacity_of
from autotune.study.runs.limits import checks_of, requests_needed
from autotune.study.runs.run import Run
from tests.load.simulation import Simulation
from tests.load.support import plain_traffic


@dataclass(frozen=True)
class Queue:
    """Serves `slots` requests at once, in order of arrival, under one limit on latency."""

    slots: int
    service_s: float
    spread: float  # of a request's time, over its mean
    figure: str  # mean, or a percentile such as p99
    limit_s: float

    def __str__(self):
        work = f"{self.slots} x {1000 * self.service_s:g} ms, spread {self.spread:g}"
        return f"{work}; {self.figure} <= {1000 * self.limit_s:g} ms"

    def server(self, seed):
        chance, free_at = random.Random(f"work/{seed}"), [0.0] * self.slots

        def answered_at(now, number):
            share = chance.gammavariate(self.spread**-2, self.spread**2) if self.spread else 1
            end = max(now, free_at[0]) + share * self.service_s
            heapq.heapreplace(free_at, end)
            return end

        return answered_at

    def true_rate(self, requests):
        """Bisects on one long run of Poisson arrivals, with none of the code under test."""
        gaps = np.random.default_rng(0).exponential(1, requests).cumsum()
        low, high = 0, self.slots / self.service_s
        for _ in range(9):
            rate, server = (low + high) / 2, self.server("truth")
            waits = np.array([server(now, 0) - now for now in (gaps / rate).tolist()])
            is_mean = self.figure == "mean"
            figure = waits.mean() if is_mean else np.percentile(waits, int(self.figure[1:]))
            low, high = (rate, high) if figure <= self.limit_s else (low, rate)
        return (low + high) / 2

    @cached_property
    def conditions(self):
        return Conditions(slo={self.figure: f"{self.limit_s}s"}, load={"concurrency": 8})

    def run(self, seed):
        """Makes one run of `max-rate`, through the real senders and recorder."""
        found = highest_rate(
            self.conditions,
            lambda load: Simulation(self.server(f"{seed}/{load.request_rate}")),
            seed,
        )
        state = "infeasible" if any(check.broken for check in found.checks) else "ok"
        place = {"number": seed, "role": "confirm", "step": "", "host": "", "settings": {}}
        return Run(state=state, metrics=found.metrics, **place)


def highest_rate(conditions, simulation_for, seed=0, traffic=None):
    """Gives the reading of `max-rate`. `simulation_for(load)` makes an idle server for a load."""
    traffic = traffic or plain_traffic()

    def drive(load, give_up, *, prove_limits):
        clock = simulation_for(load)
        with (
            patch.object(stages, "time", clock),
            patch.object(recorder, "time", clock),
            patch.object(sender, "monotonic", clock.monotonic),
            patch.object(streaming, "monotonic", clock.monotonic),
        ):
            least = requests_needed(conditions) if prove_limits else 0
            options = {"min_requests": least, "give_up": give_up, "slo": conditions.slo}
            result = run_load(traffic, clock, load, seed=seed, **options)
        checks = checks_of(conditions, result.measurement, result.slower_than)
        return Reading(result.measurement, checks, result.gave_up, result.overloaded)

    server = SimpleNamespace(drive=drive)
    return objective_named("max-rate").read(server, conditions, lambda score: False, final=True)


def sized(runs):
    return capacity_of(runs, Target(1, 0, None), REQUESTS, lasting=1, error=SEARCH_ERROR)
