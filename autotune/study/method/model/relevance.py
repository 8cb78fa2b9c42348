"""Tells the few counts that matter from the many that do not.

The score is taken to be any smooth function of a few counts, plus small slopes along all the other
knobs. Which few they are is drawn by Gibbs sampling. Two runs that score alike thus clear all the
counts in which they differ, and what the bends cannot fit is not blamed on an idle count.
"""

import numpy as np

from autotune.study.method.model.axes import Array, Axes
from autotune.study.method.model.process import matern

FEW_COUNTS = 5  # with no more, all are taken to matter
GUESSED = 0.9  # the prior chance that a count matters, if the first guesses move it
EXPECTED = 4  # counts that matter
LEAST_RELEVANCE = 0.05
# Prior sizes, as logarithms of the score, and the distances over which they change.
HILL, HILL_LENGTH = 1.0, 3.0
ROUGHNESS, ROUGH_LENGTH = 0.15, 0.5
SMALL_SLOPE = 0.02
NOISE = 0.03
MOST_RUNS = 32  # the best; more would only make a proposal slow
CHAINS = 6
SWEEPS = 4  # the first is not counted


def relevance_of(axes: Axes, x: Array, merits: Array) -> Array:
    """Gives for each count the chance that it matters."""
    counts = len(axes.counts)
    if counts <= FEW_COUNTS:
        return np.ones(counts)
    best = np.argsort(-merits, kind="stable")[:MOST_RUNS]
    logs, scores = axes.in_logs(x[best]), merits[best] - merits[best].mean()
    along = logs[:, axes.counts].T
    gaps = (along[:, :, None] - along[:, None, :]) ** 2  # between runs, along each count
    rest = 1 + SMALL_SLOPE**2 * logs @ logs.T + NOISE**2 * np.eye(len(scores))

    def evidence(squares: Array) -> Array:
        return _log_likelihood(_hills(squares) + rest, scores)

    prior = _prior(axes)
    prior_odds = np.log(prior / (1 - prior))
    rng = np.random.default_rng(len(merits))
    # A row for each chain. They begin with many counts, since it is easier to drop than to find.
    matters = rng.random((CHAINS, counts)) < np.maximum(prior, 0.5)
    squares = np.tensordot(matters.astype(float), gaps, 1)
    held, chances = evidence(squares), np.zeros((SWEEPS, counts))
    for sweep in range(SWEEPS):
        for count in rng.permutation(counts):
            change = np.where(matters[:, count], -1, 1)
            flipped = squares + change[:, None, None] * gaps[count]
            other = evidence(flipped)
            log_odds = prior_odds[count] + change * (other - held)
            chance = (1 + np.tanh(log_odds / 2)) / 2
            flips = (rng.random(CHAINS) < chance) != matters[:, count]
            matters[flips, count] ^= True
            squares[flips], held[flips] = flipped[flips], other[flips]
            chances[sweep, count] = chance.mean()
    return np.asarray(np.maximum(chances[1:].mean(axis=0), LEAST_RELEVANCE))


def _prior(axes: Axes) -> Array:
    guessed = axes.guessed[axes.counts]
    each_other = max(EXPECTED - guessed.sum(), 1) / max((~guessed).sum(), 1)
    return np.where(guessed, GUESSED, min(each_other, GUESSED))


def _hills(squares: Array) -> Array:
    """Gives the covariance of runs, from their squared distances along the counts that matter."""
    apart = np.sqrt(np.maximum(squares, 0))
    return HILL**2 * matern(apart / HILL_LENGTH) + ROUGHNESS**2 * matern(apart / ROUGH_LENGTH)


def _log_likelihood(covariances: Array, scores: Array) -> Array:
    roots = np.linalg.cholesky(covariances)
    white = np.linalg.solve(roots, scores[:, None])[..., 0]
    spread = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
    return np.asarray(-(white**2).sum(axis=1) / 2 - spread)
