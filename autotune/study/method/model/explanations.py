"""Draws explanations of the scores, each a few bends out of many, by Gibbs sampling.

An explanation has a fixed number of slots. In turn each slot is emptied and filled again, with a
bend drawn by how well it fits beside the others. Several chains do so side by side.
"""

import numpy as np
from numpy.typing import NDArray

from autotune.study.method.model.axes import Array

CHAINS = 8
SLOTS = 6
SWEEPS = 3
KEPT_EVERY = 3  # steps, after the first sweep
EMPTY = 0.1  # the prior chance that a slot holds no bend
TRIES = 12  # at sizes that are all positive


def explanations(
    bends: Array, chances: Array, scores: Array, rng: np.random.Generator
) -> tuple[NDArray[np.int64], Array]:
    """Gives the columns of `bends` that are used, and a column of sizes for each explanation.

    The scores must have independent noise of size 1, and a bend's prior size is half-normal.
    """
    empty = bends.shape[1]
    shapes = np.vstack([bends.T, np.zeros(len(scores))])
    columns = np.ascontiguousarray(shapes.T)
    prior = np.log(np.append(chances / chances.sum() * (1 - EMPTY), EMPTY))
    norms, matches = (shapes**2).sum(axis=1) + 1, shapes @ scores
    held, sizes = np.full((CHAINS, SLOTS), empty), np.zeros((CHAINS, SLOTS))
    overlaps = np.zeros((CHAINS, SLOTS, empty + 1))  # of each held bend with every bend
    chains, kept = np.arange(CHAINS), []
    for sweep in range(SWEEPS):
        for slot in range(SLOTS):
            trial = held.copy()
            trial[:, slot] = empty
            root = _root_of_covariance(shapes[trial])
            root[:, slot, slot] = 0
            # What is left of each bend, and of the scores, once the other slots have had theirs.
            shared = root @ overlaps
            precision = norms - np.einsum("csb,csb->cb", shared, shared)
            explained = (root @ matches[trial][:, :, None]).transpose(0, 2, 1) @ shared
            odds = _log_odds(matches - explained[:, 0], precision) + prior
            trial[:, slot] = _drawn(odds, rng)
            drawn, is_sound = _positive_sizes(shapes[trial], matches[trial], trial == empty, rng)
            held[is_sound], sizes[is_sound] = trial[is_sound], drawn[is_sound]
            overlaps[:, slot] = shapes[held[:, slot]] @ columns
            if sweep and (slot + 1) % KEPT_EVERY == 0:
                table = np.zeros((empty + 1, CHAINS))
                np.add.at(table, (held, chains[:, None]), sizes)
                kept.append(table[:empty])
    every = np.hstack(kept)
    used = np.flatnonzero(every.any(axis=1))
    return used, every[used]


def _root_of_covariance(shapes: Array) -> Array:
    """Gives for each chain a matrix R, such that R'R is the covariance of its bends' sizes."""
    precision = shapes @ shapes.transpose(0, 2, 1) + np.eye(SLOTS)
    return np.asarray(np.linalg.inv(np.linalg.cholesky(precision)))


def _log_odds(match: Array, precision: Array) -> Array:
    """Gives the evidence for each bend, over all its positive sizes."""
    precision = np.maximum(precision, 1).astype(np.float32)
    z = match.astype(np.float32) / np.sqrt(precision)
    # Close to z^2 / 2 + log(2 * normal_cdf(z)), which takes many times as long.
    above, size = np.maximum(z, 0), 1 / (1 + np.abs(z))
    return np.asarray(above**2 / 2 + np.log(np.where(z > 0, 2 - size, size) / np.sqrt(precision)))


def _drawn(log_odds: Array, rng: np.random.Generator) -> NDArray[np.int64]:
    relative = np.maximum(log_odds - log_odds.max(axis=1, keepdims=True), -50)
    totals = np.exp(relative.astype(np.float32)).cumsum(axis=1)
    return np.asarray((totals < totals[:, -1:] * rng.random((len(totals), 1))).sum(axis=1))


def _positive_sizes(
    shapes: Array, matches: Array, is_empty: NDArray[np.bool_], rng: np.random.Generator
) -> tuple[Array, NDArray[np.bool_]]:
    """Draws each chain's sizes, and says for which chains they are all positive."""
    root = _root_of_covariance(shapes)
    noise = rng.normal(size=(CHAINS, SLOTS, TRIES))
    sizes = root.transpose(0, 2, 1) @ (root @ matches[:, :, None] + noise)
    sizes[is_empty] = 0
    is_positive = sizes.min(axis=1) >= 0
    chains, first = np.arange(CHAINS), is_positive.argmax(axis=1)
    return sizes[chains, :, first], is_positive[chains, first]
