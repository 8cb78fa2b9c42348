"""How likely settings are to fail, judged by the runs that did.

A server mostly fails beyond an edge: when copies x batch no longer fits the memory, or at one value
of a choice. Each failure is put down to the edges that part it from every run that passed. One that
no edge explains may be chance, and casts doubt only on its neighbourhood.
"""

from collections.abc import Sequence

import numpy as np

from autotune.study.method.model.axes import Array, Axes, distances
from autotune.study.method.model.ties import tied_counts
from autotune.study.runs.run import Run

CHANCE = 0.05  # the weight of a failure having nothing to do with an edge
SHARED = 4.0  # how much likelier an edge is for each failure that it explains
TOO_LITTLE = 0.2  # the prior of failing below an edge, against above one
REACH = 0.25  # of a neighbourhood
CAUTION = 2  # a power, since the model of speed knows no reason to stay away


class Hazard:
    """A model of where runs fail."""

    def __init__(self, axes: Axes, runs: Sequence[Run], relevance: Array) -> None:
        self._axes, self._x = axes, axes.of([run.settings for run in runs])
        self._failed = np.array([run.state == "infeasible" for run in runs])
        if self._failed.all():  # then a run that only broke a limit is on the better side
            self._failed = np.isinf([run.excess for run in runs])
        # With nothing on one side there is no edge to find.
        self._is_known = self._failed.any() and not self._failed.all()
        if not self._is_known:
            return
        ties, chances = tied_counts(axes, relevance)
        directions = np.vstack([np.eye(len(axes.weights)), ties])
        chances = np.concatenate([axes.weights / axes.weights.sum(), chances])
        self._directions = np.vstack([directions, -directions]).T
        chances = np.concatenate([chances, TOO_LITTLE * chances])

        along = axes.in_logs(self._x) @ self._directions
        self._last_safe = along[~self._failed].max(axis=0)
        beyond = along[self._failed] - self._last_safe
        is_beyond = beyond > 1e-6
        self._gap = np.where(is_beyond, beyond, np.inf).min(axis=0)  # the edge is somewhere in it
        failures = np.minimum(is_beyond.sum(axis=0), 20)
        odds = is_beyond * chances * np.minimum(self._gap, 1) * SHARED**failures
        self._blame = odds / (odds.sum(axis=1, keepdims=True) + CHANCE)

    def safety(self, x: Array) -> Array:
        """Gives the share of each point's promise that is left, from 0 to 1."""
        if not self._is_known:
            return np.ones(len(x))
        beyond = self._axes.in_logs(x) @ self._directions - self._last_safe
        over_an_edge = (np.clip(beyond / self._gap, 0, 1) @ self._blame.T).max(axis=1)
        nearness = np.exp(-((distances(x, self._x, self._axes.weights) / REACH) ** 2))
        nearby = nearness[:, self._failed].sum(axis=1) / (nearness.sum(axis=1) + 0.3)
        return np.asarray(((1 - over_an_edge) * (1 - nearby)) ** CAUTION)
