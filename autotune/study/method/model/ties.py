"""The directions along which a bottleneck may lie: a count, or a product or ratio of several."""

from functools import cache
from itertools import combinations, permutations

import numpy as np

from autotune.study.method.model.axes import Array, Axes

MOST_TIED = 8  # counts that are considered together; the most relevant are taken
MOST_TIES = 85  # all that five counts have
# The powers of the counts in each form of tie, and the prior chance of the form.
FORMS = {
    (1, 1): 0.5,  # copies x threads, against the cores
    (1, -1): 0.08,  # one stage's workers against the next one's
    (1, 1, 1): 0.25,  # processes x sessions x threads
    (1, 1, -1): 0.1,  # copies x threads, against the workers that feed them
    (1, 1, 1, 1): 0.03,
    (1, 1, 1, -1): 0.04,
}


@cache
def _ties_among(counts: int) -> tuple[Array, Array]:
    """Lists each tie's powers, and its share of its form's chance."""
    rows, chances = [], []
    for powers, chance in FORMS.items():
        # A ratio and its inverse are one direction.
        orders = sorted(set(permutations(powers))) if sum(powers) else [powers]
        groups = [(g, o) for g in combinations(range(counts), len(powers)) for o in orders]
        for group, order in groups:
            rows.append(np.bincount(group, order, minlength=counts))
            chances.append(chance / len(groups))
    return np.array(rows, dtype=np.float64).reshape(len(rows), counts), np.array(chances)


def lone_counts(axes: Axes, relevance: Array) -> tuple[Array, Array]:
    """Gives each count's own direction as a row, and its prior chance."""
    return np.eye(len(axes.weights))[axes.counts], relevance / (relevance.sum() or 1)


def tied_counts(axes: Axes, relevance: Array) -> tuple[Array, Array]:
    """Gives the likeliest ties' directions as rows, and their prior chances."""
    chosen = np.argsort(-relevance, kind="stable")[:MOST_TIED]
    powers, chances = _ties_among(len(chosen))
    lone, shares = (part[chosen] for part in lone_counts(axes, relevance))
    chances = chances * np.prod((shares * len(chosen)) ** np.abs(powers), axis=1)
    likeliest = np.argsort(-chances, kind="stable")[:MOST_TIES]
    return powers[likeliest] @ lone, chances[likeliest] / (chances[likeliest].sum() or 1)
