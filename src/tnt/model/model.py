"""The trained model, as users hold it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tnt import links, settings
from tnt.explain.shapley import Explainer
from tnt.features.encoder import Encoder, Rows
from tnt.features.target import Label, Target, Task
from tnt.sources import frames
from tnt.trees import soft
from tnt.trees.forest import Forest


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """The student, with all it needs to score and explain raw rows. It is immutable, so threads can share it.

    A `frame` is a pandas, Polars or Arrow table, or one row as a dict. Columns are bound by name.
    """

    _target: Target
    _explainer: Explainer
    _forest: Forest
    _training_rows: dict[str, Any]  # summaries, never rows
    _reasons: settings.Reasons
    _missing: tuple[str, ...]

    @property
    def _encoder(self) -> Encoder:
        return self._explainer.encoder

    @property
    def task(self) -> Task:
        return self._target.task

    @property
    def classes(self) -> list[Label]:
        """In the order of the probabilities; for a binary task, negative then positive."""
        return list(self._target.classes)

    @property
    def columns(self) -> list[str]:
        """The raw input columns."""
        return list(self._encoder.names)

    def _read(self, frame: Any) -> Rows:
        return self._encoder.read(frames.to_table(frame, self._encoder.names))

    def predict(self, frame: Any) -> np.ndarray:
        """P(positive) as (n,), class probabilities as (n, classes), or values as (n,)."""
        predicted = links.predictions(self.task, soft.scores(self._explainer.trees, self._encoder, self._read(frame)))
        return predicted if self.task == "multiclass" else predicted[:, 0]
