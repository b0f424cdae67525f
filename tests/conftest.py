import importlib.util
import os
import shutil
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pytest
from helpers import QUICK, ROOT, mixed_table, need
from postgres import server
from task_tables import SETTINGS, task_table

import tnt
from tnt.export import sql_tables

# The tests start many short-lived JVMs, which would spend a third of their time optimising themselves.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")


@pytest.fixture(scope="session")
def horovod():
    need(importlib.util.find_spec("horovod"), "Horovod")


@pytest.fixture(scope="session")
def chromium():
    need(shutil.which("chromium"), "Chromium")
    return shutil.which("chromium")


@pytest.fixture(scope="session")
def namespaces():
    command = ["unshare", "--mount", "--map-root-user", "true"]
    need(shutil.which("unshare") and subprocess.run(command).returncode == 0, "Support for mount namespaces")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    need(shutil.which("java"), "Java")
    from pyspark.sql import SparkSession

    os.environ |= {
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYTHONPATH": os.pathsep.join([str(ROOT / "tests/support"), os.environ.get("PYTHONPATH", "")]),
    }
    session = (
        SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.driver.memory", "3g")
        .config("spark.sql.shuffle.partitions", "2")
        .config("spark.sql.session.timeZone", "America/New_York")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .getOrCreate()
    )
    yield session
    session.stop()


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """`runs(task)` is the folder of a run on `mixed_table`, trained once for all tests."""
    folders = {}

    def run(task):
        if task not in folders:
            folders[task] = tmp_path_factory.mktemp(task)
            settings = QUICK | {"columns.special": {"late": [98]}, "student.trees": 20}
            tnt.train(mixed_table(3000, task), "y", folders[task], settings=settings, quiet=True)
        return folders[task]

    return run


@pytest.fixture(scope="session")
def task_runs(tmp_path_factory):
    """`task_runs(name)` is the folder of a run on `task_table(name)`, trained once for all tests."""
    folders = {}

    def run(name):
        if name not in folders:
            folders[name] = tmp_path_factory.mktemp(name)
            settings = QUICK | SETTINGS[name] | {"student.trees": 40, "student.epochs": 4, "student.monotone": {"x": 1}}
            tnt.train(task_table(name, 6000)[0], "y", folders[name], settings=settings, quiet=True)
        return folders[name]

    return run


@pytest.fixture(scope="session")
def glass_run(tmp_path_factory):
    """A binary glass box with a cut-off of its own, whose pairs are in trees and in a pair term. Do not change it."""
    folder, frame = tmp_path_factory.mktemp("glass"), mixed_table(6000)
    # In these cells of city and shop, the label is always positive.
    is_chosen = (frame["city"].fillna("").map(len) * 7 + frame["shop"].astype(int) ** 2) % 5 == 0
    frame["y"] = frame["y"].where(~is_chosen, "yes")
    settings = QUICK | {"student.pairs": 4, "student.trees": 60, "columns.special": {"late": [98]}}
    settings |= {
        "decision.threshold": 0.3,
        "reasons.format": "columns",
        "reasons.texts": {"It's young": ["age", "late"]},
    }
    tnt.train(frame, "y", folder, settings=settings, quiet=True)
    return folder


@pytest.fixture(scope="session")
def postgres():
    with server() as running:
        yield running


@pytest.fixture(params=["duckdb", "postgresql", "spark"])
def database(request, tmp_path, monkeypatch):
    """The dialect, and a function that gives a query's result on a frame, in the order of its column `row`."""
    monkeypatch.setattr(sql_tables, "INLINE_VALUES", 10**6)

    def run(query, frame):
        if request.param == "duckdb":
            import duckdb

            with duckdb.connect() as connection:
                connection.from_arrow(pa.Table.from_pandas(frame, preserve_index=False)).create("input")
                found = connection.execute(query).df()
        elif request.param == "postgresql":
            request.getfixturevalue("postgres").create("input", frame)
            found = request.getfixturevalue("postgres").query(query)
        else:
            spark = request.getfixturevalue("spark")
            frame.to_parquet(tmp_path / "input", coerce_timestamps="us")
            spark.read.parquet(str(tmp_path / "input")).createOrReplaceTempView("input")
            result = spark.sql(query)
            found = pd.DataFrame(map(tuple, result.collect()), columns=result.columns)
        return found.sort_values("row", ignore_index=True)

    return request.param, run


@pytest.fixture(params=["binary", "multiclass", "regression"])
def task(request):
    return request.param


@pytest.fixture
def cli(capsys):
    """Run the command in this process; gives (exit code, standard output, standard error)."""
    from tnt.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        try:
            main([*map(str, arguments)])
        except SystemExit as stop:
            return (stop.code, *capsys.readouterr())
        return (0, *capsys.readouterr())

    return run
