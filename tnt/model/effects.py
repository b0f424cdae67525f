"""How the score changes with one or two columns: tables on a grid of their values, and a glass box's terms."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tnt.explain import summary
from tnt.explain.results import Term
from tnt.features.encoder import Encoder, Rows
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


def probes(encoder: Encoder, values: Mapping[int, np.ndarray]) -> Rows:
    """Rows with these numbers, or slots counted from their column's first, and with every other cell missing."""
    rows = encoder.missing_rows(len(next(iter(values.values()))))
    for column, own in values.items():
        if encoder.columns[column].kind == "category":
            rows.slots[encoder.position[column]] += own.astype(np.int32)
        else:
            rows.numbers[encoder.position[column]] = own
    return rows


def term_columns(parts: Parts) -> list[tuple[int, ...]]:
    """Those of a glass box's curves, and then of its maps."""
    trees, encoder, used = parts.trees, parts.encoder, parts.exact_explainer().interacting
    by_category = np.split(trees.offsets, trees.offset_starts[1:-1])
    with_offsets = [column for column, own in zip(encoder.categories, by_category, strict=False) if own.any()]
    singles = sorted({*itertools.chain(*used), *with_offsets, *encoder.offset_columns})
    return [*((column,) for column in singles), *(pair for pair in used if len(pair) == 2)]


def terms(parts: Parts) -> list[Term]:
    explainer, encoder = parts.exact_explainer(), parts.encoder
    parts.glass_box("has terms")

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

    return [term([]), *(term(list(columns)) for columns in term_columns(parts))]
