"""A run that is killed, or runs out of disk, goes on where it stopped and never harms the earlier model."""

import os
import shutil
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, hard_rows, metrics_of, mixed_table
from services import TNT, flags, run, started, wait_until

import tnt

pytestmark = pytest.mark.slow
SETTINGS = QUICK | {"teacher.epochs": 8, "student.epochs": 8, "training.checkpoint_seconds": 0}
SETTINGS |= {"forest.depth": 3, "forest.rows_mb": 0}  # by level, which has checkpoints


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    mixed_table(6000, seed=5).to_parquet(folder / "rows.parquet")
    tnt.train(folder / "rows.parquet", "y", folder, settings=SETTINGS, engine="local", quiet=True)
    return folder


def assert_same_model(out, undisturbed):
    found, expected = tnt.load(out), tnt.load(undisturbed)
    for name, array in vars(expected.parts.forest).items():
        np.testing.assert_array_equal(getattr(found.parts.forest, name), array)
    np.testing.assert_array_equal(found.predict(hard_rows()), expected.predict(hard_rows()))
    metrics = metrics_of(undisturbed)["test"]["student"]
    assert metrics_of(out)["test"]["student"] == {name: pytest.approx(value) for name, value in metrics.items()}


def test_kill_9_in_each_stage(runs, undisturbed, tmp_path):
    out, log = tmp_path / "run", tmp_path / "log"
    shutil.copytree(runs("binary") / "model", out / "model")
    earlier = tnt.load(out).predict(hard_rows())
    command = *TNT, "train", undisturbed / "rows.parquet", "--label", "y", "--out", out, *flags(SETTINGS)
    for sign in (
        "split/_manifest.json",
        "forest/_growth.safetensors",
        "embed/_forest.safetensors",
        "teacher/_checkpoint-0.safetensors",
        "student/_checkpoint-0.safetensors",
        "evaluate/_predictors.safetensors",
    ):
        # Resuming is the same on both engines, and Spark takes half a minute to start.
        with started(*command, "--engine", "spark" if "teacher" in sign else "local", log=log) as driver:
            wait_until((out / "work" / sign).exists, driver)
        assert (
            driver.returncode == -signal.SIGKILL and not (out / "work" / sign).with_name("_result.safetensors").exists()
        )
        np.testing.assert_array_equal(tnt.load(out).predict(hard_rows()), earlier)
    assert run(*command, "--engine", "local").count("kept from an earlier run") == 6
    assert_same_model(out, undisturbed)


def test_a_full_disk(namespaces, runs, undisturbed, tmp_path):
    disk, out = tmp_path / "disk", tmp_path / "disk/run"
    disk.mkdir()
    script = """
        disk=$0 earlier=$1; shift
        mount -t tmpfs -o size=700k none "$disk" && mkdir "$disk/run" && cp -r "$earlier" "$disk/run" || exit
        "$@"; echo "exit code $?"
        cp -r "$disk/run" "$disk/../when-full"
        mount -o remount,size=100m "$disk" && "$@" && cp -r "$disk/run" "$disk/../finished"
    """
    command = *TNT, "train", undisturbed / "rows.parquet", "--label", "y", "--out", out, "--engine", "local"
    printed = run(
        "unshare",
        "--mount",
        "--map-root-user",
        "sh",
        "-c",
        script,
        disk,
        runs("binary") / "model",
        *command,
        *flags(SETTINGS),
    )
    assert "The disk is full" in printed and "exit code 2" in printed and "Traceback" not in printed
    assert "split: kept" in printed
    np.testing.assert_array_equal(
        *(tnt.load(each).predict(hard_rows()) for each in (tmp_path / "when-full", runs("binary")))
    )
    assert_same_model(tmp_path / "finished", undisturbed)


@pytest.mark.platform
def test_a_million_rows_pass_through_a_small_driver(tmp_path):
    random = np.random.default_rng(0)
    x, site = random.normal(size=1_000_000), random.integers(0, 1000, 1_000_000)
    frame = pd.DataFrame({"x": x, "site": site, "y": x + site % 2 + random.logistic(size=len(x)) > 0})
    frame.to_parquet(tmp_path / "rows.parquet")
    # One float for each validation row would be 4 MB.
    limits = "--driver-memory 1g --conf spark.driver.maxResultSize=1m pyspark-shell"
    given = QUICK | {"split.validation": 0.5, "columns.categorical": "site", "teacher.epochs": 1, "student.epochs": 1}
    given |= {"forest.depth": 2, "student.sample_rows": 20_000, "student.undistilled": False}
    command = sys.executable, "-m", "tnt", "train", tmp_path / "rows.parquet", "--label", "y", "--out", tmp_path
    run(*command, *flags(given), env=os.environ | {"PYSPARK_SUBMIT_ARGS": limits})
    found = metrics_of(tmp_path)["validation"]["student"]
    assert found["rows"] == pytest.approx(500_000, abs=20) and found["auc"] > 0.75
