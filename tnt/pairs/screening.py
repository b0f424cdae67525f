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
    keys: np.ndarray, residuals: np.ndarray, block_ends: np.ndarray, places: np.ndarray, sums: np.ndarray
) -> tuple[float, float, float]:
    """The fields of `_Cells`, for rows in the order of their blocks.

    Copies, the rows of one group and those of one moment share a block. They would agree in any cell, and say nothing
    of new rows. `places` (a power of two,) and `sums` (rows + 1, 9) are scratch space, which must be zero, and is left
    so. Cells find their row of `sums` by a hash, and a few that collide do a test no harm.
    """
    u, start, count = np.uint64, 0, np.uint64(0)
    # An entry of these two lists is always written, and stays only if it is new. That leaves no branch to mispredict.
    hashes, in_block = np.empty(len(keys) + 1, np.uint32), np.empty(len(keys) + 1, np.uint32)
    for stop in block_ends:
        met = u(0)
        for i in range(u(start), u(stop)):
            hashes[count] = at = mix(keys[i], 0) & u(len(places) - 1)
            is_new = u(places[at] == 0)
            count += is_new
            in_block[met] = places[at] = cell = places[at] + is_new * count
            met += u(sums[cell, 0] == 0)
            sums[cell, 0] += 1
            sums[cell, 1] += residuals[i]
            sums[cell, 8] += residuals[i] ** 2
        for cell in in_block[:met]:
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
    cells = sums[1 : count + u(1)]
    sizes = np.log(cells[:, 2])
    mean_size = (sizes.astype(np.float64) * cells[:, 2]).sum() / len(keys)
    couples, agreement, variance, following, spread = 1e-30, 0.0, 1e-30, 0.0, 1e-30
    for i in range(count):
        weight, size = 1 / (cells[i, 2] + _PRIOR_ROWS), sizes[i] - mean_size
        couples += weight * cells[i, 5]
        agreement += weight * cells[i, 6]
        variance += weight**2 * cells[i, 7]
        following, spread = following + size * cells[i, 3], spread + size**2 * cells[i, 8]
        places[hashes[i]] = 0
    cells[:] = 0
    return agreement / couples, np.sqrt(variance) / couples, abs(following) / np.sqrt(spread)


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
    scratch = np.zeros(2 ** (2 * len(rows)).bit_length(), np.uint32), np.zeros((len(rows) + 1, 9), np.float32)
    found = []
    order, block_ends = np.argsort(rows.blocks, kind="stable"), np.bincount(rows.blocks).cumsum()
    codes = {source: own[order] for source, own in rows.codes.items()}

    def tester(residuals: np.ndarray) -> Callable[[Sources], _Cells]:
        def test(sources: Sources) -> _Cells:
            return _Cells(*_cell_tests(cell_keys([codes[each] for each in sources]), residuals, block_ends, *scratch))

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
