"""Trees that grow one after another: gradient boosting, AdaBoost and cascading trees.

Each keeps a state for every row, from which come the terms that the next round's trees are grown on.
"""

import math
from dataclasses import dataclass

import numpy as np

from tnt import settings
from tnt.boosting.greedy import Tree
from tnt.forest.forest import Forest
from tnt.tasks import Task
from tnt.zoo.boosting.cascading import Cascading


@dataclass(frozen=True)
class Ensemble:
    """Unless a subclass says otherwise, a row's state is a factor on its weight, and a tree fits the labels."""

    task: Task
    config: settings.Forest
    mean: np.ndarray  # (outputs,) of the labels
    rows: int

    @property
    def turns(self) -> int:
        """The trees in a round. They share the outputs out evenly."""
        return 1

    @property
    def start(self) -> np.ndarray:
        return np.ones(1)

    def terms(self, labels: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gradients (n, outputs), and Hessians (n, outputs or 1), for rows of weight 1."""
        return -state * labels, state

    def advance(self, tree: Tree, turn: int, leaves: np.ndarray, labels: np.ndarray, state: np.ndarray) -> None:
        """Change the `state` of the rows that reach these `leaves`."""
        raise NotImplementedError

    def is_last(self, tree: Tree) -> bool:
        return False

    def forest(self, trees: list[Tree], edges: np.ndarray) -> Forest:
        raise NotImplementedError

    def _joined(self, trees: list[Tree], edges: np.ndarray, values: list[np.ndarray]) -> Forest:
        def alone(tree: Tree, value: np.ndarray) -> Forest:
            inner = ~_is_leaf(tree)
            threshold = np.where(inner, edges[tree.feature, tree.last_left], 0.0)
            children = np.column_stack([tree.left, tree.left + inner])
            arrays = tree.feature * inner, threshold, tree.missing_right, children, value, np.array(0)
            return Forest(*(array[None] for array in arrays))

        return Forest.joined(list(map(alone, trees, values)), self.config.group_size)

    def _summed(self, trees: list[Tree], edges: np.ndarray, start: np.ndarray, steps: list[np.ndarray]) -> Forest:
        """A leaf holds the start plus its step times the number of trees, so that the trees' mean is the score."""
        return self._joined(trees, edges, [start + len(trees) * step for step in steps])


def _is_leaf(tree: Tree) -> np.ndarray:
    return np.asarray(tree.left == np.arange(len(tree.left)))


def _fitted(tree: Tree, l2: float = 0.0) -> np.ndarray:
    """Each node's Newton step (nodes, outputs). For a tree that fits the labels, that is their mean."""
    outputs = tree.sums.shape[1] // 2
    return np.asarray(-tree.sums[:, :outputs] / (tree.sums[:, outputs:] + l2 + 1e-9))


class Newton(Ensemble):
    """The state is the score. Classes that share a tree share the largest of their Hessians."""

    @property
    def turns(self) -> int:
        return len(self.mean) if self.config.per_class else 1

    @property
    def start(self) -> np.ndarray:
        return np.asarray(self.task.scores(self.mean[None])[0])

    def terms(self, labels: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        predicted = self.task.predictions(state)
        # In units of the largest Hessian, so that a row in doubt counts as one row.
        unit = 1 / self.task.largest_hessian
        hessians = self.task.hessians(predicted, unit)
        hessians = hessians.max(axis=1, keepdims=True) if self.turns < len(self.mean) else hessians
        # To a tree of one class, most rows are other classes' and long settled. Together they must weigh little.
        return unit * self.task.gradients(predicted, labels), np.maximum(hessians, 0.01 / self.turns**2)

    def _steps(self, tree: Tree) -> np.ndarray:
        return (self.config.learning_rate or 0.1) * _fitted(tree, self.config.strength)

    def advance(self, tree: Tree, turn: int, leaves: np.ndarray, labels: np.ndarray, state: np.ndarray) -> None:
        state[:, turn :: self.turns] += self._steps(tree).take(leaves, axis=0)

    def forest(self, trees: list[Tree], edges: np.ndarray) -> Forest:
        steps = [np.zeros((len(tree.left), len(self.mean))) for tree in trees]
        for number, tree in enumerate(trees):
            steps[number][:, number % self.turns :: self.turns] = self._steps(tree)
        return self._summed(trees, edges, self.start, steps)


def _by_class(values: np.ndarray) -> np.ndarray:
    """Shares (n, outputs) with a column for every class."""
    return values if values.shape[1] > 1 else np.hstack([1 - values, values])


class AdaBoost(Ensemble):
    """SAMME, from "Multi-class AdaBoost". The classes' summed votes are their logits."""

    def _error(self, tree: Tree) -> float:
        weights, leaves = tree.sums[:, -1], _is_leaf(tree)
        right = weights[leaves] @ _by_class(_fitted(tree)[leaves]).max(axis=1)
        return float(np.clip(1 - right / max(weights[0], 1e-6), 1e-6, self._chance))

    @property
    def _chance(self) -> float:
        return 1 - 1 / max(len(self.mean), 2)

    def _say(self, tree: Tree) -> float:
        error = self._error(tree)
        return (self.config.learning_rate or 0.5) * math.log((1 - error) / error * max(len(self.mean) - 1, 1))

    def advance(self, tree: Tree, turn: int, leaves: np.ndarray, labels: np.ndarray, state: np.ndarray) -> None:
        missed = _by_class(_fitted(tree)).argmax(axis=1)[leaves] != _by_class(labels).argmax(axis=1)
        error, boost = self._error(tree), math.exp(self._say(tree))
        # Weights go back to a mean of 1, since they are rounded to a fixed point.
        state *= np.where(missed, boost, 1)[:, None] / (tree.sums[0, -1] / self.rows * (1 - error + error * boost))

    def is_last(self, tree: Tree) -> bool:
        return not 1e-6 < self._error(tree) < self._chance

    def forest(self, trees: list[Tree], edges: np.ndarray) -> Forest:
        votes = np.eye(len(self.mean)) if len(self.mean) > 1 else np.array([[-1.0], [1.0]])
        steps = [self._say(tree) * votes[_by_class(_fitted(tree)).argmax(axis=1)] for tree in trees]
        return self._summed(trees, edges, np.zeros(1), steps)


class Cascade(Ensemble):
    """After "Succinct Explanations With Cascading Decision Trees". A leaf that is positive enough settles its rows,
    and the next tree is grown on the others."""

    def _shares(self, tree: Tree) -> np.ndarray:
        """Of positives, (nodes, 1). A tree whose bag is empty has the table's."""
        positives, weights = -tree.sums[:, :1], tree.sums[:, 1:]
        return np.where(weights > 0, positives / np.maximum(weights, 1e-9), self.mean)

    def _decides(self, tree: Tree) -> np.ndarray:
        return np.asarray(self._shares(tree)[:, 0] >= self.config.purity)

    def advance(self, tree: Tree, turn: int, leaves: np.ndarray, labels: np.ndarray, state: np.ndarray) -> None:
        state *= ~self._decides(tree)[leaves, None]

    def is_last(self, tree: Tree) -> bool:
        return len(set(self._decides(tree)[_is_leaf(tree)])) == 1

    def forest(self, trees: list[Tree], edges: np.ndarray) -> Forest:
        forest = self._joined(trees, edges, list(map(self._shares, trees)))
        decides = forest.value[..., 0] >= self.config.purity
        decides[-1] = True
        return Cascading(**vars(forest), decides=decides)
