"""Predicting counts and amounts, which are never negative: the Tweedie family of losses, on a log link."""

from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from tnt.errors import InputError
from tnt.tasks.means import Means
from tnt.tasks.regression import Regression

if TYPE_CHECKING:
    from torch import Tensor

_LEAST_PREDICTION = 1e-6  # Of the mean label, in training's units.
_LARGEST_SCORE = 30.0  # Beyond it, float32 would overflow in a network's loss.


class _Amounts(Regression):
    """A label's variance is taken to grow as its mean to the power `power`. The loss is the unit deviance."""

    power: float
    link = "log"
    score_unit = "log of the prediction"
    needs_column_trees = True
    takes_exposure = True
    largest_hessian = np.inf
    largest_step = 3.0  # One huge label would otherwise throw its leaf far out.
    report_metrics = MappingProxyType({"deviance": "Deviance", "rmse": "RMSE", "mae": "MAE"})
    gate_metric = "deviance"

    def check_values(self, label: str, values: np.ndarray) -> None:
        for value in values[values < 0][:1]:
            raise InputError(
                f"{label} has the negative value {value:g}, which task={self} cannot take. "
                "Correct those rows, or set task=regression."
            )

    def label_units(self, mean: float, deviation: float, sample: np.ndarray) -> tuple[float, float]:
        return 0.0, mean

    def score_units(self, center: float, scale: float) -> tuple[float, float]:
        return float(np.log(scale)), 1.0

    def without_offsets(
        self, labels: np.ndarray, weights: np.ndarray, offsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Scaling a label and its prediction alike scales their deviance by that factor to the 2 - power."""
        return labels * np.exp(-offsets), weights * np.exp((2 - self.power) * offsets)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(scores))

    def scores(self, predictions: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(np.maximum(predictions, _LEAST_PREDICTION)))

    def _deviances(self, scores: Any, labels: Any, library: Any) -> Any:
        """For NumPy's arrays and torch's tensors alike."""
        logarithm, p = library.log(labels + (labels == 0)), self.power
        if p == 1:
            return 2 * (labels * (logarithm - scores - 1) + library.exp(scores))
        if p == 2:
            return 2 * (scores - logarithm - 1 + labels * library.exp(-scores))
        perfect = labels ** (2 - p) / ((1 - p) * (2 - p))
        return 2 * (
            perfect - labels * library.exp((1 - p) * scores) / (1 - p) + library.exp((2 - p) * scores) / (2 - p)
        )

    def losses(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.asarray(self._deviances(scores[:, 0], labels[:, 0], np))

    def torch_losses(self, scores: "Tensor", labels: "Tensor") -> "Tensor":
        import torch

        losses: Tensor = self._deviances(scores[:, 0].clamp(-_LARGEST_SCORE, _LARGEST_SCORE), labels[:, 0], torch)
        return losses

    def gradients(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.asarray((predictions - labels) * predictions ** (1 - self.power))

    def hessians(self, predictions: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """The curvature that is expected if the prediction is right, as in Fisher's scoring."""
        return np.asarray(weights * predictions ** (2 - self.power))

    def distillation_losses(self, scores: "Tensor", teacher_scores: "Tensor", temperature: float) -> "Tensor":
        return self.torch_losses(scores, teacher_scores.clamp(-_LARGEST_SCORE, _LARGEST_SCORE).exp())

    def row_measures(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Absolute and squared errors."""
        errors = self.predictions(scores) - labels
        return np.hstack([np.abs(errors), errors**2])

    def metrics(self, means: Means) -> dict[str, Any]:
        unit = means.scale ** (2 - self.power)
        return {
            "deviance": unit * means.loss,
            "deviance_interval": unit * np.array(means.loss_interval),
            "rmse": means.scale * np.sqrt(means.measures[1]),
            "mae": means.scale * means.measures[0],
        }


class Poisson(_Amounts):
    name = "poisson"
    power = 1.0


class Gamma(_Amounts):
    name = "gamma"
    power = 2.0

    def check_values(self, label: str, values: np.ndarray) -> None:
        super().check_values(label, values)
        if (values == 0).any():
            raise InputError(f"{label} has zeros, which task=gamma cannot take. Remove them, or set task=tweedie.")


@dataclass(frozen=True, eq=False, repr=False)
class Tweedie(_Amounts):
    """For amounts that are often exactly zero, such as the cost of a policy's claims."""

    power: float = 1.5

    name = "tweedie"
    settings = MappingProxyType({"power": "tweedie_power"})
