"""The step for one side of a star: what its values' rows say of them, while the other sides are held fixed.

Each value is then a small Bayesian regression, whose inputs are a constant and the opposite vector of each of its rows.
That vector is uncertain too, and allowing for that is what keeps rare values from fitting noise.
"""

from typing import NamedTuple

import numpy as np

from tnt.kernels.compiled import fast_kernel
from tnt.kernels.simd import lanes, load, store, vectors

# A row of a value's Gram matrix is one vector of the processor's, of which the lanes past 1 + rank stay zero.
MOST_RANK = lanes(np.float64) - 1


class Beliefs(NamedTuple):
    """Normal distributions, float32 (values, 1 + rank), of a bias and then a vector. A prior may have a single row."""

    means: np.ndarray
    variances: np.ndarray


@fast_kernel
def moments(cells: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """(2, n): the mean and the variance of each row's score. `cells` (n, sides) are rows of the other two arrays."""
    u, out = np.uint64, np.empty((2, len(cells)))
    for row in range(len(cells)):
        hub = u(cells[row, 0])
        mean, variance = means[hub, 0], variances[hub, 0]
        for side in range(1, cells.shape[1]):
            own = u(cells[row, side])
            mean, variance = mean + means[own, 0], variance + variances[own, 0]
        for k in range(u(1), u(means.shape[1])):
            total, spread = np.float32(0), np.float32(0)
            for side in range(1, cells.shape[1]):
                total, spread = total + means[u(cells[row, side]), k], spread + variances[u(cells[row, side]), k]
            mean += means[hub, k] * total
            variance += variances[hub, k] * (total * total + spread) + means[hub, k] * means[hub, k] * spread
        out[0, row], out[1, row] = mean, variance
    return out


@fast_kernel
def _add_rows(
    cells: np.ndarray, side: int, terms: np.ndarray, beliefs: Beliefs, rows: tuple[int, int], sums: np.ndarray
) -> None:
    """Add a span of rows that share a value of `side` to `sums`: their Gram matrix, and below it their pull.

    `terms` (n, 2) has the loss's slope and curvature. `sums` has two more vectors, as scratch space.
    """
    u, (means, variances) = np.uint64, beliefs
    width, own = u(means.shape[1]), u(cells[rows[0], side])
    first, stop = (1, cells.shape[1]) if side == 0 else (0, 1)  # The hub faces all partners, and each of them the hub.
    pull, inputs, doubt = width, width + u(1), width + u(2)
    store(sums, inputs, 0)
    store(sums, doubt, 0)
    sums[inputs, 0] = 1
    for row in range(*rows):
        slope, curvature, part = terms[row, 0], terms[row, 1], np.float64(means[own, 0])
        for k in range(u(1), width):
            total, spread = np.float32(0), np.float32(0)
            for other in range(first, stop):
                total, spread = total + means[u(cells[row, other]), k], spread + variances[u(cells[row, other]), k]
            sums[inputs, k], part = total, part + total * means[own, k]
            sums[doubt, k] += curvature * spread
        vector = load(sums, inputs)
        for k in range(width):
            store(sums, k, load(sums, k) + vector * (curvature * sums[inputs, k]))
        store(sums, pull, load(sums, pull) + vector * (curvature * part - slope))
    for k in range(width):
        sums[k, k] += sums[doubt, k]


@fast_kernel
def _posterior(sums: np.ndarray, prior: Beliefs, value: int, mean: np.ndarray, variance: np.ndarray) -> None:
    """Write gram^-1 pull and the diagonal of gram^-1, by Gauss-Jordan elimination of `sums` in place.

    For so small a matrix, a call to LAPACK takes several times as long.
    """
    width, at = len(mean), value if len(prior.means) > 1 else 0
    for k in range(width):
        sums[k, k] += 1 / prior.variances[at, k]
        sums[width, k] += prior.means[at, k] / prior.variances[at, k]
    for k in range(width):
        pivot, sums[k, k] = 1 / sums[k, k], 1.0
        scaled = load(sums, k) * pivot
        for i in range(width):
            factor = sums[i, k]
            store(sums, i, load(sums, i) - scaled * factor)
            sums[i, k] = -pivot * factor
        store(sums, k, scaled)
    for i in range(width):
        total = 0.0
        for j in range(width):
            total += sums[i, j] * sums[width, j]
        mean[i], variance[i] = total, sums[i, i]


@fast_kernel
def posteriors(
    cells: np.ndarray,
    side: int,
    starts: np.ndarray,
    terms: np.ndarray,
    beliefs: Beliefs,
    prior: Beliefs,
    found: Beliefs,
) -> None:
    """Value i has the rows from `starts[i]` up to `starts[i + 1]`, and row i of `found` and of `prior`."""
    sums = vectors(beliefs.means.shape[1] + 3, np.float64)
    for value in range(len(starts) - 1):
        sums[:] = 0
        _add_rows(cells, side, terms, beliefs, (starts[value], starts[value + 1]), sums)
        _posterior(sums, prior, value, found.means[value], found.variances[value])


@fast_kernel
def changes(
    cells: np.ndarray, side: int, starts: np.ndarray, blocks: np.ndarray, terms: np.ndarray, beliefs: Beliefs,
    prior: Beliefs,
) -> np.ndarray:  # fmt: skip
    """How each row's score changes if its value learns nothing from its block. A value's rows are in order of block."""
    out, (means, _) = np.zeros(len(cells), np.float32), beliefs
    width, others = means.shape[1], (1, cells.shape[1]) if side == 0 else (0, 1)
    whole, rest = vectors(width + 3, np.float64), vectors(width + 3, np.float64)
    mean, variance = np.empty((2, width))
    for value in range(len(starts) - 1):
        first, end = starts[value], starts[value + 1]
        whole[:], own = 0, cells[first, side]
        _add_rows(cells, side, terms, beliefs, (first, end), whole)
        while first < end:
            rest[:], stop = 0, first + np.searchsorted(blocks[first:end], blocks[first], side="right")
            _add_rows(cells, side, terms, beliefs, (first, stop), rest)
            for k in range(width + 1):
                store(rest, k, load(whole, k) - load(rest, k))
            _posterior(rest, prior, value, mean, variance)
            for row in range(first, stop):
                change = mean[0] - means[own, 0]
                for other in range(*others):
                    for k in range(1, width):
                        change += means[cells[row, other], k] * (mean[k] - means[own, k])
                out[row] = change
            first = stop
    return out
