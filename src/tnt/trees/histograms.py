"""Filling one level's histograms from a shard of rows. Every cell is an integer, so any order gives one total."""

from typing import NamedTuple

import numpy as np

from tnt.compiled import kernel
from tnt.features.categories import fixed
from tnt.trees.sampling import times_drawn

_BLOCK = 1024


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
    routed from the root each time: that costs less than the additions, and a task needs no memory of the last level.
    Indices are unsigned throughout, which spares numba's test for negative ones.
    """
    u = np.uint64
    _, width, bin_count, size = histograms.shape
    cells, flat_bins, flat_drawn = histograms.ravel(), bins.ravel(), drawn.ravel()
    missing, stride = bin_count - 1, u(bins.shape[1])
    rows, at, times = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.int64)
    place = np.empty(routes.left.shape[1], np.int32)
    for tree in np.unique(trees):
        place[:] = -1
        for position in np.flatnonzero(trees == tree):
            place[nodes[position]] = position
        feature, last_left, left = routes.feature[tree], routes.last_left[tree], routes.left[tree]
        # The one bin above last_left that still goes left, if any.
        exception = np.where(routes.missing_left[tree], missing, 0).astype(np.uint8)
        for start in range(0, len(keys), _BLOCK):
            count = u(0)
            for row in range(u(start), u(min(start + _BLOCK, len(keys)))):
                rows[count], at[count] = row, 0
                times[count] = times_drawn(keys[row], tree) if bootstrap else 1
                count += u(times[count] > 0)
            for _ in range(depth):
                for i in range(count):
                    node = at[i]
                    value = flat_bins[rows[i] * stride + feature[node]]
                    at[i] = left[node] + u((value > last_left[node]) & (value != exception[node]))
            for i in range(count):
                if place[at[i]] < 0:
                    continue
                first, row = u(place[at[i]]) * u(width), rows[i]
                weight, label = times[i] * statistics[row, 0], times[i] * statistics[row, 1]
                for j in range(first, first + u(width)):
                    cell = (j * u(bin_count) + flat_bins[row * stride + u(flat_drawn[j])]) * u(size)
                    cells[cell] += weight
                    cells[cell + u(1)] += label
                    for s in range(u(2), u(size)):
                        cells[cell + s] += times[i] * statistics[row, s]
