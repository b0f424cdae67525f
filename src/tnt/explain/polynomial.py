"""A soft tree as a polynomial in its gates, which makes averages over a background exact and cheap.

Multiplied out, a tree is a weighted sum of monomials: products of gates that lie on one path. If some columns come
from the row and the others from a background row, each monomial splits in two, and the second factor's mean is a
number that the model stores. Shapley values and partial dependence both follow from that.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from tnt.compiled import in_threads, kernel, spans
from tnt.trees.soft import SoftTrees, gate

BLOCK = 64


class Monomials(NamedTuple):
    """The same for all trees of one depth. Monomial 0 is the empty product; each other extends an earlier one."""

    size: np.ndarray  # (monomials,)
    gates: np.ndarray  # (monomials, depth), from the root down
    part: np.ndarray  # (monomials, 2^depth): the monomial made of the gates that a bit mask picks
    from_leaves: np.ndarray  # (monomials, leaves): turns leaf values into the monomials' weights


@cache
def monomials(depth: int) -> Monomials:
    def ancestors(node: int) -> list[int]:
        return [*ancestors((node - 1) // 2), (node - 1) // 2] if node else []

    def subsets(items: list[int] | tuple[int, ...]) -> list[tuple[int, ...]]:
        return [tuple(item for i, item in enumerate(items) if mask >> i & 1) for mask in range(2 ** len(items))]

    count = 2**depth - 1
    members = [(), *((*above, node) for node in range(count) for above in subsets(ancestors(node)))]
    number = {each: i for i, each in enumerate(members)}
    gates, part = np.zeros((len(members), depth), np.int64), np.zeros((len(members), 2**depth), np.int64)
    for i, each in enumerate(members):
        gates[i, : len(each)] = each
        part[i, : 2 ** len(each)] = [number[subset] for subset in subsets(each)]
    from_leaves = np.zeros((len(members), count + 1))
    for leaf in range(count + 1):
        # A right turn multiplies by g, and a left turn by 1 - g.
        path = [*ancestors(count + leaf), count + leaf]
        rights = {node for node, child in zip(path, path[1:], strict=False) if child == 2 * node + 2}
        for subset in subsets(path[:-1]):
            if rights.issubset(subset):
                from_leaves[number[subset], leaf] = (-1) ** (len(subset) - len(rights))
    return Monomials(np.array([len(each) for each in members]), gates, part, from_leaves)


def weights(trees: SoftTrees) -> np.ndarray:
    """(trees, monomials, outputs)."""
    return np.ascontiguousarray(monomials(trees.depth).from_leaves @ trees.leaves)


@kernel
def evaluate(trees: SoftTrees, tree: int, terms: Monomials, x: np.ndarray, start: int, size: int, out: np.ndarray) -> None:
    """Write one tree's monomials for `size` rows of x (features, n) into `out` (monomials, at least size)."""
    out[0] = 1.0
    alone = 0
    for m in range(1, len(terms.size)):
        if terms.size[m] == 1:  # each gate on its own comes first among the monomials that end in it
            alone, g = m, terms.gates[m, 0]
            values = x[trees.feature[tree, g], start : start + size]
            t, s, missing = trees.threshold[tree, g], trees.sharpness[tree, g], 1.0 * trees.missing_right[tree, g]
            for i in range(size):
                out[m, i] = gate(values[i], t, s, missing)
        else:
            above = terms.part[m, (1 << (terms.size[m] - 1)) - 1]
            for i in range(size):
                out[m, i] = out[above, i] * out[alone, i]


@kernel
def _weighted_sums(trees: SoftTrees, terms: Monomials, x: np.ndarray, shares: np.ndarray, first: int, out: np.ndarray) -> None:
    values, sums = np.empty((len(terms.size), BLOCK)), np.empty((len(terms.size), BLOCK))
    for tree in range(len(out)):
        sums[:] = 0
        for start in range(0, x.shape[1], BLOCK):
            size = min(BLOCK, x.shape[1] - start)
            evaluate(trees, first + tree, terms, x, start, size, values)
            block = shares[start : start + size]
            for m in range(len(values)):
                for i in range(size):
                    sums[m, i] += block[i] * values[m, i]
        out[tree] = sums.sum(axis=1)


def background_means(trees: SoftTrees, features: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """The weighted mean of every monomial over rows (features, n), as (trees, monomials)."""
    terms, shares = monomials(trees.depth), row_weights / row_weights.sum()
    out = np.empty((len(trees.feature), len(terms.size)))
    in_threads(lambda span: _weighted_sums(trees, terms, features, shares, span[0], out[slice(*span)]), spans(len(out), 32))
    return out
