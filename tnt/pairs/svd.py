"""Short vectors for two columns' values, from a truncated SVD of the matrix that counts the rows of one class.

This is for tables whose other class was drawn at random, as sampled negatives are. Those rows are noise, and a fit to
all labels, such as that of `tnt.factors`, does far worse.

Values that meet alike get similar vectors, so the dot product of two vectors says something even of a pair that never
occurred. The SVD's products are linear in how often values meet, where a logit is not. So a copy of its leading
components is then tuned under the task's own loss.
"""

from typing import Literal, NamedTuple

import numpy as np

from tnt.kernels.compiled import kernel
from tnt.kernels.sparse import multiply, orthonormal
from tnt.pairs.candidates import Piece
from tnt.pairs.rows import ScoredRows, Sources
from tnt.tasks import Task
from tnt.terms.pairs import RANK, vectors_at

_SVD_RANK = 24  # The rest of a vector is the tuned copy.
# Components are weighed in groups, which start at these places. Alone, one is not the same once more rows are counted.
_GROUP_STARTS = np.array([0, 1, 4, 8, 16, _SVD_RANK])
_GROUPS = np.searchsorted(_GROUP_STARTS, np.arange(RANK), side="right") - 1
_ROUGH_CODES = 20_000  # A category's codes are in order of frequency, and a quick test needs only the first.
_PRIOR_SHARE = 0.1  # Of a typical value's weight, added to each one's, so that rare values do not dominate.
_EPOCHS, _LEARNING_RATE, _PENALTY, _START = 6, 0.1, 0.3, 0.6  # Of the tuned copy, which starts a little short.
_ROUGH_RANK = 4
_SPARE_COMPONENTS = 8  # The leading components converge faster with a few more beside them.
Matrix = Literal["positives", "negatives"]  # The rows that it counts.
MATRICES: tuple[Matrix, ...] = "positives", "negatives"
Vectors = tuple[np.ndarray, ...]  # (codes, RANK) for each of the two columns.


class Svd(NamedTuple):
    """A candidate. Its features are the dot products within each group of components."""

    sources: Sources
    vectors: Vectors

    def features(self, rows: ScoredRows) -> np.ndarray:
        left, right = (vectors_at(own, rows.codes[i]) for own, i in zip(self.vectors, self.sources, strict=True))
        return np.asarray(np.add.reduceat(left * right, _GROUP_STARTS, axis=1)[:, None])

    def pieces(self, task: Task, weights: np.ndarray) -> list[Piece]:
        vectors = self.vectors[0] * weights[_GROUPS], self.vectors[1]
        return [Piece(self.sources, np.zeros(0, np.int64), np.zeros((0, 1)), np.zeros(0), vectors)]


def decompose(
    rows: ScoredRows, columns: Sources, matrix: str, visible: np.ndarray, most_codes: int, rank: int, rounds: int
) -> Vectors:
    """The vectors of both columns' first codes, from the `visible` rows, by subspace iteration."""
    first, second = (rows.codes[column] for column in columns)
    vectors = [np.zeros((min(int(codes.max()) + 1, most_codes), RANK)) for codes in (first, second)]
    weights = rows.weights * (rows.labels[:, 0] if matrix == "positives" else 1 - rows.labels[:, 0])
    used = visible & (weights > 0) & (first < most_codes) & (second < most_codes)
    first, second, weights = first[used], second[used], weights[used]
    if not used.any():
        return vectors[0], vectors[1]

    # Dividing by the roots of both values' weights leaves how much more than chance they meet.
    totals = [np.bincount(codes, weights, len(side)) for codes, side in zip((first, second), vectors, strict=True)]
    left_scale, right_scale = ((total + _PRIOR_SHARE * total[total > 0].mean()) ** -0.5 for total in totals)
    entries = weights * left_scale[first] * right_scale[second]
    right = np.random.default_rng(0).normal(size=(len(right_scale), rank + _SPARE_COMPONENTS))
    for _ in range(rounds):
        left = multiply(first, second, entries, right, len(left_scale))
        right = orthonormal(multiply(second, first, entries, left, len(right_scale)))
    left = multiply(first, second, entries, right, len(left_scale))
    leading = np.linalg.eigh(left.T @ left)[1][:, ::-1][:, :rank]
    vectors[0][:, : leading.shape[1]] = left @ leading * left_scale[:, None] * weights.sum()
    vectors[1][:, : leading.shape[1]] = right @ leading * right_scale[:, None]
    return vectors[0], vectors[1]


@kernel
def _descend(codes: np.ndarray, rows: np.ndarray, left: np.ndarray, right: np.ndarray, penalties: np.ndarray) -> None:
    """AdaGrad on `left` and `right`, in place, with one step size for each vector.

    `codes` and `penalties` are (n, 2). `rows` (n, 3) has the score, the label and the weight.
    """
    left_squares, right_squares = np.full(len(left), 0.1), np.full(len(right), 0.1)
    for _ in range(_EPOCHS):
        for i in range(len(codes)):
            a, b, score = codes[i, 0], codes[i, 1], rows[i, 0]
            for r in range(left.shape[1]):
                score += left[a, r] * right[b, r]
            slope = rows[i, 2] * (1 / (1 + np.exp(-score)) - rows[i, 1])
            slope = min(max(slope, -3.0), 3.0)  # One outlier must not throw two vectors far away.
            left_step = _LEARNING_RATE / np.sqrt(left_squares[a])
            right_step = _LEARNING_RATE / np.sqrt(right_squares[b])
            for r in range(left.shape[1]):
                left_slope = slope * right[b, r] + penalties[i, 0] * left[a, r]
                right_slope = slope * left[a, r] + penalties[i, 1] * right[b, r]
                left[a, r] -= left_step * left_slope
                right[b, r] -= right_step * right_slope
                left_squares[a] += left_slope**2 / left.shape[1]
                right_squares[b] += right_slope**2 / left.shape[1]


def factorize(rows: ScoredRows, columns: Sources, matrix: str, most_codes: int) -> Svd:
    left, right = decompose(rows, columns, matrix, np.ones(len(rows), bool), most_codes, _SVD_RANK, rounds=6)
    codes = np.column_stack([rows.codes[column] for column in columns])
    used = (codes < most_codes).all(axis=1)
    if not used.any():
        return Svd(columns, (left, right))
    # The first component only says which values are frequent.
    codes, leading = codes[used], slice(1, 1 + RANK - _SVD_RANK)
    # Each component is shared out evenly between its two sides, so that one step size suits both.
    sides = zip(codes.T, (left[:, leading], right[:, leading]), strict=True)
    sizes = [np.sqrt(np.bincount(own, minlength=len(side)) @ side**2) + 1e-30 for own, side in sides]
    balance = np.sqrt(sizes[1] / sizes[0])
    tuned = left[:, leading] * (_START * _sign(matrix) * balance), right[:, leading] * (_START / balance)
    # A vector's penalty is spread over its rows, so it weighs most on rare values.
    penalties = np.column_stack([_PENALTY / np.bincount(own)[own] for own in codes.T])
    about = np.column_stack([rows.scores[used, 0], rows.labels[used, 0], rows.weights[used]])
    _descend(codes, about, tuned[0], tuned[1], penalties)
    left[:, _SVD_RANK:], right[:, _SVD_RANK:] = tuned
    return Svd(columns, (left, right))


def _sign(matrix: str) -> int:
    return -1 if matrix == "negatives" else 1


def rough_guesses(rows: ScoredRows, columns: Sources, matrix: str, held: np.ndarray) -> np.ndarray:
    """What a few quick components from the other rows say of the `held` rows' residuals."""
    vectors = decompose(rows, columns, matrix, ~held, _ROUGH_CODES, _ROUGH_RANK, rounds=3)
    used = slice(1, _ROUGH_RANK)
    left, right = (vectors_at(own[:, used], rows.codes[i][held]) for own, i in zip(vectors, columns, strict=True))
    return np.asarray(_sign(matrix) * (left * right).sum(axis=1))
