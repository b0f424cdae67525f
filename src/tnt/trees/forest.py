"""A grown forest, and the leaves that rows reach in it."""

from dataclasses import dataclass

import numpy as np

from tnt.compiled import kernel


@kernel
def _descend(
    x: np.ndarray, feature: np.ndarray, threshold: np.ndarray, missing_right: np.ndarray, children: np.ndarray
) -> np.ndarray:
    nodes = np.zeros((len(feature), len(x)), np.int32)
    for start in range(0, len(x), 512):
        for tree in range(len(feature)):
            # A level at a time over a block of rows, so that their memory reads overlap.
            moved = True
            while moved:
                moved = False
                for row in range(start, min(start + 512, len(x))):
                    node = nodes[tree, row]
                    value = x[row, feature[tree, node]]
                    right = (value > threshold[tree, node]) | (np.isnan(value) & missing_right[tree, node])
                    nodes[tree, row] = children[tree, node, np.int64(right)]
                    moved |= nodes[tree, row] != node
    return nodes.T


@dataclass(frozen=True)
class Forest:
    """Arrays by (tree, node); node 0 is the root. A row goes right if its value is above the threshold.

    Both children of a leaf are the leaf itself, and a leaf's id is its node number.
    """

    feature: np.ndarray  # int32
    threshold: np.ndarray  # float64, in the feature's units
    missing_right: np.ndarray  # bool
    children: np.ndarray  # (trees, nodes, 2) int32
    value: np.ndarray  # (trees, nodes, outputs) float64: the shrunken mean label
    group: np.ndarray  # (trees,) int32

    @property
    def groups(self) -> int:
        return int(self.group.max()) + 1

    def leaves(self, features: np.ndarray) -> np.ndarray:
        """(features, n) values to (n, trees) leaf ids."""
        x = np.ascontiguousarray(features.T)
        return np.ascontiguousarray(_descend(x, self.feature, self.threshold, self.missing_right, self.children))

    def embedding(self, leaves: np.ndarray, usable: np.ndarray) -> dict[str, np.ndarray]:
        """Leaf ids, and their mean values over the usable trees: by group (n, groups * outputs), and overall.

        Where no tree is usable the mean is that of the roots.
        """
        sums = np.zeros((self.groups, len(leaves), self.value.shape[2]))
        counts = np.zeros((self.groups, len(leaves), 1))
        for tree, (ids, mask) in enumerate(zip(leaves.T, usable.T, strict=True)):
            sums[self.group[tree]] += self.value[tree, ids] * mask[:, None]
            counts[self.group[tree], :, 0] += mask

        def mean(total: np.ndarray, count: np.ndarray) -> np.ndarray:
            return np.where(count > 0, total / np.maximum(count, 1), self.value[:, 0].mean(axis=0))

        return {
            "leaves": leaves,
            "group_values": np.hstack(list(mean(sums, counts))).astype(np.float32),
            "forest": mean(sums.sum(axis=0), counts.sum(axis=0)).astype(np.float32),
        }
