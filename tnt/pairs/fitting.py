"""Weighing the features of all proposed pairs together, and keeping the terms that help on validation rows."""

from typing import NamedTuple

import numpy as np

from tnt.kernels.compiled import spans
from tnt.pairs import svd, tables
from tnt.pairs.rows import ScoredRows
from tnt.pairs.svd import Svd
from tnt.pairs.tables import CellSums
from tnt.tasks import Task
from tnt.terms.codes import lookup, pair_keys
from tnt.terms.pairs import RANK, PairTerm

# Each standardised weight is pulled toward zero as by this many rows. Many weak terms overlap, and need far more.
_RIDGE_ROWS, _WEAK_RIDGE_ROWS = 20, 1000
_LEAST_TREE_FACTOR = 0.01  # A negative one would turn monotone columns round.
_NEWTON_STEPS = 8
_LEAST_Z = 2.0  # The terms together must lower the validation loss by this many standard errors.


class Candidate(NamedTuple):
    """A pair of columns, with all that is known of it but the weights of its features."""

    columns: tuple[int, int]
    edges: np.ndarray
    table: CellSums
    svd: Svd | None

    def training_features(self, task: Task) -> np.ndarray:
        """(n, outputs, features)."""
        found = tables.features(self.table.out_of_fold, task.typical_hessian)
        return np.concatenate([found, self.svd.out_of_fold[:, None]], axis=2) if self.svd else found

    def features(self, rows: ScoredRows) -> np.ndarray:
        """The same for rows that training did not see."""
        codes = [rows.codes[column] for column in self.columns]
        found = tables.features(lookup(self.table.keys, self.table.sums, pair_keys(*codes)), rows.task.typical_hessian)
        if self.svd is None:
            return found
        return np.concatenate([found, svd.features(self.svd.vectors, *codes)[:, None]], axis=2, dtype=found.dtype)

    def term(self, task: Task, weights: np.ndarray) -> PairTerm:
        """The features and their weights, folded into one amount for each cell and one vector for each code."""
        amounts = [
            tables.features(self.table.sums[start:stop], task.typical_hessian) @ weights[: tables.FEATURES]
            for start, stop in spans(len(self.table.keys), 2**16) or [(0, 0)]
        ]
        left = right = np.zeros((0, RANK))
        if self.svd:
            left, right = self.svd.vectors
            left = left * weights[tables.FEATURES :][svd.GROUPS]
        return PairTerm(self.columns, self.edges, self.table.keys, np.concatenate(amounts), (left, right))


class PairFit(NamedTuple):
    """The new score is the trees' and the vectors' parts of the old one times `factors`, plus `shift` and the terms."""

    terms: list[PairTerm]
    weights: list[np.ndarray]  # Of each term's features, which are already folded into it.
    factors: np.ndarray  # (2,)
    shift: np.ndarray  # (outputs,)
    gain: float  # The share of the validation loss that the terms remove.
    losses: np.ndarray  # Each validation row's.
    left_out: float  # The largest share of the rows that any term's table had no room for.


def _regress(rows: ScoredRows, features: np.ndarray, offset: np.ndarray, ridge_rows: float) -> np.ndarray:
    """Ridge regression under the task's loss, by Newton's method. All outputs share the weights.

    `features` is (n, outputs, width), for the first n of the rows, and `offset` is the score before them.
    """
    task, labels, weights = rows.task, rows.labels[: len(features)], rows.weights[: len(features), None]
    flat = features.reshape(-1, features.shape[2])
    ridge = ridge_rows * task.typical_hessian * (np.einsum("nf,nf->f", flat, flat, dtype=float) / len(flat) + 1e-12)

    def loss(found: np.ndarray) -> float:
        return float(
            weights[:, 0] @ task.losses(offset + features @ found.astype(flat.dtype), labels) + ridge @ found**2 / 2
        )

    found = np.zeros(len(ridge))
    for _ in range(_NEWTON_STEPS):
        gradients, hessians = rows.newton_terms(offset + features @ found.astype(flat.dtype))
        slopes, roots = gradients.ravel().astype(flat.dtype), np.sqrt(hessians).reshape(-1, 1).astype(flat.dtype)
        curvature = np.diag(ridge)
        for start, stop in spans(len(flat), 2**14):
            part = flat[start:stop] * roots[start:stop]
            curvature += part.T @ part
        step, before = np.linalg.solve(curvature, slopes @ flat + ridge * found), loss(found)
        # A whole step can overshoot where the rows are nearly certain.
        found = next((found - step * size for size in (1, 0.5, 0.1) if loss(found - step * size) < before), found)
        if before - loss(found) < 1e-5 * before:
            break
    return found


def _constants(rows: ScoredRows, count: int) -> np.ndarray:
    """Features (count, outputs, width) of ones. Each quantile has its own, since terms narrow the band between them."""
    outputs = rows.labels.shape[1]
    ones = np.ones((outputs, 1), np.float32) if rows.task.has_output_per_class else np.eye(outputs, dtype=np.float32)
    return np.broadcast_to(ones, (count, *ones.shape))


def _weights(train: ScoredRows, candidates: list[Candidate], ridge_rows: float) -> list[np.ndarray]:
    """Each candidate's weights. A constant and the vectors' factor are fitted beside them, and later chosen again."""
    parts = [each.training_features(train.task) for each in candidates]
    stops = np.cumsum([part.shape[2] for part in parts])
    others = train.parts[: len(parts[0]), :, 1:], _constants(train, len(parts[0]))
    features = np.concatenate([*parts, *others], axis=2, dtype=np.float32)
    del parts
    return np.split(_regress(train, features, train.scores[: len(features)], ridge_rows), stops)[:-1]


def calibrated(validation: ScoredRows, added: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The factors for the trees, the vectors and `added`, and the shifts, with each validation row's loss under them.

    The trees look better on their own training rows than they are, so these cannot be chosen there.
    """
    features = np.concatenate([validation.parts, added[..., None], _constants(validation, len(added))], axis=2)
    changes = _regress(validation, features, validation.scores, 1.0)
    if changes[0] < _LEAST_TREE_FACTOR - 1:
        start = validation.scores + (_LEAST_TREE_FACTOR - 1) * features[..., 0]
        changes = np.append(_LEAST_TREE_FACTOR - 1, _regress(validation, features[..., 1:], start, 1.0))
    losses = validation.weights * validation.task.losses(validation.scores + features @ changes, validation.labels)
    changes[:2] += 1
    return changes, losses


def is_clearly_lower(losses: np.ndarray, others: np.ndarray, least_z: float = _LEAST_Z) -> bool:
    gains = others - losses
    return bool(gains.mean() > least_z * gains.std() / np.sqrt(len(gains)))


def _outputs(validation: ScoredRows, candidates: list[Candidate], weights: list[np.ndarray]) -> list[np.ndarray]:
    return [each.features(validation) @ own for each, own in zip(candidates, weights, strict=True)]


def _helpful(train: ScoredRows, validation: ScoredRows, candidates: list[Candidate]) -> list[Candidate]:
    """Drop the terms one at a time, the least promising first, wherever the rest do as well without."""
    added = _outputs(validation, candidates, _weights(train, candidates, _RIDGE_ROWS))
    kept, total = list(range(len(candidates))), np.sum(added, axis=0)
    least = calibrated(validation, total)[1].sum()
    for i in reversed(range(len(candidates))):
        if (without := calibrated(validation, total - added[i])[1].sum()) <= least:
            kept.remove(i)
            total, least = total - added[i], without
    return [candidates[i] for i in kept]


def fit(train: ScoredRows, validation: ScoredRows, candidates: list[Candidate], are_weak: bool) -> PairFit | None:
    """None if the terms do not clearly help. Terms that `are_weak` can be judged only together, so all are kept."""
    candidates = candidates if are_weak else _helpful(train, validation, candidates)
    if not candidates:
        return None
    weights = _weights(train, candidates, _WEAK_RIDGE_ROWS if are_weak else _RIDGE_ROWS)
    total = np.sum(_outputs(validation, candidates, weights), axis=0)
    (tree_factor, vector_factor, term_factor, *shifts), losses = calibrated(validation, total)
    without = calibrated(validation, np.zeros_like(total))[1]
    if term_factor <= 0 or not is_clearly_lower(losses, without):
        return None
    weights = [term_factor * own for own in weights]
    terms = [each.term(train.task, own) for each, own in zip(candidates, weights, strict=True)]
    shift = _constants(validation, 1)[0] @ shifts
    left_out = max(each.table.left_out for each in candidates)
    return PairFit(
        terms,
        weights,
        np.array([tree_factor, vector_factor]),
        shift,
        float(1 - losses.sum() / without.sum()),
        losses,
        left_out,
    )
