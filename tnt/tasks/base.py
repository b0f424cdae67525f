"""The interface of a task.

A model gives *scores*, such as logits, which the task's link turns into *predictions*, such as probabilities. Scores,
predictions and labels are arrays of shape (rows, outputs). Only a multiclass task has more than one output.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

if TYPE_CHECKING:
    from torch import Tensor

    from tnt.tasks.metrics import Means

Label = bool | int | float | str


class Task(ABC):
    name: str
    link: str  # Saved models and exports know the link by this name.
    score_unit: str  # What explanations call a score.

    # A task without classes has numbers for labels, and trains on them after standardising.
    has_classes = False
    has_positive_class = False  # Its one output is the logit of the second of two classes.
    has_output_per_class = False

    # Boosting scales its regularisation by a typical row's Hessian, and bounds its steps where Hessians can vanish.
    typical_hessian = 1.0
    largest_hessian = 1.0
    largest_step = np.inf

    report_metrics: Mapping[str, str]  # The keys that the report shows, with their headings. The first leads.
    gate_metric: str  # gate.no_worse_than compares this one.
    gate_is_error: bool  # Whether lower is better for it.
    score_bins = 4096  # Metrics of rank are worked out from a histogram of scores with this many bins.

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{self.name} task>"

    # A task has no state, so the copies that Spark's workers unpickle are all the same task.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(self.name)

    @abstractmethod
    def check_labels(self, label: str, classes: Sequence[Label], are_numbers: bool) -> None:
        """Raise an InputError for labels that do not suit. `classes` may be cut short once there are hundreds."""

    def output_classes(self, classes: Sequence[Label]) -> Sequence[Label]:
        """The class that each output stands for."""
        return classes

    def label_matrix(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        """Class positions or values (rows,) as (rows, outputs)."""
        return labels[:, None]

    @abstractmethod
    def predictions(self, scores: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def scores(self, predictions: np.ndarray) -> np.ndarray:
        """The inverse of `predictions`. It stays finite at the ends of their range."""

    @abstractmethod
    def losses(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's loss, as (rows,)."""

    @abstractmethod
    def torch_losses(self, scores: "Tensor", labels: "Tensor") -> "Tensor":
        """The same as `losses`, for the networks."""

    def gradients(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The loss's slope in each score. It may differ from that by a constant factor that `hessians` shares."""
        return np.asarray(predictions - labels)

    @abstractmethod
    def hessians(self, predictions: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """The loss's curvature in each score, times `weights` (rows, 1)."""

    @abstractmethod
    def distillation_losses(self, scores: "Tensor", teacher_scores: "Tensor", temperature: float) -> "Tensor":
        """Each row's loss against its teacher's scores, as (rows,)."""

    @abstractmethod
    def distillation_curvature(self, alpha: float, temperature: float) -> float:
        """The largest second derivative of the student's loss, in which the teacher has the share `alpha`."""

    @abstractmethod
    def row_measures(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """One more number for each row (rows,), whose mean `metrics` needs beside that of the loss."""

    def ranked_scores(self, scores: np.ndarray) -> np.ndarray:
        """What orders the rows for each output."""
        return scores

    @abstractmethod
    def metrics(self, means: "Means") -> dict[str, Any]:
        """The entries of metrics.json. One that the rows leave undefined may be NaN."""

    @abstractmethod
    def output_columns(self, scores: np.ndarray, classes: pa.Array) -> dict[str, Any]:
        """The columns that `tnt score` writes, by name."""
