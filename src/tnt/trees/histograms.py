"""Filling one level's histograms from a shard of rows. Every cell is an integer, so any order gives one total."""

from typing import NamedTuple

import numpy as np

from tnt.compiled import kernel
from tnt.features.categories import FIXED_POINT, fixed
from tnt.trees.sampling import times_drawn

_BLOCK = 512
PACKED_ROWS = 2**28  # a bag holds a row at most 8 times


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


@kernel
def _route(steps: np.ndarray, depth: int, bins: np.ndarray, starts: np.ndarray, at: np.ndarray) -> None:
    """A level at a time over a block of rows, so that their memory reads overlap. `starts` are places in `bins`.

    `steps` (nodes, 4) has the feature, the left child, the first bin that goes right, and how many bins do.
    """
    u = np.uint64
    at[:] = 0
    for _ in range(depth):
        for i in range(u(len(at))):
            node = at[i]
            value = bins[starts[i] + steps[node, 0]]
            at[i] = steps[node, 1] + u(np.uint32(value - steps[node, 2]) < steps[node, 3])


@kernel
def _add(
    histograms: np.ndarray, drawn: np.ndarray, bins: np.ndarray, starts: np.ndarray, at: np.ndarray, terms: np.ndarray
) -> None:
    u = np.uint64
    _, width, bin_count, size = histograms.shape
    cells, features = histograms.ravel(), drawn.ravel()
    for i in range(u(len(at))):
        first, start, term = at[i] * u(width), starts[i], terms[i, 0]
        if size == 1:
            for j in range(first, first + u(width)):
                cells[j * u(bin_count) + bins[start + u(np.uint32(features[j]))]] += term
        else:
            for j in range(first, first + u(width)):
                cell = (j * u(bin_count) + bins[start + u(np.uint32(features[j]))]) * u(size)
                cells[cell] += term
                cells[cell + u(1)] += terms[i, 1]
                for s in range(u(2), u(size)):
                    cells[cell + s] += terms[i, s]


@kernel
def fill(
    histograms: np.ndarray,
    trees: np.ndarray,
    nodes: np.ndarray,
    drawn: np.ndarray,
    routes: Routes,
    depth: int,
    bootstrap: bool,
    keys: np.ndarray,
    bins: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Add rows to `histograms` (open nodes, drawn features, bins, statistics).

    Open node `i` is `nodes[i]` of `trees[i]`, `depth` levels down, and looks at the features `drawn[i]`. Rows are
    routed from the root each time, so a task needs no memory of the last level. Indices are unsigned throughout,
    which spares numba's test for negative ones.
    """
    u = np.uint64
    flat_bins, stride, size = bins.ravel(), u(bins.shape[1]), u(statistics.shape[1])
    rows, starts, at = np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.uint64)
    times, terms = np.ones(_BLOCK, np.uint8), np.empty((_BLOCK, statistics.shape[1]), np.int64)
    place = np.empty(routes.left.shape[1], np.int32)
    steps = np.empty((len(place), 4), np.uint32)
    for tree in np.unique(trees):
        place[:] = -1
        for position in np.flatnonzero(trees == tree):
            place[nodes[position]] = position
        steps[:, 0], steps[:, 1], steps[:, 2] = routes.feature[tree], routes.left[tree], routes.last_left[tree] + 1
        steps[:, 3] = np.maximum(histograms.shape[2] - 1 - routes.missing_left[tree] - routes.last_left[tree], 0)
        for block in range(0, len(keys), _BLOCK):
            first, length, bagged, kept = u(block), u(min(_BLOCK, len(keys) - block)), u(0), u(0)
            for i in range(length if bootstrap else u(0)):
                times[i] = times_drawn(keys[first + i], tree)
            for i in range(length):
                rows[bagged], starts[bagged] = i, (first + i) * stride
                bagged += u(times[i] > 0)
            _route(steps, depth, flat_bins, starts, at[:bagged])
            for i in range(bagged):
                row, node = rows[i], place[at[i]]
                starts[kept], at[kept] = starts[i], node
                terms[kept, 0] = times[row] * statistics[first + row, 0]
                for s in range(u(1), size):
                    terms[kept, s] = times[row] * statistics[first + row, s]
                kept += u(node >= 0)
            _add(histograms, drawn, flat_bins, starts, at[:kept], terms)
