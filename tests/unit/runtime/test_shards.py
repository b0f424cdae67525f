"""A shard's arrays come back as they were written, however the file holds them."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from tnt.runtime import shards


@pytest.mark.parametrize("rows", [1, 4095, 4096, 9001])
@pytest.mark.parametrize("width", [0, 1, 13, 515])
def test_arrays_come_back_whole(tmp_path, rows, width):
    random, path = np.random.default_rng([rows, width]), str(tmp_path / "part.parquet")
    # Some columns fit a dictionary, and some outgrow it.
    features = random.normal(size=(rows, width)).astype(np.float32)
    features[:, ::2] = random.choice([np.nan, -1e6, 0.25], features[:, ::2].shape)
    given = {
        "key": random.integers(-(2**63), 2**63, rows),
        "features": features,
        "fields": random.integers(0, 50, (rows, width)).astype(np.int32),
        "bins": random.integers(0, 256, (rows, width + 1)).astype(np.uint8),
    }
    shards.write(path, given)
    for wanted in (None, ["fields"], ["bins", "features"]):
        found = shards.read_file(path, wanted)
        assert set(found) == set(wanted or given)
        for name, values in found.items():
            np.testing.assert_array_equal(values, given[name], strict=True)
            assert values.flags.c_contiguous


def test_features_with_few_values_take_less_room_than_as_lists(tmp_path):
    random = np.random.default_rng(0)
    features = random.normal(size=(40, 200)).astype(np.float32)[np.arange(40), random.integers(0, 200, (20_000, 40))]
    shards.write(str(tmp_path / "apart"), {"features": features})
    shards.write(str(tmp_path / "lists"), {"hidden": features})
    assert pq.read_schema(tmp_path / "lists").names == ["hidden"]
    assert (tmp_path / "apart").stat().st_size < 0.7 * (tmp_path / "lists").stat().st_size
