"""A binary tree over classes. Nodes below the number of classes are those classes, and `merges` (classes - 1, 2) holds
the children of each later node. The last is the root."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def induce(weights: np.ndarray) -> np.ndarray:
    """Ward's clustering of the directions of a last layer's rows (classes, width)."""
    points = weights.astype(float) / np.maximum(np.linalg.norm(weights.astype(float), axis=1, keepdims=True), 1e-30)
    costs, sizes, nodes = 2 - 2 * points @ points.T, np.ones(len(points)), np.arange(len(points))
    np.fill_diagonal(costs, np.inf)
    merges = np.empty((len(points) - 1, 2), np.int64)
    for step in range(len(merges)):
        a, b = np.unravel_index(costs.argmin(), costs.shape)
        merges[step] = sorted((nodes[a], nodes[b]))
        # The update of Lance and Williams.
        joined = (sizes + sizes[a]) * costs[a] + (sizes + sizes[b]) * costs[b] - sizes * costs[a, b]
        costs[a] = costs[:, a] = joined / (sizes + sizes[a] + sizes[b])
        costs[b] = costs[:, b] = np.inf
        sizes[a], nodes[a] = sizes[a] + sizes[b], len(points) + step
    return merges


def sides_of(merges: np.ndarray) -> np.ndarray:
    """(merges, 2, classes): whether a class lies below a node's left child, and below its right one."""
    below = list(np.eye(len(merges) + 1, dtype=bool))
    for left, right in merges:
        below.append(below[left] | below[right])
    return np.asarray(np.array(below)[merges])


def nested(merges: np.ndarray, classes: Sequence[Any]) -> Any:
    nodes = list(classes)
    for left, right in merges:
        nodes.append((nodes[left], nodes[right]))
    return nodes[-1]
