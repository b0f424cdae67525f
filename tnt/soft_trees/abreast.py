"""The score of a single row, with a tree in each lane of a vector where a batch has a row.

Both do the same arithmetic in the same order, so they agree to the last bit.
"""

from typing import NamedTuple

import numpy as np

from tnt.features.encoder import expand
from tnt.kernels.compiled import kernel
from tnt.kernels.gates import BLOCK, pass_down, smoothstep
from tnt.kernels.simd import gather, load, store, vectors
from tnt.soft_trees.scoring import SoftTrees


class Layout(NamedTuple):
    """Trees in blocks, of which the last is filled up with trees that add nothing."""

    inputs: np.ndarray  # (blocks, gates, BLOCK) uint32: twice the gate's feature, plus 1 if missing values go right.
    # (blocks, any, BLOCK), in the order of reading: each gate's threshold and sharpness, and then each output's leaves.
    numbers: np.ndarray


def laid_out(trees: SoftTrees) -> Layout:
    count, gates = trees.feature.shape

    def in_blocks(by_tree: np.ndarray) -> np.ndarray:
        padded = np.pad(by_tree, [(0, -count % BLOCK), (0, 0)], mode="edge") if count else by_tree
        return padded.reshape(-1, BLOCK, by_tree.shape[1]).transpose(0, 2, 1)

    by_gate = np.stack([trees.threshold, trees.sharpness], axis=2).reshape(count, 2 * gates)
    found = in_blocks(np.hstack([by_gate, *trees.leaves.transpose(2, 0, 1)]))
    numbers = vectors(found.size // BLOCK, np.float64).reshape(found.shape)
    numbers[:] = found
    numbers[-1:, 2 * gates :, count % BLOCK or BLOCK :] = 0
    return Layout(np.ascontiguousarray(in_blocks(2 * trees.feature + trees.missing_right), np.uint32), numbers)


@kernel
def add_score(
    inputs: np.ndarray,
    trees: np.ndarray,
    steps: np.ndarray,
    special_starts: np.ndarray,
    special: np.ndarray,
    encodings: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    out: np.ndarray,
) -> None:
    """The arguments are a `Layout`, `FeatureSources`, `Rows` and (1, outputs). Tuples would take longer to pass."""
    # A missing value becomes the infinity on each gate's own side, so that no gate need test for one.
    x = np.empty((len(steps), 2))
    expand((steps, special_starts, special, encodings), numbers, slots, 0, 1, x)
    for feature in range(len(x)):
        value = x[feature, 0]
        x[feature, 0], x[feature, 1] = (-np.inf, np.inf) if np.isnan(value) else (value, value)
    u, gates = np.uint64, inputs.shape[1]
    reach, at = vectors(2 * gates + 2, np.float64), 0
    store(reach, 0, 1)
    for block in range(len(inputs)):
        for g in range(gates):
            z = (gather(x, inputs, block * gates + g) - load(trees, at)) * load(trees, at + 1)
            pass_down(reach, u(g), smoothstep(z))
            at += 2
        for k in range(out.shape[1]):
            scores = load(reach, gates) * load(trees, at)
            for leaf in range(1, gates + 1):
                scores = scores + load(reach, gates + leaf) * load(trees, at + leaf)
            at += gates + 1
            store(reach, len(reach) - 1, scores)
            total = out[0, k]
            for lane in range(BLOCK):
                total += reach[-1, lane]
            out[0, k] = total
