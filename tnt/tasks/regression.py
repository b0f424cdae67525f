"""Predicting a number, by least squares."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tnt.errors import InputError
from tnt.tasks.base import Label, Task
from tnt.tasks.means import Means

if TYPE_CHECKING:
    from torch import Tensor


class Regression(Task):
    name = "regression"
    link = "identity"
    score_unit = "value"
    report_metrics = MappingProxyType({"rmse": "RMSE", "mae": "MAE", "r2": "R²"})
    gate_metric = "rmse"
    gate_is_error = True
    absorbs_offsets = True

    def check_labels(self, label: str, classes: Sequence[Label], are_numbers: bool) -> None:
        if not are_numbers:
            raise InputError(f"{label} holds text, so task cannot be {self}. Correct the label, or unset task.")

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def scores(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def losses(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.asarray((scores - labels)[:, 0] ** 2)

    def torch_losses(self, scores: "Tensor", labels: "Tensor") -> "Tensor":
        return (scores - labels).square().sum(dim=1)

    def hessians(self, predictions: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
        return np.broadcast_to(weights, predictions.shape)

    def distillation_losses(self, scores: "Tensor", teacher_scores: "Tensor", temperature: float) -> "Tensor":
        return self.torch_losses(scores, teacher_scores)

    def distillation_curvature(self, alpha: float, temperature: float) -> float:
        return 2 * (alpha * temperature**2 + 1 - alpha)

    def row_measures(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Absolute errors."""
        return np.asarray(np.abs(scores - labels)[:, 0])

    def metrics(self, means: Means) -> dict[str, Any]:
        return {
            "rmse": means.scale * np.sqrt(means.loss),
            "mae": means.scale * means.measure,
            "r2": 1 - means.loss / means.label_variance,
            "rmse_interval": means.scale * np.sqrt(means.loss_interval),
        }

    def output_columns(self, scores: np.ndarray, classes: pa.Array) -> dict[str, Any]:
        return {"prediction": self.predictions(scores)[:, 0]}
