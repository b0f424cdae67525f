"""How soft each feature's gates should start.

Blurring a gate helps where the label changes smoothly (age), and harms where single values matter (a tax
threshold). Gradient descent is slow to find out which, so a search on validation rows settles it first.
"""

import math
import time

import numpy as np

from tnt.boosting.rounds import Boosted
from tnt.features.bins import Bins
from tnt.kernels.cpu_trees import in_blocks
from tnt.runtime.shards import Arrays
from tnt.student.trees import ScaledTrees
from tnt.tasks import Task
from tnt.tasks.context import CONTEXT, in_context

# A gate's width is the spread of the values around it, divided by one of these.
_NARROWING = (1, 3, 10, 100)
# Only the features with the most gates are searched. The others start fairly sharp.
_MOST_SEARCHED = 64
ROWS = 8192  # The search reads this many validation rows.


def sharp(trees: Boosted, bins: Bins) -> ScaledTrees:
    """Greedy trees as they are, with gates that are as good as hard."""
    gates, scales = (trees.feature, trees.last_left), bins.scales[trees.feature]
    threshold = np.clip((bins.edges[gates] - bins.centers[trees.feature]) / scales, -1e6, 1e6)
    sharpness = _NARROWING[-1] * scales / bins.widths[gates]
    return ScaledTrees(trees.feature, trees.missing_right, threshold, sharpness, trees.leaves, trees.bias)


def soften(task: Task, trees: ScaledTrees, validation: Arrays, deadline: float = math.inf) -> ScaledTrees:
    """Give each feature of `sharp` trees the softest gates that do not clearly raise the loss, until the deadline."""
    labels, weights = validation["label"], validation["weight"]
    blocks, context = (
        in_blocks(validation["features"]),
        {name: validation[name] for name in CONTEXT if name in validation},
    )
    searched = np.argsort(-np.bincount(trees.feature.ravel()), kind="stable")[:_MOST_SEARCHED]
    softest = trees.sharpness / _NARROWING[-1]
    trees = trees._replace(
        sharpness=softest * np.where(np.isin(trees.feature, searched), _NARROWING[-1], _NARROWING[-2])
    )

    def losses(scores: np.ndarray) -> np.ndarray:
        return task.losses(in_context(scores[: len(weights)], weights, context), labels)

    current = trees.bias + trees.leaf_sums(blocks)
    for feature in searched[np.isin(searched, trees.feature)]:
        if time.time() > deadline:
            break
        chosen = (trees.feature == feature).any(axis=1)
        others, before = current - trees.leaf_sums(blocks, chosen), losses(current)
        for narrowing in _NARROWING[:-1]:
            tried = trees._replace(sharpness=np.where(trees.feature == feature, softest * narrowing, trees.sharpness))
            result = others + tried.leaf_sums(blocks, chosen)
            change = weights * (losses(result) - before)
            if change.mean() <= change.std() / np.sqrt(len(change)):
                trees, current = tried, result
                break
    return trees
