"""Fitting a level for each output, and one scale, to scores."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tnt.tasks.base import Task

# This much of a row agrees with the scores as they are, which keeps the result finite where they part the classes.
_PRIOR_ROWS = 0.1


def by_newton(
    task: "Task", scores: np.ndarray, offsets: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """What `Task.calibration` gives, for a loss with curvature. For two classes this is Platt's scaling."""
    shares, start = (weights / weights.sum())[:, None], scores + offsets
    labels = labels + (task.predictions(start) - labels) * _PRIOR_ROWS / (len(labels) + _PRIOR_ROWS)
    mean = (shares * scores).sum(axis=0)
    x = scores - mean
    if task.has_output_per_class:  # What a row's classes share changes no probability, and would only slow the steps.
        x = x - x.mean(axis=1, keepdims=True)
    x = x / (spread := float(x.std()) or 1.0)

    def moved(change: np.ndarray) -> np.ndarray:
        """`change` has that of each level, and then that of the slope in x."""
        return np.asarray(start + change[:-1] + change[-1] * x)

    def loss(change: np.ndarray) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return float(shares[:, 0] @ task.losses(moved(change), labels))

    change = np.zeros(len(mean) + 1)
    for _ in range(200):
        gradients, hessians = task.newton_terms(moved(change), labels, shares)
        curvature = np.diag([*hessians.sum(axis=0), (hessians * x * x).sum()])
        curvature[-1, :-1] = curvature[:-1, -1] = (hessians * x).sum(axis=0)
        step = np.linalg.lstsq(curvature, np.append(gradients.sum(axis=0), (gradients * x).sum()), rcond=None)[0]
        enough = loss(change) * (1 - 1e-12)
        better = next((each for halves in range(30) if loss(each := change - step / 2**halves) < enough), None)
        if better is None:
            break
        change = better
    return change[:-1] - change[-1] / spread * mean, 1 + float(change[-1]) / spread


def least(loss: Callable[[float], float], low: float = -1.0, high: float = 20.0) -> float:
    """Where a convex function is least, by bisection on its slope."""
    while high - low > 1e-3:
        middle = (low + high) / 2
        low, high = (middle, high) if loss(middle + 2e-4) < loss(middle - 2e-4) else (low, middle)
    return (low + high) / 2
