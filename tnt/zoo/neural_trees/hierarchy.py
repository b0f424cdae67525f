"""A binary tree over classes. Nodes below the number of classes are those classes, and `merges` (classes - 1, 2) holds
the children of each later node. The last is the root."""

import math
from collections.abc import Sequence

import numpy as np

from tnt.explain.paths import Path

_CLASSES_SHOWN = 6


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


def hierarchy_path(merges: np.ndarray, rights: np.ndarray, classes: Sequence[object], output: int) -> Path:
    """From the root to the class `output`. `rights` is each node's probability of going right."""

    def listed(chosen: np.ndarray) -> str:
        names = [str(classes[k]) for k in np.flatnonzero(chosen).tolist()]
        return ", ".join(names[:_CLASSES_SHOWN]) + f" and {len(names) - _CLASSES_SHOWN} more" * (
            len(names) > _CLASSES_SHOWN
        )

    sides = sides_of(merges)
    steps = [
        (f"{listed(sides[node, side])}; not {listed(sides[node, 1 - side])}", float(abs(1 - side - rights[node])))
        for node, side in np.argwhere(sides[..., output])[::-1]
    ]
    probability = math.prod(share for _, share in steps)
    return Path(0, probability - 1 / len(classes), probability, steps)
