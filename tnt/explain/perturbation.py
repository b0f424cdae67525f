"""Dependence and importance for any model, by scoring rows with some of their values replaced."""

from collections.abc import Callable, Mapping

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.kernels.compiled import spans
from tnt.terms.codes import number_row

Score = Callable[[Rows], np.ndarray]
_CELLS_AT_ONCE = 2**22


def _mixed(encoder: Encoder, rows: Rows, columns: list[int], source: Rows, chosen: np.ndarray) -> Rows:
    """`rows`, changed in place to have those columns from the chosen rows of `source`."""
    for column in columns:
        part = encoder.columns[column].kind == "category"
        for position in [encoder.position[column]] if part else encoder.number_rows[column]:
            rows[part][position] = source[part][position, chosen]
    return rows


def dependence(score: Score, encoder: Encoder, background: Rows, columns: list[int], points: Rows) -> np.ndarray:
    """(points, outputs): the background's mean score with those columns held at each point."""
    size, means = background.numbers.shape[1], []
    for first, stop in spans(points.numbers.shape[1], max(1, _CELLS_AT_ONCE // (size * len(encoder.columns)))):
        point, row = np.divmod(np.arange(first * size, stop * size), size)
        scores = score(_mixed(encoder, background.take(row), columns, points, point))
        means.append(scores.reshape(stop - first, size, -1).mean(axis=1))
    return np.concatenate(means)


def importance(score: Score, encoder: Encoder, rows: Rows) -> np.ndarray:
    """(columns,): how far a score moves on average when the row takes that column from another row."""
    order, before = np.arange(rows.numbers.shape[1]), score(rows)
    moved = (_mixed(encoder, rows.take(order), [i], rows, np.roll(order, 1)) for i in range(len(encoder.columns)))
    return np.array([np.abs(score(each) - before).mean() for each in moved])


def probes(encoder: Encoder, values: Mapping[int, np.ndarray]) -> Rows:
    """Rows with these numbers, or slots counted from their column's first, and with every other cell missing."""
    rows = encoder.missing_rows(len(next(iter(values.values()))))
    for column, own in values.items():
        if encoder.columns[column].kind == "category":
            rows.slots[encoder.position[column]] += own.astype(np.int32)
        else:
            rows.numbers[number_row(encoder, column)] = own
    return rows
