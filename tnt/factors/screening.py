"""A quick test of whether two columns' values have vectors whose product follows what the trees leave unexplained.

The rows that it is given are all those of some of one column's values. A sample of single rows would not do: in a large
table, no value would come twice in it.
"""

from typing import NamedTuple

import numpy as np

from tnt.kernels.sparse import multiply, orthonormal
from tnt.pairs.rows import ScoredRows, held_out, z_score

LEAST_Z = 4.5  # Of a thousand tests of pairs that say nothing, it is unlikely that any reaches this.
_LEAST_SHARE_OF_Z = 0.1
_WIDTH, _ROUNDS = 8, 8
_MOST_DIRECTIONS = 3
_PRIOR_ROWS = 5


class Evidence(NamedTuple):
    columns: tuple[int, int]
    z: float  # It is about standard normal for a pair that says nothing.
    direction: np.ndarray  # (outputs,) How the product moves the scores. Its largest entry is 1 or -1.


def value_means(codes: np.ndarray, values: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """For each row, the shrunken mean of the `visible` rows that have its code."""
    return np.asarray((np.bincount(codes, values * visible) / (np.bincount(codes, visible) + _PRIOR_ROWS))[codes])


def product_test(
    first: np.ndarray, second: np.ndarray, values: np.ndarray, held: np.ndarray
) -> tuple[float, np.ndarray]:
    """How clearly the other rows' leading components foretell the values of the `held` rows, and those guesses."""
    values = values - values.mean()
    for codes in (first, second, first):  # What either column does alone is no part of their product.
        values = values - value_means(codes, values, ~held)
    # Dividing by the roots of both values' rows keeps the most frequent ones from filling all components.
    sizes = [np.bincount(codes, ~held) for codes in (first, second)]
    scales = [(size + size[size > 0].mean() / 2) ** -0.5 for size in sizes]
    a, b = first[~held], second[~held]
    entries = values[~held] * scales[0][a] * scales[1][b]
    # A row always agrees with itself. Where values have few rows that would drown all else, so it is taken out.
    own = np.bincount(b, entries**2, len(sizes[1]))[:, None]
    right = np.random.default_rng(0).normal(size=(len(own), _WIDTH))
    for _ in range(_ROUNDS):
        if not (right := orthonormal(right)).size:
            return 0.0, np.zeros(held.sum())
        basis, left = right, multiply(a, b, entries, right, len(sizes[0]))
        right = multiply(b, a, entries, left, len(own)) - own * basis
    leading = np.linalg.eigh(basis.T @ right)[1][:, ::-1]
    left, right = left @ leading * scales[0][:, None], basis @ leading * scales[1][:, None]
    guesses = np.cumsum(left[first[held]] * right[second[held]], axis=1).T
    return max(((z_score(each, values[held]), each) for each in guesses), key=lambda test: test[0])


def directions(rows: ScoredRows) -> np.ndarray:
    """Those in which the residuals vary most. All the quantiles of a row move together."""
    if not rows.task.has_output_per_class:
        return np.ones((1, rows.labels.shape[1]))
    axes = np.linalg.eigh(rows.residuals.T @ rows.residuals)[1].T[::-1]
    return np.asarray(axes[: min(_MOST_DIRECTIONS, len(axes) - 1)])


def screen(rows: ScoredRows, hub: int, partners: list[int]) -> list[Evidence]:
    """The partners that pass the test, each in its clearest direction."""
    held, found = held_out(rows.blocks), []
    if held.all():
        return []
    for partner in partners:
        tests = (product_test(rows.codes[hub], rows.codes[partner], rows.residuals @ d, held) for d in directions(rows))
        z, guesses = max(tests, key=lambda test: test[0])
        if z > LEAST_Z:
            direction = np.ones(rows.labels.shape[1])
            if rows.task.has_output_per_class:  # Each class gets the step that the held rows bear out.
                direction = (guesses - guesses.mean()) @ rows.residuals[held] / rows.hessians[held].sum(axis=0)
            found.append(Evidence((hub, partner), z, direction / np.abs(direction).max()))
    return found


def best_star(evidence: list[Evidence], most_partners: int) -> tuple[tuple[int, ...], np.ndarray]:
    """The columns and the direction of the star around the clearest pair. Its hub is the one that more pairs share."""
    ranked = sorted(evidence, key=lambda each: (-each.z, each.columns))
    hub = max(ranked[0].columns, key=lambda column: sum(each.z for each in ranked if column in each.columns))
    # On many rows even a trace of an effect passes the test, and such a partner would only blur the hub's vectors.
    ranked = [each for each in ranked if each.z > _LEAST_SHARE_OF_Z * ranked[0].z]
    partners = [column for each in ranked if hub in each.columns for column in each.columns if column != hub]
    return (hub, *partners[:most_partners]), ranked[0].direction
