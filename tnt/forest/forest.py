"""A grown forest, and the leaves that rows reach in it."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.forest.histograms import Routes
from tnt.kernels.compiled import kernel

# A tree has at most this many nodes, so that a leaf's number fits the teacher's int16.
MOST_NODES = 2**15 - 1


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


@kernel
def _group_sums(
    leaves: np.ndarray, usable: np.ndarray, value: np.ndarray, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sums (groups, n, outputs) of the usable trees' values, and their numbers (groups, n, 1)."""
    sums, counts = np.zeros((group.max() + 1, len(leaves), value.shape[2])), np.zeros((group.max() + 1, len(leaves), 1))
    for start in range(0, len(leaves), 512):
        for tree, g in enumerate(group):
            for row in range(start, min(start + 512, len(leaves))):
                counts[g, row, 0] += usable[row, tree]
                for k in range(value.shape[2]):
                    sums[g, row, k] += value[tree, leaves[row, tree], k] * usable[row, tree]
    return sums, counts


def packed_leaves(leaves: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """The teacher's copy, as bytes, since Parquet's lists are slow to decode: an int16 for each tree, which is the
    leaf's number plus one, or 0 for a row in the tree's bag."""
    return np.asarray(((leaves + 1) * usable).astype(np.int16).view(np.uint8))


@dataclass(frozen=True)
class Forest:
    """Arrays by (tree, node); node 0 is the root. A row goes right if its value is above the threshold.

    Both children of a leaf are the leaf itself, and a leaf's id is its node number.
    """

    part_type: ClassVar[str] = "forest"
    adjective: ClassVar[str] = "hard"  # For a description such as "80 hard trees".

    feature: np.ndarray  # int32
    threshold: np.ndarray  # float64, in the feature's units
    missing_right: np.ndarray  # bool
    children: np.ndarray  # (trees, nodes, 2) int32
    value: np.ndarray  # (trees, nodes, outputs) float64: the shrunken mean label
    group: np.ndarray  # (trees,) int32

    @classmethod
    def joined(cls, trees: list["Forest"], group_size: int) -> "Forest":
        """From forests of one tree each."""
        nodes = max(tree.feature.shape[1] for tree in trees)

        def stacked(name: str) -> np.ndarray:
            parts = [getattr(tree, name)[0] for tree in trees]
            out = np.zeros((len(parts), nodes, *parts[0].shape[1:]), parts[0].dtype)
            if name == "children":
                out[:] = np.arange(nodes)[:, None]
            for row, part in zip(out, parts, strict=True):
                row[: len(part)] = part
            return out

        arrays = {name: stacked(name) for name in vars(trees[0]) if name != "group"}
        return cls(**arrays, group=np.arange(len(trees), dtype=np.int32) // group_size)

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {}, vars(self)

    @classmethod
    def restored(cls, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        return cls(**arrays)

    @property
    def is_leaf(self) -> np.ndarray:
        """(trees, nodes). A smaller tree's padding counts too."""
        return np.asarray(self.children[..., 0] == self.children[..., 1])

    def routes(self, edges: np.ndarray) -> Routes:
        """The same trees over the bins that `edges` (features, 255) make, of which every threshold must be one."""
        last_left = np.full(self.feature.shape, 255, np.uint8)
        for feature in np.unique(self.feature):
            gates = (self.feature == feature) & ~self.is_leaf
            last_left[gates] = np.searchsorted(edges[feature], self.threshold[gates])
        return Routes(self.feature, last_left, ~self.missing_right, self.children[..., 0])

    def leaves(self, features: np.ndarray) -> np.ndarray:
        """(features, n) values to (n, trees) leaf ids."""
        x = np.ascontiguousarray(features.T)
        return np.ascontiguousarray(_descend(x, self.feature, self.threshold, self.missing_right, self.children))

    def reached(self, encoder: Encoder, rows: Rows) -> np.ndarray:
        return self.leaves(encoder.transform(rows))

    def answers(self, leaves: np.ndarray) -> np.ndarray:
        """The mean over all trees (n, outputs)."""
        sums, counts = _group_sums(leaves, np.ones(leaves.shape, bool), self.value, np.zeros_like(self.group))
        return np.asarray(sums[0] / counts[0])

    def influential_trees(self, leaves: np.ndarray, output: int, count: int) -> tuple[list[int], np.ndarray]:
        """For one row's leaves (trees,): the trees that moved it most, and every tree's effect on the mean."""
        effects = (self.value[np.arange(len(leaves)), leaves, output] - self.value[:, 0, output]) / len(leaves)
        return np.argsort(-np.abs(effects), kind="stable")[:count].tolist(), effects

    def condition(self, encoder: Encoder, row: Rows, feature: int, threshold: float, right: bool) -> str | None:
        """One side of a node in words, for a forest whose features are not the encoder's."""
        return None

    def embedding(self, leaves: np.ndarray, usable: np.ndarray, dtype: type = np.float32) -> dict[str, np.ndarray]:
        """Leaf ids, and their mean values over the usable trees: by group (n, groups * outputs), and overall.

        Where no tree is usable the mean is that of the roots.
        """
        sums, counts = _group_sums(leaves, usable, self.value, self.group)

        def mean(total: np.ndarray, count: np.ndarray) -> np.ndarray:
            return np.where(count > 0, total / np.maximum(count, 1), self.value[:, 0].mean(axis=0))

        return {
            "leaves": leaves,
            "group_values": np.hstack(list(mean(sums, counts))).astype(dtype),
            "forest": mean(sums.sum(axis=0), counts.sum(axis=0)).astype(dtype),
        }
