"""Filling one level's histograms from a shard of rows. Every cell is an integer, so any order gives one total."""

from typing import NamedTuple

import numpy as np

from tnt.features.categories import FIXED_POINT, fixed
from tnt.forest.sampling import times_drawn
from tnt.kernels.compiled import inlined, kernel
from tnt.kernels.simd import prefetch

_BLOCK = 128
_CACHE_BYTES = 2**19
# A bag holds a row at most 8 times.
PACKED_ROWS = 2**28


class Routes(NamedTuple):
    """The trees so far, by (tree, node), over coarse bins."""

    feature: np.ndarray  # uint32
    last_left: np.ndarray  # uint8: the highest bin that goes left; 255 at a leaf
    missing_left: np.ndarray  # bool
    left: np.ndarray  # uint32: the right child follows it; at a leaf, the leaf itself


def row_statistics(weights: np.ndarray, labels: np.ndarray, squares: bool) -> np.ndarray:
    """(n, statistics): weight, weighted labels and, for regression, weighted squares. Classes are their own squares."""
    weighted = weights[:, None] * labels
    return fixed(np.column_stack([weights, weighted, *([(weighted * labels).sum(axis=1)] if squares else [])]))


@kernel
def recode(bins: np.ndarray, merged: np.ndarray) -> np.ndarray:
    out = np.empty(bins.shape, np.uint8)
    for row in range(bins.shape[0]):
        for feature in range(bins.shape[1]):
            out[row, feature] = merged[feature, bins[row, feature]]
    return out


def packed(statistics: np.ndarray) -> np.ndarray:
    """Unweighted rows of two classes: rows in the low half of one integer and positives in the high half, which
    halves the additions and the memory. A sum of these must stay under PACKED_ROWS rows."""
    whole = statistics // FIXED_POINT
    return np.asarray(whole[:, :1] | whole[:, 1:] << 32)


def unpacked(sums: np.ndarray) -> np.ndarray:
    return sums.view("<u4").astype(np.int64) * FIXED_POINT


def steps_of(routes: Routes, bins: int) -> np.ndarray:
    """(trees, nodes, 4): the feature, the left child, the first bin that goes right, and how many bins do."""
    first_right = routes.last_left.astype(np.int64) + 1
    going_right = np.maximum(bins - routes.missing_left - first_right, 0)
    return np.stack([routes.feature, routes.left, first_right, going_right], axis=-1).astype(np.uint32)


@kernel
def bag(keys: np.ndarray, statistics: np.ndarray, tree: int, bagging: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows in a tree's bag, and their statistics times how often each was drawn.

    `bagging` is 0 for all rows and 1 for a bootstrap. Above that it is a number of folds: keys then name each row's
    fold, and the trees take turns to leave one out.
    """
    u = np.uint64
    rows, terms, kept = np.empty(len(keys), np.uint32), np.empty(statistics.shape, np.int64), u(0)
    left_out = u(tree % max(bagging, 1))
    for row in range(u(len(keys))):
        times = times_drawn(keys[row], tree) if bagging == 1 else np.uint8(bagging == 0 or keys[row] != left_out)
        rows[kept], terms[kept, 0] = row, times * statistics[row, 0]
        for s in range(u(1), u(statistics.shape[1])):
            terms[kept, s] = times * statistics[row, s]
        kept += u(times > 0)
    return rows[:kept], terms[:kept]


@inlined
def _child(steps: np.ndarray, node: int, bins: np.ndarray, start: int | np.uint64) -> int:
    """Where a row, whose bins begin at `start`, goes from a node."""
    return steps[node, 1] + np.uint64(np.uint32(bins[start + steps[node, 0]] - steps[node, 2]) < steps[node, 3])


@kernel
def leaves_of(steps: np.ndarray, depth: int, bins: np.ndarray) -> np.ndarray:
    """The node that each row reaches in each tree, as (n, trees)."""
    u = np.uint64
    leaves, at = np.empty((len(bins), len(steps)), np.int32), np.empty(_BLOCK, np.uint32)
    flat, stride = bins.ravel(), u(bins.shape[1])
    for block in range(0, len(bins), _BLOCK):
        first, size = u(block), u(min(_BLOCK, len(bins) - block))
        for tree, own in enumerate(steps):
            at[:] = 0
            for _ in range(depth):
                for i in range(size):
                    at[i] = _child(own, at[i], flat, (first + i) * stride)
            for i in range(size):
                leaves[first + i, tree] = at[i]
    return leaves


@kernel
def descend_and_add(
    histograms: np.ndarray,
    drawn: np.ndarray,
    place: np.ndarray,
    steps: np.ndarray,
    levels: int,
    bins: np.ndarray,
    rows: np.ndarray,
    terms: np.ndarray,
    at: np.ndarray,
) -> None:
    """Move one tree's rows `levels` down from their nodes `at`, and add each to histogram `place[node]`, if not -1.

    `histograms` is (places, drawn features, bins, statistics), and `drawn` (places, drawn features). Each loop runs
    over a block of rows, so that their memory reads overlap. Unsigned indices spare numba's test for negative ones.
    """
    u = np.uint64
    width, bin_count, size = u(histograms.shape[1]), u(histograms.shape[2]), u(histograms.shape[3])
    cells, features, flat, stride = histograms.ravel(), drawn.ravel(), bins.ravel(), u(bins.shape[1])
    chosen, last = np.empty(_BLOCK, np.uint64), u(len(rows) - 1)
    for block in range(0, len(rows), _BLOCK):
        begin, end, kept = u(block), u(min(block + _BLOCK, len(rows))), u(0)
        for _ in range(levels):
            for i in range(begin, end):
                at[i] = _child(steps, at[i], flat, rows[i] * stride)
        for i in range(begin, end):
            chosen[kept] = i
            kept += u(place[at[i]] >= 0)
        for k in range(kept):
            i = chosen[k]
            first, start, term = u(place[at[i]]) * width, rows[i] * stride, terms[i, 0]
            ahead = rows[min(i + u(_BLOCK), last)] * stride
            prefetch(flat, ahead)
            prefetch(flat, ahead + stride - u(1))
            if size == 1:
                for j in range(first, first + width):
                    cells[j * bin_count + flat[start + u(np.uint32(features[j]))]] += term
            else:
                for j in range(first, first + width):
                    cell = (j * bin_count + flat[start + u(np.uint32(features[j]))]) * size
                    cells[cell] += term
                    cells[cell + u(1)] += terms[i, 1]
                    for s in range(u(2), size):
                        cells[cell + s] += terms[i, s]


@kernel
def fill(
    histograms: np.ndarray,
    trees: np.ndarray,
    nodes: np.ndarray,
    drawn: np.ndarray,
    steps: np.ndarray,
    depth: int,
    bagging: int,
    keys: np.ndarray,
    bins: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Add rows to the histogram of each open node `i`, which is `nodes[i]` of `trees[i]`, `depth` levels down.

    Rows are routed from the root each time, so a task needs no memory of the last level. Trees whose histograms fit
    the processor's cache together share each block of rows.
    """
    owners = np.unique(trees)
    place = np.full((len(owners), steps.shape[1]), -1, np.int32)
    for i in range(len(trees)):
        place[np.searchsorted(owners, trees[i]), nodes[i]] = i
    together = max(1, _CACHE_BYTES * len(owners) // histograms.nbytes)
    for first in range(0, len(owners), together):
        for start in range(0, len(keys), 16 * _BLOCK):
            block = slice(start, start + 16 * _BLOCK)
            for t in range(first, min(first + together, len(owners))):
                rows, terms = bag(keys[block], statistics[block], owners[t], bagging)
                at = np.zeros(len(rows), np.uint16)
                descend_and_add(histograms, drawn, place[t], steps[owners[t]], depth, bins[block], rows, terms, at)
