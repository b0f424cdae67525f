"""The interface of a task.

A model gives *scores*, such as logits, which the task's link turns into *predictions*, such as probabilities. Scores,
predictions and labels are arrays of shape (rows, outputs). Several classes or quantiles have an output each.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from tnt.tasks import calibration
from tnt.tasks.means import Means

if TYPE_CHECKING:
    from torch import Tensor

Label = bool | int | float | str


class Task(ABC):
    name: str
    link: str  # Saved models and exports know the link by this name.
    score_unit: str  # What explanations call a score.

    # A task without classes has numbers for labels, and trains on them after standardising.
    has_classes = False
    has_positive_class = False  # Its one output is the logit of the second of two classes.
    has_output_per_class = False
    has_queries = False  # Only the order of the scores within a query matters.
    # Whether a prediction is a mean label. If so, a forest's leaves hold predictions, which may be mixed with labels.
    predicts_mean = True
    promises_coverage = False  # Whether each output should lie above a known share of the labels.
    needs_column_trees = False  # Only pipelines that end in trees with gates on one column can take it.
    takes_exposure = False
    absorbs_offsets = False  # Whether `without_offsets` applies.
    # The setting that each of its parameters comes from. A task with parameters is a frozen dataclass of them.
    settings: Mapping[str, str] = MappingProxyType({})

    # Boosting scales its regularisation by a typical row's Hessian, and bounds its steps where Hessians can vanish.
    typical_hessian = 1.0
    largest_hessian = 1.0
    largest_step = np.inf
    scales_steps = False  # Whether `step_sizes` applies.

    report_metrics: Mapping[str, str]  # The keys that the report shows, with their headings. The first leads.
    gate_metric: str  # gate.no_worse_than compares this one.
    gate_is_error: bool  # Whether lower is better for it.
    score_bins = 4096  # Metrics of rank are worked out from a histogram of scores with this many bins.

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{self.name} task{''.join(f', {name}={value}' for name, value in self.parameters.items())}>"

    # The copies that Spark's workers unpickle are all the same task.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(vars(self))

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        return type(self)(**{**self.parameters, **values})

    @property
    def requires(self) -> tuple[str, ...]:
        """Its entries in a saved model's list of what a reader must understand, beyond the task's own name."""
        return ()

    @abstractmethod
    def check_labels(self, label: str, classes: Sequence[Label], are_numbers: bool) -> None:
        """Raise an InputError for labels that do not suit. `classes` may be cut short once there are hundreds."""

    def check_values(self, label: str, values: np.ndarray) -> None:  # noqa: B027 - most tasks take any number
        """Raise an InputError if a batch of encoded labels (rows,) has one out of range. NaN stands for none."""

    def output_names(self, classes: Sequence[Label]) -> Sequence[Label]:
        """What each output stands for, where there are several. It is empty where there is one."""
        return classes if self.has_output_per_class else ()

    def explained_outputs(self, scores: np.ndarray) -> np.ndarray:
        """The output (rows,) that each row's reasons and paths are about."""
        return np.asarray(scores.argmax(axis=1))

    def label_units(self, mean: float, deviation: float, sample: np.ndarray) -> tuple[float, float]:
        """Training works on (label - center) / scale. Gives those two, from the labels' moments or a sample (rows,)."""
        return (0.0, 1.0) if self.has_classes else (mean, deviation)

    def score_units(self, center: float, scale: float) -> tuple[float, float]:
        """The same for the scores, from the labels' centre and scale."""
        return center, scale

    def averaged(self, labels: np.ndarray) -> np.ndarray:
        """What a category's encoding, or an item's amount, is a mean of. The labels are in training's units."""
        return labels

    def without_offsets(
        self, labels: np.ndarray, weights: np.ndarray, offsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Labels and weights (rows,) under which scores have the loss that they would have with the offsets added."""
        return labels - offsets, weights

    def training_labels(
        self, labels: np.ndarray, weights: np.ndarray, queries: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For a task that `has_queries`: the labels and weights (rows,) that training follows."""
        raise NotImplementedError

    def best_constant(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The score (outputs,) of a model that knows nothing."""
        return np.asarray(self.scores(np.average(labels, axis=0, weights=weights)[None])[0])

    def conformal_shifts(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For a task that `promises_coverage`: what to add to each output, so that it has that on rows like these."""
        return np.zeros(scores.shape[1])

    def calibration(
        self, scores: np.ndarray, offsets: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The levels (outputs,) and the scale at which `levels + scale * scores + offsets` has the least loss."""
        return calibration.by_newton(self, scores, offsets, labels, weights)

    def ordered(self, scores: np.ndarray) -> np.ndarray:
        """Scores as users get them, for a task whose outputs must keep an order that training does not hold them to."""
        return scores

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

    def newton_terms(
        self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """What boosting sums: gradients and Hessians, times `weights` (rows, 1)."""
        predicted = self.predictions(scores)
        return weights * self.gradients(predicted, labels), self.hessians(predicted, weights)

    def step_sizes(self, scores: np.ndarray, labels: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        """For a task that `scales_steps`: what the Newton step of each group of rows is multiplied by.

        `groups` (rows,) numbers them from 0, and the result is (count, outputs).
        """
        raise NotImplementedError

    @abstractmethod
    def distillation_losses(self, scores: "Tensor", teacher_scores: "Tensor", temperature: float) -> "Tensor":
        """Each row's loss against its teacher's scores, as (rows,)."""

    @abstractmethod
    def distillation_curvature(self, alpha: float, temperature: float) -> float:
        """The largest second derivative of the student's loss, in which the teacher has the share `alpha`."""

    @abstractmethod
    def row_measures(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """More numbers for each row, (rows,) or (rows, count), whose means `metrics` needs beside that of the loss."""

    def measured(
        self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, queries: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The losses, measures and weights of what the metrics are means over: rows or, in ranking, queries."""
        return self.losses(scores, labels), self.row_measures(scores, labels), weights

    def ranked_scores(self, scores: np.ndarray) -> np.ndarray:
        """What orders the rows for each output."""
        return scores

    @abstractmethod
    def metrics(self, means: Means) -> dict[str, Any]:
        """The entries of metrics.json. One that the rows leave undefined may be NaN."""

    @abstractmethod
    def output_columns(self, scores: np.ndarray, classes: pa.Array) -> dict[str, Any]:
        """The columns that `tnt score` writes, by name."""
