"""The steps of a star, against Bayesian regressions done one value at a time in plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest

from tnt import tasks
from tnt.factors import screening, storing, sweeps
from tnt.factors.beliefs import Beliefs
from tnt.factors.star import Star
from tnt.pairs.rows import ScoredRows

SIZES, RANK = (30, 12, 5), 3


def random_star(seed):
    random = np.random.default_rng(seed)

    def beliefs(rows):
        shape = rows, 1 + RANK
        return Beliefs(random.normal(size=shape).astype("f"), random.uniform(0.1, 1, shape).astype("f"))

    return Star((0, 1, 2), np.ones(1), np.cumsum([0, *SIZES]), beliefs(sum(SIZES)), beliefs(3), noise=2.0)


def random_rows(seed, side=0, rows=400, sizes=SIZES):
    """In the order that a bucket of this side has."""
    random = np.random.default_rng(seed)
    codes, blocks = [random.integers(size, size=rows) for size in sizes], random.integers(10, size=rows)
    order = np.lexsort((blocks, codes[side]))
    scores, labels = random.normal(size=(2, rows, 1))
    codes = {i: each[order] for i, each in enumerate(codes)}
    return ScoredRows(tasks.REGRESSION, codes, scores, labels, random.exponential(size=rows), blocks[order])


def regression(star, rows, side, chosen):
    """The mean and covariance that the chosen rows give a value, and all rows' inputs."""
    opposite = [1, 2] if side == 0 else [0]
    means, variances = (sum(star.side(i)[part][rows.codes[i]] for i in opposite).astype(float) for part in (0, 1))
    means[:, 0], variances[:, 0] = 1, 0
    own = (means * star.side(side).means[rows.codes[side]]).sum(axis=1)
    targets, weights = (rows.labels - rows.scores - star.scores(rows.codes))[:, 0] + own, chosen * rows.weights / 2
    center, spread = (each[side] for each in star.priors)
    covariance = np.linalg.inv((means.T * weights) @ means + np.diag(weights @ variances + 1 / spread))
    return covariance @ (means.T @ (weights * targets) + center / spread), covariance, means


@pytest.mark.parametrize("side", range(3))
def test_a_step_is_a_bayesian_regression_for_each_value(side):
    star, rows = random_star(side), random_rows(side, side)
    found = star.solved(rows, side)
    assert found.codes.tolist() == list(range(SIZES[side]))
    for code in found.codes:
        mean, covariance, _ = regression(star, rows, side, rows.codes[side] == code)
        np.testing.assert_allclose(found.beliefs.means[code], mean, atol=1e-4)
        np.testing.assert_allclose(found.beliefs.variances[code], np.diag(covariance), rtol=1e-4)


@pytest.mark.parametrize("side", range(3))
def test_out_of_fold_a_value_has_learned_nothing_from_the_rows_block(side):
    star, rows = random_star(side), random_rows(side, side)
    changes = star.changes_out_of_fold(rows, side)
    for row in range(0, len(rows), 7):
        code = rows.codes[side][row]
        mean, _, inputs = regression(star, rows, side, (rows.codes[side] == code) & (rows.blocks != rows.blocks[row]))
        assert changes[row] == pytest.approx(inputs[row] @ (mean - star.side(side).means[code]), abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_rotating_and_saving_change_no_score(seed):
    stars, rows = [random_star(seed), sweeps.rotated(random_star(seed), 1e9)], random_rows(seed)
    np.testing.assert_allclose(sweeps.rotated(stars[0], 0).scores(rows.codes), stars[0].scores(rows.codes), atol=1e-4)
    restored = storing.as_stars(storing.as_term(stars, dict.fromkeys(range(3), np.zeros(31)), 7.0), 7.0)
    for before, after, rank in zip(stars, restored, (RANK, 0), strict=True):
        assert after.rank == rank
        np.testing.assert_allclose(after.scores(rows.codes), before.scores(rows.codes), atol=1e-6)
        np.testing.assert_allclose(after.beliefs.variances, before.beliefs.variances, rtol=3e-3)


def test_a_new_value_starts_from_the_prior_and_fading_makes_the_others_less_sure():
    star = random_star(0)
    star.beliefs.variances[:] = 0.01
    maps = [np.arange(size)[::-1] for size in SIZES]
    found = storing.carried_over(star, maps, [size + 1 for size in SIZES], fading=0.5).side(1)
    np.testing.assert_array_equal(found.means, [*star.side(1).means[::-1], star.priors.means[1]])
    np.testing.assert_allclose(1 / found.variances[0], 50 + 0.5 / star.priors.variances[1], rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_screen_finds_a_product_but_neither_noise_nor_single_effects(seed):
    rows, random = random_rows(seed, rows=20_000, sizes=(1000, 100, 100)), np.random.default_rng(seed)
    a, b, c = (random.normal(size=1000)[codes][:, None] for codes in rows.codes.values())
    assert screening.screen(replace(rows, labels=rows.labels + a + b + c), 0, [1, 2]) == []
    found = screening.screen(replace(rows, labels=rows.labels + a + b + a * c), 0, [1, 2])
    assert [each.columns for each in found] == [(0, 2)]
