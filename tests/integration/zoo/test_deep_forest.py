"""Deep Forest: out-of-fold class vectors, the stopping rule, and scanning."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import metrics_of, mixed_table
from PIL import Image

import tnt
from tnt.model import saved
from tnt.runtime import shards
from tnt.zoo.deep_forest.predictor import Scanner

BRIEF = {"pipeline": "deepforest", "forest.trees": 10, "report": False}


def test_class_vectors_are_out_of_fold_and_growth_stops_by_itself(tmp_path):
    """The label is noise, with five copies of each row in a group. Full trees would know it for any that they saw."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(400, 5))).add_prefix("x").assign(y=random.random(400) < 0.5)
    frame = pd.concat([frame.assign(patient=frame.index)] * 5)
    model = tnt.train(frame, "y", tmp_path, settings=BRIEF | {"columns.group": "patient"}, quiet=True)
    part = "train/part-00000.parquet"
    vectors = shards.read_file(f"{tmp_path}/work/forest/vectors-0/{part}")["bins"]
    labels = shards.read_file(f"{tmp_path}/work/encode/{part}")["label"]
    assert np.abs(np.corrcoef(labels.T, vectors.T)[0, 1:]).max() < 0.2
    assert (model.score(frame)["prediction"] == frame["y"]).mean() > 0.8 and len(model.parts.predictor.levels) < 5


def test_later_levels_help_and_random_trees_ignore_the_label(tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (3000, 8))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=x[:, 0] * x[:, 1] > 0)
    found = tnt.compare(frame, "y", tmp_path, {"one": {"forest.levels": 1}, "all": {}}, settings=BRIEF, quiet=True)
    assert found["logloss"]["all"] < 0.8 * found["logloss"]["one"]
    greedy, random = (
        np.mean(v.feature[v.onward > 0] < 2) for v in tnt.load(tmp_path / "one").parts.predictor.levels[0]
    )
    assert greedy > random + 0.05 and random == pytest.approx(0.25, abs=0.03)


def test_a_window_holds_the_cells_at_its_place():
    edges = np.tile(np.arange(254.0), (3, 1))
    scanner, grid = (
        Scanner([8, 12, 3], "uint8", np.arange(3), edges),
        np.random.default_rng(0).integers(0, 250, (2, 8, 12, 3), np.uint8),
    )
    places = np.array([[0, 7], [24, 3]])
    found = scanner.windows(grid.reshape(2, -1), (4, 6), places)
    for window, image, (top, left) in zip(
        found, grid.repeat(2, axis=0), scanner.corners((4, 6))[places.ravel()], strict=True
    ):
        np.testing.assert_array_equal(window, image[top : top + 4, left : left + 6].transpose(2, 0, 1).ravel())
    assert scanner.sizes == [(2, 3), (4, 6)] and scanner.corners((4, 6))[-1].tolist() == [4, 6]


def stripes(count, seed):
    """Upright or level, at a random phase, so that no pixel by itself and no mean tells them apart."""
    random, rows = np.random.default_rng(seed), []
    for i in range(count):
        image = np.indices((16, 16))[i % 2] + random.integers(2)
        Image.fromarray((image % 2 * 60 + random.integers(0, 120, (16, 16))).astype(np.uint8)).save(
            out := io.BytesIO(), "PNG"
        )
        rows.append({"image": out.getvalue(), "y": ["level", "upright"][i % 2]})
    return pd.DataFrame(rows)


def test_scanning_reads_images(tmp_path):
    given, test = BRIEF | {"columns.image": "image", "images.size": 16, "report": True}, stripes(100, 1)
    tnt.train(stripes(300, 0), "y", tmp_path, test, given, quiet=True)
    model = tnt.load(tmp_path)
    right = (model.score(test)["prediction"] == test["y"]).mean()
    assert right > 0.9 and right == pytest.approx(metrics_of(tmp_path)["test"]["forest"]["accuracy"])
    assert "from an image" in (tmp_path / "report.html").read_text()
    with pytest.raises(tnt.InputError, match="activation maps"):
        model.activation_maps(test)


def test_scanning_reads_the_order_of_a_sequence(tmp_path):
    """Both classes have the same values, and the same first and last."""
    random, labels = np.random.default_rng(0), np.arange(400) % 2
    values = np.where(labels[:, None], [0, 2, 2, 0, 0, -2, -2, 0], [0, -2, -2, 0, 0, 2, 2, 0]) + random.normal(
        size=(400, 8)
    )
    frame = pd.DataFrame(
        {"who": np.arange(3200) // 8, "t": np.arange(3200) % 8, "v": values.ravel(), "y": labels.repeat(8)}
    )
    given = BRIEF | {"columns.entity": "who", "columns.time": "t", "sequences.steps": 10, "split.test": 0.3}
    found = tnt.compare(frame, "y", tmp_path, ["deepforest", "rf"], settings=given, quiet=True)["auc"]
    assert found["deepforest"] > 0.97 and found["rf"] < 0.7


@pytest.mark.slow
def test_growing_by_level_gives_the_same_deep_forest(tmp_path, task):
    given = BRIEF | {"forest.trees": 5, "forest.levels": 2}
    models = (
        tnt.train(mixed_table(300, task), "y", tmp_path / str(mb), settings=given | {"forest.rows_mb": mb}, quiet=True)
        for mb in (0, 256)
    )
    assert len({saved.to_files(model)[saved.ARRAYS] for model in models}) == 1


@pytest.mark.slow
def test_spark_gives_the_same_deep_forest(spark, tmp_path):
    given = BRIEF | {"columns.image": "image", "images.size": 16, "forest.levels": 2}
    models = (
        tnt.train(stripes(100, 0), "y", tmp_path / e, settings=given, engine=e, quiet=True) for e in ("local", "spark")
    )
    assert len({saved.to_files(model)[saved.ARRAYS] for model in models}) == 1
