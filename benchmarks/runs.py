"""Runs of `tnt train` on generated rows, which the benchmarks of scale measure and then share."""

import dataclasses
import json
import os
import shutil
import sys
from pathlib import Path

import generated
from measure import Usage, run_command
from tables import CACHE

from tnt.pipeline.resuming import load_prepared
from tnt.runtime import work_files
from tnt.spark.session import session

TNT = Path(sys.executable).with_name("tnt")
SIZES = 1_000_000, 10_000_000, 45_000_000
TEST_ROWS = 200_000
ONE_EPOCH = ("teacher.epochs=1", "teacher.members=1", "student.epochs=1", "student.undistilled=false")

os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # Spark's tasks import from this folder too.


def data(rows):
    """The folder of that many generated rows. The test rows share none with the others."""
    path = CACHE / f"generated-{rows}"
    if not (path / "_SUCCESS").exists():
        shutil.rmtree(path, ignore_errors=True)
        with session("local[2]", str(CACHE)) as spark:
            generated.write(spark, path, rows, first=10**12 * (rows == TEST_ROWS))
    return path


def train(source, out, assignments, *flags):
    """A fresh run on Spark with two DDP workers: its usage, and its metrics.json."""
    shutil.rmtree(out, ignore_errors=True)
    sets = (part for each in ("training.workers=2", *assignments) for part in ("--set", each))
    with open(f"{out}.log", "w") as log:
        command = TNT, "train", source, "--label", "label", "--out", out, "--master", "local[2]", *sets, *flags
        usage = run_command(*command, every=3, stderr=log)
    (out / "usage.json").write_text(json.dumps(usage))
    return usage, json.loads((out / "metrics.json").read_text())


def default_run(rows):
    """The run's folder, usage and metrics. A finished one is kept until its folder is deleted."""
    out = CACHE / f"default-{rows}"
    if not (out / "usage.json").exists():
        train(data(rows), out, (), "--test", data(TEST_ROWS))
    usage, metrics = (json.loads((out / name).read_text()) for name in ("usage.json", "metrics.json"))
    return out, Usage(*usage), metrics


def prepared(rows):
    """That run's folder, work folder, encoded rows and forest."""
    out = default_run(rows)[0]
    forest = work_files.read(str(out / "work/forest/_result.safetensors"))
    return str(out), f"{out}/work", load_prepared(f"{out}/work").encoded, forest


def encoded(rows):
    """A work folder, and the encoded rows of a table of that size: cut from a larger run, if only that one is there."""
    size = next((each for each in SIZES if each >= rows and (CACHE / f"default-{each}/usage.json").exists()), rows)
    _, work, whole, _ = prepared(size)
    train = whole.split("train")
    return work, dataclasses.replace(whole, shards=[*train[: round(len(train) * rows / size)], *whole.split("test")])
