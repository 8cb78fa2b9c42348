"""What an old study's results suggest for today, once the new trials have corrected them.

Today's merit is taken to be the old one plus a smooth difference, which the new trials measure.
Where no smooth difference explains them, the old study is misleading, and nothing is suggested.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from autotune.knobs import Settings
from autotune.study.method.difference import difference_of
from autotune.study.method.model.axes import Array, Axes
from autotune.study.method.model.sampler import NOISE, Hearsay, model_of
from autotune.study.method.model.surrogate import Surrogate
from autotune.study.runs.run import Run, key_of
from autotune.study.space.carrying import Carrier, Move
from autotune.study.space.lessons import Lessons
from autotune.study.space.space import Space

FAR = 0.04  # the doubt in a gap, for each unit of merit by which its run trails the best
FADE = 0.002  # the doubt that each new trial adds to every old result
MISLED = 2.5  # the surprise at which the old results are dropped
MOST_LETDOWNS = 2  # trials that fail where the old study did well
FAILURES_HEEDED_FOR = 4  # trials, the baseline included


class Hindsight:
    """Turns the old results into hearsay for the search."""

    def __init__(self, lessons: Lessons, space: Space, sign: int) -> None:
        self._lessons, self._space, self._sign = lessons, space, sign
        self._carrier, self._axes = Carrier(lessons, space), Axes(space)
        self._scored = [each for each in lessons.readings if each.merit is not None]

    def hearsay(self, runs: Sequence[Run]) -> list[Run]:
        """Lists what the old settings would score today, and for a while those that failed."""
        move = self._best_move(runs)
        told = self._scores(runs, move)
        if len(runs) <= FAILURES_HEEDED_FOR:
            failed = (each for each in self._lessons.readings if each.merit is None)
            told += [(self._carrier.forward(each.settings, move), None, 0) for each in failed]
        tried = {self._identity(run.settings) for run in runs}
        return [
            self._as_run(index, *each)
            for index, each in enumerate(told)
            if self._identity(each[0]) not in tried
        ]

    def _identity(self, settings: Settings) -> object:
        return self._space.identity(settings, self._space.other_knobs)

    def _best_move(self, runs: Sequence[Run]) -> Move:
        """Picks the move under which the old best did best."""
        carrier, leaders = self._carrier, self._lessons.leaders
        merits = {self._identity(run.settings): run.merit(self._sign) for run in runs if run.ok}

        def merit_under(move: Move) -> float:
            return merits.get(self._identity(carrier.lead(leaders[0], move)), -math.inf)

        return max(carrier.moves, key=merit_under) if leaders else carrier.moves[0]

    def _scores(
        self, runs: Sequence[Run], move: Move
    ) -> list[tuple[Settings, float | None, float]]:
        """Gives each old point that had a score, with today's merit and the doubt about it."""
        if len(self._scored) < 2:
            return []
        carrier = self._carrier
        points = [carrier.forward(each.settings, move) for each in self._scored]
        points = list({key_of(point): point for point in points}.values())
        promised = set(map(self._identity, points))
        failed = [run for run in runs if run.state == "infeasible" and run.role == "search"]
        letdowns = sum(self._identity(run.settings) in promised for run in failed)
        seen = [r for r in runs if r.state != "infeasible" and carrier.is_familiar(r.settings)]
        if not seen or letdowns >= MOST_LETDOWNS:
            return []

        every = [*(run.settings for run in seen), *points]
        then, spread = self._merits_then([carrier.backward(each, move) for each in every])
        now, count = np.array([run.merit(self._sign) for run in seen]), len(seen)
        noise = np.hypot(NOISE + FAR * (now.max() - now), spread[:count])
        difference = difference_of(self._axes, every, now - then[:count], noise)
        if difference.surprise > MISLED:
            return []
        variance = difference.variance + spread[count:] ** 2
        doubts = np.sqrt(variance) + FADE * len(runs)
        return list(zip(points, then[count:] + difference.mean, doubts, strict=True))

    def _merits_then(self, points: Sequence[Settings]) -> tuple[Array, Array]:
        """Gives each point's old merit with its doubt: as it was read, or else as modelled."""
        old = self._lessons.space
        assert old
        read = {old.identity(each.settings, old.other_knobs): each.merit for each in self._scored}
        merits, doubts = self._old_model.predict(points)
        for index, point in enumerate(points):
            if (merit := read.get(old.identity(point, old.other_knobs))) is not None:
                merits[index], doubts[index] = merit, 0
        return merits, doubts

    @cached_property
    def _old_model(self) -> Surrogate:
        assert self._lessons.space
        runs = [
            self._as_run(n, each.settings, each.merit, 0) for n, each in enumerate(self._scored)
        ]
        return model_of(runs, Axes(self._lessons.space), self._sign)

    def _as_run(self, index: int, settings: Settings, merit: float | None, doubt: float) -> Run:
        return Hearsay(
            number=-1 - index,
            role="search",
            step="",
            host="",
            settings=settings,
            state="infeasible" if merit is None else "ok",
            score=None if merit is None else math.exp(self._sign * merit),
            doubt=doubt,
        )
