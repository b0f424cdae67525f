"""What a split lowers, and pruning by it. Sums are float vectors, as in `shrinkage`."""

from typing import NamedTuple

import numpy as np

from tnt import settings
from tnt.forest.shrinkage import scatter
from tnt.kernels.compiled import kernel

# For classes, the squared error of their indicators is the Gini impurity.
SQUARES, ENTROPY, REGULARISED, RANDOM = range(4)
_CRITERIA: dict[str | None, int] = {"entropy": ENTROPY, "regularised": REGULARISED, "random": RANDOM}


class Rule(NamedTuple):
    """The settings for choosing a split, as kernels take them."""

    criterion: int
    to_parent: bool
    strength: float  # of shrinkage
    l2: float
    min_rows: float
    min_gain: float
    fair_ties: bool

    @classmethod
    def of(cls, config: settings.Forest) -> "Rule":
        return cls(
            _CRITERIA.get(config.criterion, SQUARES),
            config.shrinkage == "parent",
            0.0 if config.shrinkage == "none" else float(config.strength),
            float(config.strength),
            float(config.fewest_rows),
            float(config.min_gain),
            config.ties == "fair",
        )


@kernel
def impurity(sums: np.ndarray, outputs: int, rule: Rule) -> float:
    """Summed over the node's rows. Entropy is in bits."""
    if rule.criterion == ENTROPY:
        total = 0.0
        for k in range(max(outputs, 2)):
            rows = sums[1 + k] if k < outputs else sums[0] - sums[1]
            total -= rows * np.log2(rows / sums[0]) if rows > 0 else 0.0
        return total
    # Under this criterion the weights are Hessians, and the labels are gradients divided by them.
    if rule.criterion == REGULARISED:
        total = sums[-1]
        for k in range(1, 1 + outputs):
            total -= sums[k] * sums[k] / (sums[0] + rule.l2)
        return max(total, 0.0)
    return scatter(sums, outputs)


@kernel
def worth_splitting(left: np.ndarray, sums: np.ndarray, outputs: int, rule: Rule, cost: float) -> np.ndarray:
    """The inner nodes of the smallest subtree with the least mean impurity plus `cost` for each leaf.

    `left` is each node's left child, which comes after it, or at a leaf the node itself.
    """
    # Two classes have one output, whose squared error is half of their Gini impurity.
    factor = 2 if sums.shape[1] == 2 and rule.criterion != ENTROPY else 1
    least, splits = np.empty(len(left)), np.zeros(len(left), np.bool_)
    for node in range(len(left) - 1, -1, -1):
        least[node] = factor * impurity(sums[node], outputs, rule) / sums[0, 0] + cost
        if left[node] != node and least[left[node]] + least[left[node] + 1] < least[node]:
            least[node], splits[node] = least[left[node]] + least[left[node] + 1], True
    for node in range(len(left)):
        if left[node] != node and not splits[node]:
            splits[left[node] : left[node] + 2] = False
    return splits
