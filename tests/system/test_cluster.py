"""spark-submit against a standalone cluster whose workers cannot see the checkout."""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import psutil
import pyspark
import pytest
from helpers import QUICK, metrics_of, mixed_table
from services import ROOT, flags, run, services, started, wait_until

import tnt

pytestmark = pytest.mark.slow
SPARK = Path(pyspark.__file__).parent
SETTINGS = QUICK | {"columns.categorical": "shop", "forest.depth": 3, "forest.rows_mb": 0}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, namespaces):
    folder = tmp_path_factory.mktemp("cluster")
    with services(folder, "spark") as found:
        run(sys.executable, ROOT / "scripts/pack", folder / "env.tar")
        (folder / "env").mkdir()
        run("tar", "-xf", folder / "env.tar", "-C", folder / "env")
        # Spark would unpack all 1.4 GB for every executor of every application. TNT alone goes that way here.
        run("tar", "-cf", folder / "code.tar", "--remove-files", "-C", folder / "env", "tnt")
        (folder / "env.tar").unlink()
        mixed_table(2000).to_parquet(folder / "rows.parquet")
        yield found | {"folder": folder}


@pytest.fixture
def submit(cluster, monkeypatch):
    """The command for a job."""
    monkeypatch.setenv("SPARK_HOME", str(SPARK))
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")

    def command(job, *arguments, **changes):
        conf = {
            "pyspark.driver.python": sys.executable,
            "pyspark.python": os.path.realpath(sys.executable),
            "archives": f"{cluster['folder']}/code.tar#tnt-code",
            "executorEnv.PYTHONPATH": f"tnt-code:{cluster['folder']}/env",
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
            ROOT / "spark_jobs" / f"{job}.py",
            *arguments,
        )

    return command


def kill_one(cluster, module):
    """Of the workers' descendants that were started with this class or module."""
    for each in psutil.Process(cluster["pid"]).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if module in each.cmdline():
                return each.kill()
    pytest.fail(f"no {module} is running")


@pytest.mark.platform
def test_each_stage_as_its_own_application_with_an_executor_and_a_worker_lost(cluster, submit, horovod, tmp_path):
    data, out, log = cluster["folder"] / "rows.parquet", tmp_path / "run", tmp_path / "log"
    local = tnt.train(data, "y", tmp_path / "local", settings=SETTINGS, engine="local", quiet=True)
    run(*submit("prepare", data, "--label", "y", "--out", out, *flags(SETTINGS)))
    assert not (out / "work/forest").exists()

    # This application also runs the stage before its own, which was left out.
    with started(*submit("embed", out), log=log) as growing:
        wait_until((out / "work/forest/_growth.safetensors").exists, growing)
        kill_one(cluster, "org.apache.spark.executor.CoarseGrainedExecutorBackend")
        assert growing.wait() == 0 and "Lost executor" in log.read_text()

    given = {"training.workers": 2, "training.backend": "horovod", "training.checkpoint_seconds": 0, "log": "json"}
    with started(*submit("teacher", out, *flags(given | {"teacher.epochs": 6})), log=log) as teaching:
        wait_until((out / "work/teacher/_checkpoint-0.safetensors").exists, teaching)
        kill_one(cluster, "horovod.spark.task.gloo_exec_fn")
        assert teaching.wait() == 0, log.read_text()[-3000:]
    events = [json.loads(line) for line in log.read_text().splitlines() if line.startswith('{"time"')]
    assert any("start again" in event["message"] for event in events)
    assert [event["stage"] for event in events if "seconds" in event] == ["teacher"] and not (out / "model").exists()

    run(*submit("evaluate", out, *flags({"training.backend": "ddp", "keep_work": False})))
    for name, array in vars(local.parts.forest).items():
        np.testing.assert_array_equal(getattr(tnt.load(out).parts.forest, name), array)
    found, expected = metrics_of(out)["test"], metrics_of(tmp_path / "local")["test"]
    assert found["forest"]["logloss"] == pytest.approx(expected["forest"]["logloss"])
    assert found["student"]["auc"] > 0.85 and not (out / "work").exists()


PREFLIGHT = """
import sys, tnt
from pyspark.sql import SparkSession
spark = SparkSession.builder.getOrCreate()
for cause, packages, out, given in {cases!r}:
    spark.sparkContext.environment["PYTHONPATH"] = packages
    try:
        tnt.train(sys.argv[1], "y", out, settings=given)
    except tnt.InputError as error:
        assert cause in str(error), error
        print("refused")
"""


def test_preflight(cluster, submit, tmp_path):
    data, libraries, out = cluster["folder"] / "rows.parquet", str(cluster["folder"] / "env"), str(tmp_path / "run")
    whole = f"tnt-code:{libraries}"
    run("tar", "-xf", cluster["folder"] / "code.tar", "-C", tmp_path)
    (tmp_path / "tnt/older.py").write_text("# a module that the driver lacks")
    cases = [
        ("cannot import TNT", libraries, out, {}),
        ("another build of TNT", f"{tmp_path}:{libraries}", out, {}),
        ("Put --out on storage that every node shares", whole, str(ROOT / "build/unshared"), {}),
        ("the executors can use no GPU", whole, out, {}),
        ("can run only 2 task", whole, out, {"training.workers": 3, "training.start_seconds": 16}),
    ]
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/cases.py").write_text(PREFLIGHT.format(cases=cases))
    # Four cores, but only two GPUs. A task's PYTHONPATH is added to its executor's, so that one must lack TNT.
    gpus = {"task_cpus": 1, "executor_resource_gpu_amount": 1, "task_resource_gpu_amount": 1}
    printed = run(*submit(tmp_path / "jobs/cases", data, **gpus, executorEnv_PYTHONPATH=libraries))
    assert printed.count("refused") == len(cases)
    arguments = data, "--label", "y", "--out", out, "--set", "training.start_seconds=2"
    printed = run(*submit("train", *arguments, executor_memory="9g"), code=2)
    assert "ran no task within 2 s" in printed and "Traceback" not in printed and not Path(out, "work/split").exists()


def test_scores_that_executors_cannot_share_leave_the_last_output(cluster, submit, runs, cli, tmp_path):
    data, out = cluster["folder"] / "rows.parquet", ROOT / "build" / tmp_path.name
    (tmp_path / "score.py").write_text("from tnt.cli.main import main\nmain()")
    try:
        assert cli("score", runs("binary"), data, "--out", out)[0] == 0
        before = (out / "part-00000.parquet").read_bytes()
        printed = run(
            *submit(tmp_path / "score", "score", runs("binary"), data, "--out", out, "--engine", "spark"), code=2
        )
        assert "do not share" in printed and (out / "part-00000.parquet").read_bytes() == before
    finally:
        shutil.rmtree(out)
