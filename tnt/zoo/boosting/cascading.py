"""Cascading decision trees, as the saved first stage."""

from dataclasses import dataclass

import numpy as np

from tnt.forest.forest import Forest


@dataclass(frozen=True)
class Cascading(Forest):
    """The trees are asked in turn, and the first whose leaf `decides` gives the answer. All of the last tree's do."""

    part_type = "cascading-trees"
    adjective = "cascading"

    decides: np.ndarray  # (trees, nodes) bool

    def deciding(self, leaves: np.ndarray) -> np.ndarray:
        """(n,) trees."""
        return np.asarray(self.decides[np.arange(len(self.decides)), leaves].argmax(axis=1))

    def answers(self, leaves: np.ndarray) -> np.ndarray:
        trees = self.deciding(leaves)
        return np.asarray(self.value[trees, leaves[np.arange(len(leaves)), trees]])

    def influential_trees(self, leaves: np.ndarray, output: int, count: int) -> tuple[list[int], np.ndarray]:
        """Only the tree that decided. Its effect is measured from the first tree's root."""
        effects = self.value[np.arange(len(self.value)), leaves, 0] - self.value[0, 0, 0]
        return self.deciding(leaves[None]).tolist(), effects

    def embedding(self, leaves: np.ndarray, usable: np.ndarray, dtype: type = np.float32) -> dict[str, np.ndarray]:
        return super().embedding(leaves, usable, dtype) | {"forest": self.answers(leaves).astype(dtype)}
