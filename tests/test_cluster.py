"""spark-submit against a standalone cluster whose workers cannot see the checkout."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyspark
import pytest
from helpers import QUICK, metrics_of, mixed_table
from services import ROOT, flags, run, services, start, wait_until

import tnt

pytestmark = pytest.mark.slow
SPARK = Path(pyspark.__file__).parent
SETTINGS = QUICK | {"columns.categorical": "shop", "forest.depth": 3}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, namespaces):
    folder = tmp_path_factory.mktemp("cluster")
    with services(folder, "spark") as started:
        run(sys.executable, ROOT / "scripts/pack", folder / "env.tar")
        (folder / "env").mkdir()
        run("tar", "-xf", folder / "env.tar", "-C", folder / "env")
        mixed_table(2000).to_parquet(folder / "rows.parquet")
        yield started | {"folder": folder}


@pytest.fixture
def submit(cluster, monkeypatch):
    """The command for a job. Unless told otherwise, executors find the packed environment unpacked on their node."""
    monkeypatch.setenv("SPARK_HOME", str(SPARK))
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")

    def command(job, *arguments, **changes):
        conf = {
            "pyspark.driver.python": sys.executable,
            "pyspark.python": os.path.realpath(sys.executable),
            "executorEnv.PYTHONPATH": cluster["folder"] / "env",
            "task.cpus": 2,
            "ui.enabled": "false",
            "log.level": "ERROR",
        } | {key.replace("_", "."): value for key, value in changes.items()}
        options = [part for key, value in conf.items() for part in ("--conf", f"spark.{key}={value}")]
        return (
            SPARK / "bin/spark-submit",
            "--master",
            cluster["spark"],
            *options,
            ROOT / f"spark_jobs/{job}.py",
            *arguments,
        )

    return command


def descendants(cluster, word):
    return [
        each for each in psutil.Process(cluster["pid"]).children(recursive=True) if word in " ".join(each.cmdline())
    ]


def test_each_stage_as_its_own_application_with_an_executor_and_a_worker_lost(cluster, submit, horovod, tmp_path):
    data, out, log = cluster["folder"] / "rows.parquet", tmp_path / "run", tmp_path / "log"
    local = tnt.train(data, "y", tmp_path / "local", settings=SETTINGS, engine="local", quiet=True)
    shipped = {"archives": f"{cluster['folder']}/env.tar#tnt-env", "executorEnv_PYTHONPATH": "tnt-env"}
    run(*submit("prepare", data, "--label", "y", "--out", out, *flags(SETTINGS), **shipped))
    assert not (out / "work/forest").exists()

    growing = start(*submit("forest", out), log=log)
    wait_until((out / "work/forest/_growth.pickle").exists, growing)
    descendants(cluster, "CoarseGrainedExecutorBackend")[0].kill()
    assert growing.wait() == 0 and "Lost executor" in log.read_text()

    # This application also runs the stage before it, which was left out.
    patient = {"training.workers": 2, "training.backend": "horovod", "training.checkpoint_seconds": 0, "log": "json"}
    teaching = start(*submit("teacher", out, *flags(patient | {"teacher.epochs": 6})), log=log)
    wait_until((out / "work/teacher/_checkpoint-0.pt").exists, teaching)
    [worker, *_] = (each for each in descendants(cluster, "gloo_exec_fn") if "gloo_exec_fn" in each.cmdline()[2:3][0])
    worker.kill()
    assert teaching.wait() == 0, log.read_text()[-3000:]
    events = [json.loads(line) for line in log.read_text().splitlines() if line.startswith('{"time"')]
    assert any("start again" in event["message"] for event in events)
    assert [event["stage"] for event in events if "seconds" in event] == ["embed", "teacher"]

    run(*submit("student", out, "--set", "training.backend=ddp"))
    assert not (out / "model").exists()
    run(*submit("evaluate", out, "--set", "keep_work=false"))
    model = tnt.load(out)
    for name, array in vars(local._forest).items():
        np.testing.assert_array_equal(getattr(model._forest, name), array)
    assert metrics_of(out)["test"]["forest"] == pytest.approx(metrics_of(tmp_path / "local")["test"]["forest"])
    assert metrics_of(out)["test"]["student"]["auc"] > 0.85 and not (out / "work").exists()
    run(*submit("score", out, data, "--out", tmp_path / "scores"))
    np.testing.assert_array_equal(
        pd.read_parquet(tmp_path / "scores")["probability"], model.predict(pd.read_parquet(data))
    )


def test_preflight(cluster, submit, tmp_path):
    gpus = {"task_cpus": 1, "executor_resource_gpu_amount": 1, "task_resource_gpu_amount": 1}
    for cause, out, given, conf in (
        (
            "cannot import TNT",
            tmp_path,
            {},
            {"executorEnv_PYTHONPATH": other_environment(cluster, tmp_path / "none", None)},
        ),
        (
            "another build of TNT",
            tmp_path,
            {},
            {"executorEnv_PYTHONPATH": other_environment(cluster, tmp_path / "old", "#")},
        ),
        ("Put --out on storage that every node shares", ROOT / "build/unshared", {}, {}),
        ("can run only 2 task", tmp_path, {"training.workers": 3, "training.start_seconds": 20}, gpus),
        ("ran no task within 2 s", tmp_path, {"training.start_seconds": 2}, {"executor_memory": "9g"}),
    ):
        arguments = cluster["folder"] / "rows.parquet", "--label", "y", "--out", out, *flags(given)
        printed = run(*submit("train", *arguments, **conf), code=2)
        assert cause in printed and "Traceback" not in printed and not (out / "work/split").exists()


def other_environment(cluster, folder, edit):
    """The packed one, with TNT left out or edited."""
    folder.mkdir()
    for package in (cluster["folder"] / "env").iterdir():
        if package.name != "tnt":
            (folder / package.name).symlink_to(package)
    if edit:
        run("cp", "-a", cluster["folder"] / "env/tnt", folder)
        with open(folder / "tnt/links.py", "a") as source:
            source.write(edit)
    return folder
