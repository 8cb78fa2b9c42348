"""What the runs so far suggest about settings not yet tried.

A server's speed is a product of a few bottlenecks, each of which gives diminishing returns. Its
logarithm is therefore modelled as a sum of a few bends that may only turn down, plus a Gaussian
process for slopes, choices and whatever the bends miss. The bends let a poor run far from the peak
say where the peak is. Many sets of bends fit the runs, and their disagreement is their uncertainty.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from autotune.knobs import Settings
from autotune.study.method.model.axes import Array, Axes
from autotune.study.method.model.bends import possible_bends
from autotune.study.method.model.explanations import explanations

BEST_KNOTS = 3
FEW_COUNTS = 5  # with more, a first fit finds those that matter
GUESSED = 5  # how much likelier a count is to matter if the first guesses move it
FOUND = 6
# Prior sizes, for scores whose logarithms range over USUAL_RANGE.
USUAL_RANGE = 2.0
SLOPE = 0.3
CHOICE = 0.35
WIGGLE = 0.04
JOINT = 0.07
MOST_RANGE = 99
LEAST_RANGE = 0.15
WIGGLE_LENGTH = 0.2  # along one count
WIGGLE_PLACES = np.linspace(0, 1, 6)
JOINT_LENGTH = 0.7  # over all knobs together
POWER = 2
GREED = 4


class Surrogate:
    """A model of the score, fitted to the runs so far."""

    def __init__(
        self,
        axes: Axes,
        points: Sequence[Settings],
        merits: Sequence[float],
        noise: Sequence[float],
    ) -> None:
        """Fits `merits`, the logarithms of scores, each with the standard deviation in `noise`."""
        self._axes, self._x = axes, axes.of(points)
        self._mean = float(np.mean(merits))
        self._unit = float(np.clip(np.ptp(merits), LEAST_RANGE, MOST_RANGE)) / USUAL_RANGE
        self._y = (np.array(merits) - self._mean) / self._unit
        self._noise = np.array(noise) / self._unit
        self._rng = np.random.default_rng(len(points))
        # For each count, how likely it is to matter, from 0 to 1.
        self.relevance = _shared_out(np.where(axes.guessed[axes.counts], GUESSED, 1.0))
        if len(axes.counts) > FEW_COUNTS:
            self._fit(with_ties=False)
            used = np.abs(self._bends.directions[:, axes.counts]).T @ self._sizes
            self.relevance = _shared_out(self.relevance + FOUND * np.minimum(used, .3).mean(axis=1) / .3)
        self._fit(with_ties=True)

    def _fit(self, *, with_ties: bool) -> None:
        axes, logs = self._axes, self._axes.in_logs(self._x)
        self._slopes = CHOICE * axes.weights
        self._slopes[axes.counts] = SLOPE * self.relevance ** (POWER / 2)
        self._features_seen = self._features(self._x)
        covariance = self._kernel(self._x, self._x) + np.diag(self._noise**2)
        self._whiten = np.linalg.inv(np.linalg.cholesky(covariance))
        best = logs[np.argsort(-self._y, kind="stable")[:BEST_KNOTS]]
        bends = possible_bends(axes, best, self.relevance, with_ties=with_ties)
        shapes, scores = self._whiten @ bends.at(logs), self._whiten @ self._y
        held, sizes = explanations(shapes, bends.chances, scores, self._rng)
        used, rows = np.unique(held, return_inverse=True)
        self._bends = bends.only(used)
        self._sizes = np.zeros((len(used), len(held)))  # a column for each explanation
        np.add.at(self._sizes, (rows.reshape(held.shape), np.arange(len(held))[:, None]), sizes)
        self._left_over = scores[:, None] - shapes[:, used] @ self._sizes

    def _features(self, x: Array) -> Array:
        """Gives the parts of the process that add up: the level, the slopes and the wiggles."""
        gaps = (x[:, self._axes.counts, None] - WIGGLE_PLACES) / WIGGLE_LENGTH
        wiggles = np.exp(-(gaps**2)) * WIGGLE * self.relevance[:, None] ** (POWER / 2)
        level = np.full((len(x), 1), 3.0)
        return np.hstack([level, self._axes.in_logs(x) * self._slopes, wiggles.reshape(len(x), -1)])

    def _kernel(self, these: Array, those: Array) -> Array:
        return self._features(these) @ self._features(those).T + self._joint(these, those)

    def _joint(self, these: Array, those: Array) -> Array:
        scaled = math.sqrt(3) * self._axes.distances(these, those) / JOINT_LENGTH
        return np.asarray(JOINT**2 * (1 + scaled) * np.exp(-scaled))

    def _fits(self, x: Array) -> tuple[Array, Array, Array]:
        """Gives each explanation's prediction, and the process's part.

        That is its variance at each point, and how much of its prior the runs explain.
        """
        features = self._features(x)
        reach = (features @ self._features_seen.T + self._joint(x, self._x)) @ self._whiten.T
        variance = (features**2).sum(axis=1) + JOINT**2 - (reach**2).sum(axis=1)
        fits = self._bends.at(self._axes.in_logs(x)) @ self._sizes + reach @ self._left_over
        return fits, np.maximum(variance, 1e-9), reach

    def predict(self, points: Sequence[Settings]) -> tuple[Array, Array]:
        """Gives the expected merit of each point, and its standard deviation."""
        fits, variance, _ = self._fits(self._axes.of(points))
        spread = np.sqrt(fits.var(axis=1) + variance)
        return self._mean + self._unit * fits.mean(axis=1), self._unit * spread

    def improvement(self, x: Array) -> Array:
        """Gives the merit that each row of coordinates is expected to add to the best run's.

        Each explanation is asked alone, so that doubt about how bad a point is earns it nothing.
        """
        from scipy.special import ndtr  # slow to load, and most commands fit no model

        fits, variance, _ = self._fits(x)
        spread = np.sqrt(variance)[:, None]
        z = np.maximum((fits - self._to_beat) / spread, -20)
        gains = spread * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(math.tau))
        return np.asarray(self._unit * gains.mean(axis=1) * np.exp(GREED * (fits - self._to_beat).mean(axis=1)))

    @cached_property
    def _to_beat(self) -> Array:
        return np.asarray(self._fits(self._x)[0].max(axis=0))

    def difference(self, this: Settings, that: Settings) -> tuple[float, float]:
        """Gives the expected lead of `this` over `that`, and its standard deviation."""
        x, contrast = self._axes.of([this, that]), np.array([1.0, -1.0])
        fits, _, reach = (contrast @ part for part in self._fits(x))
        variance = fits.var() + max(contrast @ self._kernel(x, x) @ contrast - reach @ reach, 1e-9)
        return self._unit * float(fits.mean()), self._unit * float(np.sqrt(variance))


def _shared_out(odds: Array) -> Array:
    """Scales odds to chances, such that only a few counts are expected to matter."""
    return np.minimum(1, odds * FEW_COUNTS / odds.sum()) if len(odds) > FEW_COUNTS else odds**0
