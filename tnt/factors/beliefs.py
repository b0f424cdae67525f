"""The step for one side of a star: what its values' rows say of them, while the other sides are held fixed.

Each value is then a small Bayesian regression, whose inputs are a constant and the opposite vector of each of its rows.
That vector is uncertain too, and allowing for that is what keeps rare values from fitting noise.
"""

from typing import NamedTuple

import numpy as np

from tnt.kernels.compiled import fast_kernel


class Beliefs(NamedTuple):
    """Normal distributions, float32 (values, 1 + rank), of a bias and then a vector. A prior may have a single row."""

    means: np.ndarray
    variances: np.ndarray


@fast_kernel
def moments(cells: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """(2, n): the mean and the variance of each row's score. `cells` (n, sides) are rows of the other two arrays."""
    out, width = np.empty((2, len(cells))), means.shape[1]
    total, spread = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(len(cells)):
        _add_up(cells[row], 1, cells.shape[1], means, variances, total, spread)
        hub = cells[row, 0]
        mean, variance = means[hub, 0] + total[0], variances[hub, 0] + spread[0]
        for k in range(1, width):
            mean += means[hub, k] * total[k]
            variance += variances[hub, k] * (total[k] ** 2 + spread[k]) + means[hub, k] ** 2 * spread[k]
        out[0, row], out[1, row] = mean, variance
    return out


@fast_kernel
def _add_up(
    cells: np.ndarray, first: int, stop: int, means: np.ndarray, variances: np.ndarray, total: np.ndarray,
    spread: np.ndarray,
) -> None:  # fmt: skip
    """Write the summed means and variances of one row's sides from `first` up to `stop`."""
    for k in range(len(total)):
        total[k], spread[k] = means[cells[first], k], variances[cells[first], k]
    for side in range(first + 1, stop):
        for k in range(len(total)):
            total[k] += means[cells[side], k]
            spread[k] += variances[cells[side], k]


@fast_kernel
def _solve(gram: np.ndarray, pull: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> None:
    """Write gram^-1 pull and the diagonal of gram^-1, by Gauss-Jordan elimination of `gram` in place.

    For so small a matrix, a call to LAPACK takes several times as long.
    """
    size = len(pull)
    for k in range(size):
        pivot, gram[k, k] = 1 / gram[k, k], 1.0
        for j in range(size):
            gram[k, j] *= pivot
        for i in range(size):
            if i != k:
                factor, gram[i, k] = gram[i, k], 0.0
                for j in range(size):
                    gram[i, j] -= factor * gram[k, j]
    for i in range(size):
        total = 0.0
        for j in range(size):
            total += gram[i, j] * pull[j]
        mean[i], variance[i] = total, gram[i, i]


@fast_kernel
def _group_sums(
    cells: np.ndarray, side: int, terms: np.ndarray, beliefs: Beliefs, inputs: np.ndarray, sums: np.ndarray
) -> None:
    """Add these rows, which share a value of `side`, to `sums` (width + 1, width): their Gram matrix and their pull.

    `terms` (n, 2) has the loss's slope and curvature. Each row's inputs are left in `inputs`, which has a spare row.
    """
    means, variances = beliefs
    width, own = means.shape[1], cells[0, side]
    first, stop = (1, cells.shape[1]) if side == 0 else (0, 1)  # The hub faces all partners, and each of them the hub.
    spread = inputs[-1]
    for row in range(len(cells)):
        _add_up(cells[row], first, stop, means, variances, inputs[row], spread)
        inputs[row, 0], spread[0], part = 1.0, 0.0, 0.0
        for k in range(width):
            part += inputs[row, k] * means[own, k]
        slope, curvature = terms[row, 0], terms[row, 1]
        for i in range(width):
            weighted = curvature * inputs[row, i]
            for j in range(width):
                sums[i, j] += weighted * inputs[row, j]
            sums[i, i] += curvature * spread[i]
            sums[width, i] += (curvature * part - slope) * inputs[row, i]


@fast_kernel
def _posterior(sums: np.ndarray, prior: Beliefs, value: int, mean: np.ndarray, variance: np.ndarray) -> None:
    """It overwrites `sums`."""
    width, at = len(mean), value if len(prior.means) > 1 else 0
    for k in range(width):
        sums[k, k] += 1 / prior.variances[at, k]
        sums[width, k] += prior.means[at, k] / prior.variances[at, k]
    _solve(sums[:width], sums[width], mean, variance)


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
    width = beliefs.means.shape[1]
    sums, inputs = np.empty((width + 1, width)), np.empty((np.diff(starts).max() + 1, width), np.float32)
    for value in range(len(starts) - 1):
        sums[:], rows = 0, slice(starts[value], starts[value + 1])
        _group_sums(cells[rows], side, terms[rows], beliefs, inputs, sums)
        _posterior(sums, prior, value, found.means[value], found.variances[value])


@fast_kernel
def changes(
    cells: np.ndarray, side: int, starts: np.ndarray, blocks: np.ndarray, terms: np.ndarray, beliefs: Beliefs,
    prior: Beliefs,
) -> np.ndarray:  # fmt: skip
    """How each row's score changes if its value learns nothing from its block. A value's rows are in order of block."""
    out, width = np.zeros(len(cells), np.float32), beliefs.means.shape[1]
    whole, part = np.empty((width + 1, width)), np.empty((width + 1, width))
    inputs, (mean, variance) = np.empty((np.diff(starts).max() + 1, width), np.float32), np.empty((2, width))
    for value in range(len(starts) - 1):
        first, end = starts[value], starts[value + 1]
        whole[:], own = 0, cells[first, side]
        _group_sums(cells[first:end], side, terms[first:end], beliefs, inputs, whole)
        while first < end:
            part[:], stop = 0, first + np.searchsorted(blocks[first:end], blocks[first], side="right")
            _group_sums(cells[first:stop], side, terms[first:stop], beliefs, inputs, part)
            _posterior(whole - part, prior, value, mean, variance)
            for row in range(first, stop):
                for k in range(width):
                    out[row] += inputs[row - first, k] * (mean[k] - beliefs.means[own, k])
            first = stop
    return out
