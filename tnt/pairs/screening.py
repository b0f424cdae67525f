"""A quick test of each set of columns: does it say anything about what the trees leave unexplained?

Each test gives a z-score, which is about standard normal for a set that says nothing.
"""

import itertools
import math
import time
from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from tnt.features.hashing import mix
from tnt.kernels.compiled import kernel
from tnt.pairs import svd
from tnt.pairs.rows import ScoredRows, Sources, held_out, z_score
from tnt.terms.codes import cell_keys

LEAST_Z = 4.0  # Of a thousand sets that say nothing, it is unlikely that any reaches this.
_FEWEST_CODES = 12  # A column with fewer values has no use for vectors.
_ROWS_PER_CELL = 30  # Nor has a pair of columns whose cells each hold this many rows.
_PRIOR_ROWS = 20


class Passed(NamedTuple):
    sources: Sources
    kind: Literal["table", "positives", "negatives"]  # Either of the last two is the matrix of an SVD.
    z: float


class _Cells(NamedTuple):
    agreement: float  # The mean product of the residuals of two rows that share a cell, but not a block.
    error: float  # Its standard error.
    count_z: float  # How clearly the residuals follow their cells' counts.


@kernel
def _cell_tests(
    keys: np.ndarray, residuals: np.ndarray, block_ends: np.ndarray, sums: np.ndarray
) -> tuple[float, float, float]:
    """The fields of `_Cells`, for rows in the order of their blocks.

    Copies, the rows of one group and those of one moment share a block. They would agree in any cell, and say nothing
    of new rows. `sums` (a power of two, 8) is scratch space, which must be zero, and is left so. Cells share its rows
    by a hash, and a few that collide do a test no harm.
    """
    cells, start = np.empty(len(keys), np.int64), 0
    for stop in block_ends:
        for i in range(start, stop):
            cell = cells[i] = np.int64(mix(keys[i], 0) & np.uint64(len(sums) - 1))
            sums[cell, 0] += 1
            sums[cell, 1] += residuals[i]
        for cell in cells[start:stop]:
            # The block's own rows and total join the sums over earlier blocks of those, and of their products.
            rows, total = sums[cell, 0], sums[cell, 1]
            sums[cell, 5] += rows * sums[cell, 2]
            sums[cell, 6] += total * sums[cell, 3]
            sums[cell, 7] += total**2 * sums[cell, 4]
            sums[cell, 2] += rows
            sums[cell, 3] += total
            sums[cell, 4] += total**2
            sums[cell, 0] = sums[cell, 1] = 0
        start = stop
    sizes = np.empty(len(cells))
    for i, cell in enumerate(cells):
        sizes[i] = np.log(sums[cell, 2])
    products = (sizes - sizes.mean()) * residuals
    couples, agreement, variance = 1e-30, 0.0, 1e-30
    for cell in cells:
        weight = 1 / (sums[cell, 2] + _PRIOR_ROWS)
        couples += weight * sums[cell, 5]
        agreement += weight * sums[cell, 6]
        variance += weight**2 * sums[cell, 7]
        for field in range(2, 8):
            sums[cell, field] = 0
    count_z = abs(products.sum()) / np.sqrt((products**2).sum() + 1e-30)
    return agreement / couples, np.sqrt(variance) / couples, count_z


def _table_test(cells: Callable[[Sources], _Cells], sources: Sources) -> float:
    own = cells(sources)
    if len(sources) == 2:
        return max(own.agreement / own.error, own.count_z)
    # Two rows that share three values share each two of them as well, and agree by as much as all those pairs explain.
    explained = sum(max(cells(pair).agreement, 0) for pair in itertools.combinations(sources, 2))
    # The set must agree clearly, and by more than that. Few sets get past the first test, so half as clearly will do.
    return min(own.agreement, 2 * (own.agreement - explained)) / own.error


def _vector_test(rows: ScoredRows, columns: Sources, matrix: svd.Matrix) -> Passed:
    """Whether a few rough components from most of the rows follow the residuals of the others."""
    held = held_out(rows.blocks)
    return Passed(columns, matrix, z_score(svd.rough_guesses(rows, columns, matrix, held), rows.residuals[held, 0]))


def screen(rows: ScoredRows, sets: list[Sources], factored: set[int], deadline: float = math.inf) -> list[Passed]:
    """What passes a test. Only two `factored` columns are tried for an SVD. It stops at the deadline."""
    sums, found = np.zeros((2 ** (2 * len(rows)).bit_length(), 8), np.float32), []
    order, block_ends = np.argsort(rows.blocks, kind="stable"), np.bincount(rows.blocks).cumsum()
    codes = {source: own[order] for source, own in rows.codes.items()}

    def tester(residuals: np.ndarray) -> Callable[[Sources], _Cells]:
        def test(sources: Sources) -> _Cells:
            return _Cells(*_cell_tests(cell_keys([codes[each] for each in sources]), residuals, block_ends, sums))

        return cache(test)

    # Of many classes, those with the largest residuals stand for all.
    outputs = np.argsort(-np.square(rows.residuals).sum(axis=0), kind="stable")[:3]
    testers = [tester(rows.residuals[order, output] - rows.residuals[:, output].mean()) for output in outputs]
    distinct = {column: np.count_nonzero(np.bincount(rows.codes[column])) for column in factored & set(rows.codes)}
    for sources in itertools.takewhile(lambda _: time.time() < deadline, sets):
        found.append(Passed(sources, "table", max(_table_test(each, sources) for each in testers)))
        if rows.task.has_positive_class and len(sources) == 2 and factored >= set(sources):
            first, second = (distinct[column] for column in sources)
            if min(first, second) >= _FEWEST_CODES and first * second * _ROWS_PER_CELL > len(rows):
                best = max((_vector_test(rows, sources, matrix) for matrix in svd.MATRICES), key=lambda each: each.z)
                # What the vectors miss of the cells that training saw shows only once they are in the model.
                found[-1:] = [best, found[-1]._replace(z=max(found[-1].z, best.z))]
    return [each for each in found if each.z > LEAST_Z]
