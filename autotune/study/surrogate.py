"""A small Gaussian process: what the runs so far suggest about settings not yet tried."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from autotune.knobs import IntRange, Knob, Settings, Value
from autotune.study.space import Space, acting, is_number

Array = NDArray[np.float64]

# How much each kind of direction is expected to matter, before any run. The fit moves from here.
LARGE_WEIGHT = 1.0
CHOICE_WEIGHT = 0.3
SMALL_WEIGHT = 0.01
PAIR_WEIGHT = 0.3
WEIGHT_DOUBT = 1.5  # standard deviation of their logarithms
NOISE_SHARE = 0.02  # of the scores' variance
MOST_PAIRED = 6


class Axes:
    """Turns settings into coordinates.

    Besides an axis for each knob there are two for each pair of counts, along their product and
    their ratio. Servers answer to those: workers x threads against the cores, rows / workers.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self._columns: dict[str, dict[Value | None, list[float]]] = {}
        weights: list[float] = []
        counts: list[tuple[int, float]] = []
        for knob in space.varied:
            self._columns[knob.name] = {}
            ordered, values = space.ordered(knob), space.values[knob.name]
            weight = LARGE_WEIGHT if ordered and len(values) > 2 else CHOICE_WEIGHT
            if ordered and knob.group != "host" and len(values) > 2 and self._is_log(knob):
                low, high = self._ends(knob)
                counts.append((len(weights), high - low))
            weight = SMALL_WEIGHT if knob.group == "host" else weight
            weights += [weight] * (1 if ordered else len(values))
        mix = list(np.eye(len(weights)))
        for (one, one_span), (two, two_span) in combinations(counts[:MOST_PAIRED], 2):
            for sign in (1, -1):
                diagonal = one_span * mix[one] + sign * two_span * mix[two]
                mix.append(diagonal / math.hypot(one_span, two_span))
                weights.append(PAIR_WEIGHT / (len(counts) - 1))
        self._mix = np.array(mix).T if mix else np.empty((0, 0))  # every knob may be pinned
        self.weights = np.array(weights)

    def of(self, points: Sequence[Settings]) -> Array:
        rows = [
            [x for knob in self.space.varied for x in self._place(knob, point.get(knob.name))]
            for point in points
        ]
        return np.array(rows) @ self._mix

    def _place(self, knob: Knob, value: Value | None) -> list[float]:
        known = self._columns[knob.name]
        if value not in known:
            acts = None if value is None else acting(knob, value)
            if not self.space.ordered(knob):
                others = self.space.values[knob.name]
                known[value] = [0.7 * (acts == acting(knob, other)) for other in others]
            elif acts is None or not is_number(acts):
                known[value] = [0.5]
            else:
                low, high = self._ends(knob)
                known[value] = [(self._scale(knob, float(acts)) - low) / (high - low or 1)]
        return known[value]

    def _numbers(self, knob: Knob) -> list[float]:
        return sorted(float(acting(knob, value)) for value in self.space.values[knob.name])

    def _is_log(self, knob: Knob) -> bool:
        # Even on a range given as linear, 1 to 2 threads is a larger step than 31 to 32.
        lowest = knob.search.low if isinstance(knob.search, IntRange) else self._numbers(knob)[0]
        return lowest >= 0

    def _scale(self, knob: Knob, number: float) -> float:
        if not self._is_log(knob):
            return number
        # Zero has no logarithm, so it stands one doubling below the least positive value.
        least = next((value for value in self._numbers(knob) if value > 0), 1)
        return math.log(max(number, least / 2))

    def _ends(self, knob: Knob) -> tuple[float, float]:
        numbers = self._numbers(knob)
        return self._scale(knob, numbers[0]), self._scale(knob, numbers[-1])


LEN = 0.6
JOINT = 0.3
JLEN = 1.0
NU = 3
BASE = 0.3


def _matern(distance):
    if NU == 3:
        r = math.sqrt(3) * distance
        return (1 + r) * np.exp(-r)
    if NU == 1:
        return np.exp(-distance)
    r = math.sqrt(5) * distance
    return (1 + r + r * r / 3) * np.exp(-r)


class Surrogate:
    def __init__(self, axes: Axes, points: Sequence[Settings], scores: Sequence[float]) -> None:
        self._axes = axes
        self._x = axes.of(points)
        self._mean = float(np.mean(scores))
        self._unit = float(np.std(scores)) or 1.0
        self._y = (np.array(scores) - self._mean) / self._unit
        self._prior = np.log([*axes.weights * BASE, JOINT, 1.0, NOISE_SHARE])
        self._doubt = np.array([*[WEIGHT_DOUBT] * (len(axes.weights) + 1), 0.1, 2.0])
        self._parts_ = np.concatenate(
            [self._parts(self._x, self._x), np.eye(len(points))[..., None]], -1
        )
        bounds = [(centre - 7, centre + 7) for centre in self._prior]
        fit = minimize(
            self._misfit,
            self._prior,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options={"maxiter": 30, "ftol": 1e-4},
        )
        self._sizes = np.exp(fit.x)
        self._signal = self._sizes[:-1].sum()
        self._inverse = np.linalg.inv(self._parts_ @ self._sizes)

    def _parts(self, these, those):
        gaps = np.abs(these[:, None] - those[None])
        joint = np.sqrt(gaps**2 @ self._axes.weights)[..., None] / JLEN
        return _matern(np.concatenate([gaps / LEN, joint, joint * 0], -1))

    def _misfit(self, logs):
        sizes = np.exp(logs)
        factor = cho_factor(self._parts_ @ sizes, check_finite=False)
        inverse = cho_solve(factor, np.eye(len(self._y)), check_finite=False)
        alpha = inverse @ self._y
        surprise = (logs - self._prior) / self._doubt
        misfit = self._y @ alpha / 2 + np.log(np.diag(factor[0])).sum() + surprise @ surprise / 2
        pull = inverse - np.outer(alpha, alpha)
        return float(misfit), sizes * np.tensordot(pull, self._parts_) / 2 + surprise / self._doubt

    def _kernel(self, these, those):
        return self._parts(these, those) @ self._sizes[:-1]

    def predict(self, points: Sequence[Settings]) -> tuple[Array, Array]:
        """The expected score of each point, and its standard deviation."""
        cross = self._kernel(self._axes.of(points), self._x)
        reach = cross @ self._inverse
        variance = np.maximum(self._signal - (reach * cross).sum(axis=1), 1e-12)
        return self._mean + self._unit * reach @ self._y, self._unit * np.sqrt(variance)

    def difference(self, this: Settings, that: Settings) -> tuple[float, float]:
        """The expected lead of `this` over `that`, and its standard deviation."""
        x, contrast = self._axes.of([this, that]), np.array([1.0, -1.0])
        cross = contrast @ self._kernel(x, self._x)
        variance = contrast @ self._kernel(x, x) @ contrast - cross @ self._inverse @ cross
        lead = cross @ self._inverse @ self._y
        return self._unit * float(lead), self._unit * math.sqrt(max(variance, 1e-12))
