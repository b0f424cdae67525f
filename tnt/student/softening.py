"""How soft each feature's gates should start.

Blurring a gate helps where the label changes smoothly (age), and harms where single values matter (a tax
threshold). Gradient descent is slow to find out which, so a search on validation rows settles it first.
"""

import math
import time
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from tnt.boosting.rounds import Boosted
from tnt.features.bins import Bins
from tnt.runtime.shards import Arrays
from tnt.student.fused import FusedTrees
from tnt.tasks import Task
from tnt.tasks.context import CONTEXT, in_context

if TYPE_CHECKING:
    from tnt.model.fitted_trees import FittedTrees

# A gate's width is the spread of the values around it, divided by one of these.
_NARROWING = (1, 3, 10, 100)
# Only the features with the most gates are searched. The others start fairly sharp.
_MOST_SEARCHED = 64
_ROWS = 8192


class Start(NamedTuple):
    """Soft trees before tuning. Gates (trees, gates) are in the units of `Bins.scale`, and scores in training's."""

    feature: np.ndarray
    missing_right: np.ndarray
    threshold: np.ndarray
    width: np.ndarray
    leaves: np.ndarray  # (trees, leaves, outputs)
    bias: np.ndarray
    offsets: np.ndarray | None = None


def resumed(trees: "FittedTrees", bins: Bins, center: float, scale: float) -> Start:
    """Trained trees, to be tuned further. This undoes `DGBDT.arrays`."""
    scales = bins.scales[trees.feature]
    gates = (trees.threshold - bins.centers[trees.feature]) / scales, 1 / (trees.sharpness * scales)
    scores = trees.leaves / scale, (trees.bias - center) / scale, trees.offsets / scale
    return Start(trees.feature, trees.missing_right, *gates, *scores)


def soften(task: Task, trees: Boosted, bins: Bins, validation: Arrays, deadline: float = math.inf) -> Start:
    """Give each feature the softest gates that do not clearly raise the validation loss, until the deadline."""
    x, labels, weights = (validation[name][:_ROWS] for name in ("features", "label", "weight"))
    context = {name: validation[name][:_ROWS] for name in CONTEXT if name in validation}
    gates, scales = (trees.feature, trees.last_left), bins.scales[trees.feature]
    threshold = np.clip((bins.edges[gates] - bins.centers[trees.feature]) / scales, -1e6, 1e6).astype(np.float32)
    spread = (bins.widths[gates] / scales).astype(np.float32)
    searched = np.argsort(-np.bincount(trees.feature.ravel()), kind="stable")[:_MOST_SEARCHED]
    width = spread / np.where(np.isin(trees.feature, searched), _NARROWING[-1], _NARROWING[-2]).astype(np.float32)

    def scores(chosen: np.ndarray, widths: np.ndarray) -> np.ndarray:
        parts = trees.feature, trees.missing_right.astype(np.float32), threshold, 1 / widths, trees.leaves
        return np.asarray(FusedTrees.apply(torch.tensor(x), *(torch.from_numpy(part[chosen]) for part in parts)))

    def losses(found: np.ndarray) -> np.ndarray:
        return task.losses(in_context(found, weights, context), labels)

    current = trees.bias + scores(np.arange(len(width)), width)
    for feature in searched[np.isin(searched, trees.feature)]:
        if time.time() > deadline:
            break
        chosen = (trees.feature == feature).any(axis=1)
        others, before = current - scores(chosen, width), losses(current)
        for narrowing in _NARROWING[:-1]:
            tried = np.where(trees.feature == feature, spread / np.float32(narrowing), width)
            result = others + scores(chosen, tried)
            change = weights * (losses(result) - before)
            if change.mean() <= change.std() / np.sqrt(len(change)):
                width, current = tried, result
                break
    return Start(trees.feature, trees.missing_right, threshold, width, trees.leaves, trees.bias)
