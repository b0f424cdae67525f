"""Choosing among candidates and weighing their features, on validation rows.

The trees look better on their own training rows than they are, and so does every table. Validation rows are new to
both, and with an order in time they lie ahead of both, as the rows to be scored will.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tnt.kernels.compiled import spans
from tnt.pairs.rows import ScoredRows, Sources

# A weight is pulled toward zero as by so many of the rows that have its feature. Each candidate takes what suits it.
_RIDGE_ROWS = 5, 50, 500
# The tables are counted again with more rows, and cut to size, after they have been weighed. So the fit takes each
# candidate's amounts to be off by this share. Otherwise two tables that are nearly alike get huge weights of opposite
# sign, which cancel only as long as neither changes.
_UNSTEADINESS = 0.1
_LEAST_TREE_FACTOR = 0.01  # A negative one would turn monotone columns round.
_NEWTON_STEPS, _FOLDS = 8, 4
_LEAST_GAIN = 1e-4  # A term must take this share off the loss, to be worth its room and its time in scoring.
# And its gain must be this many standard errors. That is little, since most have passed a test on training rows before.
_LEAST_Z = 0.5
_CHANCE_GAIN = 3  # And it must raise the log-likelihood by this much, which chance alone seldom does.
_ORDINARY_SHARE = 0.999  # A row with a larger error than this share have is weighed down, until it pulls as they do.


class PairFit(NamedTuple):
    """The new score is the trees' and the vectors' parts of the old one times `factors`, plus `shift` and the terms."""

    weights: dict[int, np.ndarray]  # Of each chosen candidate's features, by its place.
    factors: np.ndarray  # (2,)
    shift: np.ndarray  # (outputs,)


def _regress(rows: ScoredRows, features: np.ndarray, offset: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Ridge regression under the task's loss, by Newton's method. All outputs share the weights.

    `features` is (n, outputs, width), `ridge` (width, width), and `offset` is the score before them.
    """
    flat = features.reshape(-1, features.shape[2])

    def loss(found: np.ndarray) -> float:
        losses = rows.task.losses(offset + features @ found.astype(flat.dtype), rows.labels)
        return float(rows.weights @ losses + found @ ridge @ found / 2)

    found = np.zeros(len(ridge))
    for _ in range(_NEWTON_STEPS):
        slopes, curvature = _quadratic(features, *rows.newton_terms(offset + features @ found.astype(flat.dtype)))
        step, before = np.linalg.solve(curvature + ridge, slopes + ridge @ found), loss(found)
        # A whole step can overshoot where the rows are nearly certain.
        found = next((found - step * size for size in (1, 0.5, 0.1) if loss(found - step * size) < before), found)
        if before - loss(found) < 1e-5 * before:
            break
    return found


def _quadratic(features: np.ndarray, gradients: np.ndarray, hessians: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The loss's slopes (width,) and curvature (width, width) in the features' weights."""
    flat, curvature = features.reshape(-1, features.shape[2]), np.zeros((features.shape[2],) * 2)
    roots = np.sqrt(hessians).reshape(-1, 1).astype(flat.dtype)
    for start, stop in spans(len(flat), 2**14):
        part = flat[start:stop] * roots[start:stop]
        curvature += part.T @ part
    return (gradients.ravel().astype(flat.dtype) @ flat).astype(float), curvature


def _one_row(rows: ScoredRows, features: np.ndarray) -> np.ndarray:
    """(width,): the curvature that each weight gets from a typical row in which its feature is not zero."""
    squares = np.einsum("nof,nof->f", features, features, dtype=float)
    return np.asarray(rows.hessians.mean() * squares / np.maximum(np.count_nonzero(features, axis=(0, 1)), 1) + 1e-9)


def _constants(rows: ScoredRows) -> np.ndarray:
    """Features (n, outputs, width) of ones. Each quantile has its own, since terms narrow the band between them."""
    outputs = rows.labels.shape[1]
    ones = np.ones((outputs, 1), np.float32) if rows.task.has_output_per_class else np.eye(outputs, dtype=np.float32)
    return np.broadcast_to(ones, (len(rows), *ones.shape))


def _beside_the_trees(rows: ScoredRows, added: np.ndarray, ridge: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The factors of the trees and the vectors, the weights of `added` and the shifts, with the scores that result."""
    constants = _constants(rows)
    features = np.concatenate([rows.parts, added, constants], axis=2, dtype=added.dtype)
    others = np.concatenate([_one_row(rows, rows.parts), np.zeros(len(ridge)), _one_row(rows, constants)])
    ridge = np.pad(ridge, (2, constants.shape[2])) + np.diag(others)
    changes = _regress(rows, features, rows.scores, ridge)
    if changes[0] < _LEAST_TREE_FACTOR - 1:
        start = rows.scores + (_LEAST_TREE_FACTOR - 1) * features[..., 0]
        changes = np.append(_LEAST_TREE_FACTOR - 1, _regress(rows, features[..., 1:], start, ridge[1:, 1:]))
    scores = rows.scores + features @ changes.astype(added.dtype)
    changes[:2] += 1
    return changes, scores


def calibrated(validation: ScoredRows, added: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The factors for the trees, the vectors and `added`, and the shifts, with each row's loss under them."""
    changes, scores = _beside_the_trees(validation, added[..., None], np.diag(_one_row(validation, added[..., None])))
    return changes, validation.weights * validation.task.losses(scores, validation.labels)


def is_clearly_lower(losses: np.ndarray, others: np.ndarray, least_z: float = 2.0) -> bool:
    gains = others - losses
    return bool(gains.mean() > least_z * gains.std() / np.sqrt(len(gains)))


def _unsteadiness(curvature: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """What unsteady amounts add to the `curvature` (width, width) of the loss that is to be expected.

    `owners` (width,) numbers each feature's candidate from 1. It is 0 for a feature of none.
    """
    return np.asarray(_UNSTEADINESS**2 * curvature * ((owners[:, None] == owners) & (owners > 0)))


class _Folds:
    """Says what some features gain on rows that their weights were not fitted to, taking the loss as quadratic."""

    def __init__(self, rows: ScoredRows, features: np.ndarray, scores: np.ndarray, owners: np.ndarray) -> None:
        self._features, (self._gradients, self._hessians) = features, rows.newton_terms(scores)
        self._folds = [slice(*span) for span in spans(len(rows), -(-len(rows) // _FOLDS))]
        sums = [_quadratic(features[own], self._gradients[own], self._hessians[own]) for own in self._folds]
        self._slopes, self._curvatures = map(np.array, zip(*sums, strict=True))
        self._unsteadiness = _unsteadiness(self._curvatures.sum(axis=0), owners)

    def _weights(self, ridge: dict[int, float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each fold: the weights from the other folds, and its own slopes and curvature."""
        used = list(ridge)
        slopes, curvatures = self._slopes[:, used], self._curvatures[:, used][:, :, used]
        others = curvatures.sum(axis=0) - curvatures + np.diag(list(ridge.values())) + self._unsteadiness[used][:, used]
        return np.linalg.solve(others, (slopes - slopes.sum(axis=0))[..., None])[..., 0], slopes, curvatures

    def gain(self, ridge: dict[int, float]) -> float:
        """`ridge` has the features to use, by their places, each with the strength of its pull toward zero."""
        weights, slopes, curvatures = self._weights(ridge)
        return -float((weights * (slopes + (curvatures @ weights[..., None])[..., 0] / 2)).sum())

    def losses(self, ridge: dict[int, float]) -> np.ndarray:
        """How each row's loss changes. They add up to minus the gain."""
        weights = np.zeros((len(self._folds), self._features.shape[2]), np.float32)
        weights[:, list(ridge)] = self._weights(ridge)[0]
        steps = np.vstack([self._features[own] @ each for own, each in zip(self._folds, weights, strict=True)])
        return np.asarray((steps * (self._gradients + self._hessians * steps / 2)).sum(axis=1))


def _without_outliers(rows: ScoredRows) -> ScoredRows:
    """One huge label that happens to share a cell with another would otherwise set the weights of a whole table."""
    errors = np.abs(rows.residuals).max(axis=1) / np.maximum(rows.weights, 1e-30)
    limit = np.quantile(errors, _ORDINARY_SHARE, method="lower")
    return replace(rows, weights=rows.weights * np.where(errors > limit, limit / np.maximum(errors, 1e-30), 1))


def fit(
    rows: ScoredRows,
    features: list[np.ndarray],
    sets: Sequence[Sequence[Sources]],
    alone: np.ndarray,
    taken: set[Sources],
    most_terms: int,
    least_z: float = 0.0,
) -> PairFit | None:
    """Add candidates one at a time, the best by itself first, wherever that helps. None if none does.

    Each candidate has its `features`, and the `sets` of columns of its terms. With those that are `taken`, there may
    be `most_terms` sets. `alone` has features that single columns give: what they could gain is no reason for a term.
    All terms together must lower the loss by `least_z` standard errors. `features` is emptied, to free its memory.
    """
    all_rows, rows = rows, _without_outliers(rows)
    base = np.concatenate([rows.parts, _constants(rows), alone], axis=2, dtype=np.float32)
    scores = _beside_the_trees(rows, alone, np.diag(_one_row(rows, alone)))[1]
    stops = np.cumsum([base.shape[2], *(each.shape[2] for each in features)]).tolist()
    joined = np.concatenate([base, *features], axis=2, dtype=np.float32)
    features.clear()
    owners = np.repeat(np.arange(len(stops)), np.diff(stops, prepend=0))
    folds, one_row = _Folds(rows, joined, scores, owners), _one_row(rows, joined)
    start = dict(enumerate(one_row[: stops[0]]))

    def with_candidate(ridge: dict[int, float], i: int) -> tuple[float, dict[int, float]]:
        tried = (ridge | {j: size * one_row[j] for j in range(stops[i], stops[i + 1])} for size in _RIDGE_ROWS)
        return max(((folds.gain(each), each) for each in tried), key=lambda found: found[0])

    least_gain = _LEAST_GAIN * float(rows.weights @ rows.task.losses(scores, rows.labels))
    gradients, hessians = rows.newton_terms(scores)
    chance_gain = _CHANCE_GAIN * np.square(gradients).sum() / hessians.sum()
    gain, losses, ridge, chosen = folds.gain(start), folds.losses(start), start, list[int]()
    for i in sorted(range(len(sets)), key=lambda i: -with_candidate(start, i)[0]):
        if len(taken | {*sets[i]}) <= most_terms:
            more, tried = with_candidate(ridge, i)
            is_worth_it = more - gain > max(least_gain * len(sets[i]), chance_gain)
            if is_worth_it and is_clearly_lower(new := folds.losses(tried), losses, _LEAST_Z):
                gain, losses, ridge, chosen, taken = more, new, tried, [*chosen, i], taken | {*sets[i]}
    if not chosen or not is_clearly_lower(losses, folds.losses(start), least_z):
        return None
    used = list(ridge)[stops[0] :]
    added = joined[..., used]
    pull = np.diag([ridge[j] for j in used])
    # Strong terms leave far less curvature than there was without them, so a first fit shows how much.
    curvature = _quadratic(added, *rows.newton_terms(_beside_the_trees(rows, added, pull)[1]))[1]
    changes, scores = _beside_the_trees(rows, added, pull + _unsteadiness(curvature, owners[used]))
    *weights, shifts = np.split(changes[2:], np.cumsum([stops[i + 1] - stops[i] for i in chosen]))
    # The mean must hold with the outliers too.
    constants = _constants(all_rows)
    shifts = shifts + _regress(all_rows, constants, scores, np.diag(_one_row(all_rows, constants)))
    return PairFit(dict(zip(chosen, weights, strict=True)), changes[:2], constants[0] @ shifts)
