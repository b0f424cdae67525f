"""The student as plain arrays, and the kernel that scores it."""

from typing import NamedTuple

import numpy as np

from tnt.compiled import in_threads, kernel, spans
from tnt.features.encoder import Encoder, Plan, Rows, expand

GATE = "inverse-square-root"
BLOCK = 128  # rows scored together: their features and gates stay in the first-level cache


class SoftTrees(NamedTuple):
    """Complete trees in heap order, float64. A score is the bias, plus offsets, plus every tree's leaves weighted by
    the probability of reaching them."""

    feature: np.ndarray  # (trees, gates) int32
    threshold: np.ndarray  # (trees, gates), in the feature's own units
    sharpness: np.ndarray  # (trees, gates), positive
    missing_right: np.ndarray  # (trees, gates) bool
    leaves: np.ndarray  # (trees, gates + 1, outputs)
    bias: np.ndarray  # (outputs,)
    # Category column c has offsets for its first offset_starts[c + 1] - offset_starts[c] slots; the rest have none.
    offset_starts: np.ndarray
    offsets: np.ndarray  # (offset_starts[-1], outputs)

    @property
    def depth(self) -> int:
        return int(self.feature.shape[1]).bit_length()

    def column_offsets(self, column: int, slots: np.ndarray) -> np.ndarray:
        """Offsets (n, outputs) for slots counted from the start of category column `column`."""
        first, stop = self.offset_starts[column : column + 2]
        return np.where((slots < stop - first)[:, None], self.offsets[np.minimum(first + slots, stop - 1)], 0.0)


@kernel
def gate(value: float, threshold: float, sharpness: float, missing: float) -> float:
    """The probability of going right. It is S-shaped like the logistic function, but needs no `exp`, so it
    vectorises and is the same to the last bit in any language."""
    z = (value - threshold) * sharpness
    return missing if np.isnan(z) else 0.5 + 0.5 * z / np.sqrt(1.0 + z * z)


@kernel
def score_rows(
    trees: SoftTrees, plan: Plan, starts: np.ndarray, numbers: np.ndarray, slots: np.ndarray, begin: int, out: np.ndarray
) -> None:
    """Write the scores of rows from `begin` on into `out` (rows, outputs)."""
    feature, threshold, sharpness, missing_right, leaves, bias, offset_starts, offsets = trees
    gates, outputs = feature.shape[1], len(bias)
    width = min(BLOCK, len(out))
    x, total, reach = np.empty((len(plan[0]), width)), np.empty((outputs, width)), np.ones((2 * gates + 1, width))
    for start in range(0, len(out), BLOCK):
        size = min(BLOCK, len(out) - start)
        expand(plan, numbers, slots, begin + start, size, x)
        for k in range(outputs):
            total[k] = bias[k]
        for column in range(len(slots)):
            for i in range(size):
                at = offset_starts[column] + slots[column, begin + start + i] - starts[column]
                for k in range(outputs if at < offset_starts[column + 1] else 0):
                    total[k, i] += offsets[at, k]
        for tree in range(len(feature)):
            for g in range(gates):
                f, t, s, m = feature[tree, g], threshold[tree, g], sharpness[tree, g], 1.0 * missing_right[tree, g]
                for i in range(size):
                    right = reach[g, i] * gate(x[f, i], t, s, m)
                    reach[2 * g + 1, i], reach[2 * g + 2, i] = reach[g, i] - right, right
            for leaf in range(0, gates + 1, 2):
                for k in range(outputs):
                    a, b = leaves[tree, leaf, k], leaves[tree, leaf + 1, k]
                    for i in range(size):
                        total[k, i] += a * reach[gates + leaf, i] + b * reach[gates + leaf + 1, i]
        out[start : start + size] = total[:, :size].T


def scores(trees: SoftTrees, encoder: Encoder, rows: Rows) -> np.ndarray:
    """Logits or values (n, outputs)."""
    out = np.empty((rows.numbers.shape[1], len(trees.bias)))
    plan, starts = encoder.plan, encoder.vocabulary.starts
    in_threads(
        lambda span: score_rows(trees, plan, starts, *rows, span[0], out[span[0] : span[1]]), spans(len(out), 8 * BLOCK)
    )
    return out
