"""The trained model, as users hold it."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tnt import links, settings, shards
from tnt.errors import InputError, shown
from tnt.explain import drift, paths, reasons, summary
from tnt.explain.results import Explanation, Term
from tnt.explain.shapley import Explainer
from tnt.features.encoder import Rows
from tnt.features.target import Label, Target, Task
from tnt.features.values import bind
from tnt.model.reading import Reader
from tnt.sources import frames
from tnt.trees import soft
from tnt.trees.forest import Forest


class Model:
    """The student, with all it needs to score and explain raw rows. Get one from `tnt.train` or `tnt.load`.

    A `frame` is a pandas, Polars or Arrow table, or one row as a dict. Columns are bound by name, and others are
    ignored. Nothing changes a model, so threads can share one.
    """

    def __init__(
        self,
        target: Target,
        explainer: Explainer,
        forest: Forest,
        summary: dict[str, Any],
        reasons: settings.Reasons,
        missing: tuple[str, ...],
    ) -> None:
        self._target, self._explainer, self._forest = target, explainer, forest
        self._summary, self._reasons = summary, reasons
        self._encoder, self._trees = explainer.encoder, explainer.trees
        self._reader = Reader(explainer.encoder, missing)

    def __repr__(self) -> str:
        size = f"{len(self._trees.leaves)} trees of depth {self._trees.depth}"
        return f"<tnt.Model: {self.task}, predicts {self._target.name!r} from {len(self.columns)} columns, {size}>"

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

    def _squeezed(self, values: np.ndarray) -> np.ndarray:
        return values if self.task == "multiclass" else values[..., 0]

    def predict(self, frame: Any) -> np.ndarray:
        """P(positive) as (n,), class probabilities as (n, classes), or values as (n,)."""
        scores = soft.scores(self._trees, self._encoder, self._reader.rows(frame))
        return self._squeezed(links.predictions(self.task, scores))

    def score(self, frame: Any, reasons: int = 0) -> pd.DataFrame:
        """The columns that `tnt score` writes: `prediction`, `probability`, and `reason_1` onwards."""
        return _indexed_like(self._scored(frame, reasons, self._reasons).to_pandas(), frame)

    def _scored(self, frame: Any, count: int, config: settings.Reasons) -> pa.Table:
        table = self._reader.table(frame)
        rows = self._reader.table_rows(table)
        predicted = links.predictions(self.task, soft.scores(self._trees, self._encoder, rows))
        best = predicted.argmax(axis=1)
        out: dict[str, Any] = {"prediction": predicted[:, 0]}
        if self.classes:
            chosen = best if self.task == "multiclass" else (predicted[:, 0] > 0.5).astype(np.int64)
            out = {"prediction": pa.array(self.classes).take(chosen), "probability": predicted.max(axis=1)}
        if self.task == "multiclass":
            out |= {f"probability_{label}": predicted[:, k] for k, label in enumerate(self.classes)}
        if count:
            contributions = self._explainer.shapley(rows)[np.arange(len(best)), :, best]
            out |= reasons.reasons(self._encoder, config, table, rows, contributions, count)
        return pa.table(out)

    def explain(self, frame: Any) -> Explanation:
        """Exact Shapley values by raw column. `e.base + e.contributions.sum(axis=1)` is the logit or value."""
        table = self._reader.table(frame)
        values, base = self._explainer.shapley(self._reader.table_rows(table)), self._explainer.base
        data = _indexed_like(table.to_pandas(), frame)
        if self.task != "multiclass":
            return Explanation(float(base[0]), pd.DataFrame(values[..., 0], data.index, self.columns), data)
        names = pd.MultiIndex.from_product([self.classes, self.columns], names=["class", "column"])
        by_class = values.transpose(0, 2, 1).reshape(len(values), len(names))
        return Explanation(pd.Series(base, self.classes), pd.DataFrame(by_class, data.index, names), data)

    def paths(self, row: Any, trees: int = 3) -> list[paths.Path]:
        """One row's most probable path through each of the trees that moved its (likeliest class's) score most."""
        rows = self._reader.rows(row)
        if rows.numbers.shape[1] != 1:
            raise InputError(f"Paths are drawn for one row at a time, and this frame has {rows.numbers.shape[1]}.")
        output = int(soft.scores(self._trees, self._encoder, rows).argmax())
        return paths.strongest_paths(self._explainer, self._summary["means"], rows, output, trees)

    def importance(self) -> pd.Series:
        """Each column's mean absolute Shapley value over training rows, largest first."""
        return pd.Series(self._summary["importance"], self.columns).sort_values(ascending=False, kind="stable")

    def dependence(self, *columns: str, grid: Mapping[str, Sequence[Any]] | None = None) -> pd.DataFrame:
        """Partial dependence on one or two columns: the background's mean logit or value with them held at each
        point of a grid. The index is the grid, which by default follows the training rows."""
        if len(set(columns)) != len(columns) or len(columns) not in (1, 2):
            raise InputError(f"Dependence takes one column or two different ones, not {shown(columns)}.")
        names = [bind(name, self.columns) for name in columns]
        return self._on_grid(names, grid or {}, self._explainer.dependence) + self._explainer.base

    def _on_grid(self, names: list[str], given: Mapping[str, Sequence[Any]], function: Any) -> pd.DataFrame:
        chosen, axes = [self.columns.index(name) for name in names], []
        for name, i in zip(names, chosen, strict=True):
            values = summary.grid(self._encoder, i, self._summary["columns"][i])
            default = pd.to_datetime(values, unit="s") if self._encoder.columns[i].kind == "date" else values
            axes.append(pd.Index(given.get(name, default), name=name))
        index = pd.MultiIndex.from_product(axes) if len(axes) == 2 else axes[0]
        rows = self._rows_of(index.to_frame(), names)
        return pd.DataFrame(function(chosen, rows), index, self.classes if self.task == "multiclass" else ["score"])

    def _rows_of(self, frame: Any, names: list[str]) -> Rows:
        """Rows of which only some columns matter, and only those need be there."""
        table = frames.to_table(frame, names or frames.column_names(frame)[:1])
        return self._reader.rows(
            {name: table[name] if name in names else pa.nulls(len(table)) for name in self.columns}
        )

    def terms(self) -> list[Term]:
        """A glass-box model in full: a constant, a curve for each column and a heat map for each pair that shares a
        tree. `sum(term(frame) for term in model.terms())` is the logit or value."""
        used = {tuple(np.unique(columns).tolist()) for columns in self._explainer.gate_columns}
        if max(map(len, used)) > 2:
            raise InputError(
                "Only a glass-box model has terms. Train it with student.max_features_per_tree set to 1 or 2."
            )
        singles = sorted({*itertools.chain(*used), *self._encoder.categories})

        def evaluate(columns: list[int], frame: Any) -> np.ndarray:
            return self._squeezed(
                self._explainer.term(columns, self._rows_of(frame, [self.columns[i] for i in columns]))
            )

        def table(names: list[str]) -> pd.DataFrame:
            constant = pd.DataFrame(
                [self._explainer.base], columns=self.classes if self.task == "multiclass" else ["score"]
            )
            return self._on_grid(names, {}, self._explainer.term) if names else constant

        chosen = [[], *([i] for i in singles), *sorted(list(pair) for pair in used if len(pair) == 2)]
        named = [(columns, [self.columns[i] for i in columns]) for columns in chosen]
        return [Term(tuple(names), partial(evaluate, columns), partial(table, names)) for columns, names in named]

    def _drift(self, batches: Iterable[Any]) -> dict[str, Any]:
        return drift.drift(self._explainer, self._summary, map(self._reader.rows, batches))

    def _embedded(self, frame: Any) -> pa.Table:
        leaves = self._forest.leaves(self._encoder.transform(self._reader.rows(frame)))
        columns = self._forest.embedding(leaves, np.ones(leaves.shape, bool))
        return pa.table({name: shards.to_arrow(values) for name, values in columns.items()})


def _indexed_like(result: pd.DataFrame, frame: Any) -> pd.DataFrame:
    return result.set_axis(frame.index) if isinstance(frame, pd.DataFrame) else result
