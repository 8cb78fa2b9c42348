"""Drives the real search, pruning, design and confirmation with simulated readings."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import optuna

from autotune.measurement import Measurement
from autotune.study.method.confirm import Confirmation
from autotune.study.method.lab import Lab
from autotune.study.method.model.sampler import Sampler, finished_trials
from autotune.study.method.phases import tune, verify
from autotune.study.method.search import search
from autotune.study.method.verdict import verdict_of
from autotune.study.plan.budget import Budget
from autotune.study.runs.run import Check, Moment, Outcome, Run
from autotune.study.storage.store import Store
from tests.landscapes import Landscape


def reading(truth, seed, number, noise, drift=False):
    """Drift is a slope of up to 0.3% a start, plus a slow swing as large as the noise."""
    wander = 0.0
    if drift:
        host = random.Random(f"{seed}/drift")
        slope, period, phase = host.uniform(-0.003, 0.003), host.uniform(8, 60), host.random()
        wander = slope * number + noise * math.sqrt(2) * math.sin(
            math.tau * (number / period + phase)
        )
    return truth * math.exp(random.Random(f"{seed}/{number}").gauss(0, noise) + wander)


def lab_for(landscape, seed, noise, budget, drift=False, store=None, baseline_s=1):
    """A start takes a second, and one of the baseline takes `baseline_s`."""
    store = store or Store(optuna.create_study(direction="maximize"))
    clock = [0.0]

    def measure(run, rival):
        clock[0] += baseline_s if run.settings == landscape.space.baseline else 1
        if (truth := landscape.truth(run.settings)) is None:
            return Outcome(state="infeasible", reason="died")
        score = reading(truth, seed, sum(run.finished for run in store.runs), noise, drift)
        return Outcome(state="ok", score=score, metrics=Measurement(1, 1, score, score, None))

    return Lab(store, landscape.space, 1, budget, seed, measure, lambda: clock[0])


@dataclass
class Troubled:
    """A host with limits, on which starts fail at random and speed changes under load.

    A start takes a second, and its reading is from its first half second under load. Its p99 is 1
    at the baseline's true speed, and rises as its reading falls.
    """

    landscape: Landscape
    seed: int
    noise: float
    failing: float = 0.0  # the share of starts, whatever their settings
    p99_limit: float = 2.0
    over_time: Callable = lambda settings, seconds: 1.0  # a factor on the speed
    leak: Callable = lambda settings: 0  # bytes a second
    now: float = 0.0
    starts: int = 0

    def lab(self, budget):
        store = Store(optuna.create_study(direction="maximize"))
        space = self.landscape.space
        return Lab(store, space, 1, budget, self.seed, self.measure, self.clock, sustains=True)

    def clock(self):
        return self.now

    def study(self, budget):
        tune(lab := self.lab(budget))
        return verdict_of(lab.store, lab.space, 1)

    def verification(self, budget):
        lab = self.lab(budget)
        verify(lab, lab.space.origin)
        return verdict_of(lab.store, lab.space, 1)

    def measure(self, run, rival):
        self.now, self.starts = self.now + 1 + run.held_s, self.starts + 1
        rng = random.Random(f"{self.seed}/trouble/{self.starts}")
        # Each host fails in a way of its own.
        fault = ("dies", "errs", "stalls")[self.seed % 3] if rng.random() < self.failing else None
        if (truth := self.landscape.truth(run.settings)) is None or fault == "dies":
            return Outcome(state="infeasible", reason="died")
        speed = reading(truth, self.seed, self.starts, self.noise)
        score = speed * self.over_time(run.settings, run.held_s + 0.5)
        usual = self.landscape.truth(self.landscape.space.baseline)
        checks = (
            Check("errors", 0.01 if fault == "errs" else 0, 0),
            Check("p99", usual / score * (10 if fault == "stalls" else 1), self.p99_limit),
        )
        broken = [check.name for check in checks if check.broken]
        return Outcome(
            state="infeasible" if broken else "ok",
            reason=", ".join(broken) or None,
            score=score,
            metrics=Measurement(0.5, 1, score, score, None),
            checks=checks,
            timeline=self._timeline(run, speed, rng) if run.role == "sustain" else (),
        )

    def _timeline(self, run, speed, rng):
        """Within a start, readings vary half as much as they do between starts."""
        times = [0.5 + run.held_s * part / 12 for part in range(13)]
        return tuple(
            Moment(
                at_s,
                speed * self.over_time(run.settings, at_s) * rng.lognormvariate(0, self.noise / 2),
                round(2**28 + at_s * self.leak(run.settings)),
            )
            for at_s in times
        )


def whole_study(landscape, seed, noise, trials, starts, drift=False):
    lab = lab_for(landscape, seed, noise, Budget(1e9, trials, starts), drift)
    tune(lab)
    return lab, verdict_of(lab.store, landscape.space, 1)


def true_gain(landscape, lab):
    """In percent, of the candidate that the study confirmed or failed to."""
    candidate = lab.store.recall("confirmation", Confirmation).candidate
    return 100 * (landscape.truth(candidate) / landscape.truth(lab.space.baseline) - 1)


def our_search(landscape, seed, noise, trials):
    """The settings and the reading of each trial."""
    lab = lab_for(landscape, seed, noise, Budget(1e9, trials))
    sampler = Sampler(lab.space, 1, seed, lambda: lab.runs)
    lab.run("baseline", "baseline", lab.space.baseline)
    search(lab, sampler)
    return [(run.settings, run.score or 0) for run in finished_trials(lab.runs)]


def trials_of(landscape, points):
    """Finished trials of these settings, without noise."""
    return [
        Run(
            number=number,
            role="search",
            step=f"search/{number}",
            host="simulated",
            settings=point,
            state="ok" if landscape.truth(point) else "infeasible",
            score=landscape.truth(point),
        )
        for number, point in enumerate(points)
    ]


def tpe_search(landscape, seed, noise, trials):
    """Optuna's default sampler on the same values, in their order, with the baseline first."""
    space, history = landscape.space, []
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))

    def objective(trial):
        settings = {}
        for knob in space.knobs:
            values = space.values[knob.name]
            if knob.name not in space.normal(settings):
                continue
            if space.ordered(knob):
                settings[knob.name] = values[trial.suggest_int(knob.name, 0, len(values) - 1)]
            else:
                settings[knob.name] = trial.suggest_categorical(knob.name, values)
        score = reading(landscape.truth(settings) or 0, seed, trial.number, noise)
        history.append((settings, score))
        return score

    study.enqueue_trial(
        {
            knob.name: space.values[knob.name].index(value) if space.ordered(knob) else value
            for knob in space.knobs
            if (value := space.baseline.get(knob.name)) is not None
        }
    )
    study.optimize(objective, n_trials=trials)
    return history


def progress(landscape, history, best):
    """After each trial, the true worth of the best reading so far, as a share of the optimum."""
    picks = (max(history[:n], key=lambda trial: trial[1])[0] for n in range(1, len(history) + 1))
    return [(landscape.truth(pick) or 0) / best for pick in picks]


def trials_to(share, curve):
    return next((n for n, worth in enumerate(curve, start=1) if worth >= share), math.inf)
