"""Input, work and output on MinIO, Azurite and an emulator of Google's store, and a real Delta table."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, RELEASE, mixed_table
from services import TNT, aws_variables, run, services

import tnt
from tnt.runtime import lock, storage

ROOTS = "s3://models", "abfs://models@tnt.dfs.core.windows.net", "gs://anonymous@models"


@pytest.fixture(scope="module", autouse=True)
def stores(tmp_path_factory, platform):
    import boto3

    platform("minio")
    with (
        services(tmp_path_factory.mktemp("stores"), "minio", "azure", "gcs") as found,
        pytest.MonkeyPatch.context() as patch,
    ):
        others = {"AZURE_STORAGE_CONNECTION_STRING": found["azure"], "CLOUD_STORAGE_EMULATOR_ENDPOINT": found["gcs"]}
        for name, value in (aws_variables(found["minio"]) | others).items():
            patch.setenv(name, value)
        patch.setattr(lock, "BEAT_SECONDS", 0.5)
        boto3.client("s3").create_bucket(Bucket="models")
        storage.locate(ROOTS[1])[0].create_dir("models")
        yield


@pytest.mark.parametrize("root", ROOTS)
def test_a_run_lives_wholly_on_the_store(root, cli, tmp_path):
    frame, given = mixed_table(500).astype({"shop": int}), QUICK | {"keep_work": False, "report": False}
    storage.write(f"{root}/rows/day=1/part-0.parquet", frame.to_parquet())
    storage.write(f"{root}/rows/day=1_$folder$", b"")
    for _ in range(2):  # The second run replaces the first.
        model = tnt.train(f"{root}/rows", "y", f"{root}/run", settings=given, engine="local", quiet=True)
    assert storage.entries(f"{root}/run") == ["history", "metrics.json", "model", "run.json"]
    assert cli("score", f"{root}/run", f"{root}/rows", "--out", f"{root}/scores.parquet")[0] == 0
    scores = pd.read_parquet(storage.open_file(f"{root}/scores.parquet"))
    np.testing.assert_array_equal(scores["probability"], model.predict(frame.assign(day=1)))


@pytest.mark.parametrize("root", ROOTS)
def test_a_file_is_never_seen_half_written(root, monkeypatch):
    path, seen, copy = f"{root}/pointer/current.json", [], storage.shutil.copyfileobj

    def watched(*arguments):
        copy(*arguments)
        seen.append(storage.read(path))

    storage.write(path, b"old")
    monkeypatch.setattr(storage.shutil, "copyfileobj", watched)
    storage.write(path, b"new")
    assert seen == [b"old"] and storage.read(path) == b"new" and storage.files(f"{root}/pointer") == [path]
    storage.remove(f"{root}/pointer")
    assert not storage.exists(f"{root}/pointer")


def test_a_delta_table_is_not_read_as_its_files(platform, cli, tmp_path):
    mixed_table(300)[["age", "y"]].to_parquet(tmp_path / "rows.parquet")
    program = (
        "import deltalake, pyarrow.parquet as pq; deltalake.write_deltalake('table', pq.read_table('rows.parquet'));"
        "deltalake.DeltaTable('table').delete('age > 50')"
    )
    run(platform("tools/bin/python"), "-c", program, cwd=tmp_path)
    code, _, printed = cli("train", tmp_path / "table", "--label", "y", "--out", tmp_path / "run", "--engine", "local")
    assert code == 2 and "--format delta" in printed


def test_scores_are_replaced_with_rights_to_their_prefix_alone(spark_on_path):
    import boto3

    listing = {"Action": "s3:ListBucket", "Resource": "arn:aws:s3:::models"}
    statements = [
        {"Action": "s3:*", "Resource": ["arn:aws:s3:::models/team/scores", "arn:aws:s3:::models/team/scores/*"]},
        listing | {"Condition": {"StringLike": {"s3:prefix": "team/scores*"}}},
    ]
    policy = {"Version": "2012-10-17", "Statement": [each | {"Effect": "Allow"} for each in statements]}
    role = {"RoleArn": "arn:aws:iam::000000000000:role/scorer", "RoleSessionName": "scorer"}
    keys = boto3.client("sts").assume_role(**role, Policy=json.dumps(policy))["Credentials"]
    names = {"ACCESS_KEY_ID": "AccessKeyId", "SECRET_ACCESS_KEY": "SecretAccessKey", "SESSION_TOKEN": "SessionToken"}
    environment = os.environ | {f"AWS_{name}": keys[key] for name, key in names.items()}
    command = "score", RELEASE / "models/default-binary", RELEASE / "table.parquet", "--out", "s3://models/team/scores"
    for engine in ("spark", "spark", "local"):
        run(*TNT, *command, "--engine", engine, env=environment)
        (path,) = storage.files("s3://models/team/scores")
        assert len(pd.read_parquet(storage.open_file(path))) == 12
