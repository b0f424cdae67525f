"""Predicting one of two classes or of many, by cross-entropy."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tnt.errors import InputError
from tnt.tasks.base import Label, Task
from tnt.tasks.cutoffs import Z_95
from tnt.tasks.means import Means

if TYPE_CHECKING:
    from torch import Tensor

MAX_CLASSES = 500
_LEAST_PROBABILITY = 1e-6
_CERTAIN_LOGIT = 80.0  # Its probability rounds to 1, and its odds do not overflow even in float32.


def sigmoid(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(np.minimum(logits, _CERTAIN_LOGIT))
    return np.asarray(odds / (1.0 + odds))


def logit(probabilities: np.ndarray) -> np.ndarray:
    clipped = np.clip(probabilities, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return np.asarray(np.log(clipped) - np.log1p(-clipped))


class _Classification(Task):
    score_unit = "log-odds"
    has_classes = True
    typical_hessian = 0.2
    largest_hessian = 0.25
    largest_step = 8.0  # A class that is almost absent from a leaf has almost no curvature, and a wild Newton step.
    gate_is_error = False

    def hessians(self, predictions: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
        return np.asarray(weights * predictions * (1 - predictions))

    def metrics(self, means: Means) -> dict[str, Any]:
        return {
            "logloss": means.loss,
            "logloss_interval": means.loss_interval,
            "accuracy": np.minimum(means.measure, 1),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Binary(_Classification):
    """`prediction` is positive above the threshold. Neither parameter has any bearing on training."""

    threshold: float = 0.5
    false_negative_cost: float = 1.0  # A false positive costs 1.

    name = "binary"
    link = "logistic"
    has_positive_class = True
    report_metrics = MappingProxyType(
        {"auc": "AUC", "logloss": "Log loss", "gini": "Gini", "ks": "KS", "pr_auc": "PR-AUC"}
    )
    gate_metric = "auc"
    score_bins = 65_536

    @property
    def requires(self) -> tuple[str, ...]:
        return () if self.threshold == 0.5 else ("threshold",)

    def is_positive(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(self.predictions(scores)[:, 0] > self.threshold)

    def check_labels(self, label: str, classes: Sequence[Label], are_numbers: bool) -> None:
        if len(classes) > 2:
            raise InputError(f"{label} has more than two values, so task cannot be {self}. Recode it, or unset task.")

    def output_classes(self, classes: Sequence[Label]) -> Sequence[Label]:
        return classes[1:]

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return sigmoid(scores)

    def scores(self, predictions: np.ndarray) -> np.ndarray:
        return logit(predictions)

    def losses(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        # This is np.logaddexp(0, scores), which takes several times as long, since it is not vectorised.
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        return np.asarray((softplus - labels * scores)[:, 0])

    def torch_losses(self, scores: "Tensor", labels: "Tensor") -> "Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(scores, labels, reduction="none")[:, 0]

    def distillation_losses(self, scores: "Tensor", teacher_scores: "Tensor", temperature: float) -> "Tensor":
        return self.torch_losses(scores / temperature, (teacher_scores / temperature).sigmoid())

    def distillation_curvature(self, alpha: float, temperature: float) -> float:
        return 0.25

    def row_measures(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Whether the row's class was predicted."""
        return np.asarray(self.is_positive(scores) == labels[:, 0])

    def metrics(self, means: Means) -> dict[str, Any]:
        return super().metrics(means) | {"positives": means.positives, **means.ranking(0)}

    def output_columns(self, scores: np.ndarray, classes: pa.Array) -> dict[str, Any]:
        probability = self.predictions(scores)[:, 0]
        return {"prediction": classes.take((probability > self.threshold).astype(np.int64)), "probability": probability}


class Multiclass(_Classification):
    name = "multiclass"
    link = "softmax"
    has_output_per_class = True
    report_metrics = MappingProxyType({"accuracy": "Accuracy", "logloss": "Log loss", "auc": "Mean AUC"})
    gate_metric = "accuracy"

    def check_labels(self, label: str, classes: Sequence[Label], are_numbers: bool) -> None:
        if len(classes) > MAX_CLASSES:
            raise InputError(f"{label} has more than {MAX_CLASSES} classes, which is the limit. Merge the rare ones.")

    def label_matrix(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return (labels[:, None] == np.arange(outputs)).astype(labels.dtype)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))

    def scores(self, predictions: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(np.clip(predictions, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)))

    def losses(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        shifted = scores - scores.max(axis=1, keepdims=True)
        return np.asarray(np.log(np.exp(shifted).sum(axis=1)) - (labels * shifted).sum(axis=1))

    def torch_losses(self, scores: "Tensor", labels: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(scores, labels, reduction="none")

    def distillation_losses(self, scores: "Tensor", teacher_scores: "Tensor", temperature: float) -> "Tensor":
        return self.torch_losses(scores / temperature, (teacher_scores / temperature).softmax(dim=1))

    def distillation_curvature(self, alpha: float, temperature: float) -> float:
        return 0.5

    def row_measures(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Whether the row's class was predicted."""
        return np.asarray(labels[np.arange(len(labels)), scores.argmax(axis=1)])

    def ranked_scores(self, scores: np.ndarray) -> np.ndarray:
        """Each class's log-odds against all the others."""
        return logit(self.predictions(scores))

    def metrics(self, means: Means) -> dict[str, Any]:
        by_class = [means.ranking(output)["auc"] for output in range(len(means.histogram))]
        defined = [auc for auc in by_class if np.isfinite(auc)]
        deviation = np.sqrt(means.measure * (1 - means.measure) / means.effective_rows)
        return super().metrics(means) | {
            "auc": np.mean(defined) if defined else np.nan,
            "accuracy_interval": np.clip(means.measure + np.array([-Z_95, Z_95]) * deviation, 0, 1),
        }

    def output_columns(self, scores: np.ndarray, classes: pa.Array) -> dict[str, Any]:
        probabilities = self.predictions(scores)
        return {
            "prediction": classes.take(probabilities.argmax(axis=1)),
            "probability": probabilities.max(axis=1),
            **{f"probability_{label}": probabilities[:, k] for k, label in enumerate(classes.to_pylist())},
        }
