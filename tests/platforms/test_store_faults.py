"""MinIO behind a proxy that fails or counts requests."""

import gzip
import io
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import QUICK, RELEASE, mixed_table
from services import aws_variables, services
from store_proxy import proxy_for

import tnt
from tnt import settings
from tnt.data.files import Files
from tnt.runtime import lock, remote, shards, storage

MODEL = RELEASE / "models/default-binary"
ROWS = pd.read_parquet(RELEASE / "table.parquet")


@pytest.fixture(scope="module")
def behind(tmp_path_factory, platform):
    import boto3

    platform("minio")
    with (
        services(tmp_path_factory.mktemp("store"), "minio") as found,
        proxy_for(found["minio"]) as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in aws_variables(proxy.endpoint).items():
            patch.setenv(name, value)
        patch.setattr(lock, "BEAT_SECONDS", 0.5)
        patch.setattr(remote, "_FIRST_PAUSE", 0.01)
        boto3.client("s3").create_bucket(Bucket="shaky")
        yield proxy


@pytest.fixture
def proxy(behind):
    behind.fault, behind.requests = lambda *_: None, []
    return behind


def stored(name):
    """The path of ROWS in the format of that name."""
    if name.endswith(".orc"):
        ROWS.to_orc(content := io.BytesIO())
    content = {
        "parquet": lambda: ROWS.to_parquet(),
        "csv": lambda: ROWS.to_csv(index=False).encode(),
        "gz": lambda: gzip.compress(ROWS.to_csv(index=False).encode()),
        "jsonl": lambda: ROWS.to_json(orient="records", lines=True, date_format="iso").encode(),
        "orc": lambda: content.getvalue(),
    }[name.rpartition(".")[2]]()
    storage.write(f"s3://shaky/{name}", content)
    return f"s3://shaky/{name}"


def table_of(path):
    files = Files.find(path, None, settings.Input())
    return pa.Table.from_batches(files.batches(files.schema.names))


def test_a_run_outlasts_a_store_that_fails_one_request_in_six(proxy, tmp_path):
    frame, given = mixed_table(500).astype({"shop": int}), QUICK | {"report": False, "keep_work": False}
    for day in range(5):
        storage.write(f"s3://shaky/days/{day}.parquet", frame[day::5].to_parquet(index=False))
    chance = random.Random(0)
    proxy.fault = lambda method, _: chance.choice(["busy", "cut" if method == "GET" else "busy", *[None] * 10])
    model = tnt.train("s3://shaky/days", "y", "s3://shaky/run", settings=given, engine="local", quiet=True)
    expected = tnt.train(frame, "y", tmp_path, settings=given, quiet=True).predict(frame)
    np.testing.assert_array_equal(tnt.load("s3://shaky/run").predict(frame), expected)
    np.testing.assert_array_equal(model.predict(frame), expected)


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv", "rows.csv.gz", "rows.jsonl", "rows.orc"])
def test_a_store_that_stays_down_is_not_blamed_on_the_file(proxy, cli, name, tmp_path, monkeypatch):
    command = "score", MODEL, stored(name), "--out", tmp_path / "scores.parquet"
    assert cli(*command)[0] == 0
    monkeypatch.setattr(remote, "PATIENCE_SECONDS", 0.1)
    proxy.fault = lambda method, path: "busy" if method == "GET" and name in path else None
    code, _, printed = cli(*command)
    assert code == 1 and "The store that holds" in printed and "damaged" not in printed


def test_a_damaged_file_is_still_called_so(proxy, cli, tmp_path):
    storage.write("s3://shaky/short.parquet", ROWS.to_parquet()[:-20])
    code, _, printed = cli("score", MODEL, "s3://shaky/short.parquet", "--out", tmp_path / "scores.parquet")
    assert code == 2 and "damaged" in printed


def test_a_refusal_is_not_asked_for_again(proxy, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not this store's")
    code, _, printed = cli("score", MODEL, "s3://closed/rows.parquet", "--out", tmp_path / "scores.parquet")
    assert code == 2 and "ACCESS_DENIED" in printed and "damaged" not in printed and len(proxy.requests) < 4


def test_a_parquet_file_takes_three_requests_however_many_columns_it_has(proxy):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 70))).rename(columns=str)
    storage.write(path := "s3://shaky/wide.parquet", frame.to_parquet(row_group_size=5000))
    files = Files.find(path, None, settings.Input())
    (piece,), names = files.pieces(), list(frame)[::2]
    for read in (lambda: pa.Table.from_batches(files.read(piece, names)), lambda: shards.read_table(path, names)):
        proxy.requests.clear()
        pd.testing.assert_frame_equal(read().to_pandas(), frame[names])
        assert len(proxy.requests) == 3


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_small_files_that_are_read_ahead_come_in_order(proxy, ending):
    for i in range(80):
        frame = pd.DataFrame({"number": [f"n{i}"] * 3, "other": "x"})
        content = frame.to_parquet() if ending == "parquet" else frame.to_csv(index=False).encode()
        storage.write(f"s3://shaky/{ending}s/{i:03d}.{ending}", content)
    proxy.requests.clear()
    assert table_of(f"s3://shaky/{ending}s")["number"].to_pylist() == [f"n{i}" for i in range(80) for _ in range(3)]
    assert len(proxy.requests) < 4 * 80 + 20  # Two for its columns, and two for its rows.
