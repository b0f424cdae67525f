"""Fitting a star: sweeps over its sides, between which the priors are estimated from all the values.

No penalty is tuned. A prior's variance is that of the values themselves, so each value is pulled toward the others by
as much as its rows leave it uncertain. A dimension that the rows do not bear out shrinks to nothing, and is dropped.
"""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tnt.factors.beliefs import Beliefs
from tnt.factors.star import Solved, Star
from tnt.pairs.fitting import is_clearly_lower
from tnt.pairs.rows import ScoredRows

# Gives the star's new beliefs for one side, from all rows. The last argument is any prior for each of its values.
Solver = Callable[[Star, int, Beliefs | None], Solved]
# Until the vectors have found their directions, a learned prior would shrink them all to zero.
_PLAIN_SWEEPS = 5
# EM moves a prior's variance slowly, and MacKay's rule quickly. Over these sweeps the first gives way to the second.
# Real ratings have many weak dimensions, and do best on the way there, so validation rows choose the sweep.
_EASING_SWEEPS = 10
_MOST_SWEEPS, _MOST_MISSES, _LEAST_GAIN = 40, 3, 2e-4
# These are in units of one row's noise.
_BIAS_VARIANCE, _VECTOR_VARIANCE, _LEAST_STRENGTH = 0.25, 0.15, 0.003


def _row_noise(star: Star, rows: ScoredRows) -> float:
    """About how far one row's label leaves its score in doubt, as a standard deviation."""
    return float(np.sqrt(min(star.noise, 1) / rows.task.typical_hessian))


def started(
    columns: tuple[int, ...], sizes: Sequence[int], direction: np.ndarray, rank: int, rows: ScoredRows, seed: int
) -> Star:
    """Small random vectors. `sizes` counts each column's codes, and `rows` are a sample."""
    starts = np.cumsum([0, *sizes])
    means = np.random.default_rng(seed).standard_normal((starts[-1], 1 + rank), np.float32)
    priors = Beliefs(*np.zeros((2, len(columns), 1 + rank), np.float32))
    star = Star(columns, direction, starts, Beliefs(means, np.zeros_like(means)), priors).with_noise_of(rows)
    unit = _row_noise(star, rows)
    means *= np.append(0, np.full(rank, 0.1 * np.sqrt(unit)))
    priors.variances[:] = np.append(_BIAS_VARIANCE * unit**2, np.full(rank, _VECTOR_VARIANCE * unit))
    return star


def _learn_prior(star: Star, side: int, found: Beliefs, haste: float) -> None:
    """In place. `haste` is 0 for a step of EM, and 1 for one of MacKay's rule."""
    center, doubt = found.means.mean(axis=0, dtype=float), found.variances.mean(axis=0, dtype=float)
    scatter = np.square(found.means - center.astype(np.float32)).mean(axis=0, dtype=float)
    learned_share = np.maximum(1 - doubt / star.priors.variances[side], 1e-6)
    variances = (scatter + doubt) ** (1 - haste) * (scatter / learned_share) ** haste
    star.priors.means[side], star.priors.variances[side] = center, np.maximum(variances, 1e-8)


def swept(star: Star, solve: Solver, priors: Sequence[Beliefs] | None = None, haste: float | None = None) -> Star:
    """After one step for each side. With `haste`, the shared priors are learned too."""
    star = copy.deepcopy(star)
    for side in range(len(star.columns)):
        found = solve(star, side, priors[side] if priors else None)
        if haste is not None:
            _learn_prior(star, side, found.beliefs, haste)
        # A value without rows is as its prior says.
        without_rows = priors[side] if priors else Beliefs(*(each[side] for each in star.priors))
        for own, before, after in zip(star.side(side), without_rows, found.beliefs, strict=True):
            own[:], own[found.codes] = before, after
        if haste != 0:  # The plain sweeps have left the errors of the training rows too small.
            star = replace(star, noise=found.noise)
    return star


def _swept_plainly(star: Star, solve: Solver) -> Star:
    """Alternating least squares, in which every belief counts as certain."""
    for side in range(len(star.columns)):
        found, means = solve(star, side, None), star.side(side).means
        means[:], means[found.codes] = 0, found.beliefs.means
    return star


def _roots(star: Star, sides: range) -> tuple[np.ndarray, np.ndarray]:
    """A square root of the covariance of these sides' summed vectors, and its inverse, transposed."""
    beliefs = [star.side(side) for side in sides]
    covariance = sum(np.cov(each.means[:, 1:].T) + np.diag(each.variances[:, 1:].mean(axis=0)) for each in beliefs)
    sizes, axes = np.linalg.eigh(covariance)
    sizes = np.sqrt(np.maximum(sizes, 1e-9 * sizes[-1] + 1e-30))
    return axes * sizes, axes / sizes


def rotated(star: Star, least_strength: float) -> Star:
    """The same scores, on axes along which both the hub's and the partners' vectors are uncorrelated.

    Only there is a variance for each axis nearly as good as a whole covariance. Axes that are too weak are dropped.
    """
    if not star.rank:
        return star
    (hub_root, hub_inverse), (root, inverse) = _roots(star, range(1)), _roots(star, range(1, len(star.columns)))
    left, strengths, right = np.linalg.svd(hub_root.T @ root)
    turns = [
        (each * np.sqrt(strengths))[:, strengths > least_strength] for each in (hub_inverse @ left, inverse @ right.T)
    ]

    def turned(beliefs: Beliefs, hub_rows: int) -> Beliefs:
        found = []
        for values, power in zip(beliefs, (1, 2), strict=True):
            parts = zip(np.split(values[:, 1:], [hub_rows]), turns, strict=True)
            vectors = np.vstack([part @ (turn**power).astype(np.float32) for part, turn in parts])
            found.append(np.hstack([values[:, :1], vectors]))
        return Beliefs(*found)

    return replace(star, beliefs=turned(star.beliefs, star.starts[1]), priors=turned(star.priors, 1))


def fitted(star: Star, solve: Solver, validation: ScoredRows, deadline: float) -> Star:
    """The star after the last sweep that validation rows do not find clearly worse than their best."""
    for _ in range(_PLAIN_SWEEPS):
        star = _swept_plainly(star, solve) if time.time() < deadline else star
    kept, least, totals, misses = star, None, list[float](), 0
    for sweep in range(_MOST_SWEEPS):
        star = rotated(star, _LEAST_STRENGTH * _row_noise(star, validation))
        star = swept(star, solve, haste=min(sweep / _EASING_SWEEPS, 1))
        losses = star.losses(validation)
        totals.append(losses.sum())
        least = losses if least is None or totals[-1] == min(totals) else least
        kept, misses = (kept, misses + 1) if is_clearly_lower(least, losses, least_z=1) else (star, 0)
        has_settled = sweep >= _EASING_SWEEPS and min(totals[-2:]) > (1 - _LEAST_GAIN) * totals[-3]
        if misses == _MOST_MISSES or has_settled or not star.rank or time.time() > deadline:
            break
    return kept
