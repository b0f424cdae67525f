"""What a trained model is made of. The report, the exports and the commands read a model through this."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tnt import settings
from tnt.data.datasets import Featurizer, numbered
from tnt.errors import InputError
from tnt.explain import drift
from tnt.explain.paths import Path
from tnt.explain.shapley import Explainer
from tnt.features.encoder import Encoder, Rows
from tnt.features.target import Target
from tnt.forest.forest import Forest
from tnt.model.predictor import Predictor
from tnt.model.preprocessor import Preprocessor
from tnt.model.soft_trees import SoftTrees
from tnt.pairs.terms import PairTerm
from tnt.tasks import Task


@dataclass(frozen=True)
class Parts:
    target: Target
    preprocessor: Preprocessor
    predictor: Predictor
    explainer: Explainer | None  # Only soft trees with gates on one column each have exact Shapley values.
    forest: Forest | None  # The first stage, for `tnt embed` and for a network that reads its leaves.
    summary: dict[str, Any]  # Of the training rows: importance, and the grids and shares for plots and drift.
    reasons: settings.Reasons

    @property
    def task(self) -> Task:
        return self.target.task

    @property
    def encoder(self) -> Encoder:
        return self.preprocessor.encoder

    @property
    def featurizer(self) -> Featurizer | None:
        return self.preprocessor.featurizer

    @property
    def is_labelled(self) -> bool:
        """False for a student that followed another model's scores without ever seeing a label."""
        return not self.summary.get("unlabelled")

    @property
    def mean_names(self) -> list[str]:
        """What each of a category's mean encodings is a mean of, in words."""
        return list(self.summary["means"])

    def exact_explainer(self) -> Explainer:
        if self.explainer is not None:
            return self.explainer
        has_maps = self.predictor.has_activation_maps
        fix = "Use activation_maps." if has_maps else "Set student.gates=column, with no student.layer."
        raise InputError(
            "Exact Shapley values, reasons, terms and exports need a pipeline that ends in a student with gates on "
            f"one column each, and this model is {self.predictor.describe()}. {fix}"
        )

    @property
    def trees(self) -> SoftTrees:
        """Raises an InputError for a model that is something else."""
        return self.exact_explainer().trees

    @property
    def pair_terms(self) -> list[PairTerm]:
        pairs = self.exact_explainer().pairs
        return pairs.each() if pairs else []

    def scores(self, rows: Rows, signal: np.ndarray | None = None) -> np.ndarray:
        """Logits or values (rows, outputs)."""
        return self.predictor.scores(self.encoder, rows, signal)

    def frame_scores(self, frame: Any) -> np.ndarray:
        return self.scores(*self.preprocessor.inputs(frame))

    def paths(self, row: Rows, signal: np.ndarray | None, count: int) -> list[Path]:
        """For the output with the highest score."""
        if not self.predictor.has_paths:
            has_maps = self.predictor.has_activation_maps
            fix = "Its report has activation maps." if has_maps else "See docs/models.md for one that has."
            raise InputError(
                f"This model is {self.predictor.describe()}, so it has no paths or exact Shapley values. {fix}"
            )
        return self.predictor.paths(self, row, signal, int(self.scores(row, signal).argmax()), count)

    def drift(self, batches: Iterable[Any]) -> dict[str, Any]:
        inputs = numbered(self.preprocessor.inputs, self.preprocessor.independent(batches))
        return drift.drift(self.encoder, self.summary, ((rows, self.scores(rows, signal)) for rows, signal in inputs))
