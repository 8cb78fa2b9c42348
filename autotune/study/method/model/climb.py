"""Looks for the most promising settings, by moves that can follow a ridge.

Where copies x threads must fit the cores and copies x batch the load, twice the copies only pays
with half the threads and half the batch. So a move takes any number of counts up or down by one
factor. Moves are drawn at random, so their number does not grow with the knobs.
"""

from collections.abc import Callable, Sequence

import numpy as np

from autotune.knobs import Settings
from autotune.study.method.model.axes import Array
from autotune.study.method.model.ladders import Ladders, Rungs

ROUNDS = 3
MOVES = 300  # of several counts, in a round
KEPT = 3  # points that the next round moves from
MOST_MOVED = 5
FACTORS = (1.15, 1.33, 1.5, 2, 2, 3, 4)
CHANGE_COST = 0.03  # the share of its promise that a point loses for each knob that it changes


class Climb:
    """One search for a trial's settings."""

    def __init__(
        self,
        ladders: Ladders,
        relevance: Array,
        is_fresh: Callable[[Settings], bool],
        rng: np.random.Generator,
    ) -> None:
        """Moves each count as often as `relevance` says that it matters."""
        self._ladders, self._relevance = ladders, relevance
        self._is_fresh, self._rng = is_fresh, rng
        space = ladders.space
        self._counts = [ladders.columns[knob.name] for knob in ladders.axes.counted]
        self._tied = [column for name, column in ladders.columns.items() if name in space.tied]

    def best(
        self,
        leaders: Sequence[Settings],
        candidates: Sequence[Settings],
        promise: Callable[[Array], Array],
    ) -> Settings:
        """Gives the best of `candidates`, or something better that is allowed and untried."""
        ladders = self._ladders
        centres = ladders.rungs(leaders, self._rng)
        leader, kept = centres[0], ladders.rungs(candidates, self._rng)
        for _ in range(ROUNDS):
            rungs = np.vstack([kept, self._single_moves(centres), self._joint_moves(centres)])
            x = ladders.coordinates(rungs)
            distinct = np.sort(np.unique(x @ self._rng.random(x.shape[1]), return_index=True)[1])
            rungs, x = rungs[distinct], x[distinct]
            # Each needless change muddles the model, and costs runs to prune.
            worth = promise(x) * (1 - CHANGE_COST) ** (rungs != leader).sum(axis=1)
            kept = centres = self._first_usable(rungs[np.argsort(-worth, kind="stable")])
            if not len(kept):
                return candidates[0]
        return ladders.settings(kept[0])

    def _first_usable(self, ranked: Rungs) -> Rungs:
        usable: list[int] = []
        for row, rungs in enumerate(ranked):
            settings = self._ladders.settings(rungs)
            if self._ladders.space.allows(settings) and self._is_fresh(settings):
                usable.append(row)
            if len(usable) == KEPT:
                break
        return ranked[usable]

    def _single_moves(self, centres: Rungs) -> Rungs:
        """Moves each knob alone to each of its values."""
        lengths = self._ladders.lengths
        columns = np.repeat(np.arange(len(lengths)), lengths)
        moved = np.repeat(centres[:, None], len(columns), axis=1)
        moved[:, np.arange(len(columns)), columns] = np.concatenate([*map(np.arange, lengths)])
        return moved.reshape(-1, len(lengths))

    def _joint_moves(self, centres: Rungs) -> Rungs:
        """Multiplies or divides several counts, mostly by the same factor."""
        rng, axes = self._rng, self._ladders.axes
        if len(self._counts) < 2:
            return centres[:0]
        moved = centres[rng.integers(len(centres), size=MOVES)]
        shape = (MOVES, len(self._counts))
        turns = (rng.exponential(size=shape) / self._relevance).argsort(axis=1).argsort(axis=1)
        is_moved = turns < rng.integers(2, min(MOST_MOVED, shape[1]) + 1, size=(MOVES, 1))
        shared, own = rng.choice(FACTORS, (MOVES, 1)), rng.choice(FACTORS, shape)
        factors = np.where(rng.random(shape) < 0.7, shared, own)
        steps = np.log(factors) * rng.choice([-1, 1], shape) / axes.spans[axes.counts]
        for count, column in enumerate(self._counts):
            rows, places = is_moved[:, count], self._ladders.places[column][:-1, 0]
            wanted = places[moved[rows, column]] + steps[rows, count]
            moved[rows, column] = np.abs(wanted[:, None] - places).argmin(axis=1)
        return moved
