"""Trees that were grown on merged bins."""

import numpy as np
import pytest

from tnt import tasks
from tnt.boosting import coarse
from tnt.boosting.greedy_splits import Limits
from tnt.boosting.grower import Grower
from tnt.boosting.rounds import Sample, boost
from tnt.features.bins import Bins
from tnt.plan import BoostingParams


@pytest.mark.parametrize("seed", range(3))
def test_they_route_every_row_alike_on_the_fine_bins(seed):
    random = np.random.default_rng(seed)
    x = np.vstack([random.normal(size=(3, 1500)), random.integers(3, size=1500), np.ones(1500)])
    x[random.random(x.shape) < 0.1] = np.nan
    labels = np.nan_to_num(x, nan=2).sum(axis=0, dtype=np.float32)[:, None]
    bins = Bins.fit(x)
    merged, fine = coarse.CoarseBins.merging(bins), Sample(bins.assign(x), labels, np.ones(1500))
    assert merged.sizes.tolist() == [64, 64, 64, 3, 1]
    rows, limits = merged.of(fine), Limits(4, 1.0, 1.0, 16, np.arange(5), np.zeros(5, np.int8))
    trees = boost(
        tasks.REGRESSION, Grower(rows.bins, merged.sizes, limits), rows, rows, BoostingParams(4, 0.3, 40, 1, 1, 1), 0
    )
    np.testing.assert_array_equal(merged.on_fine_bins(trees).scores(fine.bins), trees.scores(rows.bins))
    assert np.corrcoef(trees.scores(rows.bins).ravel(), labels.ravel())[0, 1] > 0.97
