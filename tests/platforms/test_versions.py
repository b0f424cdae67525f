"""The packages of Databricks Runtime 17.3 LTS ML, and the lowest that pyproject.toml allows."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, hard_rows, metrics_of, mixed_table
from services import ROOT, flags, run, services

import tnt

DATABRICKS_JOB = """
import runpy, sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
spark.range(1100).selectExpr("id", "id DIV 10 AS day", "rand(0) AS x").selectExpr(
    "*", "IF(id < 1000, x + randn(1) / 4 > 0.5, NULL) AS clicked"
).write.saveAsTable("events")
for task in {tasks!r}:
    sys.argv = [task["python_file"], *task["parameters"]]
    runpy.run_path(sys.argv[0])
"""
EXPORTS = """
import duckdb, numpy, onnxruntime, pandas, tnt
from tnt.sklearn import TNTClassifier
input = pandas.read_parquet("rows.parquet")
expected = tnt.load("run").predict(input)
numpy.testing.assert_allclose(duckdb.sql(open("model.sql").read()).df()["probability"], expected, atol=1e-8)
assert onnxruntime.InferenceSession("model.onnx").get_inputs()
x, y = input[["age", "late"]], input["y"]
assert TNTClassifier().fit(x[:200], y[:200]).score(x, y) > 0.6
"""


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    with services(tmp_path_factory.mktemp("mlflow"), "mlflow") as found:
        yield {"MLFLOW_TRACKING_URI": found["mlflow"], "MLFLOW_DISABLE_TELEMETRY": "true"}


def environment_of(python, mlflow):
    return os.environ | mlflow | {"PYSPARK_PYTHON": str(python), "SPARK_LOCAL_IP": "127.0.0.1"}


def test_the_databricks_job_on_that_runtimes_packages(platform, mlflow, tmp_path):
    job = (ROOT / "deploy/databricks-job.json").read_text().replace("/Volumes/main/default/tnt/code", str(ROOT))
    job = job.replace("/Volumes/main/default/tnt", str(tmp_path)).replace("main.default", "spark_catalog.default")
    tasks = [each["spark_python_task"] for each in json.loads(job)["tasks"] if "spark_python_task" in each]
    tasks[1]["parameters"] += flags(QUICK | {"training.workers": 2})
    python = platform("databricks/bin/python")
    printed = run(python, "-c", DATABRICKS_JOB.format(tasks=tasks), cwd=tmp_path, env=environment_of(python, mlflow))
    assert "Wrote 100 rows" in printed and "MLflow: models:/" in printed
    assert metrics_of(tmp_path / "run")["test"]["student"]["auc"] > 0.8
    assert json.loads((tmp_path / "run/run.json").read_text())["versions"]["numba"] == "0.61.0"


@pytest.mark.parametrize(("environment", "version"), [("lowest", "3.0"), ("databricks", "3.3")])
def test_the_kernels_compile_on_the_triton_that_comes_with_torch(platform, environment, version, tmp_path):
    command = platform(f"{environment}/bin/python"), ROOT / "tests/support/compile_kernels.py", *range(1, 8)
    printed = run(*command, env=os.environ | {"TRITON_CACHE_DIR": str(tmp_path)})
    assert printed.count(f"compiled on {version}.") == 28


def test_the_lowest_versions_train_score_and_export(platform, mlflow, tmp_path):
    python = platform("lowest/bin/python")

    def command(*arguments):
        return run(python, *arguments, cwd=tmp_path, env=environment_of(python, mlflow))

    rows = mixed_table(1500).astype({"shop": int})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    rows.to_parquet(tmp_path / "rows.parquet")
    hard_rows().to_parquet(tmp_path / "hard.parquet")
    given = QUICK | {"training.workers": 2, "student.refit": True, "mlflow.experiment": "lowest"}
    command("-m", "tnt", "train", "rows.csv", "--label", "y", "--out", "run", "--master", "local[2]", *flags(given))
    command("-m", "tnt", "score", "run", "hard.parquet", "--out", "scores.parquet", "--reasons", "2")
    scores = pd.read_parquet(tmp_path / "scores.parquet")
    np.testing.assert_allclose(scores["probability"], tnt.load(tmp_path / "run").predict(hard_rows()))
    command("-m", "tnt", "export", "run", "--to", "sql", "--dialect", "duckdb", "--out", "model.sql")
    command("-m", "tnt", "export", "run", "--to", "onnx", "--out", "model.onnx")
    command("-c", EXPORTS)
