"""A Gaussian process for what the bends leave: slopes, choices, and the roughness of a ridge."""

import numpy as np

from autotune.study.method.model.axes import CHOICE_WEIGHT, Array, Axes, distances

# Prior sizes, in the surrogate's units.
LEVEL = 3.0
SLOPE = 0.3  # along the logarithm of a count
CHOICE = 0.35
FEW_CHOICES = 4  # axes; among more, each is expected to matter less
WIGGLE = 0.025  # along one count
JOINT = 0.03  # over all knobs together
ROUGHNESS = 0.06  # between neighbours on a ridge, as where a batch just fills or just does not
WIGGLE_PLACES = np.linspace(0, 1, 6)
WIGGLE_LENGTH = 0.2
JOINT_LENGTH = 0.7
ROUGH_LENGTH = 0.8  # in logarithms
SAME_PLACE = 0.02  # likewise
IDLE_EFFECT = 0.2  # a count with less is taken to do nothing


def matern(distance: Array) -> Array:
    """Gives the correlation of points that are so far apart."""
    scaled = np.sqrt(3) * distance
    return np.asarray((1 + scaled) * np.exp(-scaled))


class Process:
    """The process, given where the runs are and how noisy they are."""

    def __init__(self, axes: Axes, x: Array, noise: Array, relevance: Array, effect: Array) -> None:
        """Takes for each count, from 0 to 1, how likely it is to matter and how much it does."""
        self._axes, self._x = axes, x
        choices = np.count_nonzero(axes.weights == CHOICE_WEIGHT)
        self._slopes = CHOICE * axes.weights / max(choices / FEW_CHOICES, 1)
        self._slopes[axes.counts] = SLOPE * relevance
        self._wiggles = WIGGLE * relevance * effect
        self._roughness = np.zeros(len(axes.weights))
        self._roughness[axes.counts] = effect**2
        self._matters = np.zeros(len(axes.weights))
        self._matters[axes.counts] = effect > IDLE_EFFECT
        # It turns values at the runs into independent ones of size 1.
        self.whiten = np.linalg.inv(np.linalg.cholesky(self.kernel(x, x) + np.diag(noise**2)))

    def kernel(self, these: Array, those: Array) -> Array:
        axes = self._axes
        joint = distances(these, those, axes.weights) / JOINT_LENGTH
        rough = distances(axes.in_logs(these), axes.in_logs(those), self._roughness) / ROUGH_LENGTH
        added = self._features(these) @ self._features(those).T
        return np.asarray(added + JOINT**2 * matern(joint) + ROUGHNESS**2 * matern(rough))

    def visits(self, x: Array) -> Array:
        """Counts the runs that each point differs from only in choices, or in idle counts."""
        apart = distances(self._axes.in_logs(x), self._axes.in_logs(self._x), self._matters)
        return np.asarray((apart < SAME_PLACE).sum(axis=1))

    def reach(self, x: Array) -> Array:
        """Gives each point's covariance with the whitened runs."""
        return self.kernel(x, self._x) @ self.whiten.T

    def prior_variance(self, x: Array) -> Array:
        return np.asarray((self._features(x) ** 2).sum(axis=1) + JOINT**2 + ROUGHNESS**2)

    def _features(self, x: Array) -> Array:
        """Gives the parts that add up: the level, the slopes and the wiggles."""
        gaps = (x[:, self._axes.counts, None] - WIGGLE_PLACES) / WIGGLE_LENGTH
        wiggles = (np.exp(-(gaps**2)) * self._wiggles[:, None]).reshape(len(x), gaps[:1].size)
        level = np.full((len(x), 1), LEVEL)
        return np.hstack([level, self._axes.in_logs(x) * self._slopes, wiggles])
