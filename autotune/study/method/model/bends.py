"""The shapes that a bottleneck may give to the logarithm of the score."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from autotune.study.method.model.axes import Array, Axes
from autotune.study.method.model.ties import lone_counts, tied_counts

KNOTS = 5
WIDE = 1
ROUNDING = 0.25  # of a bend at one of those evenly spread knots
BEND = 0.9  # the prior size of a change of slope
TIED_SHARE = 2.0
BEST_SHARE = 0.3
STRAIGHT = 1e3  # a rounding so wide that only the tilt is left
SLOPE_SHARE = 0.5
SLOPE = 0.5
TILTS = (-1, 0, 1)
LONE_ROUND = (0.7,)


@dataclass(frozen=True)
class Bends:
    """A list of bends. Each only turns down, at a knot along a direction."""

    directions: Array  # one row each
    knots: Array
    roundings: Array
    tilts: Array  # 1 is level and then falls; -1 rises and then is level
    sizes: Array
    chances: Array

    def at(self, logs: Array) -> Array:
        """Gives each bend's height, a column each, at each point."""
        gaps = logs @ self.directions.T - self.knots
        curves = np.sqrt(gaps**2 + self.roundings**2) - self.roundings
        return np.asarray((curves + self.tilts * gaps) * (-self.sizes / 2))

    def only(self, indices: NDArray[np.int64]) -> "Bends":
        return Bends(*(getattr(self, field.name)[indices] for field in fields(self)))


def _crossed(directions: Array, chances: Array, knots: Array, rounding: float, size: float) -> Bends:
    """Makes a bend of each tilt at each knot. `knots` has a row for each direction."""
    each = knots.shape[1] * len(TILTS)
    total = len(directions) * each
    return Bends(
        directions=np.repeat(directions, each, axis=0),
        knots=np.repeat(knots.ravel(), len(TILTS)),
        roundings=np.full(total, rounding),
        tilts=np.tile(TILTS, knots.size),
        sizes=np.full(total, size),
        chances=np.repeat(chances / each, each),
    )


def possible_bends(axes: Axes, best: Array, relevance: Array, *, with_ties: bool) -> Bends:
    """Lists the bends that a fit may choose from. `best` has the best runs, in logarithms."""
    directions, chances = lone_counts(axes, relevance)
    lone = len(directions)
    if with_ties:
        ties, tie_chances = tied_counts(axes, relevance)
        directions = np.vstack([directions, ties])
        chances = np.concatenate([chances, TIED_SHARE * tie_chances])
    # Sums of several counts are seldom near their extremes.
    widths = np.sqrt(directions**2 @ axes.spans**2)
    even = np.outer(widths * WIDE, (np.arange(KNOTS) + 0.5) / KNOTS - 0.5)
    every, weights = np.eye(len(axes.weights)), axes.weights.copy()
    weights[axes.counts] = relevance
    middles = np.zeros((len(every), 1))
    parts = [
        _crossed(directions, chances, even, ROUNDING, BEND),
        *(_crossed(directions[:lone], chances[:lone], even[:lone], r, BEND * .6) for r in LONE_ROUND),
        # A peak is often a sharp edge, so there is also a knot at each of the best runs.
        _crossed(directions, BEST_SHARE * chances, directions @ best.T, 0, BEND),
        _crossed(every, SLOPE_SHARE * weights / weights.sum(), middles, STRAIGHT, SLOPE),
    ]
    return Bends(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Bends)))
