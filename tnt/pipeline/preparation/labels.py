"""The labels and weights as training sees them, and the units that it works in."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tnt.errors import InputError, shown
from tnt.features.target import Target
from tnt.runtime import shards
from tnt.runtime.run import Run
from tnt.runtime.shards import Arrays, Shard
from tnt.tasks.context import starting_scores

if TYPE_CHECKING:
    from tnt.pipeline.warm.earlier import Earlier

# Only this many classes, the most frequent ones, get a mean encoding.
MOST_MEANS = 8


def _unscaled(target: Target, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Weights (n,) and labels (n, outputs), with as much of the rows' context worked in as the task allows."""
    task, labels, weights = target.task, table["label"].to_numpy(), table["weight"].to_numpy()
    if "offset" in table.column_names and task.absorbs_offsets:
        labels, weights = task.without_offsets(labels, weights, table["offset"].to_numpy())
    if task.has_queries:
        labels, weights = task.training_labels(labels, weights, table["query"].to_numpy())
    return weights, target.matrix(labels)


@dataclass(frozen=True)
class Labels:
    """Training works on weights that average 1 and, for numbers, on (label - center) / scale."""

    target: Target
    columns: tuple[str, ...]  # Those of a shard that `of` reads.
    weighted: bool
    mean_weight: float
    center: float
    scale: float
    mean: np.ndarray  # (outputs,) of the scaled labels
    variance: float  # of the scaled labels
    least: float  # The least label, in the user's units.
    prior: np.ndarray  # (outputs,) The score of a model that knows nothing.
    context: tuple[str, ...]  # The columns of the encoded shards that a loss needs beside labels and weights.
    encoded: tuple[int, ...] = ()  # The outputs that categories have a mean of.

    def of(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """A shard's weights (n,) and labels (n, outputs)."""
        weights, labels = _unscaled(self.target, table)
        return weights / self.mean_weight, (labels - self.center) / self.scale

    def observed(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """The same as the user gave them, and only scaled. Metrics compare them with scores plus offsets."""
        labels = (table["label"].to_numpy() - self.center) / self.scale
        return table["weight"].to_numpy() / self.mean_weight, self.target.matrix(labels)

    def context_of(self, table: pa.Table) -> Arrays:
        found = {"query": table["query"].to_numpy()} if "query" in self.context else {}
        if "offset" in table.column_names and not self.target.task.absorbs_offsets:
            found["offset"] = table["offset"].to_numpy()[:, None].astype(np.float32)
        return found

    @property
    def score_units(self) -> tuple[float, float]:
        return self.target.task.score_units(self.center, self.scale)

    def standard(self, scores: np.ndarray) -> np.ndarray:
        """From the user's units to training's."""
        center, scale = self.score_units
        return (scores - center) / scale

    @property
    def regularisation_unit(self) -> float:
        """What one row counts for. Rare counts and skewed amounts are noisy beside their mean, and so need more."""
        return self.target.task.typical_hessian * float(np.clip(self.variance / 2, 1, 20))

    def leading_outputs(self, most: int) -> np.ndarray:
        """Those of the most frequent classes. All other tasks' outputs have the same labels, so one stands for them."""
        return np.sort(np.argsort(-self.mean, kind="stable")[: most if self.target.task.has_output_per_class else 1])


def fit_labels(run: Run, target: Target, train: list[Shard], folder: str, earlier: "Earlier | None" = None) -> Labels:
    """An update keeps the units and the mean encodings that its model has."""
    roles, task = run.settings.columns, target.task
    has_offsets = bool(roles.exposure or roles.offset)
    columns = ("label", "weight", *["offset"] * has_offsets, *["query"] * task.has_queries)

    def moments(shard: Shard) -> tuple[float, np.ndarray, np.ndarray, float]:
        table = shards.read_table(shard.path(folder), columns)
        weights, labels = _unscaled(target, table)
        mean = weights @ labels / (weights.sum() or 1)
        return weights.sum(), mean, weights @ (labels - mean) ** 2, table["label"].to_numpy().min()

    weights, means, scatters, least = map(np.array, zip(*run.engine.map(moments, train), strict=True))
    if not weights.sum() and task.has_queries:
        raise InputError(
            f"No query of {shown(roles.query)} has rows that differ in {shown(target.name)}, so there is no order to "
            "learn. Check columns.query."
        )
    if not weights.sum():
        raise InputError(f"Column {shown(roles.weight)} gives every training row a weight of zero.")
    mean = weights @ means / weights.sum()
    variance = (scatters.sum(axis=0) + weights @ (means - mean) ** 2).mean() / weights.sum()
    if not (variance > 0 or earlier):
        raise InputError(
            f"Label {shown(target.name)} has only one class in the training rows. Check weights and the split."
        )
    sample = shards.read_table(train[0].path(folder), columns)
    center, scale = task.label_units(float(mean[0]), math.sqrt(variance), _unscaled(target, sample)[1][:, 0])
    if earlier:
        center, scale = earlier.model.parts.summary.get("training", {}).get("units", (center, scale or 1.0))
    labels = Labels(
        target=target,
        columns=columns,
        weighted=roles.weight is not None,
        mean_weight=weights.sum() / sum(shard.rows for shard in train),
        center=center,
        scale=scale,
        mean=(mean - center) / scale,
        variance=variance / scale**2,
        least=float(least.min()),
        prior=task.scores((mean[None] - center) / scale)[0],
        context=(*["offset"] * (has_offsets and not task.absorbs_offsets), *["query"] * task.has_queries),
    )
    encoded = labels.leading_outputs(MOST_MEANS).tolist()
    if earlier and target.outputs > MOST_MEANS and task.has_classes:
        name, described = earlier.model.parts.target.name, earlier.model.parts.mean_names
        encoded = [k for k, each in enumerate(target.classes) if f"{name} '{each}' rate" in described]
    labels = replace(labels, encoded=tuple(encoded))
    if task.predicts_mean and not labels.context:
        return labels
    sample_weights, sample_labels = labels.of(sample)
    if task.scales_steps:  # Its units do not come from the variance, which one wild label can make anything.
        labels = replace(labels, variance=1.0)
    return replace(
        labels, prior=starting_scores(task, sample_labels, sample_weights + 1e-12, labels.context_of(sample))
    )
