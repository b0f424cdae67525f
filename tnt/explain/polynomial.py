"""A soft tree as a polynomial in its gates, which makes averages over a background exact and cheap.

Multiplied out, a tree is a weighted sum of monomials: products of gates that lie on one path. If some columns come
from the row and the others from a background row, each monomial splits in two, and the second factor's mean is a
number that the model stores. Shapley values and partial dependence both follow from that.
"""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np

from tnt.kernels.compiled import in_threads, inlined, kernel, spans
from tnt.kernels.gates import BLOCK, gate
from tnt.kernels.simd import load, store, total
from tnt.model.soft_trees import SoftTrees


class Monomials(NamedTuple):
    """The same for all trees of one depth. Monomial 0 is the empty product; each other extends an earlier one."""

    size: np.ndarray  # (monomials,)
    gates: np.ndarray  # (monomials, depth), from the root down
    part: np.ndarray  # (monomials, 2^depth): the monomial made of the gates that a bit mask picks
    last: np.ndarray  # (monomials,) the deepest gate
    stem: np.ndarray  # (monomials,) the monomial without that gate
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
        rights = {node for node, child in itertools.pairwise(path) if child == 2 * node + 2}
        for subset in subsets(path[:-1]):
            if rights.issubset(subset):
                from_leaves[number[subset], leaf] = (-1) ** (len(subset) - len(rights))
    size, stem = np.array([(len(each), number[each[:-1]]) for each in members]).T.copy()
    return Monomials(size, gates, part, gates.max(axis=1), stem, from_leaves)


def weights(trees: SoftTrees) -> np.ndarray:
    """(trees, monomials, outputs)."""
    return np.ascontiguousarray(monomials(trees.depth).from_leaves @ trees.leaves)


def in_blocks(values: np.ndarray) -> np.ndarray:
    """(width, n) to (blocks, width, BLOCK), padded with zeros."""
    padded = np.pad(values, [(0, 0), (0, -values.shape[1] % BLOCK)])
    return np.ascontiguousarray(padded.reshape(len(values), -1, BLOCK).transpose(1, 0, 2))


@inlined
def evaluate(trees: SoftTrees, tree: int, terms: Monomials, x: np.ndarray, block: int, out: np.ndarray) -> None:
    """Write one tree's monomials for one block of x (blocks, features, BLOCK) into `out` (monomials, BLOCK)."""
    store(out, 0, 1)
    first = 1
    for g in range(trees.feature.shape[1]):
        z = (load(x, block * x.shape[1] + trees.feature[tree, g]) - trees.threshold[tree, g]) * trees.sharpness[tree, g]
        right = gate(z, trees.missing_right[tree, g])
        while first < len(terms.last) and terms.last[first] == g:
            store(out, first, load(out, terms.stem[first]) * right)
            first += 1


@kernel
def _weighted_sums(
    trees: SoftTrees, terms: Monomials, x: np.ndarray, shares: np.ndarray, first: int, out: np.ndarray
) -> None:
    values = np.empty((len(terms.size), BLOCK))
    for tree in range(len(out)):
        for block in range(len(x)):
            evaluate(trees, first + tree, terms, x, block, values)
            for m in range(len(values)):
                out[tree, m] += total(load(shares, block) * load(values, m))


def background_means(trees: SoftTrees, features: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """The weighted mean of every monomial over rows (features, n), as (trees, monomials)."""
    terms, x, shares = monomials(trees.depth), in_blocks(features), in_blocks(row_weights[None] / row_weights.sum())
    out = np.zeros((len(trees.feature), len(terms.size)))
    in_threads(lambda span: _weighted_sums(trees, terms, x, shares, span[0], out[slice(*span)]), spans(len(out), 32))
    return out
