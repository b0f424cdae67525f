"""Moving a term's vectors toward new rows, when the rows that they were made from are gone.

Given the other side's vectors, a value's own vector is the weights of a small regression. Before any row, it could be
that of any value of its column, so their covariance is its prior. Each earlier row of the value is taken to have said
as much as an average new row does, and holds the vector where it is. So rare and new values move most.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from tnt.kernels.compiled import spans
from tnt.kernels.sparse import multiply
from tnt.pairs.rows import ScoredRows, Sources
from tnt.pairs.svd import Vectors
from tnt.terms.pairs import vectors_at

_ROUNDS = 4


def _products(vectors: Vectors, codes: list[np.ndarray]) -> np.ndarray:
    """(n, 1), made in parts so that no array has a vector for every row."""
    parts = (
        (vectors_at(vectors[0], codes[0][start:stop]) * vectors_at(vectors[1], codes[1][start:stop])).sum(axis=1)
        for start, stop in spans(len(codes[0]), 2**16)
    )
    return np.concatenate(list(parts))[:, None]


def with_vectors(rows: ScoredRows, columns: Sources, before: Vectors, after: Vectors) -> ScoredRows:
    """The rows as they are scored once the vectors `before` are exchanged for those `after`."""
    codes = [rows.codes[column] for column in columns]
    return replace(rows, scores=rows.scores + _products(after, codes) - _products(before, codes))


def _directions(own: np.ndarray, counts: np.ndarray, other: np.ndarray, hessians: np.ndarray) -> np.ndarray:
    """A basis (RANK, RANK) in which the prior is the identity, and an average row's curvature is diagonal.

    `counts` has a weight for each of the `own` vectors, and `hessians` one for each of the `other` side's.
    """
    variances, axes = np.linalg.eigh((own.T * counts) @ own / counts.sum())
    root = axes * np.sqrt(variances.clip(0))
    return np.asarray(root @ np.linalg.eigh(((other @ root).T * hessians) @ (other @ root))[1])


def refined(
    rows: ScoredRows, columns: Sources, vectors: Vectors, earlier_counts: list[np.ndarray], most_codes: int
) -> Vectors:
    """The rows' scores hold `vectors`. For each side, `earlier_counts` has how many earlier rows each code had.

    A code that has no vector gets one if it is below `most_codes`.
    """
    codes, limits = [rows.codes[column] for column in columns], [max(len(side), most_codes) for side in vectors]
    used = (codes[0] < limits[0]) & (codes[1] < limits[1])
    if not used.any():
        return vectors
    codes = [own[used] for own in codes]
    sizes = [max(len(side), int(own.max()) + 1) for side, own in zip(vectors, codes, strict=True)]
    start = [vectors_at(side, np.arange(size)) for side, size in zip(vectors, sizes, strict=True)]
    bases, precisions = [], []
    for own, other in ((0, 1), (1, 0)):
        counts = vectors_at(earlier_counts[own][:, None], np.arange(sizes[own]))[:, 0]
        hessians = np.bincount(codes[other], rows.hessians[used, 0], sizes[other]) / used.sum()
        bases.append(_directions(start[own], counts + 1e-9, start[other], hessians))
        precisions.append(1 + np.outer(counts, hessians @ (start[other] @ bases[own]) ** 2))

    moved, shifts = list(start), [np.zeros_like(side) for side in start]
    for own, other in ((0, 1), (1, 0)) * _ROUNDS:
        inputs, hessians, held = moved[other] @ bases[own], rows.hessians[used, 0], precisions[own]
        summed = partial(multiply, codes[own], codes[other], size=sizes[own])
        slopes = summed(rows.residuals[used, 0], inputs) - held * shifts[own]
        # One value's curvature is only roughly diagonal. So that gives the direction, and the exact curvature along
        # it gives each value's length of step.
        direction = slopes / (held + summed(hessians, inputs**2))
        change = _products((direction, inputs), [codes[own], codes[other]])[:, 0]
        curvature = np.bincount(codes[own], hessians * change**2, sizes[own]) + (held * direction**2).sum(axis=1)
        lengths = (slopes * direction).sum(axis=1) / np.maximum(curvature, 1e-300)
        shifts[own] += lengths[:, None] * direction
        moved[own], scores = start[own] + shifts[own] @ bases[own].T, rows.scores.copy()
        scores[used, 0] += lengths[codes[own]] * change
        rows = replace(rows, scores=scores)
    return moved[0], moved[1]
