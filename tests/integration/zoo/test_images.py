"""Images from folders and binary columns, with a small real backbone from timm."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import metrics_of
from PIL import Image

import tnt
from tnt.zoo.images.features import activation_maps
from tnt.zoo.images.pixels import pixels

pytestmark = pytest.mark.slow

# Random weights need no download, and they tell a bright patch from noise well enough.
SMALL = {"images.backbone": "resnet10t", "images.weights": "random", "images.size": 128, "student.undistilled": False}
SMALL |= {"teacher.epochs": 30, "student.epochs": 30, "student.trees": 4, "student.depth": 2}


def encoded(array, format="PNG", **options):
    out = io.BytesIO()
    Image.fromarray(array).save(out, format, **options)
    return out.getvalue()


def patches(count, seed=0):
    """Half the images have a chequered patch in one cell of a 4 x 4 grid."""
    random = np.random.default_rng(seed)
    images, cells = random.integers(90, 130, (count, 128, 128), np.uint8), random.integers(0, 4, (count, 2))
    for image, (row, column) in zip(images[::2], 32 * cells[::2], strict=True):
        image[row : row + 16, column : column + 16] = (np.indices((16, 16)) // 4).sum(axis=0) % 2 * 255
    labels = np.where(np.arange(count) % 2, "clear", "patch")
    return pd.DataFrame({"scan": list(map(encoded, images)), "label": labels, "cell": cells @ [4, 1]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    for i, row in patches(120).iterrows():
        (root / row["label"]).mkdir(exist_ok=True)
        (root / row["label"] / f"{i}.PNG").write_bytes(row["scan"])
    (root / "README.txt").write_text("not an image")
    return root


@pytest.fixture(scope="module")
def run(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    tnt.train(folder, out=out, settings=SMALL | {"pipeline": "densenet-dgbdt"}, engine="local", quiet=True)
    return out


@pytest.mark.parametrize("teacher", [False, True])
def test_an_activation_map_finds_a_planted_patch(run, teacher):
    model, new = tnt.load(run), patches(40, seed=1).rename(columns={"scan": "image"})
    assert (model.score(new)["prediction"] == new["label"]).mean() > 0.9
    maps = model.activation_maps(new[::2], teacher)
    assert maps.shape == (20, 4, 4) and (maps.reshape(20, 16).argmax(axis=1) == new["cell"][::2]).mean() >= 0.8


def test_a_maps_mean_is_the_score_less_one_constant(run):
    model, new = tnt.load(run), patches(6, seed=2).rename(columns={"scan": "image"})
    scores = model.parts.frame_scores(new)[:, 0]
    assert np.ptp(scores - model.activation_maps(new).mean(axis=(1, 2))) < 0.03 * np.ptp(scores)


def test_for_a_linear_layer_the_map_is_the_original_one():
    torch.manual_seed(0)
    maps, layer = torch.randn(2, 5, 3, 3), torch.nn.Linear(5, 1)
    found = activation_maps(maps, layer, torch.zeros(5), torch.zeros(2, dtype=torch.int64))
    torch.testing.assert_close(found, (maps * layer.weight[0, :, None, None]).sum(dim=1))


def test_a_folder_is_scored_and_the_report_shows_maps(run, folder, cli, tmp_path):
    code, _, log = cli("score", run, folder, "--out", tmp_path / "scores.csv", "--keep", "file")
    assert code == 0 and "left out: 1, such as" in log
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert len(scores) == 120 and (scores["file"].str[:5] == scores["prediction"]).mean() > 0.9
    assert (run / "report.html").read_text().count('alt="Activation maps"') == 3
    assert "activation maps" in cli("explain", run, folder, "--row", 0)[2]


def test_tuning_changes_the_backbone_and_is_saved(tmp_path):
    given = SMALL | {"pipeline": "densenet", "columns.image": "scan", "images.tune": True, "images.size": 32}
    frame = patches(60)
    model = tnt.train(frame, "label", tmp_path, frame, given | {"teacher.epochs": 3, "report": False}, quiet=True)
    start, tuned = model.parts.featurizer.weights, model.parts.predictor.weights
    assert not np.array_equal(start["network.conv1.0.weight"], tuned["teachers.0.backbone.network.conv1.0.weight"])
    p = tnt.load(tmp_path).predict(frame)
    loss = -np.log(np.where(frame["label"] == "patch", p, 1 - p)).mean()
    assert loss == pytest.approx(metrics_of(tmp_path)["test"]["teacher"]["logloss"], rel=1e-4)


def test_an_image_reads_the_same_however_it_was_saved():
    grey = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    turned = Image.Exif()
    turned[0x0112] = 6  # to be shown a quarter turn clockwise
    saved = [encoded(grey, "BMP"), encoded(grey.astype(np.uint16) * 257), encoded(np.dstack([grey] * 3), "TIFF")]
    for content in [*saved, encoded(np.rot90(grey), exif=turned)]:
        np.testing.assert_array_equal(pixels(content, 32), np.dstack([grey] * 3))


def test_an_unreadable_image_is_named(run, cli, tmp_path):
    frame, given = patches(20), SMALL | {"pipeline": "densenet", "columns.image": "scan"}
    for content, reason in [(frame["scan"][7][:200], "truncated"), (None, "empty"), (b"hello", "no known image")]:
        with pytest.raises(tnt.InputError, match=rf"Row 17 \(counted from 0\) has no image in 'scan': .*{reason}"):
            tnt.train(frame.assign(scan=frame["scan"].mask(frame.index == 17, content)), "label", tmp_path, None, given)
    with pytest.raises(tnt.InputError, match="bytes of image files"):
        tnt.train(frame.assign(scan="a.png"), "label", tmp_path, settings=given)
    with pytest.raises(tnt.InputError, match=r"images\.weights"):
        tnt.train(frame, "label", tmp_path, settings=given | {"images.weights": str(tmp_path / "none.safetensors")})
    (tmp_path / "new").mkdir()
    (tmp_path / "new/cut.png").write_bytes(frame["scan"][0][:200])
    code, _, message = cli("score", run, tmp_path / "new", "--out", tmp_path / "scores.csv")
    assert code == 2 and "new/cut.png" in message and not (tmp_path / "scores.csv").exists()


def test_a_binary_column_trains_and_scores_on_spark(spark, tmp_path):
    import tnt.spark

    frame, given = patches(80), SMALL | {"pipeline": "densenet", "columns.image": "scan", "report": False}
    model = tnt.train(spark.createDataFrame(frame), "label", tmp_path, settings=given, quiet=True)
    scored = tnt.spark.score(model, spark.createDataFrame(frame)).toPandas()
    assert (scored["prediction"] == scored["label"]).mean() > 0.9
