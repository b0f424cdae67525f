"""Complete trees in heap order, as soft trees need them.

Gate `g` has the children `2g + 1` and `2g + 2`, and the leaves follow the gates.
"""

import numpy as np

from tnt.boosting.greedy import Tree
from tnt.features.bins import MISSING_BIN
from tnt.kernels.compiled import kernel


@kernel
def completed(tree: Tree, depth: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each gate's feature, last left bin and missing direction, and the node of `tree` that each leaf stands for.

    Where the tree has no split, a gate repeats its parent and the leaves below it stand for one node.
    """
    gates = 2**depth - 1
    nodes, splitters = np.zeros(2 * gates + 1, np.int64), np.zeros(gates, np.int64)
    for gate in range(gates):
        node = nodes[gate]
        is_split = tree.left[node] != node
        splitters[gate] = node if is_split else splitters[max(gate - 1, 0) // 2]
        nodes[2 * gate + 1], nodes[2 * gate + 2] = tree.left[node], tree.left[node] + is_split
    return tree.feature[splitters], tree.last_left[splitters], tree.missing_right[splitters], nodes[gates:]


@kernel
def add_trees(
    scores: np.ndarray,
    columns: np.ndarray,
    feature: np.ndarray,
    last_left: np.ndarray,
    missing_right: np.ndarray,
    leaves: np.ndarray,
    first: int,
) -> None:
    """Add the outputs of trees, given as arrays by (tree, gate or leaf), to `scores` (n, outputs).

    The rows are those of `columns` (features, rows) from `first` on. Every gate looks at every row: on bytes, that
    vectorises and beats following paths.
    """
    u, byte = np.uint64, np.uint8
    gates, nodes = feature.shape[1], np.empty(2048, np.uint8)
    for start in range(0, len(scores), len(nodes)):
        at = nodes[: len(scores) - start]
        for tree in range(len(feature)):
            at[:] = 0
            for gate in range(gates):
                values, last = columns[feature[tree, gate], first + start :], last_left[tree, gate]
                node, left, top = byte(gate), byte(2 * gate + 1), byte(MISSING_BIN - 1 + missing_right[tree, gate])
                for i in range(u(len(at))):
                    child = byte(left + byte((values[i] > last) & (values[i] <= top)))
                    at[i] = child if at[i] == node else at[i]
            for k in range(u(scores.shape[1])):
                for i in range(u(len(at))):
                    scores[u(start) + i, k] += leaves[tree, at[i] - u(gates), k]


@kernel
def make_monotone(leaves: np.ndarray, signs: np.ndarray) -> None:
    """Move leaves (trees, leaves, outputs) until all on one side of a constrained gate lie beyond all on the other.

    A soft tree's slope is a sum over gates of a positive number times the difference between two averages of
    leaves, so this fixes its sign everywhere. Clamping keeps the order and range of leaves, so no step undoes another.
    """
    for tree in range(len(leaves)):
        first, span = 0, leaves.shape[1]
        for gate in range(signs.shape[1]):
            for k in range(leaves.shape[2] if signs[tree, gate] else 0):
                left = leaves[tree, first : first + span // 2, k]
                right = leaves[tree, first + span // 2 : first + span, k]
                low, high = (left, right) if signs[tree, gate] > 0 else (right, left)
                if low.max() > high.min():
                    border = low.dtype.type((low.max() + high.min()) / 2)
                    low[:], high[:] = np.minimum(low, border), np.maximum(high, border)
            first += span
            if first == leaves.shape[1]:
                first, span = 0, span // 2
