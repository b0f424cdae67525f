"""Deep trees that only vote, in about ten bytes a node. A `Forest` would spend eight for each class."""

from typing import NamedTuple

import numpy as np

from tnt.forest.growth import Growth
from tnt.kernels.compiled import kernel


class Votes(NamedTuple):
    """All trees' nodes in one list, over coarse bins. A row goes right if its bin is from `low` to `high`."""

    roots: np.ndarray  # (trees,) int64
    feature: np.ndarray  # (nodes,) int32
    low: np.ndarray  # (nodes,) uint8
    high: np.ndarray  # (nodes,) uint8
    onward: np.ndarray  # (nodes,) int32: how far on the left child lies; at a leaf, -1 less its row of `values`
    values: np.ndarray  # (distinct leaves, outputs) float32

    @classmethod
    def of(cls, growth: Growth, tree: int) -> "Votes":
        feature, last_left, missing_left, left = (part[tree, : growth.sizes[tree]] for part in growth.routes)
        onward, leaves = (left - np.arange(len(left))).astype(np.int32), growth.leaves(tree)
        means = np.ascontiguousarray(growth.parent_values[tree, leaves], np.float32)
        as_bytes = means.view(f"V{4 * means.shape[1]}").ravel()  # ten times as fast to sort as rows
        _, firsts, places = np.unique(as_bytes, return_index=True, return_inverse=True)
        onward[leaves] = -1 - places
        high = (growth.config.bins - 1 - missing_left).astype(np.uint8)
        return cls(np.zeros(1, np.int64), feature.astype(np.int32), last_left + 1, high, onward, means[firsts])

    @classmethod
    def joined(cls, trees: list["Votes"]) -> "Votes":
        whole, sizes = cls(*map(np.concatenate, zip(*trees, strict=True))), [len(tree.onward) for tree in trees]
        earlier = np.cumsum([0, *(len(tree.values) for tree in trees[:-1])]).repeat(sizes)
        onward = np.where(whole.onward < 0, whole.onward - earlier, whole.onward).astype(np.int32)
        return whole._replace(roots=np.cumsum([0, *sizes[:-1]]), onward=onward)


@kernel
def vote(votes: Votes, bins: np.ndarray, own_folds: np.ndarray, folds: int) -> np.ndarray:
    """The trees' mean (n, outputs). A row whose fold is not -1 hears only the trees that left that fold out."""
    sums, counts = np.zeros((len(bins), votes.values.shape[1])), np.zeros((len(bins), 1))
    for start in range(0, len(bins), 2048):
        for tree, root in enumerate(votes.roots):
            for row in range(start, min(start + 2048, len(bins))):
                if own_folds[row] < 0 or own_folds[row] == tree % folds:
                    node = root
                    while votes.onward[node] > 0:
                        found = bins[row, votes.feature[node]]
                        node += votes.onward[node] + ((found >= votes.low[node]) & (found <= votes.high[node]))
                    counts[row, 0] += 1
                    for k in range(sums.shape[1]):
                        sums[row, k] += votes.values[-1 - votes.onward[node], k]
    return sums / counts
