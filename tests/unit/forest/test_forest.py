import numpy as np
import pandas as pd
import pytest
from helpers import mixed_table, prepared, stored
from reference_forest import grow_tree

from tnt import settings
from tnt.forest import histograms, sampling, shrinkage
from tnt.pipeline import forest
from tnt.runtime import shards, shuffle


def grown(run, encoded, folder="forest"):
    config = run.settings
    return forest.grow(
        run.engine, run.work, encoded, config.forest, config.seed, f"{run.work}/{folder}", lambda *_: None
    )


@pytest.mark.parametrize(
    ("task", "kind", "strength"),
    [
        ("binary", "james-stein", 25),
        ("binary", "parent", 25),
        ("binary", "none", 25),
        ("multiclass", "james-stein", 10),
        ("regression", "james-stein", 25),
    ],
)
def test_forest_equals_the_reference(tmp_path, task, kind, strength):
    # Equal weights bring exact ties, and the packed histograms. Unequal ones are random, so that rounding meets no tie.
    frame = mixed_table(400, task).assign(w=1 if kind == "none" else np.random.default_rng(0).uniform(0.5, 1.5, 400))
    given = {"trees": 2, "depth": 4, "bins": 8, "shrinkage": kind, "strength": strength}
    run, encoded = prepared(frame, tmp_path, {"forest": given, "columns.weight": "w", "seed": 3})
    found, rows = grown(run, encoded), stored(run, encoded, "train", "bins", "label", "weight")
    merged, edges = encoded.bins.coarsen(8)
    bins, bags = histograms.recode(rows["bins"], merged), sampling.bags(rows["key"].astype(np.uint64), 2)
    for tree in range(2):

        def features_of(node, tree=tree):
            return sampling.draw_features(3, np.array([tree]), np.array([node]), len(edges), round(len(edges) ** 0.5))[
                0
            ]

        weights = rows["weight"].astype(float) * bags[:, tree]
        splits, values = grow_tree(bins, rows["label"].astype(float), weights, run.settings.forest, features_of)
        inner = np.flatnonzero(found.children[tree, :, 0] != found.children[tree, :, 1])
        assert len(splits) > 5
        assert {
            n: (found.feature[tree, n], found.threshold[tree, n], not found.missing_right[tree, n]) for n in inner
        } == {node: (feature, edges[feature, last], left) for node, (feature, last, left) in splits.items()}
        # Each row's statistics are rounded to 2^-20, and the reference's are not.
        np.testing.assert_allclose(found.value[tree, list(values)], list(values.values()), atol=1e-4)


def test_eq5_on_a_case_worked_by_hand():
    # Four leaves of 10 rows with means 1, 2, 3, 6 and variance 2. GM = 3, so gamma = 1 / (5 * (4 + 1 + 0 + 9)) = 1/70,
    # and with lambda = 14 each leaf keeps 4/5 of its distance from 3.
    means = np.array([1.0, 2, 3, 6])
    sums = np.column_stack([np.full(4, 10.0), 10 * means, 10 * (means**2 + 2)])
    np.testing.assert_allclose(shrinkage.james_stein(sums, 1, 14.0)[:, 0], [1.4, 2.2, 3, 5.4])
    np.testing.assert_allclose(shrinkage.james_stein(sums, 1, 100.0)[:, 0], 3)
    np.testing.assert_allclose(shrinkage.james_stein(sums[:3], 1, 14.0)[:, 0], means[:3])


def test_pure_one_row_and_zero_variance_leaves_stay_finite_and_still_shrink():
    values = shrinkage.james_stein(np.array([[1.0, 1], [1, 0], [9, 0], [5, 5], [6, 3]]), 1, 25.0)[:, 0]
    assert 0.5 < values[0] < 1 and 0 < values[1] < 0.5
    np.testing.assert_array_equal(shrinkage.james_stein(np.tile([3.0, 6, 12], (5, 1)), 1, 25.0), 2)


def test_shrinkage_changes_splits_and_not_only_values(tmp_path):
    frame = mixed_table(1000)
    plain, shrunk = (
        grown(*prepared(frame, tmp_path / k, {"forest.shrinkage": k, "forest.trees": 4}))
        for k in ("none", "james-stein")
    )
    assert not np.array_equal(plain.feature[:, :31], shrunk.feature[:, :31])


def test_the_direction_of_missing_values_is_learned(tmp_path):
    random = np.random.default_rng(0)
    x = np.where(random.random(600) < 0.3, np.nan, random.normal(size=600))
    for missing_is_high in (False, True):
        frame = pd.DataFrame({"x": x, "y": np.where(np.isnan(x), missing_is_high, x > 0)})
        given = {"forest": {"trees": 1, "depth": 1, "feature_share": 1}}
        found = grown(*prepared(frame, tmp_path / str(missing_is_high), given))
        assert found.missing_right[0, 0] == missing_is_high and abs(found.threshold[0, 0]) < 0.1


def test_a_memory_budget_changes_nothing(tmp_path):
    given = {"forest.trees": 30, "forest.depth": 6, "forest.feature_share": 1, "forest.rows_mb": 0}
    whole, batched = (
        grown(*prepared(mixed_table(2000), tmp_path / str(mb), given | {"forest.memory_mb": mb})) for mb in (256, 1)
    )
    np.testing.assert_equal(vars(whole), vars(batched))


@pytest.mark.parametrize("draw", ["node", "tree"])
@pytest.mark.parametrize("rows", [14, 1500])  # with 14, trees stop at different depths
def test_growing_by_tree_and_by_level_give_one_forest(tmp_path, task, draw, rows):
    given = {"trees": 7, "depth": 6, "draw_features": draw, "min_leaf_rows": 2, "shrinkage": "parent"}
    given |= {"shrinkage": "james-stein"} if rows > 14 else {}
    run, encoded = prepared(mixed_table(rows, task), tmp_path, {"forest": given})
    by_tree = grown(run, encoded, "by-tree")
    run.settings = settings.resolve({"forest": given | {"rows_mb": 0}})
    np.testing.assert_equal(vars(grown(run, encoded, "by-level")), vars(by_tree))
    assert (tmp_path / "by-level/_growth.safetensors").exists() and not (
        tmp_path / "by-tree/_growth.safetensors"
    ).exists()
    if rows > 14:
        most = max(len(set(features[~leaf])) for features, leaf in zip(by_tree.feature, by_tree.is_leaf, strict=True))
        assert (most <= round(len(encoded.bins.sizes) ** 0.5)) == (draw == "tree")


def test_leaves_from_bins_are_those_from_values(tmp_path, task):
    run, encoded = prepared(mixed_table(3000, task), tmp_path, {"forest.trees": 9})
    found, encoding = grown(run, encoded), encoded.encoding.get()
    forest.embed(run, encoded, found, run.settings.forest, f"{run.work}/embed")
    for shard in encoded.shards:
        rows = shards.read(run.work, shard, ["leaves", "out_of_bag", "group_values", "held_out"])
        np.testing.assert_equal(rows["held_out"].view(np.int16) - 1, np.where(rows["out_of_bag"], rows["leaves"], -1))
        np.testing.assert_array_equal(rows["leaves"], found.leaves(encoding.features(shard, *encoding.read(shard))))
        values = np.ma.array(found.value[np.arange(9), rows["leaves"], 0], mask=~rows["out_of_bag"])
        expected = values[:, :8].mean(axis=1).filled(found.value[:, 0, 0].mean())
        np.testing.assert_allclose(rows["group_values"][:, 0], expected, atol=1e-6)


def test_bags_are_poisson():
    counts = sampling.bags(np.arange(20_000, dtype=np.uint64), 10)
    assert counts.mean() == pytest.approx(1, abs=0.01)
    assert (counts == 0).mean() == pytest.approx(np.exp(-1), abs=0.005)
    assert abs(np.corrcoef(counts.T)[np.triu_indices(10, 1)]).max() < 0.03


@pytest.mark.slow
def test_any_partitioning_gives_a_bit_identical_forest(spark, tmp_path, monkeypatch):
    from tnt.spark.engine import SparkEngine

    # Enough rows for several shards; a copied column makes every split on it a tie, and some rows are repeated.
    frame = mixed_table(100_000, "regression")[["age", "income", "city", "late", "y"]].assign(twin=lambda f: f["age"])
    frame = pd.concat([frame, frame[:3000]]).assign(w=lambda f: 0.1 + f["age"] / 7)
    given = {"forest.trees": 4, "forest.depth": 4, "columns.weight": "w"}
    run, encoded = prepared(frame, tmp_path / "local", given)
    expected = grown(run, encoded)
    assert len(encoded.split("train")) > 1
    for partitions in (1, 3, 17):
        engine = SparkEngine(spark)
        monkeypatch.setattr(SparkEngine, "slots", partitions)  # which is the number of tasks, too
        shuffled = spark.createDataFrame(frame.sample(frac=1, random_state=partitions)).repartition(partitions)
        monkeypatch.setattr(shuffle, "MOST_IN_ONE_HOP", 1 if partitions == 3 else 512)
        run, encoded = prepared(shuffled, tmp_path / str(partitions), given, engine)
        for rows_mb in (0, 256):
            run.settings = settings.resolve(given, {"forest.rows_mb": rows_mb})
            np.testing.assert_equal(vars(grown(run, encoded, str(rows_mb))), vars(expected))
