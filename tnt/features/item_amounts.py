"""Fitting an amount for each item of a list or text column: a ridge regression on which items a cell has."""

import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tnt.features.bags import Found
from tnt.kernels.sparse import multiply
from tnt.tasks import Task

_PENALTIES = 160, 40, 10, 2.5, 0.6, 0.15  # In rows. They are tried in this order, until one does worse.
POWERS = 0.0, 0.5  # Tags tend to add up. A longer text tends to say no more than a short one.
_NEWTON_STEPS, _INNER_STEPS = 12, 15


class Examples(NamedTuple):
    task: Task
    found: Found
    items: int
    labels: np.ndarray  # (n, outputs)
    weights: np.ndarray  # (n,)
    start: np.ndarray  # (n, outputs) The scores before any amount.


class Ridge:
    """As in TF-IDF, a rarer item has a larger entry, and so may take a larger amount for the same penalty."""

    def __init__(self, examples: Examples, power: float) -> None:
        self.examples, self.power, found = examples, power, examples.found
        rarity = 1 + np.log((1 + len(found.sizes)) / (1 + np.bincount(found.ids, minlength=examples.items)))
        entries = rarity[found.ids] * found.shares(power)
        length = np.sqrt((entries**2).sum() / len(found.sizes)) or 1.0
        self._entries, self._factors = entries / length, rarity / length

    def _forward(self, coefficients: np.ndarray) -> np.ndarray:
        """`coefficients` (items + 1, outputs) end with a constant, which is fitted beside the amounts and not kept."""
        found = self.examples.found
        return np.asarray(
            multiply(found.rows, found.ids, self._entries, coefficients, len(found.sizes)) + coefficients[-1]
        )

    def _backward(self, values: np.ndarray, power: int = 1) -> np.ndarray:
        found = self.examples.found
        entries = self._entries if power == 1 else self._entries**power
        sums = multiply(found.ids, found.rows, entries, values, self.examples.items + 1)
        sums[-1] = values.sum(axis=0)
        return sums

    def loss(self, coefficients: np.ndarray, weights: np.ndarray) -> float:
        task, labels = self.examples.task, self.examples.labels
        halved = 1 if task.has_classes else 2  # The other tasks' losses have twice their `gradients` for a slope.
        return float(weights @ task.losses(self.examples.start + self._forward(coefficients), labels)) / halved

    def fit(self, weights: np.ndarray, penalty: float, start: np.ndarray | None = None) -> np.ndarray:
        """Newton's method, with each step found by conjugate gradients."""
        task, labels = self.examples.task, self.examples.labels
        found = np.zeros((self.examples.items + 1, labels.shape[1])) if start is None else start

        def objective(each: np.ndarray) -> float:
            return self.loss(each, weights) + penalty * float((each**2).sum()) / 2

        least = objective(found)
        for _ in range(_NEWTON_STEPS):
            slopes, curvatures = task.newton_terms(self.examples.start + self._forward(found), labels, weights[:, None])
            step = self._solve(np.ascontiguousarray(curvatures), penalty, self._backward(slopes) + penalty * found)
            step /= max(np.abs(self._forward(step)).max() / 10, 1)  # A longer one could overflow a logarithm's inverse.
            tried = ((objective(found - size * step), size) for size in (1, 0.5, 0.1))
            (value, size), before = next((each for each in tried if each[0] < least), (least, 0)), least
            found, least = found - size * step, value
            if before - least < 2e-4 * before:
                break
        return found

    def _solve(self, curvatures: np.ndarray, penalty: float, gradient: np.ndarray) -> np.ndarray:
        diagonal = self._backward(curvatures, power=2) + penalty
        step, residual = np.zeros_like(gradient), gradient.copy()
        direction = residual / diagonal
        first = size = (residual * direction).sum()
        for _ in range(_INNER_STEPS):
            if size <= 1e-3 * first:
                break
            product = self._backward(curvatures * self._forward(direction)) + penalty * direction
            length = size / (direction * product).sum()
            step, residual = step + length * direction, residual - length * product
            size, before = (residual**2 / diagonal).sum(), size
            direction = residual / diagonal + size / before * direction
        return step

    def amounts(self, weights: np.ndarray, penalty: float) -> np.ndarray:
        """(items, outputs), for `Bag`. A row of weight zero has no effect on them."""
        return np.asarray(self.fit(weights, penalty)[:-1] * self._factors[:, None], np.float32)


class DenseRidge(Ridge):
    """The same for the centred entries (n, length) of vectors. Each is scaled to a like spread."""

    def __init__(self, examples: Examples, values: np.ndarray) -> None:
        self.examples, self.power = examples, 0.0
        self._factors = 1 / (np.where(values.any(axis=0), values.std(axis=0), 1) * np.sqrt(values.shape[1]) + 1e-30)
        self._entries = values * self._factors

    def _forward(self, coefficients: np.ndarray) -> np.ndarray:
        return np.asarray(self._entries @ coefficients[:-1] + coefficients[-1])

    def _backward(self, values: np.ndarray, power: int = 1) -> np.ndarray:
        return np.vstack([(self._entries if power == 1 else self._entries**power).T @ values, values.sum(axis=0)])


def choose(ridges: Iterable[Ridge], held_out: np.ndarray, unit: float, deadline: float) -> tuple[Ridge, float]:
    """The one, and the penalty, that do best on the held-out rows when fitted on the others. No further fit is begun
    after the deadline."""
    tried: list[tuple[float, Ridge, float]] = []
    for ridge in ridges:
        examples, found, losses = ridge.examples, None, [np.inf]
        for penalty in _PENALTIES:
            if tried and time.time() > deadline:
                break
            found = ridge.fit(examples.weights * ~held_out, unit * penalty, found)
            losses.append(ridge.loss(found, examples.weights * held_out))
            tried.append((losses[-1], ridge, unit * penalty))
            if losses[-1] > losses[-2]:
                break
    return min(tried, key=lambda each: each[0])[1:]
