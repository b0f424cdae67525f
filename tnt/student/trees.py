"""Soft trees as training holds them between its steps. Scoring them needs no torch."""

from typing import NamedTuple

import numpy as np

from tnt.kernels import cpu_trees
from tnt.runtime.shards import Arrays


class ScaledTrees(NamedTuple):
    """Complete trees in heap order. Gates are in the units of `Bins.scale`, and scores in training's own."""

    feature: np.ndarray  # (trees, gates)
    missing_right: np.ndarray  # (trees, gates)
    threshold: np.ndarray  # (trees, gates)
    sharpness: np.ndarray  # (trees, gates)
    leaves: np.ndarray  # (trees, leaves, outputs)
    bias: np.ndarray  # (outputs,)
    # (values, outputs) The amount of each frequent category value, as `fields` numbers them. Greedy trees have none.
    amounts: np.ndarray | None = None

    @property
    def reads(self) -> tuple[str, ...]:
        return ("features",) if self.amounts is None else ("features", "fields")

    def leaf_sums(self, blocks: np.ndarray, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The sum of the chosen trees alone, for features that `cpu_trees.in_blocks` has laid out."""
        numbers = [part[chosen].astype(np.float32) for part in self[1:5]]
        return cpu_trees.forward(blocks, [self.feature[chosen].astype(np.int32), *numbers])

    def scores(self, rows: Arrays) -> np.ndarray:
        """(n, outputs), for rows of the encoded shards."""
        scores = self.bias + self.leaf_sums(cpu_trees.in_blocks(rows["features"]))[: len(rows["features"])]
        if self.amounts is not None:
            scores = scores + sum(self.amounts[values] for values in rows["fields"].T)
        return np.asarray(scores, np.float32)

    def followed_by(self, more: "ScaledTrees") -> "ScaledTrees":
        """The sum of these trees and of greedy ones of the same depth."""
        feature, missing_right, threshold, sharpness, leaves = map(np.concatenate, zip(self[:5], more[:5], strict=True))
        return ScaledTrees(feature, missing_right, threshold, sharpness, leaves, self.bias + more.bias, self.amounts)
