"""A quick test of each pair of columns: does it say anything about what the trees leave unexplained?

Each test gives a z-score, which is about standard normal for a pair that says nothing.
"""

import itertools
import math
import time
from typing import NamedTuple

import numpy as np

from tnt.features.hashing import mix
from tnt.kernels.compiled import kernel
from tnt.pairs import svd
from tnt.pairs.rows import ScoredRows, held_out, z_score

LEAST_Z = 4.0  # Of a thousand pairs that say nothing, it is unlikely that any reaches this.
_BUCKETS = 2**19  # Pairs of codes share these by a hash. A few that collide do a test no harm.
_FEWEST_CODES = 12  # A column with fewer values has no use for vectors.
_ROWS_PER_CELL = 30  # Nor has a pair of columns whose cells each hold this many rows.
_PRIOR_ROWS = 20


class Proposal(NamedTuple):
    columns: tuple[int, int]
    z: float = 0.0
    matrix: str | None = None  # What its vectors are made of, if it is to have any.


@kernel
def _table_tests(first: np.ndarray, second: np.ndarray, residuals: np.ndarray, sums: np.ndarray) -> tuple[float, float]:
    """Whether rows of one cell have alike residuals, and whether the residuals follow the cell's count.

    `sums` (buckets, 4) is scratch space, which must be zero, and is left so.
    """
    cells = np.empty(len(first), np.int64)
    for i, residual in enumerate(residuals):
        cell = cells[i] = np.int64(mix(mix(first[i], 0), second[i]) & np.uint64(_BUCKETS - 1))
        sums[cell, 0] += 1
        sums[cell, 1] += residual
        sums[cell, 2] += residual**2
        sums[cell, 3] += residual**4
    sizes = np.empty(len(cells))
    for i, cell in enumerate(cells):
        sizes[i] = np.log(sums[cell, 0])
    products = (sizes - sizes.mean()) * residuals
    agreement = variance = 0.0
    for cell in cells:
        # The sum of the products of two different rows' residuals, so that no row counts for itself.
        rows, total, squares, fourths = sums[cell, 0], sums[cell, 1], sums[cell, 2], sums[cell, 3]
        agreement += (total**2 - squares) / (rows + _PRIOR_ROWS)
        variance += 2 * (squares**2 - fourths) / (rows + _PRIOR_ROWS) ** 2
        sums[cell] = 0
    return agreement / np.sqrt(variance + 1e-30), abs(products.sum()) / np.sqrt((products**2).sum() + 1e-30)


def _vector_test(rows: ScoredRows, columns: tuple[int, int], matrix: str) -> tuple[float, str]:
    """Whether a few rough components from most of the rows follow the residuals of the others."""
    held = held_out(rows.blocks)
    return z_score(svd.rough_guesses(rows, columns, matrix, held), rows.residuals[held, 0]), matrix


def is_sparse(rows: ScoredRows, columns: tuple[int, int], distinct: dict[int, int]) -> bool:
    first, second = (distinct[column] for column in columns)
    return min(first, second) >= _FEWEST_CODES and first * second * _ROWS_PER_CELL > len(rows)


def screen(
    rows: ScoredRows, pairs: list[tuple[int, int]], factored: set[int], deadline: float = math.inf
) -> list[Proposal]:
    """The pairs that pass a test. Only two `factored` columns are tried for vectors. It stops at the deadline."""
    sums, proposals = np.zeros((_BUCKETS, 4)), []
    # Of many classes, those with the largest residuals stand for all.
    outputs = np.argsort(-np.square(rows.residuals).sum(axis=0), kind="stable")[:3]
    residuals = [rows.residuals[:, output] - rows.residuals[:, output].mean() for output in outputs]
    distinct = {column: len(np.unique(codes)) for column, codes in rows.codes.items()}
    matrices = svd.MATRICES if rows.task.has_positive_class else ()
    for columns in itertools.takewhile(lambda _: time.time() < deadline, pairs):
        codes = [rows.codes[column] for column in columns]
        table_z = max(max(_table_tests(codes[0], codes[1], each, sums)) for each in residuals)
        tried = matrices if factored >= set(columns) and is_sparse(rows, columns, distinct) else ()
        tests = (_vector_test(rows, columns, matrix) for matrix in tried)
        vector_z, matrix = max(tests, key=lambda test: test[0], default=(0.0, None))
        if max(table_z, vector_z) > LEAST_Z:
            proposals.append(Proposal(columns, max(table_z, vector_z), matrix if vector_z > LEAST_Z else None))
    return proposals
