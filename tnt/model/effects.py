"""How the score changes with one or two columns: tables on a grid of their values, and a glass box's terms."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tnt.errors import InputError
from tnt.explain import summary
from tnt.explain.results import Term
from tnt.features.encoder import Rows
from tnt.model.parts import Parts


def _output_names(parts: Parts) -> list[Any]:
    return list(parts.target.classes) if parts.task.has_output_per_class else ["score"]


def on_grid(
    parts: Parts, names: list[str], given: Mapping[str, Sequence[Any]], effect: Callable[[list[int], Rows], Any]
) -> pd.DataFrame:
    """`effect(columns, points)` at every point of a grid. A column that `given` lacks follows its training values."""
    encoder, axes = parts.encoder, []
    columns = [encoder.names.index(name) for name in names]
    for name, column in zip(names, columns, strict=True):
        values = summary.grid(encoder, column, parts.summary["columns"][column])
        default = pd.to_datetime(values, unit="s") if encoder.columns[column].kind == "date" else values
        axes.append(pd.Index(given.get(name, default), name=name))
    index = pd.MultiIndex.from_product(axes) if len(axes) == 2 else axes[0]
    points = parts.preprocessor.partial_rows(index.to_frame(), names)
    return pd.DataFrame(effect(columns, points), index, _output_names(parts))


def terms(parts: Parts) -> list[Term]:
    explainer, encoder = parts.exact_explainer(), parts.encoder
    used = {tuple(np.unique(columns).tolist()) for columns in explainer.gate_columns} | {*explainer.pair_columns}
    if max(map(len, used)) > 2:
        raise InputError("Only a glass-box model has terms. Train it with student.max_features_per_tree set to 1 or 2.")

    def evaluate(columns: list[int], frame: Any) -> np.ndarray:
        if parts.featurizer:
            rows = parts.preprocessor.rows(frame)
        else:
            rows = parts.preprocessor.partial_rows(frame, [encoder.names[column] for column in columns])
        return parts.target.squeezed(explainer.term(columns, rows))

    def table(names: list[str]) -> pd.DataFrame:
        if not names:
            return pd.DataFrame([explainer.base], columns=_output_names(parts))
        return on_grid(parts, names, {}, explainer.term)

    def term(columns: list[int]) -> Term:
        names = [encoder.names[column] for column in columns]
        return Term(tuple(names), partial(evaluate, columns), partial(table, names))

    singles = sorted({*itertools.chain(*used), *encoder.categories})
    pairs = sorted(list(pair) for pair in used if len(pair) == 2)
    return [term([]), *(term([column]) for column in singles), *map(term, pairs)]
