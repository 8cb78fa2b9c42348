"""How today's merits differ from an old study's: a Gaussian process whose size the trials pick."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autotune.knobs import Settings
from autotune.study.method.model.axes import Array, Axes, distances

# Prior sizes, as logarithms.
LEVEL = 10.0  # free, as a new model or host may be any number of times faster
SLOPE = 0.1
WIGGLE = 0.08
WIGGLE_LENGTH = 0.4
SIZES = (0.2, 1.0, 2.0)  # factors on those: all but unchanged, shifted, and far shifted


class Difference(NamedTuple):
    mean: Array
    variance: Array
    surprise: float  # the mean squared gap in variances, which is about 1 if the prior is right
    evidence: float  # the logarithm of the gaps' likelihood


def difference_of(axes: Axes, points: Sequence[Settings], gaps: Array, noise: Array) -> Difference:
    """Fits the `gaps` that were measured at the first of the points, and predicts the others'."""
    x = axes.of(points)
    along = axes.in_logs(x) * axes.weights
    apart = math.sqrt(3) * distances(x, x, axes.weights) / WIGGLE_LENGTH
    shape = SLOPE**2 * along @ along.T + WIGGLE**2 * (1 + apart) * np.exp(-apart)
    fits = [_fitted(LEVEL**2 + size**2 * shape, gaps, noise) for size in SIZES]
    return max(fits, key=lambda fit: fit.evidence)


def _fitted(prior: Array, gaps: Array, noise: Array) -> Difference:
    count, centred = len(gaps), gaps - gaps.mean()
    covariance = prior[:count, :count] + np.diag(noise**2)
    inverse, reach = np.linalg.inv(covariance), prior[count:, :count]
    variance = np.diag(prior)[count:] - ((reach @ inverse) * reach).sum(axis=1)
    misfit = float(centred @ inverse @ centred)
    return Difference(
        mean=gaps.mean() + reach @ inverse @ centred,
        variance=np.maximum(variance, 0),
        surprise=misfit / max(1, count - 1),
        evidence=-(misfit + float(np.linalg.slogdet(covariance)[1])) / 2,
    )
