"""Soft trees as plain arrays, and the kernels that score them."""

from typing import NamedTuple

import numpy as np

from tnt.features.encoder import Encoder, FeatureSources, Rows, expand
from tnt.kernels.compiled import in_threads, kernel, spans
from tnt.kernels.gates import BLOCK, gate, pass_down
from tnt.kernels.simd import load, store

_TREES_AT_ONCE = 32
_SPAN_ROWS = 2048  # A thread's share of the work.
_SORTING_TREES = 3


class SoftTrees(NamedTuple):
    """Complete trees in heap order, float64. Each adds its leaves, weighted by the probability of reaching them."""

    feature: np.ndarray  # (trees, gates) int32
    threshold: np.ndarray  # (trees, gates), in the feature's own units
    sharpness: np.ndarray  # (trees, gates), positive
    missing_right: np.ndarray  # (trees, gates) bool
    leaves: np.ndarray  # (trees, gates + 1, outputs)

    @property
    def depth(self) -> int:
        return int(self.feature.shape[1]).bit_length()


@kernel
def openings(trees: SoftTrees, features: np.ndarray) -> np.ndarray:
    """One row's probability of going right at each gate, as (trees, gates)."""
    out = np.empty(trees.feature.shape)
    for at in np.ndindex(out.shape):
        out[at] = gate(
            (features[trees.feature[at]] - trees.threshold[at]) * trees.sharpness[at], trees.missing_right[at]
        )
    return out


@kernel
def _add_trees(trees: SoftTrees, x: np.ndarray, reach: np.ndarray, total: np.ndarray) -> None:
    """For a block of rows: x is (features, BLOCK), reach (nodes, BLOCK) and total (outputs, BLOCK)."""
    feature, threshold, sharpness, missing_right, leaves = trees
    u = np.uint64
    gates, queue = u(feature.shape[1]), np.zeros(len(reach) + 1, np.uint64)
    for tree in range(len(feature)):
        head, tail = u(0), u(1)
        while queue[head] < gates:
            g = queue[head]
            z = (load(x, feature[tree, g]) - threshold[tree, g]) * sharpness[tree, g]
            head, tail = head + u(1), pass_down(reach, g, gate(z, missing_right[tree, g]), queue, tail)
        for k in range(leaves.shape[2]):
            score = load(reach, queue[head]) * leaves[tree, queue[head] - gates, k]
            for i in range(head + u(1), tail):
                score = score + load(reach, queue[i]) * leaves[tree, queue[i] - gates, k]
            store(total, k, load(total, k) + score)


@kernel
def _add_trees_to_one_row(trees: SoftTrees, x: np.ndarray, total: np.ndarray) -> None:
    """One row reaches very few nodes, so these are listed for several trees at once, a level at a time.

    What is skipped would add exact zeros, and the rest is added in the same order as in `_add_trees`, so the two agree
    to the last bit.
    """
    u = np.uint64
    (count, gates), leaves = trees.feature.shape, trees.leaves
    room = _TREES_AT_ONCE * (gates + 1) + 1
    owners, nodes, reach = np.empty((2, room), np.uint64), np.empty((2, room), np.uint64), np.empty((2, room))
    sums = np.empty((_TREES_AT_ONCE, len(total)))
    for first in range(0, count, _TREES_AT_ONCE):
        together = min(_TREES_AT_ONCE, count - first)
        for i in range(together):
            owners[0, i], nodes[0, i], reach[0, i] = first + i, 0, 1
        now, size, width = u(0), u(together), 1
        while width <= gates:
            then, kept = u(1) - now, u(0)
            for i in range(size):
                tree, g = owners[now, i], nodes[now, i]
                z = (x[u(trees.feature[tree, g])] - trees.threshold[tree, g]) * trees.sharpness[tree, g]
                right = reach[now, i] * gate(z, trees.missing_right[tree, g])
                left = reach[now, i] - right
                owners[then, kept], nodes[then, kept], reach[then, kept] = tree, g + g + u(1), left
                kept += u(left != 0)
                owners[then, kept], nodes[then, kept], reach[then, kept] = tree, g + g + u(2), right
                kept += u(right != 0)
            now, size, width = then, kept, 2 * width
        sums[:] = 0
        for k in range(u(len(total))):
            for i in range(size):
                tree = owners[now, i]
                sums[tree - u(first), k] += reach[now, i] * leaves[tree, nodes[now, i] - u(gates), k]
            for i in range(together):
                total[k] += sums[i, k]


@kernel
def _add_to_rows(
    trees: SoftTrees, sources: FeatureSources, numbers: np.ndarray, slots: np.ndarray, begin: int, out: np.ndarray
) -> None:
    """`out` (rows, outputs) has the scores of the rows from `begin` on."""
    width = BLOCK if len(out) > 2 else 1
    x, total = np.zeros((len(sources[0]), width)), np.zeros((out.shape[1], width))
    reach = np.ones((2 * trees.feature.shape[1] + 1, width))
    for start in range(0, len(out), width):
        size = min(width, len(out) - start)
        expand(sources, numbers, slots, begin + start, size, x)
        for i in range(size):
            for k in range(len(total)):
                total[k, i] = out[start + i, k]
        if width == 1:
            _add_trees_to_one_row(trees, x.ravel(), total.ravel())
        else:
            _add_trees(trees, x, reach, total)
        for i in range(size):
            for k in range(len(total)):
                out[start + i, k] = total[k, i]


def _leaf_numbers(trees: SoftTrees) -> SoftTrees:
    """The first few trees, with leaves that add up to a number whose digits are the leaves that a row reaches."""
    count, width = min(_SORTING_TREES, len(trees.leaves)), trees.leaves.shape[1]
    digits = np.outer(float(width) ** -np.arange(count), np.arange(width)).reshape(count, width, 1)
    return SoftTrees._make(part[:count] for part in trees)._replace(leaves=digits)


def add_scores(trees: SoftTrees, encoder: Encoder, rows: Rows, out: np.ndarray) -> None:
    """Add the trees to `out` (n, outputs), in place."""
    sources = encoder.feature_sources
    if len(out) < _SPAN_ROWS:
        _add_to_rows(trees, sources, *rows, 0, out)
        return

    def in_order(span: tuple[int, int]) -> None:
        _add_to_rows(trees, sources, *rows, span[0], out[slice(*span)])

    def alike_together(span: tuple[int, int]) -> None:
        keys = np.zeros((span[1] - span[0], 1))
        _add_to_rows(_leaf_numbers(trees), sources, *rows, span[0], keys)
        order = span[0] + keys[:, 0].argsort()
        found = out[order]
        _add_to_rows(trees, sources, *rows.take(order), 0, found)
        out[order] = found

    # A block of rows that are alike reaches fewer nodes. With many deep trees, that repays encoding each row twice.
    sorts = trees.depth > 4 and trees.feature.size > 50 * len(encoder.features)
    in_threads(alike_together if sorts else in_order, spans(len(out), _SPAN_ROWS))
