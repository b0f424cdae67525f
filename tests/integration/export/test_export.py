"""ONNX and SQL, run for real, against `tnt.load`."""

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from helpers import hard_rows

import tnt
from tnt.export import sql_joins


def assert_agrees(found, expected):
    assert np.all(np.abs(np.asarray(found, float) - expected) <= 1e-9 * np.maximum(1, np.abs(expected)))


def assert_same_scores(found, model, frame):
    expected = model.score(frame)
    assert list(found) == [*frame, *expected]
    found = found.sort_values("row")
    for name, values in expected.items():
        if values.dtype == object:
            assert list(found[name]) == list(values)
        else:
            assert_agrees(found[name], values.to_numpy())


def test_onnx(cli, runs, task, tmp_path):
    assert cli("export", runs(task), "--to", "onnx", "--out", tmp_path / "model.onnx")[0] == 0
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    session, frame = onnxruntime.InferenceSession(tmp_path / "model.onnx"), hard_rows()
    for rows in (frame, frame[:1], frame[7:8], frame[4:5]):
        seconds = (rows["when"] - pd.Timestamp(0)).dt.total_seconds()
        inputs = {
            each.name: rows[each.name].fillna("").astype(str).to_numpy()
            if "string" in each.type
            else (seconds if each.name == "when" else rows[each.name]).to_numpy(float)
            for each in session.get_inputs()
        }
        assert_agrees(session.run(None, inputs)[0], tnt.load(runs(task)).predict(rows))


@pytest.fixture
def exported(cli, runs, task, tmp_path, monkeypatch):
    """The query, and the look-up tables' files. One vocabulary is counted as big, and the other as small."""
    monkeypatch.setattr(sql_joins, "INLINE_VALUES", 20)

    def export(dialect):
        flags = "--to", "sql", "--dialect", dialect, "--table", 'my `rows"', "--out", tmp_path / "model.sql"
        assert cli("export", runs(task), *flags)[0] == 0
        tables = list(tmp_path.glob("*.parquet"))
        assert len(list(tmp_path.glob("tnt_values_*"))) == 1
        return (tmp_path / "model.sql").read_text(), tables

    return export


def test_duckdb(runs, task, exported):
    (query, tables), frame = exported("duckdb"), hard_rows().assign(row=range(120))
    with duckdb.connect() as database:
        database.execute("SET TimeZone = 'Asia/Tokyo'")
        for path in tables:
            database.read_parquet(str(path)).create(path.stem)
        for rows in (frame, frame.assign(when=frame["when"].dt.tz_localize("UTC"), shop=frame["shop"].astype("Int64"))):
            database.from_arrow(pa.Table.from_pandas(rows)).create_view("rows", replace=True)
            database.execute('CREATE OR REPLACE TABLE "my `rows""" AS FROM rows')
            assert_same_scores(database.execute(query).df(), tnt.load(runs(task)), rows)


@pytest.mark.slow
def test_spark_sql(spark, runs, task, exported, tmp_path):
    (query, tables), frame = exported("spark"), hard_rows().assign(row=range(120))
    for path in tables:
        spark.read.parquet(str(path)).createOrReplaceTempView(path.stem)
    for zone in (None, "UTC"):
        rows = frame.assign(when=frame["when"].dt.tz_localize(zone))
        rows.to_parquet(tmp_path / f"rows-{zone}", coerce_timestamps="us")
        spark.read.parquet(str(tmp_path / f"rows-{zone}")).createOrReplaceTempView('`my ``rows"`')
        result = spark.sql(query)
        assert_same_scores(
            pd.DataFrame(map(tuple, result.collect()), columns=result.columns), tnt.load(runs(task)), rows
        )
