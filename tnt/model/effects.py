"""How the score changes with one or two columns: tables on a grid of their values, and a glass box's terms."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tnt.explain import summary
from tnt.explain.results import ShapeFunction
from tnt.features.encoder import Rows
from tnt.model.parts import Parts


def _output_names(parts: Parts) -> list[Any]:
    return parts.target.output_names or ["score"]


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
    frame = index.to_frame()
    for name in (name for name, i in zip(names, columns, strict=True) if encoder.columns[i].kind == "list"):
        frame[name] = [[item] if pd.notna(item) else None for item in frame[name]]
    points = parts.preprocessor.partial_rows(frame, names)
    return pd.DataFrame(effect(columns, points), index, _output_names(parts))


def terms(parts: Parts) -> list[ShapeFunction]:
    explainer, encoder = parts.glass_box("has terms"), parts.encoder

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

    def term(columns: list[int]) -> ShapeFunction:
        names = [encoder.names[column] for column in columns]
        return ShapeFunction(tuple(names), partial(evaluate, columns), partial(table, names))

    return [term([]), *(term(list(columns)) for columns in explainer.curves_and_maps)]
