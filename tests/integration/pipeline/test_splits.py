"""Copies of a row stay together, rows that are equal by chance do not, and any number of periods can be split."""

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, canonical_rows, mixed_table, prepared
from sklearn.metrics import roc_auc_score

import tnt
from tnt.pipeline.preparation import copies

SPLITS = "train", "validation", "test"


def all_rows(frame, folder, given=None):
    run, encoded = prepared(frame, folder, given)
    return pd.concat(canonical_rows(run, encoded, split) for split in SPLITS if encoded.rows(split))


def categories(rows, columns, levels, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.integers(0, levels, (rows, columns))).add_prefix("c")
    return frame.assign(y=random.random(rows) < 0.2 + 0.6 * (frame["c0"] % 2))


def oversampled(frame):
    rare = frame[frame["y"] == "yes"][:30]
    return pd.concat([frame[frame["y"] == "no"], *[rare] * 20])


@pytest.mark.parametrize("cells", [6_000_000, 3000], ids=["one shard", "many shards"])
@pytest.mark.parametrize(
    ("frame", "given"),
    [
        (pd.concat([mixed_table(700)] * 2), {}),
        (mixed_table(700).sample(2000, replace=True, random_state=0), {}),
        (oversampled(mixed_table(1500)), {}),
        (pd.concat([categories(700, 8, 5)] * 3), {}),
        (pd.concat([mixed_table(700)] * 2).assign(id=range(1400)), {"columns.id": "id"}),
        (pd.concat([mixed_table(700)] * 2), {"columns.time": "when"}),
    ],
    ids=["twice", "bootstrap", "oversampled", "categories", "other ids", "by time"],
)
def test_copies_share_a_split_a_fold_and_a_bag(tmp_path, monkeypatch, frame, given, cells):
    monkeypatch.setattr("tnt.pipeline.preparation.split._SHARD_CELLS", cells)
    rows = all_rows(frame, tmp_path, given)
    assert len(rows) == len(frame) and (rows["split"] == 2).mean() == pytest.approx(0.1, abs=0.04)
    assert rows.groupby("mark")[["split", "block", "key"]].nunique().max().max() == 1


@pytest.mark.parametrize(
    "frame",
    [
        categories(3000, 3, 2),
        categories(3000, 2, 30),
        categories(3000, 1, 500).assign(y=lambda frame: frame["c0"] % 2),
        pd.get_dummies(categories(3000, 3, 6).astype({"c0": str, "c1": str, "c2": str})),
        categories(3000, 1, 300).assign(twin=lambda frame: -frame["c0"], triplet=lambda frame: 7 * frame["c0"]),
    ],
    ids=["eight rows", "pairs", "no noise", "one-hot", "columns that repeat each other"],
)
def test_rows_that_are_equal_by_chance_go_their_own_ways(tmp_path, frame):
    rows = all_rows(frame, tmp_path)
    assert rows["key"].is_unique and (rows["split"] == 2).sum() == pytest.approx(300, abs=2)


@pytest.mark.parametrize("seed", range(3))
def test_the_foretold_number_of_equal_rows_matches_a_plain_count(seed):
    rows, counts = np.unique(np.random.default_rng(seed).integers(0, 4, (150, 3)), axis=0, return_counts=True)
    expected = []
    for row in rows:
        shares = np.array([counts[rows[:, j] == row[j]].sum() / 150 for j in range(3)])
        near = [counts[((rows != row).sum(axis=1) == 1) & (rows[:, j] != row[j])].sum() for j in range(3)]
        expected.append(max(150 * shares.prod(), *(near * shares / (1 - shares))))
    cells = (rows * [1, 10, 100]).T.astype(np.uint64)
    np.testing.assert_allclose(copies.expected_equals(cells, counts), expected)


def test_the_metrics_of_a_doubled_table_hold_on_fresh_rows(tmp_path):
    def noisy(rows, seed):
        frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 8))).add_prefix("x")
        return frame.assign(y=frame["x0"] + np.random.default_rng(seed + 1).logistic(size=rows) > 0)

    model = tnt.train(pd.concat([noisy(1500, 0)] * 2), "y", tmp_path, settings={"report": False}, quiet=True)
    fresh = noisy(5000, 2)
    assert roc_auc_score(fresh["y"], model.predict(fresh)) > max(0.71, model.metrics["auc"] - 0.08)
    assert model.evaluate(fresh)["logloss"] < 0.63


def test_an_id_that_repeats_in_another_shard_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tnt.pipeline.preparation.split._SHARD_CELLS", 300)
    with pytest.raises(tnt.InputError, match="repeats the id '7'"):
        prepared(mixed_table(500).assign(id=[*range(499), 7]), tmp_path, {"columns.id": "id"})


@pytest.mark.parametrize("sizes", [*([600 // days] * days for days in (1, 2, 3, 5, 6, 10, 30)), [3, 597], [597, 3]])
def test_any_number_of_periods_is_split_in_order(tmp_path, sizes):
    rows = all_rows(mixed_table(600).assign(day=np.repeat(range(len(sizes)), sizes)), tmp_path, {"columns.time": "day"})
    train, validation, test = (rows[rows["split"] == i] for i in range(3))
    assert len(train) >= 240 and min(len(validation), len(test)) >= 30
    assert train["time"].max() <= validation["time"].min() and validation["time"].max() <= test["time"].min()
    assert train["block"].nunique() >= 6 and train.sort_values(["time", "block"])["block"].is_monotonic_increasing
    if len(set(sizes)) == 1 < len(sizes):
        assert train["time"].max() < validation["time"].min()


def test_one_nights_rows_update_a_model_whose_time_is_the_day(tmp_path):
    first = mixed_table(900).assign(day=np.arange(900) % 3)
    tnt.train(first, "y", tmp_path, settings=QUICK | {"columns.time": "day", "report": False}, quiet=True)
    night = mixed_table(400, seed=1).assign(day=3)
    updated = tnt.train(night, None, tmp_path, settings={"warm_start": tmp_path, "report": False}, quiet=True)
    assert updated.metrics["rows"] == 40 and updated.metrics["auc"] > 0.7


@pytest.mark.parametrize("given", [{}, {"columns.time": "when"}, {"columns.time": "when", "split.test": 0}])
def test_given_validation_rows_are_the_whole_of_that_split(tmp_path, given):
    frame, own = mixed_table(1000), mixed_table(150, seed=1)
    run, encoded = prepared(frame, tmp_path, given, validation=own)
    rows = {split: canonical_rows(run, encoded, split) for split in ("train", "validation")}
    assert sorted(rows["validation"]["noise"]) == sorted(own["noise"])
    assert encoded.rows("test") == pytest.approx(1000 * given.get("split.test", 0.1), abs=3)
    assert len(rows["train"]) + encoded.rows("test") == 1000
