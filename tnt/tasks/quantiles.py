"""Predicting several quantiles of a number at once.

Training takes the pinball loss of damped labels and scores. Any rising function of both leaves the best quantile where
it is, so the model stays a sum in the label's own units. But a wild label, or a group of far larger ones, no longer
drowns out the errors on all other rows. The metrics report the plain pinball loss.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tnt.tasks import calibration
from tnt.tasks.base import Label
from tnt.tasks.means import Means
from tnt.tasks.regression import Regression

if TYPE_CHECKING:
    from torch import Tensor

_UNDAMPED = 3.0  # In training's units, labels up to about this size stay as they are. Larger ones grow by a logarithm.
_DENSEST_SHARE, _FEWEST_DENSEST = 0.05, 30


def _damped(values: "Tensor") -> "Tensor":
    return _UNDAMPED * (values / _UNDAMPED).asinh()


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
    promises_coverage = True
    needs_column_trees = True
    scales_steps = True
    settings = MappingProxyType({"levels": "quantiles"})
    gate_metric = "pinball"

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", tuple(self.levels))  # JSON gives them back as a list.

    @property
    def report_metrics(self) -> dict[str, str]:  # type: ignore[override]
        band = {"band_coverage": f"Share from {self.levels[0]} to {self.levels[-1]}"} if len(self.levels) > 1 else {}
        shares = {f"coverage_{level}": f"Share up to {level}" for level in self.levels}
        return {"pinball": "Pinball loss"} | band | shares

    def output_names(self, classes: Sequence[Label]) -> Sequence[Label]:
        return self.levels if len(self.levels) > 1 else ()

    def explained_outputs(self, scores: np.ndarray) -> np.ndarray:
        """The level nearest to the median."""
        return np.full(len(scores), np.abs(np.subtract(self.levels, 0.5)).argmin())

    def label_units(self, mean: float, deviation: float, sample: np.ndarray) -> tuple[float, float]:
        """Those of the normal curve that is as dense as the different labels are where they lie closest together."""
        values = np.unique(sample)
        span = max(int(_DENSEST_SHARE * len(values)), _FEWEST_DENSEST)
        if len(values) <= 2 * span:  # So few different labels have no density, but their median distance will do.
            center = float(np.median(sample))
            return center, float(np.median(np.abs(values - center))) or deviation
        first = int((values[span:] - values[:-span]).argmin())
        width = float(values[first + span] - values[first])
        return float(values[first + span // 2]), min(width * len(values) / span / np.sqrt(2 * np.pi), deviation)

    def averaged(self, labels: np.ndarray) -> np.ndarray:
        return _UNDAMPED * np.arcsinh(labels / _UNDAMPED)

    def label_matrix(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return np.repeat(labels[:, None], outputs, axis=1)

    def best_constant(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """It stays among the densest labels. Trees that had to bring small rows down from a far larger start would
        leave them with errors of that size."""
        found = [weighted_quantile(labels[:, k], weights, level) for k, level in enumerate(self.levels)]
        return np.clip(found, -_UNDAMPED, _UNDAMPED)

    def conformal_shifts(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Split conformal prediction, one level at a time. Of n errors, an upper level takes that of the rank
        ceil(level * (n + 1)), and a lower one its mirror image. A level that is too far out for so few rows stays."""
        rows, shifts = weights.sum() ** 2 / (weights @ weights), []
        for level, errors in zip(self.levels, (labels - scores).T, strict=True):
            sign, share = (1, level) if level >= 0.5 else (-1, 1 - level)
            share = share * (rows + 1) / rows - 1e-12
            shifts.append(sign * weighted_quantile(sign * errors, weights, share) if share <= 1 else 0.0)
        return np.array(shifts)

    def calibration(
        self, scores: np.ndarray, offsets: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The loss has no curvature for Newton's method, but at any scale the best levels are quantiles of errors."""
        mean = np.average(scores, axis=0, weights=weights)

        def levels(scale: float) -> np.ndarray:
            kept = (1 - scale) * mean
            return np.asarray(kept + self.conformal_shifts(kept + scale * scores + offsets, labels, weights))

        scale = calibration.least(lambda at: weights @ self._pinball(levels(at) + at * scores + offsets, labels))
        return levels(scale), scale

    def ordered(self, scores: np.ndarray) -> np.ndarray:
        return np.sort(scores, axis=1)

    def losses(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self._pinball(self.averaged(scores), self.averaged(labels))

    def _pinball(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.asarray((self.gradients(scores, labels) * (scores - labels)).mean(axis=1))

    def measured(
        self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, queries: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._pinball(scores, labels), self.row_measures(scores, labels), weights

    def torch_losses(self, scores: "Tensor", labels: "Tensor") -> "Tensor":
        # One level at a time, since a tensor of the levels would have to be sent to the device at every step.
        errors = (_damped(scores) - _damped(labels)).unbind(dim=1)
        losses = [error.relu() - level * error for error, level in zip(errors, self.levels, strict=True)]
        return sum(losses[1:], losses[0]) / len(losses)

    def gradients(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.asarray((predictions > labels) - np.array(self.levels, predictions.dtype))

    def newton_terms(
        self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The loss has no curvature, so every row counts alike, whatever the size of its labels."""
        spread = np.sqrt(np.multiply(self.levels, np.subtract(1, self.levels))).astype(scores.dtype)
        return weights * self.gradients(scores, labels) / spread, np.broadcast_to(weights, scores.shape)

    def step_sizes(self, scores: np.ndarray, labels: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        """What stands in for the curvature is the labels' density near the score, which is high where errors are small.

        It comes from a harmonic mean of a group's errors, so one with rows of several sizes steps as the smallest can
        bear. A share of that mean is added to each error, or one error near zero would stop the group.
        """
        rows, sizes = np.maximum(np.bincount(groups, minlength=count), 1), []
        for errors in np.abs(scores - labels).T.astype(float) + 1e-3:
            usual = np.exp(np.bincount(groups, np.log(errors), count) / rows)
            for _ in range(3):
                usual = rows / np.maximum(np.bincount(groups, 1 / (errors + 0.25 * usual[groups]), count), 1e-30)
                usual = np.where(usual < 1e29, usual, 0)
            sizes.append(2 * usual)
        return np.array(sizes).T

    def distillation_losses(self, scores: "Tensor", teacher_scores: "Tensor", temperature: float) -> "Tensor":
        """About what the pinball loss would rise by, if the teacher were right."""
        return 0.1 * ((_damped(scores) - _damped(teacher_scores)).square() + 0.04).sqrt().mean(dim=1)

    def row_measures(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Whether each quantile covers the label, and then whether the band from the lowest to the highest does."""
        return np.column_stack([labels <= scores, (scores[:, 0] <= labels[:, 0]) & (labels[:, 0] <= scores[:, -1])])

    def metrics(self, means: Means) -> dict[str, Any]:
        pinball = {"pinball": means.scale * means.loss, "pinball_interval": means.scale * np.array(means.loss_interval)}
        shares, band = means.measures[:-1], {"band_coverage": means.measures[-1]} if len(self.levels) > 1 else {}
        coverage = {f"coverage_{level}": share for level, share in zip(self.levels, shares, strict=True)}
        return pinball | band | coverage | {"calibration_error": np.abs(shares - self.levels).max()}

    def output_columns(self, scores: np.ndarray, classes: pa.Array) -> dict[str, Any]:
        return {f"quantile_{level}": values for level, values in zip(self.levels, self.ordered(scores).T, strict=True)}
