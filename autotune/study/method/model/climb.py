"""Looks for the most promising settings, by moves that can follow a ridge.

Where copies x threads must fit the cores and copies x batch the load, twice the copies only pays
with half the threads and half the batch. So a move takes up to five counts up or down by one
factor. Moves are drawn at random, so their number does not grow with the knobs.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from autotune.knobs import Settings
from autotune.study.method.model.axes import Array
from autotune.study.method.model.ladders import Ladders, Rungs

ROUNDS = 2
MOVES = 500  # of several counts, in a round
KEPT = 3  # points that the next round moves from
MOVED_TOGETHER = (2, 2, 3, 3, 3, 4, 5)
POWERS = (-1, -1, -1, 1)  # of the first count's factor, by which another follows it
JITTER = 0.2  # of that power, so that values are rounded both ways
FACTORS = (1.15, 1.4, 1.4, 2, 2, 3, 4)
CHANGE_COST = 0.1  # the share of its promise that a point loses for each knob that it changes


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
        self._counts = [ladders.columns[knob.name] for knob in ladders.axes.counted]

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
            kept = self._first_usable(rungs[np.argsort(-worth, kind="stable")])
            if not len(kept):
                return candidates[0]
            centres = np.vstack([leader, kept])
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
        """Moves one count by some factor, and several others to make up for it."""
        rng = self._rng
        if len(self._counts) < 2:
            return centres[:0]
        moved = centres[rng.integers(len(centres), size=MOVES)]
        shape = (MOVES, len(self._counts))
        turns = (rng.exponential(size=shape) / self._relevance).argsort(axis=1).argsort(axis=1)
        follows = (turns > 0) & (turns < rng.choice(MOVED_TOGETHER, (MOVES, 1)))
        steps = np.log(rng.choice(FACTORS, MOVES)) * rng.choice([-1, 1], MOVES)
        for count in range(shape[1]):
            rows = turns[:, count] == 0
            steps[rows] = self._step(moved, rows, count, steps[rows])
        powers = rng.choice(POWERS, shape) + rng.normal(0, JITTER, shape)
        for count in range(shape[1]):
            rows = follows[:, count]
            self._step(moved, rows, count, steps[rows] * powers[rows, count])
        return moved

    def _step(self, rungs: Rungs, rows: NDArray[np.bool_], count: int, steps: Array) -> Array:
        """Moves a count in those rows by the nearest steps that it can, and gives the steps."""
        axes, column = self._ladders.axes, self._counts[count]
        logs = self._ladders.places[column][:-1, 0] * axes.spans[axes.counts[count]]
        before = logs[rungs[rows, column]]
        gaps = logs - before[:, None]
        # Standing still is the last resort, or short lists of values would seldom move.
        misses = np.abs(gaps - steps[:, None]) + 100 * (gaps * steps[:, None] <= 0)
        rungs[rows, column] = misses.argmin(axis=1)
        return np.asarray(logs[rungs[rows, column]] - before)
