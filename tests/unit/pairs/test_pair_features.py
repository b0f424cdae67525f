"""The candidates for pair terms, against pandas, NumPy's own SVD and a dense ridge regression."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest

from tnt import tasks
from tnt.pairs import fitting, joint, screening, svd, tables
from tnt.pairs.candidates import Piece, within_room
from tnt.pairs.rows import ScoredRows
from tnt.terms.codes import cell_codes, cell_keys, have_room, lookup


def noise(seed, rows=3000, sizes=(40, 30)):
    random = np.random.default_rng(seed)
    codes = {i: (random.zipf(1.2, rows) % size).astype(np.int32) for i, size in enumerate(sizes)}
    labels, weights = (random.random((rows, 1)) < 0.5) * 1.0, random.exponential(size=rows)
    return ScoredRows(tasks.BINARY, codes, np.zeros((rows, 1)), labels, weights, random.integers(0, 10, rows))


def with_effects(rows, *sets):
    """Each cell of each set of columns moves the label by an amount of its own."""
    random = np.random.default_rng(1)
    logits = sum(random.normal(size=len(rows))[np.unique(rows.keys(each), return_inverse=True)[1]] for each in sets)
    return dataclasses.replace(rows, labels=(logits + random.logistic(size=len(rows)) > 0)[:, None] * 1.0)


def counted(rows, sources, most_cells=10**6):
    by_row = tables.row_sums(rows, np.zeros(1), 9 - rows.blocks)
    return tables.CellSums.of(sources, *tables.summed(rows.keys(sources), by_row), 1, 1, most_cells)


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_keys_sort_as_their_cells_do_and_give_their_codes_back(columns):
    codes = np.random.default_rng(columns).integers(0, 2**21 - 1, (columns, 500))
    keys = cell_keys(codes)
    np.testing.assert_array_equal(cell_codes(keys, columns), codes)
    np.testing.assert_array_equal(np.argsort(keys, kind="stable"), np.lexsort(codes[::-1]))
    codes[-1, :7] = 2**21 + np.arange(7)
    assert (~have_room(cell_keys(codes), columns)).sum() == (7 if columns == 3 else 0)


def test_a_cell_has_the_sums_of_its_rows_and_the_most_frequent_are_kept():
    rows = noise(0)
    frame = pd.DataFrame({"key": rows.keys((0, 1)), "n": 1, "w": rows.weights})
    frame["residual"], frame["faded"] = (
        rows.weights * (rows.labels[:, 0] - 0.5),
        rows.weights * 0.7 ** (9 - rows.blocks),
    )
    expected, found = frame.groupby("key").sum(), counted(rows, (0, 1))
    np.testing.assert_array_equal(found.keys, expected.index)
    np.testing.assert_allclose(found.sums[:, [0, 1, 2, 5]], expected, atol=1e-4)
    few = counted(rows, (0, 1), 50)
    assert sorted(few.sums[:, 0]) == sorted(expected["n"])[-50:]
    assert few.rows_without_room == 3000 - few.sums[:, 0].sum()


@pytest.mark.parametrize("kind", ["table", "joint", "svd"])
def test_a_candidates_pieces_add_up_to_its_weighted_features(kind):
    rows, new = noise(1, sizes=(40, 30, 5)), noise(2, sizes=(50, 30, 5))
    candidate = {
        "table": lambda: counted(rows, (0, 1, 2)),
        "joint": lambda: joint.JointTables.fitted(rows, ((0, 1), (0, 1, 2))),
        "svd": lambda: svd.factorize(rows, (0, 1), "positives", 100),
    }[kind]()
    features = candidate.features(new)
    weights, total = np.random.default_rng(0).normal(size=features.shape[2]), 0
    for piece in candidate.pieces(rows.task, weights):
        left, right = (svd.vectors_at(side, new.codes[i]) for i, side in enumerate(piece.vectors))
        total += lookup(piece.keys, piece.amounts, new.keys(piece.sources)) + (left * right).sum(axis=1)[:, None]
    assert total.std() > 0.01
    np.testing.assert_allclose(total, features @ weights, atol=1e-5)


def test_the_joint_fit_is_ridge_regression_on_the_cells(monkeypatch):
    monkeypatch.setattr(joint, "_SWEEPS", 3000)
    rows, sets = noise(3, 200, (4, 3, 3)), ((0, 1), (0, 2), (1, 2))
    rows = dataclasses.replace(rows, task=tasks.REGRESSION)
    design = np.hstack([pd.get_dummies(rows.keys(each)).to_numpy(float) for each in sets])
    curvature = design.T * rows.weights @ design + 3 * joint._RIDGE_ROWS * np.eye(design.shape[1])
    expected = np.linalg.solve(curvature, design.T * rows.weights @ rows.labels)
    found = np.vstack([each.amounts for each in joint.JointTables.fitted(rows, sets).tables])
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_cells_that_are_worth_most_get_the_room():
    random = np.random.default_rng(0)
    pieces = [Piece((0, i), np.arange(40), random.normal(size=(40, 2)), random.random(40) / 40) for i in range(1, 6)]
    kept = within_room(iter(pieces), 55)

    def worths(some):
        return sorted(np.concatenate([each.shares * (each.amounts**2).sum(axis=1) for each in some]))

    assert worths(kept) == worths(pieces)[-55:]
    assert kept[0].left_out == pytest.approx(pieces[0].shares.sum() - kept[0].shares.sum())


def test_the_vectors_are_the_truncated_svd():
    rows = noise(2, sizes=(60, 20))
    left, right = svd.decompose(rows, (0, 1), "positives", np.ones(len(rows), bool), 100, rank=5, rounds=60)
    matrix = np.zeros((60, 20))
    np.add.at(matrix, (rows.codes[0], rows.codes[1]), weights := rows.weights * rows.labels[:, 0])
    totals = [np.bincount(codes, weights) for codes in rows.codes.values()]
    scales = np.outer(*((total + 0.1 * total[total > 0].mean()) ** -0.5 for total in totals))
    u, s, v = np.linalg.svd(matrix * scales)
    np.testing.assert_allclose(left @ right.T, weights.sum() * scales * (u[:, :5] * s[:5] @ v[:5]), atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_screening_passes_over_noise(seed):
    rows = noise(seed, 20_000, (5, 20, 100, 1000, 5000, 30))
    sets = [each for size in (1, 2, 3) for each in itertools.combinations(range(6), size)]
    assert screening.screen(rows, sets, set(range(6))) == []


def test_the_cell_tests_are_sums_over_couples_of_rows_and_leave_their_scratch_space_clean():
    random = np.random.default_rng(0)
    keys, residuals, blocks = random.integers(25, size=300), random.normal(size=300), np.arange(300) // 60
    scratch = np.zeros(2**16, np.uint32), np.zeros((301, 9), np.float32)
    agreement, _, count_z = screening._cell_tests(keys, residuals, np.arange(60, 301, 60), *scratch)
    counts = np.bincount(keys)[keys]
    couples = ((keys[:, None] == keys) & (blocks[:, None] > blocks)) / (counts + 20)
    products = (np.log(counts) - np.log(counts).mean()) * residuals
    assert agreement == pytest.approx(residuals @ couples @ residuals / couples.sum(), rel=1e-4)
    assert count_z == pytest.approx(abs(products.sum()) / np.linalg.norm(products), rel=1e-4)
    assert not any(each.any() for each in scratch)


def test_copies_of_rows_are_no_evidence():
    rows = noise(0, sizes=(400, 300))
    twice = [np.concatenate([each, each]) for each in (rows.scores, rows.labels, rows.weights, rows.blocks)]
    doubled = ScoredRows(rows.task, {i: np.tile(own, 2) for i, own in rows.codes.items()}, *twice)
    assert screening.screen(doubled, [(0, 1)], set()) == []


def test_three_columns_pass_only_by_what_their_pairs_do_not_explain():
    rows = noise(0, 20_000, (9, 8, 7))
    assert screening.screen(with_effects(rows, (0, 1, 2)), [(0, 1, 2)], set())
    assert not screening.screen(with_effects(rows, (0, 1), (1, 2), (0, 2)), [(0, 1, 2)], set())


def test_two_candidates_that_are_nearly_alike_get_no_huge_weights_that_cancel():
    rows, (common, apart) = noise(0, rows=40_000), np.random.default_rng(1).normal(size=(2, 40_000, 1, 1))
    logits = common[:, 0] + 0.3 * apart[:, 0]
    rows = dataclasses.replace(rows, labels=(logits + np.random.default_rng(2).logistic(size=logits.shape) > 0) * 1.0)
    twins = [np.float32(common), np.float32(common + 0.03 * apart)]  # The best weights would be -9 and 10.
    found = fitting.fit(rows, twins, [[(0, 1)], [(0, 2)]], np.zeros((len(rows), 1, 0)), set(), 5)
    weights = np.concatenate(list(found.weights.values()))
    assert np.abs(weights).max() < 1.5 and weights.sum() == pytest.approx(1, abs=0.1)


def test_one_huge_label_sets_no_weight():
    random = np.random.default_rng(0)
    labels, feature = random.normal(size=(2, 20_000, 1))
    labels[[7, 12_000]], feature[[7, 12_000]] = 300, 40
    rows = dataclasses.replace(noise(0, 20_000), task=tasks.REGRESSION, labels=labels, weights=np.ones(20_000))
    found = fitting.fit(rows, [feature[..., None]], [[(0, 1)]], np.zeros((20_000, 1, 0)), set(), 36)
    assert found is None or abs(found.weights[0].item()) < 0.05


def test_validation_rows_choose_the_useful_candidates_once_and_find_their_weights():
    rows, random = noise(4, 20_000), np.random.default_rng(0)
    first, second, single, useless = random.normal(size=(4, 20_000, 1, 1))
    logits = (first + 0.5 * second + single)[:, 0] + random.logistic(size=(20_000, 1))
    rows, sets = dataclasses.replace(rows, labels=(logits > 0) * 1.0), [[(0, i)] for i in range(1, 6)]

    def fit(alone, most_terms):
        return fitting.fit(rows, [useless, second, first, first.copy(), single], sets, alone, set(), most_terms)

    weights = fit(useless, 36).weights
    assert list(weights) in ([2, 4, 1], [4, 2, 1])
    np.testing.assert_allclose(np.ravel([weights[i] for i in (2, 1, 4)]), [1, 0.5, 1], atol=0.08)
    assert list(fit(single, 36).weights) == [2, 1] and list(fit(single, 1).weights) == [2]
