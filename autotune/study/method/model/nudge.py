"""Moves the counts that no run has moved, a group at a time.

A random point changes all counts at once, and so says nothing of which one mattered.
A group that leaves the best run's score as it was is cleared in one trial.
"""

import math
import random
from collections.abc import Sequence

from autotune.knobs import Settings, Value
from autotune.study.method.model.axes import Axes
from autotune.study.method.model.relevance import FEW_COUNTS
from autotune.study.runs.run import Run
from autotune.study.space.space import Space

SMALLEST_GROUP = 3
MOST_GROUPS = 10
STEP = 0.4  # of a count's values


def nudged(space: Space, axes: Axes, runs: Sequence[Run], sign: int, seed: int) -> list[Settings]:
    """Lists the best run's settings with the next group moved, if there is one."""
    passed = [run for run in runs if run.ok]
    # A few counts, of which nothing is known, are better spread over their whole ranges.
    if not passed or (len(axes.counts) <= FEW_COUNTS and not space.guesses):
        return []
    leader = space.nearest(max(passed, key=lambda run: run.merit(sign)).settings)
    places = axes.of([run.settings for run in runs])[:, axes.counts]
    is_unmoved = (places == places[0]).all(axis=0)
    names = [
        knob.name
        for knob, unmoved in zip(axes.counted, is_unmoved, strict=True)
        if unmoved and knob.name in leader
    ]
    # What the first guesses left alone may be the bottleneck. It seldom is, so it is one group.
    if not space.guesses:
        random.Random(seed).shuffle(names)
        names = names[: max(SMALLEST_GROUP, math.ceil(len(axes.counts) / MOST_GROUPS))]
    moves = {name: _moved(space.values[name], leader[name]) for name in names}
    return [space.nearest(leader | moves)] if moves else []


def _moved(values: Sequence[Value], value: Value) -> Value:
    """Steps from a value towards the far end of the values."""
    rung, step = values.index(value), max(1, round(len(values) * STEP))
    return values[rung + step if rung < (len(values) - 1) / 2 else rung - step]
