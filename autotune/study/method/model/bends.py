"""The shapes that a bottleneck may give to the logarithm of the score."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from autotune.study.method.model.axes import Array, Axes
from autotune.study.method.model.ties import lone_counts, tied_counts

KNOTS = 0.85 * ((np.arange(7) + 0.5) / 7 - 0.5)  # as shares of a direction's width
ROUNDING = 0.25  # of a bend at one of those knots
# Prior sizes, in the surrogate's units.
BEND = 0.9
SLOPE = 0.5
# Prior chances, against that of a bend along one count at one of those knots.
TIED_SHARE = 2.0
BEST_SHARE = 0.3
SLOPE_SHARE = 0.5


@dataclass(frozen=True)
class Bends:
    """A list of bends. Each rises along a direction to its knot, and falls beyond it."""

    directions: Array  # one row each
    knots: Array
    roundings: Array
    sizes: Array  # the prior size of its change of slope
    chances: Array

    def at(self, logs: Array) -> Array:
        """Gives each bend's height, a column each, at each point."""
        gaps = logs @ self.directions.T - self.knots
        return np.asarray(np.sqrt(gaps**2 + self.roundings**2) * (-self.sizes / 2))

    def only(self, indices: NDArray[np.int64]) -> "Bends":
        return Bends(*(getattr(self, field.name)[indices] for field in fields(self)))


def _at_each(
    knots: Array, directions: Array, chances: Array, *, rounding: float, size: float
) -> Bends:
    """Makes a bend at each knot. `knots` has a row for each direction."""
    each = knots.shape[1]
    return Bends(
        directions=np.repeat(directions, each, axis=0),
        knots=knots.ravel(),
        roundings=np.full(knots.size, rounding),
        sizes=np.full(knots.size, size),
        chances=np.repeat(chances / each, each),
    )


def _slopes(axes: Axes, relevance: Array) -> Bends:
    """Makes a rise and a fall along every axis, as bends whose knots lie beyond its ends."""
    weights = axes.weights.copy()
    weights[axes.counts] = relevance
    ends = np.outer(axes.spans / 2 + 1, [-1, 1])
    chances = SLOPE_SHARE * weights / weights.sum()
    return _at_each(ends, np.eye(len(weights)), chances, rounding=0, size=2 * SLOPE)


def possible_bends(axes: Axes, best: Array, relevance: Array) -> Bends:
    """Lists the bends that a fit may choose from. `best` has the best runs, in logarithms."""
    directions, chances = lone_counts(axes, relevance)
    ties, tie_chances = tied_counts(axes, relevance)
    directions = np.vstack([directions, ties])
    chances = np.concatenate([chances, TIED_SHARE * tie_chances])
    # Sums of several counts are seldom near their extremes.
    widths = np.sqrt(directions**2 @ axes.spans**2)
    parts = [
        _at_each(np.outer(widths, KNOTS), directions, chances, rounding=ROUNDING, size=BEND),
        # A peak is often a sharp edge, so there is also a knot at each of the best runs.
        _at_each(directions @ best.T, directions, BEST_SHARE * chances, rounding=0, size=BEND),
        _slopes(axes, relevance),
    ]
    return Bends(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Bends)))
