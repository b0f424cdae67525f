"""Fading old rows from a category's means, against a loop over the rows."""

import numpy as np
import pyarrow as pa
import pytest

from tnt.features import categories


def encoded(drift, shared_drift=0.0, seed=0):
    """Each value's effect takes a random step of the size `drift` from block to block."""
    random = np.random.default_rng(seed)
    effects = random.normal(size=(60, 1)) + drift * random.normal(size=(60, 10)).cumsum(axis=1)
    values, blocks = random.integers(60, size=20_000), random.integers(10, size=20_000)
    labels = effects[values, blocks] + shared_drift * blocks + random.normal(size=20_000)
    labels = (labels - labels.mean()) / labels.std()
    sums = categories.row_sums(np.ones(20_000), labels[:, None])
    table = pa.table({"value": values.astype(str), "block": blocks} | {f"s{i}": sums[:, i] for i in range(3)})
    totals = np.array([sums[blocks == block].sum(axis=0) for block in range(10)])
    return categories.encode(categories.sum_by_value(table), totals, 20, 2, True, False), values, blocks, labels


@pytest.mark.parametrize("seed", range(3))
def test_means_fade_only_where_values_drift_apart(seed):
    assert encoded(0, seed=seed)[0].shrinkage["fading"] == 1
    assert encoded(0, shared_drift=0.3, seed=seed)[0].shrinkage["fading"] == 1
    assert encoded(0.7, seed=seed)[0].shrinkage["fading"] < 0.7


def test_a_faded_mean_weighs_each_earlier_row_by_its_age():
    found, values, blocks, labels = encoded(0.7)
    slot = 2 + found.values.to_pylist().index("7")
    for block, table in ((10, found.scoring), (6, found.training[:, 6])):
        weights = (blocks < block) * found.shrinkage["fading"] ** np.abs(block - 1 - blocks)
        own, prior = weights * (values == 7), np.average(labels, weights=weights)
        assert table[slot, 1] == pytest.approx((own @ labels + 20 * prior) / (own.sum() + 20), abs=1e-5)
    assert found.scoring[slot, 0] == pytest.approx(np.log1p((values == 7).sum()))
