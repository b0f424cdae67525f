"""The engine behind boosted trees: against scikit-learn, over threads, and over workers."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from tnt import tasks
from tnt.boosting import grower, rounds
from tnt.boosting.complete import add_trees, completed
from tnt.boosting.greedy import leaves_of
from tnt.boosting.greedy_splits import Limits
from tnt.boosting.grower import Grower
from tnt.forest.impurity import ENTROPY, RANDOM
from tnt.kernels.compiled import in_threads, threads
from tnt.plan import BoostingParams

SIZES = np.full(4, 12)
LIMITS = Limits(4, 0.0, 5.0, 16, np.arange(4), np.zeros(4, np.int8))


def table(seed, rows=3000, missing=0.0):
    random = np.random.default_rng(seed)
    bins = random.integers(0, 12, (rows, 4)).astype(np.uint8)
    y = np.sin(bins[:, 0] / 2.0) + (bins[:, 1] > 4) * bins[:, 2] / 6 + random.normal(0, 0.3, rows)
    bins[random.random(bins.shape) < missing] = 255
    return bins, y


def grown(bins, y, limits=LIMITS, dtype=np.float64, all_reduce=None, seed=0):
    """On labels (n, outputs) that are rounded, so that they add up exactly."""
    terms = np.hstack([-np.round(y * 2**20) / 2**20, np.ones(y.shape)]).astype(dtype)
    rows = np.arange(len(bins), dtype=np.uint32)
    return Grower(bins, SIZES, limits, all_reduce).grow(terms, rows, np.arange(4), seed)


def means(tree):
    return -np.divide(*np.hsplit(tree.sums, 2))


def as_workers(job, count):
    """`job(rank, all_reduce)` in a thread for each worker."""
    barrier, given = threading.Barrier(count, timeout=60), [None] * count

    def worker(rank):
        def all_reduce(array):
            given[rank] = array
            barrier.wait()
            total = sum(given)
            barrier.wait()
            return total

        return job(rank, all_reduce)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(worker, range(count)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("outputs", [1, 2])
def test_a_tree_matches_scikit_learn_in_both_layouts(dtype, outputs):
    bins, y = table(0)
    y = np.column_stack([y, y**2])[:, :outputs]
    tree = grown(bins, y, LIMITS._replace(min_hessian=5.0 * outputs), dtype)
    expected = DecisionTreeRegressor(max_depth=4, min_samples_leaf=5).fit(bins, y).predict(bins).reshape(y.shape)
    np.testing.assert_allclose(means(tree)[leaves_of(tree, bins)], expected, atol=1e-4)
    (*gates, nodes), scores = completed(tree, 6), np.zeros(y.shape, np.float32)
    add_trees(scores, bins.T.copy(), *(part[None] for part in gates), means(tree)[None, nodes].astype(np.float32), 0)
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_entropy_matches_scikit_learn(classes):
    bins, y = table(1)
    y = np.digitize(y, [0.5, 1.2][: classes - 1])
    shares = np.eye(classes)[y][:, int(classes == 2) :]
    tree = grown(bins, shares, LIMITS._replace(depth=3, min_hessian=1e-3, criterion=ENTROPY))
    expected = DecisionTreeClassifier(max_depth=3, criterion="entropy").fit(bins, y).predict_proba(bins)
    np.testing.assert_allclose(means(tree)[leaves_of(tree, bins)], expected[:, int(classes == 2) :], atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_threads_and_workers_grow_the_same_tree_whose_sums_are_its_rows(seed, monkeypatch):
    bins, y = table(seed, missing=0.1)
    rules = [{}, {"criterion": RANDOM}, {"drawn_a_node": 2, "fair_ties": True}][seed % 3]
    limits = LIMITS._replace(depth=3 + seed, **rules)
    alone = grown(bins, y[:, None], limits, seed=seed)
    leaves = leaves_of(alone, bins)
    np.testing.assert_array_equal(np.bincount(leaves)[leaves], alone.sums[leaves, 1])
    assert alone.sums[:, 1].min() >= 5 and len(alone.left) > 7
    parts = slice(0, 40), slice(40, 2000), slice(2000, None)
    shared = as_workers(lambda i, total: grown(bins[parts[i]], y[parts[i], None], limits, np.float64, total, seed), 3)
    monkeypatch.setattr(grower, "_PART_ADDITIONS", 1)
    monkeypatch.setattr(grower, "_PART_ROWS", 50)
    for tree in (*shared, grown(bins, y[:, None], limits, seed=seed)):
        for found, expected in zip(tree, alone, strict=True):
            np.testing.assert_array_equal(found, expected)


def test_fair_ties_cut_in_the_middle_of_a_gap():
    bins = np.repeat(np.array([[1] * 4, [9] * 4], np.uint8), 20, axis=0)
    trees = [grown(bins, bins[:, :1] / 8, LIMITS._replace(fair_ties=True), seed=seed) for seed in range(12)]
    assert {tree.last_left[0] for tree in trees} == {5} and len({tree.feature[0] for tree in trees}) > 2


def test_boosting_on_workers_and_windows_learns_from_all_rows():
    """Each part of the table shows only its own values of the first feature."""
    (bins, y), (held, held_y) = table(0, 3200), table(1)
    order = np.argsort(bins[:, 0], kind="stable")
    bins, y, parts = bins[order], y[order], (slice(0, 1500), slice(1500, None))
    recipe = BoostingParams(4, 0.1, 150, 1.0, 1.0, 5.0, window_rows=800)

    def job(rank, all_reduce):
        train = rounds.Sample(bins, y[:, None], np.ones(len(y))).part(parts[rank])
        own = Grower(train.bins, SIZES, LIMITS._replace(l2=1.0), all_reduce)
        return rounds.boost(
            tasks.REGRESSION, own, train, rounds.Sample(held, held_y[:, None], np.ones(3000)), recipe, 0
        )

    first, second = as_workers(job, 2)
    np.testing.assert_array_equal(first.leaves, second.leaves)
    assert np.std(first.scores(held)[:, 0] - held_y) < 0.36 < np.std(job(0, None).scores(held)[:, 0] - held_y)


def test_threads_may_be_used_from_within_threads():
    assert in_threads(lambda i: sum(in_threads(lambda j: i * j, range(5))), range(6)) == [10 * i for i in range(6)]


def test_busy_threads_keep_no_hold_on_the_work_that_they_have_finished():
    together = threading.Barrier(threads(), timeout=60)

    def is_freed(_):
        together.wait()
        rows = np.arange(4)
        watched = weakref.ref(rows)
        assert in_threads(rows.item, range(4)) == [0, 1, 2, 3]
        del rows
        found = watched() is None
        together.wait()
        return found

    assert all(in_threads(is_freed, range(threads())))
