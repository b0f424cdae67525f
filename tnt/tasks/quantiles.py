"""Predicting several quantiles of a number at once, by the pinball loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tnt.tasks.base import Label
from tnt.tasks.metrics import Means
from tnt.tasks.regression import Regression

if TYPE_CHECKING:
    from torch import Tensor


def weighted_quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    order = np.argsort(values, kind="stable")
    reached = weights[order].cumsum(dtype=float)
    return float(values[order[min(np.searchsorted(reached, level * reached[-1]), len(order) - 1)]])


@dataclass(frozen=True, eq=False, repr=False)
class Quantile(Regression):
    """Each level has an output. A row's outputs are sorted last of all, so that they never cross."""

    levels: Sequence[float] = (0.1, 0.5, 0.9)  # They rise.

    name = "quantile"
    link = "sorted"
    predicts_mean = False
    needs_column_trees = True
    settings = MappingProxyType({"levels": "quantiles"})
    gate_metric = "pinball"

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", tuple(self.levels))  # JSON gives them back as a list.

    @property
    def report_metrics(self) -> dict[str, str]:  # type: ignore[override]
        return {"pinball": "Pinball loss"} | {f"coverage_{level}": f"Share up to {level}" for level in self.levels}

    def output_names(self, classes: Sequence[Label]) -> Sequence[Label]:
        return self.levels if len(self.levels) > 1 else ()

    def explained_outputs(self, scores: np.ndarray) -> np.ndarray:
        """The level nearest to the median."""
        return np.full(len(scores), np.abs(np.subtract(self.levels, 0.5)).argmin())

    def label_matrix(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return np.repeat(labels[:, None], outputs, axis=1)

    def best_constant(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([weighted_quantile(labels[:, k], weights, level) for k, level in enumerate(self.levels)])

    def ordered(self, scores: np.ndarray) -> np.ndarray:
        return np.sort(scores, axis=1)

    def losses(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.asarray((self.gradients(scores, labels) * (scores - labels)).mean(axis=1))

    def torch_losses(self, scores: "Tensor", labels: "Tensor") -> "Tensor":
        # One level at a time, since a tensor of the levels would have to be sent to the device at every step.
        errors = (scores - labels).unbind(dim=1)
        losses = [error.relu() - level * error for error, level in zip(errors, self.levels, strict=True)]
        return sum(losses[1:], losses[0]) / len(losses)

    def gradients(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.asarray((predictions > labels) - np.array(self.levels, predictions.dtype))

    def newton_terms(
        self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The loss has no curvature of its own. What stands in for it is the labels' density near the score, which
        is high where errors are small. So a leaf's step is in proportion to the spread of its own rows."""
        errors, levels = np.abs(scores - labels), np.array(self.levels, scores.dtype)
        usual = errors.mean(axis=0) + 1e-6
        density = 0.5 * np.sqrt(levels * (1 - levels)) / (errors + 0.2 * usual)
        # Dividing both by the mean density changes no step, and gives regularisation the unit that it expects.
        scaled = weights / density.mean()
        return scaled * self.gradients(scores, labels), scaled * density

    def distillation_losses(self, scores: "Tensor", teacher_scores: "Tensor", temperature: float) -> "Tensor":
        """About what the pinball loss would rise by, if the teacher were right."""
        return 0.1 * ((scores - teacher_scores).square() + 0.04).sqrt().mean(dim=1)

    def row_measures(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Whether each quantile covers the label."""
        return np.asarray(labels <= scores)

    def metrics(self, means: Means) -> dict[str, Any]:
        pinball = {"pinball": means.scale * means.loss, "pinball_interval": means.scale * np.array(means.loss_interval)}
        coverage = {f"coverage_{level}": share for level, share in zip(self.levels, means.measures, strict=True)}
        return pinball | coverage | {"calibration_error": np.abs(means.measures - self.levels).max()}

    def output_columns(self, scores: np.ndarray, classes: pa.Array) -> dict[str, Any]:
        return {f"quantile_{level}": values for level, values in zip(self.levels, self.ordered(scores).T, strict=True)}
