"""How columns and scores were spread in training: the grids for dependence, and the reference for drift."""

from typing import Any

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.features.vocabulary import FIRST_VALUE, MISSING, UNSEEN

_BANDS = 10
_GRID_POINTS = 41
_TOP_VALUES = 15


def _bands(values: np.ndarray) -> list[float]:
    finite = values[np.isfinite(values)]
    distinct = np.unique(finite)
    if len(distinct) > _BANDS:
        distinct = np.unique(np.quantile(finite, np.arange(1, _BANDS) / _BANDS, method="lower"))
    return list(distinct.tolist())


def _grid_points(values: np.ndarray) -> np.ndarray:
    distinct = np.unique(values)
    if len(distinct) <= _GRID_POINTS:
        return distinct
    points = np.unique(np.quantile(values, np.linspace(0.005, 0.995, _GRID_POINTS)))
    # Where most rows share a few values, such as 0, the points they leave over go to the other values.
    inside = distinct[(distinct >= points[0]) & (distinct <= points[-1])]
    return np.union1d(points, np.quantile(inside, np.linspace(0, 1, _GRID_POINTS - len(points)), method="lower"))


def count_numbers(values: np.ndarray, edges: list[float]) -> np.ndarray:
    """Rows in each band (closed on the right), then rows that are missing."""
    return np.bincount(
        np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values)), minlength=len(edges) + 2
    )


def count_column(encoder: Encoder, rows: Rows, column: int, about: dict[str, Any]) -> np.ndarray:
    """For a category, rows by slot: missing, all but the most frequent values, then each of those."""
    position = encoder.position[column]
    if encoder.columns[column].kind != "category":
        return count_numbers(rows.numbers[position], about["edges"])
    own, size = rows.slots[position] - encoder.vocabulary.starts[position], FIRST_VALUE + about["top"]
    return np.bincount(np.where(own < size, own, UNSEEN), minlength=size)


def count_unseen(encoder: Encoder, rows: Rows, column: int) -> int:
    position = encoder.position[column]
    return int((rows.slots[position] == encoder.vocabulary.starts[position] + UNSEEN).sum())


def score_of(scores: np.ndarray) -> np.ndarray:
    """One number a row to watch for drift: with several classes, the winner's lead over the mean."""
    return np.asarray(scores[:, 0] if scores.shape[1] == 1 else scores.max(axis=1) - scores.mean(axis=1))


def summarise(encoder: Encoder, train: Rows, held_out: Rows, held_out_scores: np.ndarray) -> dict[str, Any]:
    """Unseen rates and scores come from held-out rows, since no training row is new to the model."""
    columns, size = [], train.numbers.shape[1]
    for i, column in enumerate(encoder.columns):
        position = encoder.position[i]
        if column.kind == "category":
            counts = np.bincount(train.slots[position] - encoder.vocabulary.starts[position])[FIRST_VALUE:]
            # Only values that many rows share, so that neither noise nor one person's value gets a band.
            top = int(np.cumprod(counts[:_TOP_VALUES] >= 5).sum())
            about: dict[str, Any] = {"top": top, "unseen": count_unseen(encoder, held_out, i) / len(held_out_scores)}
        else:
            values = train.numbers[position]
            ordinary = values[np.isfinite(values) & ~np.isin(values, column.special)]
            about = {"edges": _bands(values), "grid": _grid_points(ordinary).tolist()}
        columns.append(about | {"shares": (count_column(encoder, train, i, about) / size).tolist()})
    scores = score_of(held_out_scores)
    edges = _bands(scores)
    return {
        "columns": columns,
        "score": {"edges": edges, "shares": (count_numbers(scores, edges) / len(scores)).tolist()},
    }


def grid(encoder: Encoder, column: int, about: dict[str, Any]) -> list[Any]:
    """The values at which to draw a column, ending with its special codes and with None if it was ever missing."""
    if encoder.columns[column].kind == "category":
        values = encoder.vocabulary.values(encoder.position[column])[: max(about["top"], 1)].to_pylist()
        missing = about["shares"][MISSING]
    else:
        values, missing = [*about["grid"], *encoder.columns[column].special], about["shares"][-1]
    return [*values, *([None] if missing or not values else [])]
