"""The trained model, as users hold it."""

import dataclasses
import importlib.util
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, overload

import numpy as np
import pandas as pd

from tnt import registry
from tnt.data import frames
from tnt.data.datasets import Dataset
from tnt.errors import InputError, shown
from tnt.explain import perturbation, summary
from tnt.explain.explainer import Explainer
from tnt.explain.paths import Path
from tnt.explain.results import Explanation, ShapeFunction
from tnt.features.encoder import Rows
from tnt.features.values import bind
from tnt.glassbox.edits import Editor
from tnt.glassbox.points import PointsTable, Scale
from tnt.model import calibration, effects, evaluation, monitoring, outputs, recommending, versions
from tnt.model.additive import Additive
from tnt.model.record import metrics_in
from tnt.model.saved import SavedModel
from tnt.runtime import storage
from tnt.tasks import Label
from tnt.terms.base import Term


class Model(SavedModel):
    """A pipeline's last stage, with all it needs to score and explain raw rows. Get one from `tnt.train` or `tnt.load`.

    A `frame` is a pandas, Polars or Arrow table, one row as a dict, or a list of such rows. Columns are bound by name,
    and others are ignored. With `sequences.per=entity` each entity has one result, in the order of their latest rows.
    Nothing changes a model, so threads can share one. `parts` is for code that extends TNT, and may change.
    """

    def __repr__(self) -> str:
        about = f"predicts {self.parts.target.name!r} from {len(self.columns)} columns"
        return f"<tnt.Model: {self.task}, {about}, {self.parts.predictor.describe()}>"

    def _repr_html_(self) -> str | None:
        """A summary with plots, for a notebook. Without the `train` extra there is none, and the text is shown."""
        if not all(map(importlib.util.find_spec, ("jinja2", "matplotlib"))):
            return None
        return str(registry.load(registry.RENDER_SUMMARY)(self))

    @property
    def task(self) -> str:
        return self.parts.task.name

    @property
    def classes(self) -> list[Label]:
        """In the order of the probabilities; for a binary task, negative then positive."""
        return list(self.parts.target.classes)

    @property
    def columns(self) -> list[str]:
        """The raw input columns."""
        return list(self.parts.preprocessor.names)

    @property
    def metrics(self) -> dict[str, Any]:
        """Its own metrics, such as `["auc"]`, on the rows that `["split"]` names: test rows, or else validation rows.

        `["test"]` and `["validation"]` have every stage's, as in metrics.json. It is empty if none were saved.
        """
        return metrics_in(self.measurements)

    def _labelled(self, frame: Any) -> tuple[Rows, evaluation.Truth]:
        truth = evaluation.truth_of(self.parts, self.measurements.get("columns", {}), frame)
        return self.parts.preprocessor.rows(frame).take(truth.known), truth

    @overload
    def evaluate(self, frame: Any, by: None = None) -> dict[str, Any]: ...

    @overload
    def evaluate(self, frame: Any, by: str) -> pd.DataFrame: ...

    def evaluate(self, frame: Any, by: str | None = None) -> dict[str, Any] | pd.DataFrame:
        """Its metrics, such as `["auc"]`, or with `by` a frame that has them for each value of that column.

        Rows without a label are left out, and counted as `unlabelled`. Training's weights count if the frame has them.
        """
        if by is not None:
            watch = monitoring.Watch.of(self, frames.column_names(frame), by, measures=True)
            return monitoring.in_memory(watch, self.parts, frame)
        truth = evaluation.truth_of(self.parts, self.measurements.get("columns", {}), frame)
        scores = self.parts.frame_scores(frame)
        metrics = evaluation.measure(self.parts, scores[truth.known], truth)[0]
        return metrics | {"unlabelled": len(scores) - len(truth.known)}

    def drift(self, frame: Any, by: str | None = None) -> pd.DataFrame:
        """The PSI of the score and of each column against training: one row, or one for each value of `by`."""
        watch = monitoring.Watch.of(self, frames.column_names(frame), by, drifts=True)
        return monitoring.in_memory(watch, self.parts, frame)

    def calibrate(self, frame: Any) -> "Model":
        """A new model whose score is a level plus a multiple of this one's, both fitted to these labelled rows.

        The rows measure the new model, and are the background of its explanations. Nothing is stored until it is saved.
        """
        rows, truth = self._labelled(frame)
        editor, done = calibration.calibrated(self.parts, rows, truth)
        return self._changed(editor, rows, truth, {"calibrations": [*self.calibrations, done]})

    def recommend(
        self, rows: Any, candidates: Any, k: int = 10, exclude: Any = None, reasons: int = 0, prefix: str = ""
    ) -> pd.DataFrame:
        """Each row's best `k` candidates: the columns of both, `rank` from 1, and the columns of `score`.

        Each column that the model reads is in one of the two frames. `exclude` has pairs to leave out, which are
        matched by all of its columns that are in `rows` or in `candidates`. Of equal candidates the earlier one wins.
        """
        return recommending.in_memory(self.parts, rows, candidates, k, exclude, reasons, prefix)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Make it the current model of a run's folder, for `tnt.load`. Versions that are there already are kept."""
        versions.save(self, storage.absolute(folder))

    def predict(self, frame: Any) -> np.ndarray:
        """P(positive) as (n,), class probabilities as (n, classes), several quantiles as (n, levels), or values."""
        return self.parts.target.squeezed(self.parts.predictions(self.parts.frame_scores(frame)))

    def predict_proba(self, frame: Any) -> np.ndarray:
        """The probability of each of `classes`, as (n, classes). As in scikit-learn, two classes get two columns."""
        if not self.classes:
            raise InputError(f"A {self.task} model has no classes, and so no probabilities. Use predict.")
        predicted = self.predict(frame)
        return predicted if predicted.ndim == 2 else np.column_stack([1 - predicted, predicted])

    def score(self, frame: Any, reasons: int = 0, prefix: str = "") -> pd.DataFrame:
        """The columns that `tnt score` writes: `prediction`, `probability` and `reason_1` onwards, after `prefix`."""
        if quick := self.parts.preprocessor.one_row(frame):
            columns = {prefix + name: each for name, each in outputs.scored_row(self.parts, *quick, reasons).items()}
            return pd.DataFrame(columns, pd.RangeIndex(1), copy=False)
        dataset = self.parts.preprocessor.dataset(frame)
        scored = outputs.prefixed(outputs.scored(self.parts, dataset, reasons), prefix)
        return self._indexed(scored.to_pandas(), frame, dataset)

    def _indexed(self, result: pd.DataFrame, frame: Any, dataset: Dataset) -> pd.DataFrame:
        """With the frame's index or, if each entity has one result, with the entities."""
        featurizer = self.parts.featurizer
        if featurizer and featurizer.merges_rows:
            entities = frames.to_table(frame, featurizer.key_columns).take(dataset.sources).to_pandas()
            return result.set_axis(pd.Index(entities.iloc[:, 0]))
        return result.set_axis(frame.index) if isinstance(frame, pd.DataFrame) else result

    def explain(self, frame: Any, background: Any = None) -> Explanation:
        """Exact Shapley values by raw column. `e.base + e.contributions.sum(axis=1)` is the score before its link:
        the logit, the logarithm of a count or an amount, or the value.

        They say how each row differs from a sample that training saved or, if given, from the rows of `background`.
        """
        explainer, names = self.parts.exact_explainer(), self.parts.encoder.names
        if background is not None:
            rows = self.parts.preprocessor.rows(background)
            if not (size := rows.numbers.shape[1]):
                raise InputError("The background has no rows. Pass some, or leave it out.")
            explainer = Explainer.against(explainer.bias, explainer.terms, explainer.encoder, rows, np.ones(size))
        dataset = self.parts.preprocessor.dataset(frame)
        values = explainer.shapley(self.parts.preprocessor.table_rows(dataset.table))
        data = self._indexed(dataset.table.to_pandas(), frame, dataset)
        if not (outputs := self.parts.target.output_names):
            return Explanation(float(explainer.base[0]), pd.DataFrame(values[..., 0], data.index, names), data)
        pairs = pd.MultiIndex.from_product([outputs, names], names=["class" if self.classes else "quantile", "column"])
        by_class = values.transpose(0, 2, 1).reshape(len(values), len(pairs))
        return Explanation(pd.Series(explainer.base, outputs), pd.DataFrame(by_class, data.index, pairs), data)

    def paths(self, row: Any, trees: int = 3) -> list[Path]:
        """The conditions that one row meets in each of the trees that moved its (likeliest class's) score most."""
        rows, signal = self.parts.preprocessor.inputs(row)
        if rows.numbers.shape[1] != 1:
            raise InputError(f"Paths are drawn for one row at a time, and this frame has {rows.numbers.shape[1]}.")
        return self.parts.paths(rows, signal, trees)

    def hierarchy(self) -> tuple[Any, Any]:
        """An NBDT's classes as nested pairs, such as `(("cat", "dog"), "ship")`."""
        merges = self.parts.predictor.class_merges
        if merges is None:
            raise InputError("Only a model whose pipeline ends in nbdt has a hierarchy of classes.")
        nodes: list[Any] = self.classes
        for left, right in merges:
            nodes.append((nodes[left], nodes[right]))
        return nodes[-1]

    def activation_maps(self, frame: Any, teacher: bool = False) -> np.ndarray:
        """(n, height, width): where each image raised the logit or value (of the likeliest class, if there are more
        than two). A map's mean is that score less a typical image's. `teacher` asks for the student's teacher's."""
        if not self.parts.predictor.has_activation_maps:
            raise InputError("Only a model of images that ends in a network, or reads one, has activation maps.")
        return self.parts.predictor.activation_maps(self.parts, frames.to_table(frame, self.columns), teacher)

    def _require_columns(self, what: str) -> None:
        if self.parts.predictor.reads_signal:
            raise InputError(
                f"This model reads whole sequences or images, so it has no {what} by column. "
                "For sequences, end the pipeline in -dgbdt; for images, use activation_maps."
            )

    def importance(self) -> pd.Series:
        """Each column's mean absolute Shapley value over the background, largest first. For a model without those, how
        far its score moves on average when that column is shuffled."""
        self._require_columns("importance")
        by_column = pd.Series(self.parts.summary["importance"], self.parts.encoder.names)
        return by_column.sort_values(ascending=False, kind="stable")

    def dependence(
        self, *columns: str, grid: Mapping[str, Sequence[Any]] | None = None, background: Any = None
    ) -> pd.DataFrame:
        """Partial dependence on one or two columns: the background's mean logit or value with them held at each
        point of a grid. The index is the grid, which by default follows the training rows. Only a model with exact
        Shapley values knows its training background; any other needs a frame of rows."""
        self._require_columns("dependence")
        if len(set(columns)) != len(columns) or len(columns) not in (1, 2):
            raise InputError(f"Dependence takes one column or two different ones, not {shown(columns)}.")
        parts = self.parts
        # A frame's columns may be numbered, and the model knows every name as text.
        names = [bind(str(name), parts.encoder.names) for name in columns]
        grid = {str(name): values for name, values in (grid or {}).items()}
        if background is None and parts.explainer:
            return effects.on_grid(parts, names, grid, parts.explainer.dependence) + parts.explainer.base
        rows = None if background is None else parts.preprocessor.rows(background)
        if rows is None or not rows.numbers.shape[1]:
            raise InputError("This model's dependence is a mean over rows. Pass a few hundred as background=frame.")
        return effects.on_grid(parts, names, grid, partial(perturbation.dependence, parts.scores, parts.encoder, rows))

    def terms(self) -> list[ShapeFunction]:
        """A glass-box model in full: a constant, a curve for each column and a heat map for each pair that shares a
        tree. `sum(term(frame) for term in model.terms())` is the logit or value."""
        return effects.terms(self.parts)

    def points(
        self,
        base_score: float = Scale.base_score,
        base_odds: float = Scale.base_odds,
        points_to_double: float = Scale.points_to_double,
    ) -> PointsTable:
        """A binary glass box as bands and whole points. `.table()` lists them, and `.score(frame)` adds them up."""
        return self.parts.points(Scale(base_score, base_odds, points_to_double))

    def edit(
        self,
        frame: Any,
        *,
        drop: Sequence[str | Sequence[str]] = (),
        flatten: Mapping[str, tuple[Any, Any]] | None = None,
        monotone: Mapping[str, int] | None = None,
        add: Sequence[Term] = (),
    ) -> "Model":
        """A new glass box: `drop=["zip", ("age", "income")]`, `flatten={"age": (70, None)}`, `monotone={"debt": 1}`.

        The edits are made in that order. `frame` has labelled rows that training did not see. They measure the new
        model, and are the background of its explanations. Nothing is stored until it is saved.
        Last, `add` adds terms of your own kinds, for which the model need be no glass box. See docs/extending.md.
        """
        if not (drop or flatten or monotone or add):
            raise InputError("Say what to edit: a term to drop, a range to flatten or a curve to make monotone.")
        explainer = (
            self.parts.glass_box("can be edited") if drop or flatten or monotone else self.parts.exact_explainer()
        )
        rows, truth = self._labelled(frame)
        editor = Editor.of(explainer, rows, truth.weights)
        for term in [drop] if isinstance(drop, str) else drop:
            editor = editor.drop([term] if isinstance(term, str) else list(term))
        for name, (low, high) in (flatten or {}).items():
            editor = editor.flatten(name, low, high)
        for name, direction in (monotone or {}).items():
            editor = editor.make_monotone(name, direction, self.parts.summary)
        for added in add:
            editor = editor.add(added)
        return self._changed(editor, rows, truth, {"edits": [*self.edits, *editor.edits]})

    def _changed(self, editor: Editor, rows: Rows, truth: evaluation.Truth, changes: dict[str, Any]) -> "Model":
        """The editor's model, with what the summary says of scores and importance worked out again."""
        explainer = editor.explainer
        predictor = Additive(explainer.bias, explainer.terms)
        parts = dataclasses.replace(self.parts, predictor=predictor, explainer=explainer)
        about = parts.summary | changes | summary.of_background(explainer, editor.rows, editor.weights, "later")
        about |= summary.of_scores(summary.score_of(parts.task, parts.scores(editor.rows)))
        parts = dataclasses.replace(parts, summary=about)
        changed = Model(parts, self.measurements | evaluation.after_edit(self.parts, parts, rows, truth))
        changed.origin = self.origin
        return changed
