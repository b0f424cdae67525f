"""The features of pairs, against pandas and NumPy's own SVD."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from tnt import tasks
from tnt.pairs import screening, svd, tables
from tnt.pairs.rows import ScoredRows


def noise(seed, rows=3000, sizes=(40, 30), is_ordered=False):
    random = np.random.default_rng(seed)
    codes = {i: (random.zipf(1.2, rows) % size).astype(np.int32) for i, size in enumerate(sizes)}
    labels, weights = (random.random((rows, 1)) < 0.5) * 1.0, random.exponential(size=rows)
    return ScoredRows(
        tasks.BINARY, codes, np.zeros((rows, 1)), labels, weights, random.integers(0, 10, rows), is_ordered
    )


@pytest.mark.parametrize("is_ordered", [False, True])
def test_a_row_gets_the_sums_of_the_rows_that_it_may_see(is_ordered):
    rows = noise(0, is_ordered=is_ordered)
    frame = pd.DataFrame({"a": rows.codes[0], "b": rows.codes[1], "block": rows.blocks, "w": rows.weights})
    frame["residual"] = rows.weights * (rows.labels[:, 0] - 0.5)
    found = tables.count(rows, (0, 1), 50, 10**6).out_of_fold
    for sums, row in zip(found, frame[:50].itertuples(), strict=True):
        visible = frame["block"] < row.block if is_ordered else frame["block"] != row.block
        alike = frame[visible & (frame["a"] == row.a) & (frame["b"] == row.b)]
        np.testing.assert_allclose(sums[:3], [len(alike), alike["w"].sum(), alike["residual"].sum()], atol=1e-12)


@pytest.mark.parametrize("matrix", svd.MATRICES)
def test_no_feature_of_a_row_moves_with_the_labels_of_its_block(matrix):
    rows = noise(1)
    own = rows.blocks == 3
    flipped = dataclasses.replace(rows, labels=np.where(own[:, None], 1 - rows.labels, rows.labels))
    before, after = (svd.factorize(each, (0, 1), matrix, len(rows)).out_of_fold for each in (rows, flipped))
    np.testing.assert_array_equal(before[own], after[own])
    assert not np.allclose(before[~own], after[~own])
    before, after = (tables.count(each, (0, 1), len(rows), 10**6).out_of_fold for each in (rows, flipped))
    np.testing.assert_array_equal(before[own], after[own])


def test_the_vectors_are_the_truncated_svd():
    rows = noise(2, sizes=(60, 20))
    left, right = svd.decompose(rows, (0, 1), "positives", np.ones(len(rows), bool), rank=5, rounds=60)
    matrix = np.zeros((60, 20))
    np.add.at(matrix, (rows.codes[0], rows.codes[1]), weights := rows.weights * rows.labels[:, 0])
    totals = [np.bincount(codes, weights) for codes in rows.codes.values()]
    scales = np.outer(*((total + 0.1 * total[total > 0].mean()) ** -0.5 for total in totals))
    u, s, v = np.linalg.svd(matrix * scales)
    np.testing.assert_allclose(left @ right.T, weights.sum() * scales * (u[:, :5] * s[:5] @ v[:5]), atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_screening_passes_over_noise(seed):
    rows = noise(seed, 20_000, (5, 20, 100, 1000, 5000, 30))
    assert screening.screen(rows, [(a, b) for b in range(6) for a in range(b)], set(range(6))) == []
