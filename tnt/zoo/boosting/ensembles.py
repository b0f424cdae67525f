"""Trees that grow one after another: gradient boosting, AdaBoost and cascading trees.

Each keeps a state for every row, from which come the statistics that the next tree is grown on.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from tnt import settings
from tnt.features.categories import FIXED_POINT
from tnt.forest.forest import Forest
from tnt.forest.growth import Growth
from tnt.tasks import Task
from tnt.zoo.boosting.cascading import Cascading


@dataclass(frozen=True)
class Ensemble:
    task: Task
    config: settings.Forest
    mean: np.ndarray  # (outputs,) of the labels
    rows: int

    @property
    def most_trees(self) -> int:
        return self.config.trees

    @property
    def shape(self) -> tuple[int, int]:
        """A tree's outputs and statistics."""
        return len(self.mean), 1 + len(self.mean)

    @property
    def start(self) -> np.ndarray:
        """Each row's first state. Unless a subclass says otherwise, it is a factor on the row's weight."""
        return np.ones(1)

    def statistics(self, tree: int, labels: np.ndarray, state: np.ndarray) -> np.ndarray:
        """(n, statistics), for rows of weight 1."""
        return np.column_stack([state, state * labels])

    def advanced(self, growth: Growth, leaves: np.ndarray, labels: np.ndarray, state: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def is_last(self, growth: Growth) -> bool:
        return False

    def forest(self, grown: list[Growth], edges: np.ndarray) -> Forest:
        raise NotImplementedError

    def _summed(self, grown: list[Growth], edges: np.ndarray, start: np.ndarray, steps: list[np.ndarray]) -> Forest:
        """A leaf holds the start plus its step times the number of trees, so that the trees' mean is the score."""
        values = (start + len(grown) * step[None] for step in steps)
        trees = [replace(each.finish(edges), value=value) for each, value in zip(grown, values, strict=True)]
        return Forest.joined(trees, self.config.group_size)


class Newton(Ensemble):
    """The state is the score. A Newton step is a least-squares fit of gradient / hessian with the hessians as weights,
    so the forest's own choice of split serves. Classes that share a tree share the largest of their hessians."""

    @property
    def _turns(self) -> int:
        return len(self.mean) if self.config.per_class else 1

    @property
    def most_trees(self) -> int:
        return self.config.trees * self._turns

    @property
    def shape(self) -> tuple[int, int]:
        outputs = len(self.mean) // self._turns
        return outputs, outputs + 2

    @property
    def start(self) -> np.ndarray:
        return np.asarray(self.task.scores(self.mean[None])[0])

    def _fitted(self, tree: int) -> slice:
        return slice(tree % self._turns, None, self._turns)

    def statistics(self, tree: int, labels: np.ndarray, state: np.ndarray) -> np.ndarray:
        predicted = self.task.predictions(state)[:, self._fitted(tree)]
        # In units of the largest Hessian, so that a row in doubt counts as one row.
        unit = 1 / self.task.largest_hessian
        residuals = -unit * self.task.gradients(predicted, labels[:, self._fitted(tree)])
        hessians = np.maximum(unit * self.task.hessians(predicted).max(axis=1), self._floor)
        return np.column_stack([hessians, residuals, (residuals**2).sum(axis=1) / hessians])

    @property
    def _floor(self) -> float:
        # To a tree of one class, most rows are other classes' and long settled. Together they must weigh little.
        return 0.01 / self._turns**2

    def _steps(self, growth: Growth) -> np.ndarray:
        """(nodes, outputs)."""
        sums, steps = growth.sums[0] / FIXED_POINT, np.zeros((growth.sums.shape[1], len(self.mean)))
        rate = self.config.learning_rate or 0.1
        steps[:, self._fitted(growth.first_tree)] = rate * sums[:, 1:-1] / (sums[:, :1] + self.config.strength + 1e-9)
        return steps

    def advanced(self, growth: Growth, leaves: np.ndarray, labels: np.ndarray, state: np.ndarray) -> np.ndarray:
        return np.asarray(state + self._steps(growth)[leaves])

    def forest(self, grown: list[Growth], edges: np.ndarray) -> Forest:
        return self._summed(grown, edges, self.start, list(map(self._steps, grown)))


def _by_class(values: np.ndarray) -> np.ndarray:
    """Shares (n, outputs) with a column for every class."""
    return values if values.shape[1] > 1 else np.hstack([1 - values, values])


class AdaBoost(Ensemble):
    """SAMME, from "Multi-class AdaBoost". The classes' summed votes are their logits."""

    def _error(self, growth: Growth) -> float:
        leaves = growth.leaves(0)
        right = growth.sums[0, leaves, 0] @ _by_class(growth.parent_values[0, leaves]).max(axis=1)
        return float(np.clip(1 - right / max(growth.sums[0, 0, 0], 1), 1e-6, self._chance))

    @property
    def _chance(self) -> float:
        return 1 - 1 / max(len(self.mean), 2)

    def _say(self, growth: Growth) -> float:
        error = self._error(growth)
        return (self.config.learning_rate or 0.5) * math.log((1 - error) / error * max(len(self.mean) - 1, 1))

    def advanced(self, growth: Growth, leaves: np.ndarray, labels: np.ndarray, state: np.ndarray) -> np.ndarray:
        missed = _by_class(growth.parent_values[0]).argmax(axis=1)[leaves] != _by_class(labels).argmax(axis=1)
        error, boost = self._error(growth), math.exp(self._say(growth))
        # Weights go back to a mean of 1, which fixed-point sums need.
        mean = growth.sums[0, 0, 0] / FIXED_POINT / self.rows * (1 - error + error * boost)
        return np.asarray(state * np.where(missed, boost, 1)[:, None] / mean)

    def is_last(self, growth: Growth) -> bool:
        return not 1e-6 < self._error(growth) < self._chance

    def forest(self, grown: list[Growth], edges: np.ndarray) -> Forest:
        votes = np.eye(len(self.mean)) if len(self.mean) > 1 else np.array([[-1.0], [1.0]])
        steps = [self._say(each) * votes[_by_class(each.parent_values[0]).argmax(axis=1)] for each in grown]
        return self._summed(grown, edges, np.zeros(1), steps)


class Cascade(Ensemble):
    """After "Succinct Explanations With Cascading Decision Trees". A leaf that is positive enough settles its rows,
    and the next tree is grown on the others."""

    def _decides(self, growth: Growth) -> np.ndarray:
        return np.asarray(growth.parent_values[0, :, 0] >= self.config.purity)

    def advanced(self, growth: Growth, leaves: np.ndarray, labels: np.ndarray, state: np.ndarray) -> np.ndarray:
        return np.asarray(state * ~self._decides(growth)[leaves, None])

    def is_last(self, growth: Growth) -> bool:
        return len(set(self._decides(growth)[growth.leaves(0)])) == 1

    def forest(self, grown: list[Growth], edges: np.ndarray) -> Forest:
        trees = Forest.joined([each.finish(edges) for each in grown], self.config.group_size)
        decides = trees.value[..., 0] >= self.config.purity
        decides[-1] = True
        return Cascading(**vars(trees), decides=decides)
