"""Spark Connect, object stores, Databricks' volumes, MLflow, Petastorm on Spark 3.5, and the notebooks."""

import json
import os
import shutil
import sys
import time

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, hard_rows, metrics_of, mixed_table, need
from services import ROOT, TNT, aws_variables, flags, run, services

import tnt
from tnt.runtime import lock, storage

pytestmark = pytest.mark.slow
BRIEF = QUICK | {"forest.depth": 2}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with (
        services(tmp_path_factory.mktemp("servers"), "connect", "mlflow", "s3") as found,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in {
            **aws_variables(found["s3"]),
            "MLFLOW_TRACKING_URI": found["mlflow"],
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "SPARK_LOCAL_IP": "127.0.0.1",
            "PYSPARK_PYTHON": sys.executable,
        }.items():
            patch.setenv(name, value)
        import boto3

        boto3.client("s3").create_bucket(Bucket="models")
        yield found


def test_input_work_and_output_on_s3(servers, tmp_path):
    frame = mixed_table(500).astype({"shop": int})
    storage.write("s3a://models/in put/rows.parquet", frame.to_parquet())
    run(*TNT, "train", "s3a://models/in put", "--label", "y", "--out", "s3a://models/run", *flags(BRIEF))
    run(*TNT, "score", "s3://models/run", "s3a://models/in put", "--out", "s3a://models/scores.parquet")
    expected = tnt.train(frame, "y", tmp_path, settings=BRIEF, quiet=True).predict(frame)
    np.testing.assert_array_equal(
        pd.read_parquet(storage.open_file("s3://models/scores.parquet"))["probability"], expected
    )
    before = storage.read("s3://models/scores.parquet")
    with pytest.raises(KeyError), storage.create("s3://models/scores.parquet") as stream:
        stream.write(b"half")
        raise KeyError
    assert storage.read("s3://models/scores.parquet") == before


def test_the_lease_on_an_object_store(servers, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.2)
    with lock.alone_in("s3://models/leased") as confirm:
        with pytest.raises(tnt.InputError, match="Another run"), lock.alone_in("s3://models/leased"):
            pass
        confirm()
    storage.write("s3://models/leased/.lock", b"0" * 64)  # The signature of a run that was killed.
    with lock.alone_in("s3://models/leased") as confirm, pytest.raises(tnt.InputError, match="Another run"):
        for _ in range(20):
            storage.write("s3://models/leased/.lock", b"a run that took over")
            time.sleep(0.03)
            confirm()


def test_nothing_is_renamed_or_appended_to_on_a_volume(servers, tmp_path, monkeypatch):
    """The rules of a volume are laid over a local folder, and the rest is real."""
    import mlflow

    from tnt.settings import read_config

    assert not storage.is_posix("/Volumes/main/default/run") and storage.is_posix(str(tmp_path))
    out, is_posix = str(tmp_path / "volume"), storage.is_posix
    monkeypatch.setattr(storage, "is_posix", lambda path: is_posix(path) and not path.startswith(out))
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.2)
    forbidden = []

    def audit(event, arguments):
        if (event == "os.rename" or (event == "open" and "a" in str(arguments[1]))) and out in str(arguments[0]):
            forbidden.append(arguments)

    sys.addaudithook(audit)
    frame = mixed_table(500)
    model = tnt.train(frame, "y", out, settings=read_config("databricks") | BRIEF, quiet=True)
    assert not forbidden and sorted(os.listdir(out)) == ["history", "metrics.json", "model", "report.html", "run.json"]

    client = mlflow.MlflowClient()
    [version] = client.search_model_versions("name = 'main.default.tnt'")
    logged = client.get_run(version.run_id).data
    assert logged.params["forest.depth"] == "2"
    assert logged.metrics["test.student.auc"] == metrics_of(out)["test"]["student"]["auc"]
    assert "report.html" in [each.path for each in client.list_artifacts(version.run_id)]
    frame.to_parquet(tmp_path / "rows.parquet")
    program = (
        "import mlflow, pandas; model = mlflow.pyfunc.load_model('models:/main.default.tnt/1');"
        "assert 'age' in model.metadata.signature.inputs.input_names();"
        "model.predict(pandas.read_parquet('rows.parquet')).to_parquet('scores.parquet')"
    )
    run(sys.executable, "-c", program, cwd=tmp_path)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "scores.parquet"), model.score(frame))


def test_the_databricks_job_over_spark_connect(servers, tmp_path):
    """The job definition's own tasks, with its catalog and volume swapped for local ones, in the caller's session."""
    job = (ROOT / "deploy/databricks-job.json").read_text().replace("/Volumes/main/default/tnt/code", str(ROOT))
    job = job.replace("/Volumes/main/default/tnt", str(tmp_path)).replace("main.default", "spark_catalog.default")
    tasks = [
        (each["spark_python_task"]["python_file"], each["spark_python_task"]["parameters"])
        for each in json.loads(job)["tasks"]
        if "spark_python_task" in each
    ]
    tasks[1][1].extend(flags(BRIEF | {"training.workers": 2, "mlflow.register": None}))
    program = f"""
import runpy, sys, tnt, numpy
from pyspark.sql import SparkSession
spark = SparkSession.builder.getOrCreate()
spark.range(1100).selectExpr(
    "id", "id DIV 10 AS day", "rand(0) AS x"
).selectExpr("*", "IF(id < 1000, x + randn(1) / 4 > 0.5, NULL) AS clicked").write.saveAsTable("events")
before = spark.conf.getAll
for script, arguments in {tasks!r}:
    sys.argv = [script, *arguments]
    runpy.run_path(script)
assert spark.conf.getAll == before and len(spark.catalog.listTables()) == 4
rows, scores = (spark.table(name).orderBy("id").toPandas() for name in ("clicks_new", "click_scores"))
numpy.testing.assert_array_equal(scores["probability"], tnt.load({str(tmp_path / "run")!r}).predict(rows))
"""
    assert "Wrote 100 rows" in run(sys.executable, "-c", program, env=os.environ | {"SPARK_REMOTE": servers["connect"]})
    assert metrics_of(tmp_path / "run")["test"]["student"]["auc"] > 0.8


def test_petastorm_feeds_horovod_on_spark_3_5(runs, tmp_path):
    python = ROOT / ".venv-petastorm/bin/python"
    need(python.exists(), "The environment of scripts/setup-petastorm")
    environment = os.environ | {"PYSPARK_PYTHON": str(python), "SPARK_LOCAL_IP": "127.0.0.1"}
    mixed_table(1500).to_csv(tmp_path / "rows.csv")
    given = BRIEF | {"training.backend": "horovod", "training.workers": 2, "training.reader": "petastorm"}
    run(
        python,
        "-m",
        "tnt",
        "train",
        "rows.csv",
        "--label",
        "y",
        "--out",
        "run",
        *flags(given),
        cwd=tmp_path,
        env=environment,
    )
    assert json.loads((tmp_path / "run/run.json").read_text())["versions"]["pyspark"].startswith("3.5")
    assert metrics_of(tmp_path / "run")["test"]["student"]["auc"] > 0.85
    program = """
import numpy, os, sys
from tnt.runtime import shards
from tnt.training.batches import WorkerRows
from tnt.training.readers import READERS
split = [shards.Shard("train", 0, 1200)]
columns = set(shards.FOLDERS) - {"signal", "moment", "hidden", "block", "offset", "query", "items", "given"}  # not here
epochs = [list(WorkerRows("%s", split, columns, 1, 2, name).epoch(100, (0,))) for name in ("pyarrow", "petastorm")]
assert len(epochs[0]) == 6 and "petastorm" in sys.modules
for ours, theirs in zip(*epochs, strict=True):
    for name in columns:
        numpy.testing.assert_array_equal(ours[name].numpy(), theirs[name].numpy(), strict=True)
# A larger shard stores each column of its features apart.
large = numpy.random.default_rng(0).choice(numpy.float32([1, 2, "nan"]), (5000, 300))
shards.write("large.parquet", {"features": large, "weight": large[:, 0].copy()})
found = READERS["petastorm"](os.path.abspath("large.parquet"), ["features"])
numpy.testing.assert_array_equal(found.pop("features"), large, strict=True)
assert not found
"""
    run(python, "-c", program % (tmp_path / "run/work"), cwd=tmp_path)
    hard_rows().to_parquet(tmp_path / "hard.parquet")
    run(python, "-m", "tnt", "score", runs("binary"), "hard.parquet", "--out", "scores.parquet", cwd=tmp_path)
    np.testing.assert_allclose(
        pd.read_parquet(tmp_path / "scores.parquet")["probability"], tnt.load(runs("binary")).predict(hard_rows())
    )


@pytest.mark.platform
def test_the_notebooks_run(servers, tmp_path, monkeypatch):
    """In one kernel, so that Spark starts once."""
    import nbclient
    import nbformat

    need(shutil.which("java"), "Java")
    random, lines = np.random.default_rng(0), []
    for count, code in zip(random.poisson(3, 1500), random.integers(0, 9, 1500), strict=True):
        lines.append([int(count + random.normal() > 4), count, *[""] * 12, *[f"{code:08x}"] * 26])
    pd.DataFrame(lines).to_csv(tmp_path / "train.txt", sep="\t", header=False, index=False)
    for name, value in {
        "DATA": tmp_path / "train.txt",
        "RUN": tmp_path / "criteo",
        "SCHEMA": "spark_catalog.default",
    }.items():
        monkeypatch.setenv(f"TNT_{name}", str(value))
    # The notebook of the daily work needs real data, and has a test of its own.
    books = [nbformat.read(path, 4) for path in sorted(ROOT.glob("notebooks/*.ipynb")) if path.stem != "daily-work"]
    book = nbformat.v4.new_notebook(
        cells=[
            nbformat.v4.new_code_cell(cell.source) for each in books for cell in each.cells if cell.cell_type == "code"
        ]
    )
    nbclient.execute(book, cwd=tmp_path)
    assert len(books) == 3 and all(
        tnt.load(tmp_path / name).task == "binary" for name in ("run", "criteo", "credit-run")
    )
    assert tnt.load(tmp_path / "credit-run").importance().index[-1] == "shoe_size"
