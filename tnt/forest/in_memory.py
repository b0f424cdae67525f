"""Growing one tree from rows in memory. It makes the same splits as summing histograms across tasks does."""

from typing import NamedTuple

import numpy as np

from tnt.forest import histograms
from tnt.forest.growth import Growth, Level
from tnt.forest.splits import Splits
from tnt.kernels.compiled import kernel


class Binned(NamedTuple):
    keys: np.ndarray  # (n,) uint64
    bins: np.ndarray  # (n, features) uint8, coarse
    statistics: np.ndarray  # (n, statistics) int64, or (n, 1) when packed


@kernel
def _cut_out(bins: np.ndarray, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
    out = np.empty((len(rows), len(features)), np.uint8)
    for i in range(np.uint64(len(rows))):
        for j in range(np.uint64(len(features))):
            out[i, j] = bins[rows[i], np.uint32(features[j])]
    return out


def _larger_siblings(growth: Growth, level: Level) -> np.ndarray:
    """The places of open nodes whose sibling is open too, and no larger. Left children have odd numbers."""
    lefts = np.flatnonzero((level.nodes[:-1] % 2 == 1) & (np.diff(level.nodes) == 1))
    weights = growth.sums[0, level.nodes, 0]
    return np.asarray(lefts + (weights[lefts + 1] > weights[lefts]))


def grow_tree(growth: Growth, data: Binned) -> list[Splits]:
    """Finish a growth of one tree, and give each level's splits. Rows keep their nodes from level to level."""
    config, bins, size = growth.config, data.bins, data.statistics.shape[1]
    rows, terms = histograms.bag(data.keys, data.statistics, growth.first_tree, growth.bagging)
    at, per_tree, chosen = np.zeros(len(rows), np.uint16), config.draw_features == "tree", []
    features = growth.level().drawn[0] if per_tree else np.arange(bins.shape[1])
    if per_tree:
        bins, rows = _cut_out(bins, rows, features), np.arange(len(rows), dtype=np.uint32)
    # These are the histograms of the nodes that just split, and of their left children.
    above = parents = np.empty(0, np.int64)
    room = np.empty(0, np.int64)
    while not growth.done:
        level = growth.level()
        steps = histograms.steps_of(level.routes, config.bins)[0]
        steps[:, 0] = np.searchsorted(features, steps[:, 0])
        drawn = np.searchsorted(features, level.drawn).astype(np.int32)
        # Where siblings share their parent's features, the larger one's histogram is the parent's less the other's.
        derived = _larger_siblings(growth, level) if per_tree else np.empty(0, np.int64)
        place = np.full(len(steps), -1, np.int32)
        place[level.nodes] = np.arange(len(drawn))
        place[level.nodes[derived]] = -1
        # A deep tree would spend most of its time on getting fresh memory from the system.
        cells = drawn.size * config.bins * size
        room = room if len(room) >= cells else np.empty(2 * cells, np.int64)
        sums = room[:cells].reshape(*drawn.shape, config.bins, size)
        sums.fill(0)
        histograms.descend_and_add(sums, drawn, place, steps, min(level.depth, 1), bins, rows, terms, at)
        if len(derived):
            is_left = level.nodes[derived] % 2
            parent = np.searchsorted(parents, level.nodes[derived] - 1 + is_left)
            sums[derived] = above[parent] - sums[derived - 1 + 2 * is_left]
        chosen.append(level.choose(histograms.unpacked(sums) if size == 1 else sums))
        growth.apply(chosen[-1])
        made = (chosen[-1].feature >= 0) & per_tree
        above, parents = sums[made], growth.routes.left[0, level.nodes[made]]
    return chosen
