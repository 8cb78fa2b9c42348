"""Settings as coordinates between 0 and 1, on the scales that servers answer to."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from autotune.knobs import KERNEL_GROUPS, Knob, Settings, Value, effective_value
from autotune.study.space.space import Space, is_number

Array = NDArray[np.float64]

# How much each kind of knob is expected to matter, against one that counts something.
CHOICE_WEIGHT = 0.25
KERNEL_WEIGHT = 0.04
LEAST_SPAN = math.log(2)


def distances(these: Array, those: Array, weights: Array) -> Array:
    """Gives the distance from each of `these` to each of `those`, with the axes weighted."""
    squares = (these**2 @ weights)[:, None] + those**2 @ weights - 2 * (these * weights) @ those.T
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


class _Scale:
    """A scale that is logarithmic unless a value is negative: 1 to 2 is more than 31 to 32."""

    def __init__(self, numbers: Sequence[float]) -> None:
        # Zero has no logarithm, so it stands one doubling below the least positive value.
        self._floor = (
            min((n for n in numbers if n > 0), default=1) / 2 if min(numbers) >= 0 else None
        )
        self._low = self._raw(min(numbers))
        self._width = self._raw(max(numbers)) - self._low or 1
        # A narrow range was chosen because it matters, so it counts for a doubling at least.
        self.span = max(self._width, LEAST_SPAN) if self._floor else math.log(len(numbers))

    def _raw(self, number: float) -> float:
        return math.log(max(number, self._floor)) if self._floor else number

    def place(self, number: float) -> float:
        return (self._raw(number) - self._low) / self._width


class Axes:
    """Gives a knob with ordered values one axis, and any other an axis for each value."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._scales: dict[str, _Scale] = {}
        self._places: dict[tuple[str, Value | None], list[float]] = {}
        self.counts: list[int] = []  # the axes of knobs that count something
        self.counted: list[Knob] = []  # those knobs
        weights: list[float] = []
        spans: list[float] = []
        switches = {knob.when[0] for knob in space.varied if knob.when}
        for knob in space.varied:
            values = [effective_value(knob, value) for value in space.values[knob.name]]
            weight = 1 if knob.name in switches else CHOICE_WEIGHT
            span, width = 1.0, len(values)
            if space.ordered(knob):
                scale = self._scales[knob.name] = _Scale([float(value) for value in values])
                width = 1
                is_switch = len(values) == 2 and 0 in values
                if knob.group not in KERNEL_GROUPS and not is_switch:
                    self.counts.append(len(weights))
                    self.counted.append(knob)
                    weight, span = 1, scale.span
            weights += [KERNEL_WEIGHT if knob.group in KERNEL_GROUPS else weight] * width
            spans += [span] * width
        self.weights = np.array(weights, dtype=float)
        self.spans = np.array(spans)  # of a count, the logarithm of its most over its least
        # The axes that the first guesses move, since an expert moves what matters.
        guesses = self.of([space.nearest(guess) for guess in space.guesses])
        self.guessed = (guesses != self.of([space.nearest({})])).any(axis=0)

    def of(self, points: Sequence[Settings]) -> Array:
        varied = self._space.varied
        rows = [[x for knob in varied for x in self.place(knob, p.get(knob.name))] for p in points]
        return np.array(rows).reshape(len(points), len(self.weights))

    def in_logs(self, x: Array) -> Array:
        """Rescales coordinates so that a product of counts is a sum, and the middle is zero."""
        return np.asarray((x - 0.5) * self.spans)

    def place(self, knob: Knob, value: Value | None) -> list[float]:
        """Gives the coordinates of one value. None stands for a knob that does not apply."""
        if (knob.name, value) not in self._places:
            self._places[knob.name, value] = self._placed(knob, value)
        return self._places[knob.name, value]

    def _placed(self, knob: Knob, value: Value | None) -> list[float]:
        acts = None if value is None else effective_value(knob, value)
        scale = self._scales.get(knob.name)
        if not scale:
            return [float(acts == effective_value(knob, v)) for v in self._space.values[knob.name]]
        if acts is None and knob in self.counted:
            return [-LEAST_SPAN / scale.span]  # no batching is like the smallest of batches
        return [scale.place(float(acts)) if acts is not None and is_number(acts) else 0.5]
