"""What the runs so far suggest about settings not yet tried.

A server's speed is a product of a few bottlenecks, each of which gives diminishing returns. Its
logarithm is therefore modelled as a sum of a few bends that may only turn down, plus a Gaussian
process for whatever the bends miss. The bends let a poor run far from the peak say where the peak
is. Many sets of bends explain the runs, and their disagreement is their uncertainty.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from autotune.knobs import Settings
from autotune.study.method.model.axes import Array, Axes
from autotune.study.method.model.bends import Bends, possible_bends
from autotune.study.method.model.explanations import explanations
from autotune.study.method.model.process import Process
from autotune.study.method.model.relevance import relevance_of

BEST_KNOTS = 3
# Merits are scaled so that their range is 2, unless it lies outside these.
LEAST_RANGE, MOST_RANGE = 0.15, 3
# The change of slope at which a count has its full effect, and the effects that are presumed.
FULL_TURN = 0.8
LEAST_EFFECT, FIRST_EFFECT = 0.1, 0.3
REVISIT = 0.03  # the share of its promise that is left to a place, after each run there
GREED = 6  # a study has few trials, so a long shot is worth less than its expected gain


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
        self._unit = float(np.clip(np.ptp(merits), LEAST_RANGE, MOST_RANGE)) / 2
        self._y = (np.array(merits) - self._mean) / self._unit
        self._noise = np.array(noise) / self._unit
        # For each count, how likely it is to matter, from 0 to 1.
        self.relevance = relevance_of(axes, self._x, np.array(merits))
        self._bends, self._sizes = self._explained()
        # A step in a count that does nothing must not pass for a step into the unknown.
        turns = _turns(axes, self._bends, self._sizes).mean(axis=1)
        effect = np.clip(turns / FULL_TURN, LEAST_EFFECT, 1)
        self._process = Process(axes, self._x, self._noise, self.relevance, effect)
        self._left_over = self._process.whiten @ (self._y[:, None] - self._bent(self._x))

    def _explained(self) -> tuple[Bends, Array]:
        """Gives the bends that explain the runs, and a column of sizes for each explanation."""
        axes, logs = self._axes, self._axes.in_logs(self._x)
        effect = FIRST_EFFECT * self.relevance
        whiten = Process(axes, self._x, self._noise, self.relevance, effect).whiten
        best = logs[np.argsort(-self._y, kind="stable")[:BEST_KNOTS]]
        bends = possible_bends(axes, best, self.relevance)
        rng = np.random.default_rng(len(logs))
        used, sizes = explanations(whiten @ bends.at(logs), bends.chances, whiten @ self._y, rng)
        return bends.only(used), sizes

    def _bent(self, x: Array) -> Array:
        return self._bends.at(self._axes.in_logs(x)) @ self._sizes

    def _fits(self, x: Array) -> tuple[Array, Array]:
        """Gives each explanation's prediction, and the variance that the process adds to it."""
        reach = self._process.reach(x)
        variance = self._process.prior_variance(x) - (reach**2).sum(axis=1)
        return self._bent(x) + reach @ self._left_over, np.maximum(variance, 1e-9)

    def predict(self, points: Sequence[Settings]) -> tuple[Array, Array]:
        """Gives the expected merit of each point, and its standard deviation."""
        fits, variance = self._fits(self._axes.of(points))
        spread = np.sqrt(fits.var(axis=1) + variance)
        return self._mean + self._unit * fits.mean(axis=1), self._unit * spread

    def promise(self, x: Array) -> Array:
        """Gives each row's expected improvement on the best run, marked down for long shots.

        Each explanation is asked alone, so that doubt about how bad a point is earns it nothing.
        """
        from scipy.special import ndtr  # slow to load, and most commands fit no model

        fits, variance = self._fits(x)
        leads, spread = fits - self._to_beat, np.sqrt(variance)[:, None]
        z = np.maximum(leads / spread, -20)
        gains = spread * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(math.tau))
        worth = gains.mean(axis=1) * np.exp(GREED * leads.mean(axis=1))
        return np.asarray(worth * REVISIT ** self._process.visits(x))

    @cached_property
    def _to_beat(self) -> Array:
        return np.asarray(self._fits(self._x)[0].max(axis=0))

    def difference(self, this: Settings, that: Settings) -> tuple[float, float]:
        """Gives the expected lead of `this` over `that`, and its standard deviation."""
        x, contrast = self._axes.of([this, that]), np.array([1.0, -1.0])
        fits, reach = contrast @ self._fits(x)[0], contrast @ self._process.reach(x)
        unexplained = contrast @ self._process.kernel(x, x) @ contrast - reach @ reach
        variance = fits.var() + max(unexplained, 1e-9)
        return self._unit * float(fits.mean()), self._unit * float(np.sqrt(variance))


def _turns(axes: Axes, bends: Bends, sizes: Array) -> Array:
    """Gives how much the slope along each count changes, with a column for each explanation."""
    return np.asarray((np.abs(bends.directions[:, axes.counts]).T * bends.sizes) @ sizes)
