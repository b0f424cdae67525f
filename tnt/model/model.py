"""The trained model, as users hold it."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tnt import settings
from tnt.data import frames
from tnt.data.datasets import Examples, Front, numbered
from tnt.errors import InputError, shown
from tnt.explain import drift, paths, perturbation, reasons, summary
from tnt.explain.paths import Path
from tnt.explain.results import Explanation, Term
from tnt.explain.shapley import Explainer
from tnt.features.encoder import Encoder, Rows
from tnt.features.target import Label, Target, Task
from tnt.features.values import bind
from tnt.forest.forest import Forest
from tnt.kernels.compiled import spans
from tnt.model import inferred_readings
from tnt.model.predictors import Predictor, Voting, describe
from tnt.model.preprocessor import Reader
from tnt.model.soft_trees import SoftTrees
from tnt.runtime import shards
from tnt.tasks import links
from tnt.zoo.neural_trees import hierarchy
from tnt.zoo.oblique.predictor import ObliqueTrees
from tnt.zoo.sequences.windows import Sequences

_SHAPLEY_VALUES_AT_ONCE = 2**21


class Model:
    """A pipeline's last stage, with all it needs to score and explain raw rows. Get one from `tnt.train` or `tnt.load`.

    A `frame` is a pandas, Polars or Arrow table, or one row as a dict. Columns are bound by name, and others are
    ignored. With `sequences.per=entity` there is one result for each entity, in the order of their latest rows.
    Nothing changes a model, so threads can share one.
    """

    def __init__(
        self,
        target: Target,
        encoder: Encoder,
        predictor: Predictor,
        exact: Explainer | None,
        forest: Forest | None,
        summary: dict[str, Any],
        reasons: settings.Reasons,
        missing: tuple[str, ...],
        front: Front | None = None,
    ) -> None:
        self._target, self._encoder, self._predictor, self._exact = target, encoder, predictor, exact
        self._forest, self._summary, self._reasons, self._front = forest, summary, reasons, front
        self._reader = Reader(encoder, missing, front)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the saved format, which every later release reads, and none of the classes behind it."""
        from tnt.model import store

        return store.from_files, (store.to_files(self), "a pickle")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Opens a pickle of the first release, which holds the model's fields."""
        encoder, summary = inferred_readings.upgraded(state["_encoder"], state["_summary"]), state["_summary"]
        parts = state["_predictor"], state["_exact"], state["_forest"]
        reading = state["_reader"].missing, inferred_readings.upgraded_front(state["_front"])
        Model.__init__(self, state["_target"], encoder, *parts, summary, state["_reasons"], *reading)

    def __repr__(self) -> str:
        about = f"predicts {self._target.name!r} from {len(self.columns)} columns, {describe(self._predictor)}"
        return f"<tnt.Model: {self.task}, {about}>"

    @property
    def _explainer(self) -> Explainer:
        if self._exact is None:
            fix = "Use activation_maps." if self._has_maps else "Set student.gates=column, with no student.layer."
            raise InputError(
                "Exact Shapley values, reasons, terms and exports need a pipeline that ends in a student with gates on "
                f"one column each, and this model is {describe(self._predictor)}. {fix}"
            )
        return self._exact

    @property
    def _trees(self) -> SoftTrees:
        return self._explainer.trees

    @property
    def _image_column(self) -> str | None:
        return None if self._front is None or isinstance(self._front, Sequences) else self._front.names[0]

    @property
    def _network(self) -> Any:
        """The predictor, if it needs torch."""
        return self._predictor if hasattr(self._predictor, "blueprint") else None

    @property
    def _merges(self) -> np.ndarray | None:
        return self._network.merges if self._network else None

    @property
    def _has_maps(self) -> bool:
        return bool(self._network and self._image_column)

    @property
    def _has_paths(self) -> bool:
        return isinstance(self._predictor, SoftTrees | ObliqueTrees | Voting) or self._merges is not None

    @property
    def _opaque(self) -> bool:
        """Whether it reads a sequence or an image itself, so that no column can be changed on its own."""
        return bool(getattr(self._predictor, "reads_signal", False))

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
        return list((self._front or self._encoder).names)

    def _squeezed(self, values: np.ndarray) -> np.ndarray:
        return values if self.task == "multiclass" else values[..., 0]

    def _row_scores(self, rows: Rows) -> np.ndarray:
        return self._predictor.scores(self._encoder, rows)

    def _raw_scores(self, frame: Any) -> np.ndarray:
        return self._predictor.scores(self._encoder, *self._reader.inputs(frame))

    def predict(self, frame: Any) -> np.ndarray:
        """P(positive) as (n,), class probabilities as (n, classes), or values as (n,)."""
        return self._squeezed(links.predictions(self.task, self._raw_scores(frame)))

    def score(self, frame: Any, reasons: int = 0) -> pd.DataFrame:
        """The columns that `tnt score` writes: `prediction`, `probability`, and `reason_1` onwards."""
        examples = self._reader.examples(frame)
        return self._indexed(self._scored(examples, reasons, self._reasons).to_pandas(), frame, examples)

    def _indexed(self, result: pd.DataFrame, frame: Any, examples: Examples) -> pd.DataFrame:
        if isinstance(self._front, Sequences) and self._front.per == "entity":
            entities = frames.to_table(frame, [self._front.entity]).take(examples.sources).to_pandas()
            return result.set_axis(pd.Index(entities[self._front.entity]))
        return result.set_axis(frame.index) if isinstance(frame, pd.DataFrame) else result

    def _scored(self, examples: Examples, count: int, config: settings.Reasons) -> pa.Table:
        table, rows = examples.table, self._reader.table_rows(examples.table)
        predicted = links.predictions(self.task, self._predictor.scores(self._encoder, rows, examples.signal))
        best = predicted.argmax(axis=1)
        out: dict[str, Any] = {"prediction": predicted[:, 0]}
        if self.classes:
            chosen = best if self.task == "multiclass" else (predicted[:, 0] > 0.5).astype(np.int64)
            out = {"prediction": self._target.class_values.take(chosen), "probability": predicted.max(axis=1)}
        if self.task == "multiclass":
            out |= {f"probability_{label}": predicted[:, k] for k, label in enumerate(self.classes)}
        if count:
            found = self._reason_columns(table, rows, best, count, config)
            out |= dict(zip(found.column_names, found.columns, strict=True))
        return pa.table(out)

    def _reason_columns(
        self, table: pa.Table, rows: Rows, outputs: np.ndarray, count: int, config: settings.Reasons
    ) -> pa.Table:
        """Shapley values take (rows, columns, outputs) numbers, so they are worked out for a few rows at a time."""
        step = _SHAPLEY_VALUES_AT_ONCE // (len(self._encoder.columns) * self._target.outputs) + 1
        parts = []
        for start, stop in spans(len(outputs), step) or [(0, 0)]:
            some = rows.take(slice(start, stop))
            contributions = self._explainer.shapley(some)[np.arange(stop - start), :, outputs[start:stop]]
            parts.append(
                pa.table(reasons.reasons(self._encoder, config, table[start:stop], some, contributions, count))
            )
        return pa.concat_tables(parts)

    def explain(self, frame: Any) -> Explanation:
        """Exact Shapley values by raw column. `e.base + e.contributions.sum(axis=1)` is the logit or value."""
        explainer, examples, names = self._explainer, self._reader.examples(frame), self._encoder.names
        values, base = explainer.shapley(self._reader.table_rows(examples.table)), explainer.base
        data = self._indexed(examples.table.to_pandas(), frame, examples)
        if self.task != "multiclass":
            return Explanation(float(base[0]), pd.DataFrame(values[..., 0], data.index, names), data)
        pairs = pd.MultiIndex.from_product([self.classes, names], names=["class", "column"])
        by_class = values.transpose(0, 2, 1).reshape(len(values), len(pairs))
        return Explanation(pd.Series(base, self.classes), pd.DataFrame(by_class, data.index, pairs), data)

    def paths(self, row: Any, trees: int = 3) -> list[Path]:
        """One row's most probable path through each of the trees that moved its (likeliest class's) score most."""
        rows, signal = self._reader.inputs(row)
        if rows.numbers.shape[1] != 1:
            raise InputError(f"Paths are drawn for one row at a time, and this frame has {rows.numbers.shape[1]}.")
        return self._paths(rows, signal, trees)

    def _paths(self, row: Rows, signal: np.ndarray | None, count: int) -> list[Path]:
        predictor = self._predictor
        if not self._has_paths:
            raise InputError(
                f"This model is {describe(predictor)}, so it has no paths or exact Shapley values. "
                + ("Its report has activation maps." if self._has_maps else "See docs/models.md for one that has.")
            )
        output = int(predictor.scores(self._encoder, row, signal).argmax())
        if self._merges is not None:
            rights = self._network.rights(self._encoder, row, signal)[0]
            return [paths.hierarchy_path(self._merges, rights, self.classes, output)]
        asked = self._summary["means"], row, output, count
        if isinstance(predictor, ObliqueTrees):
            return paths.oblique_paths(predictor, self._encoder, *asked)
        if isinstance(predictor, Voting):
            return paths.hard_paths(predictor.forest, self._encoder, *asked)
        return paths.strongest_paths(self._explainer, *asked)

    def hierarchy(self) -> tuple[Any, Any]:
        """An NBDT's classes as nested pairs, such as `(("cat", "dog"), "ship")`."""
        if self._merges is None:
            raise InputError("Only a model whose pipeline ends in nbdt has a hierarchy of classes.")
        return hierarchy.nested(self._merges, self.classes)

    def activation_maps(self, frame: Any, teacher: bool = False) -> np.ndarray:
        """(n, height, width): where each image raised the logit or value (of the likeliest class, if there are more
        than two). A map's mean is that score less a typical image's. `teacher` asks for the student's teacher's."""
        if not self._has_maps:
            raise InputError("Only a model of images that ends in a network, or reads one, has activation maps.")
        return np.asarray(self._network.activation_maps(self._front, frames.to_table(frame, self.columns), teacher))

    def _refuse_if_opaque(self, what: str) -> None:
        if self._opaque:
            raise InputError(
                f"This model reads whole sequences or images, so it has no {what} by column. "
                "For sequences, end the pipeline in -dgbdt; for images, use activation_maps."
            )

    def importance(self) -> pd.Series:
        """Each column's mean absolute Shapley value over training rows, largest first. For a model without those, how
        far its score moves on average when that column is shuffled."""
        self._refuse_if_opaque("importance")
        return pd.Series(self._summary["importance"], self._encoder.names).sort_values(ascending=False, kind="stable")

    def dependence(
        self, *columns: str, grid: Mapping[str, Sequence[Any]] | None = None, background: Any = None
    ) -> pd.DataFrame:
        """Partial dependence on one or two columns: the background's mean logit or value with them held at each
        point of a grid. The index is the grid, which by default follows the training rows. Only a model with exact
        Shapley values knows its training background; any other needs a frame of rows."""
        self._refuse_if_opaque("dependence")
        if len(set(columns)) != len(columns) or len(columns) not in (1, 2):
            raise InputError(f"Dependence takes one column or two different ones, not {shown(columns)}.")
        # A frame's columns may be numbered, and the model knows every name as text.
        names = [bind(str(name), self._encoder.names) for name in columns]
        grid = {str(name): values for name, values in (grid or {}).items()}
        if background is None and self._exact:
            return self._on_grid(names, grid, self._exact.dependence) + self._exact.base
        if background is None or not (rows := self._reader.rows(background)).numbers.shape[1]:
            raise InputError("This model's dependence is a mean over rows. Pass a few hundred as background=frame.")
        return self._on_grid(names, grid, partial(perturbation.dependence, self._row_scores, self._encoder, rows))

    def _on_grid(self, names: list[str], given: Mapping[str, Sequence[Any]], function: Any) -> pd.DataFrame:
        chosen, axes = [self._encoder.names.index(name) for name in names], []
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
        whole = {name: table[name] if name in names else pa.nulls(len(table)) for name in self._encoder.names}
        return self._reader.table_rows(self._reader.parsed(pa.table(whole), self._encoder.columns))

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
            names = [self._encoder.names[i] for i in columns]
            rows = self._reader.rows(frame) if self._front else self._rows_of(frame, names)
            return self._squeezed(self._explainer.term(columns, rows))

        def table(names: list[str]) -> pd.DataFrame:
            constant = pd.DataFrame(
                [self._explainer.base], columns=self.classes if self.task == "multiclass" else ["score"]
            )
            return self._on_grid(names, {}, self._explainer.term) if names else constant

        chosen = [[], *([i] for i in singles), *sorted(list(pair) for pair in used if len(pair) == 2)]
        named = [(columns, [self._encoder.names[i] for i in columns]) for columns in chosen]
        return [Term(tuple(names), partial(evaluate, columns), partial(table, names)) for columns, names in named]

    def _drift(self, batches: Iterable[Any]) -> dict[str, Any]:
        inputs = numbered(self._reader.inputs, self._reader.whole(batches))
        scored = ((rows, self._predictor.scores(self._encoder, rows, signal)) for rows, signal in inputs)
        return drift.drift(self._encoder, self._summary, scored)

    def _embedded(self, examples: Examples) -> pa.Table:
        if self._forest is None:
            raise InputError(
                "This model's pipeline has no first stage, or a deep forest, so there are no leaves to embed."
            )
        leaves = self._forest.reached(self._encoder, self._reader.table_rows(examples.table))
        columns = self._forest.embedding(leaves, np.ones(leaves.shape, bool))
        return pa.table({name: shards.to_arrow(values) for name, values in columns.items()})
