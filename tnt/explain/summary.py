"""How columns and scores were spread in training: the grids for dependence, and the reference for drift."""

import math
from typing import Any

import numpy as np

from tnt.errors import SHARED_ROWS
from tnt.explain.explainer import Explainer
from tnt.features.encoder import Encoder, Rows
from tnt.features.vocabulary import FIRST_VALUE, MISSING, UNSEEN
from tnt.tasks import Task
from tnt.terms.codes import number_row

_BANDS, _ROWS_A_BAND = 10, 15  # A small sample gets fewer bands.
_IMPORTANCE_ROWS = 1000
_GRID_POINTS = 41
_TOP_VALUES = 15


def _blurred(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sorted points, with each that is the value of just one row rounded as far as the gaps to its neighbours allow."""
    gaps = np.diff(points, prepend=-np.inf, append=np.inf)
    room = (
        np.minimum(np.minimum(gaps[:-1], gaps[1:]), np.abs(points) + np.ptp(points) + 1e-300) if len(points) else gaps
    )
    distinct, rows = np.unique(values, return_counts=True)
    least = 0 if (values % 1).any() else 1  # Whole numbers stay whole.
    found = [
        round(point, -math.floor(math.log10(max(gap / 2, least, 1e-300)))) if is_single else point
        for point, gap, is_single in zip(points.tolist(), room, np.isin(points, distinct[rows == 1]), strict=False)
    ]
    return np.unique(np.array(found, float))


def _bands(values: np.ndarray) -> list[float]:
    """Edges of bands of like size. A value that many rows share has a band to itself, so that a move off it shows."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        return []
    count = min(max(len(finite) // _ROWS_A_BAND, 2), _BANDS)
    distinct, rows = np.unique(finite, return_counts=True)
    tied = distinct[(rows >= len(finite) / (2 * count)) & (rows > 1) | (len(distinct) <= count)]
    # The margins keep a value in its band when it comes back as float32, without reaching any other value.
    gap = np.diff(distinct).min(initial=np.inf)
    margins = np.minimum(np.abs(tied) * 1e-7, min(gap, 1) / 4)
    cuts = _blurred(np.unique(np.quantile(finite, np.arange(1, count) / count, method="lower")), finite)
    edges = np.concatenate([np.setdiff1d(cuts, tied), np.nextafter(tied - margins, -np.inf), tied + margins])
    return list(np.unique(edges[np.isfinite(edges)]).tolist())


def _grid_points(values: np.ndarray) -> np.ndarray:
    distinct = np.unique(values)
    if len(distinct) <= _GRID_POINTS:
        return _blurred(distinct, values)
    points = np.unique(
        np.quantile(values, [0.001, *np.linspace(0.005, 0.995, _GRID_POINTS - 2), 0.999], method="lower")
    )
    # Where most rows share a few values, such as 0, the points they leave over go to the other values, however rare.
    others = np.quantile(distinct, np.linspace(0.005, 0.995, _GRID_POINTS - len(points)), method="higher")
    return _blurred(np.union1d(points, others), values)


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


def score_of(task: Task, scores: np.ndarray) -> np.ndarray:
    """One number a row to watch for drift: with several classes, the winner's lead over the mean."""
    if task.has_output_per_class:
        return np.asarray(scores.max(axis=1) - scores.mean(axis=1))
    return np.asarray(scores[np.arange(len(scores)), task.explained_outputs(scores)])


def summarise(encoder: Encoder, train: Rows, held_out: Rows, scores: np.ndarray) -> dict[str, Any]:
    """Unseen rates and scores come from held-out rows, since no training row is new to the model."""
    columns, size = [], train.numbers.shape[1]
    for i, column in enumerate(encoder.columns):
        position = encoder.position[i]
        if column.kind == "category":
            counts = np.bincount(train.slots[position] - encoder.vocabulary.starts[position])[FIRST_VALUE:]
            # Only values that many rows share, so that neither noise nor one person's value gets a band.
            top = int(np.cumprod(counts[:_TOP_VALUES] >= SHARED_ROWS).sum())
            about: dict[str, Any] = {"top": top, "unseen": count_unseen(encoder, held_out, i) / len(scores)}
        else:
            values = train.numbers[position]
            ordinary = values[np.isfinite(values) & ~np.isin(values, column.special)]
            about = {"edges": _bands(values), "grid": _grid_points(ordinary).tolist()}
        if column.is_bag:  # The entry is of the cells' sizes. A points table has bands for their first sum.
            sums = held_out.numbers[number_row(encoder, i)]
            about["sum"] = {"grid": _grid_points(sums).tolist()} | of_scores(sums)["score"]
        columns.append(about | {"shares": (count_column(encoder, train, i, about) / size).tolist()})
    return {"rows": size, "columns": columns} | of_scores(scores)


def of_scores(scores: np.ndarray) -> dict[str, Any]:
    edges = _bands(scores)
    shares = count_numbers(scores, edges) / len(scores)
    return {"held_out_rows": len(scores), "score": {"edges": edges, "shares": shares.tolist()}}


def of_background(explainer: Explainer, rows: Rows, weights: np.ndarray, source: str) -> dict[str, Any]:
    """The entries that depend on an explainer's background, which is the first `len(weights)` of the rows."""
    shares = weights[:_IMPORTANCE_ROWS]
    sizes = np.abs(explainer.shapley(rows.take(slice(len(shares))))).mean(axis=2)
    importance = np.average(np.where(np.isfinite(sizes), sizes, 0), axis=0, weights=shares).tolist()
    return {"importance": importance, "background_rows": len(weights), "background_source": source}


def grid(encoder: Encoder, column: int, about: dict[str, Any]) -> list[Any]:
    """The values at which to draw a column, ending with its special codes and with None if it was ever missing."""
    if column in encoder.bag_of:  # Each of the most frequent items, alone in its cell.
        bag = encoder.bag_of[column]
        return list(bag.items[: min(_TOP_VALUES, bag.shared)].to_pylist()) or [None]
    if encoder.columns[column].kind == "category":
        values = encoder.vocabulary.values(encoder.position[column])[: about["top"]].to_pylist()
        missing = about["shares"][MISSING]
    else:
        values, missing = [*about["grid"], *encoder.columns[column].special], about["shares"][-1]
    return [*values, *([None] if missing or not values else [])]
