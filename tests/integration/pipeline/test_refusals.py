"""Bad input exits 2 with one message that names the cause, and leaves an earlier model as it was."""

import fcntl
import gzip
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK_FLAGS, mixed_table

import tnt

FRAME = mixed_table(200)[["age", "income", "city", "y"]]
CSV = FRAME.to_csv(index=False).encode()
CRITEO = "\t".join(["1", *["2"] * 13, *["ab"] * 26]) + "\n"
CASES = {
    "missing file": (None, [], "There is no file or folder"),
    "no such label": (CSV, ["--label", "why"], "Label 'why' is not in the data"),
    "one class": (FRAME.assign(y="no"), [], "only one class"),
    "unknown setting": (CSV, ["--set", "forest.tree=3"], "Did you mean forest.trees?"),
    "bad value": (CSV, ["--set", "forest.depth=0"], "Setting forest.depth cannot be 0"),
    "no config": (CSV, ["--config", "nowhere.yaml"], "nowhere.yaml"),
    "short line": (
        (CRITEO * 30 + "0\t1\n" + CRITEO).encode(),
        ["--format", "criteo", "--label", "label"],
        "Line 31 of",
    ),
    "ragged line": (CSV + b"1,2,3,4,5\n" + b"1,2,x,no\n", [], "Line 202 of"),
    "no rows": (FRAME[:0], [], "no rows"),
    "empty file": (b"", [], "is empty"),
    "few rows": (FRAME[:8], [], "at least 10"),
    "negative weight": (FRAME.assign(w=-1.0), ["--set", "columns.weight=w"], "'w' has a negative weight"),
    "zero weights": (FRAME.assign(w=0), ["--set", "columns.weight=w"], "weight of zero"),
    "repeated id": (FRAME.assign(id=np.arange(200) // 2), ["--set", "columns.id=id"], "repeats the id"),
    "repeated name": (FRAME.rename(columns={"income": "age"}), [], "'age' appears 2 times"),
    "unknown role": (CSV, ["--set", "columns.ignore=[zip]"], "columns.ignore: column 'zip' is not in"),
    "unknown input": (CSV, ["--set", "columns.use=[age, zip]"], "columns.use: column 'zip' is not in"),
    "label as input": (CSV, ["--set", "columns.use=[age, y]"], "'y' is the label, so it cannot be in columns.use"),
    "two kinds": (
        CSV,
        ["--set", "columns.numeric=age", "--set", "columns.categorical=age"],
        "'age' is in both columns.categorical and columns.numeric",
    ),
    "not utf-8": (CSV.decode().encode("cp1252"), [], "input.encoding"),
    "stray word": (FRAME.assign(income=["about 5", *range(199)]), [], "such as 'about 5'"),
    "stray label": (FRAME.assign(y=["maybe", *[0, 1] * 99, 1]), [], "except for 'maybe'"),
    "label case": (FRAME.assign(y=["Yes", *FRAME["y"][1:]]), [], "both 'Yes' and 'yes'"),
    "no such class": (CSV, ["--set", "positive=maybe"], "positive is 'maybe'"),
    "text regression": (CSV, ["--set", "task=regression"], "holds text"),
    "many classes": (pd.DataFrame({"x": range(600), "y": [f"c{i}" for i in range(600)]}), [], "more than 500 classes"),
    "many columns": (pd.DataFrame(np.zeros((2, 10_001))).add_prefix("c").assign(y=1), [], "the limit is 10,000"),
    "monotone category": (CSV, ["--set", "student.monotone={city: 1}"], "'city' is a category"),
    "monotone unknown": (CSV, ["--set", "student.monotone={zip: 1}"], "'zip' is not in"),
    "one group": (FRAME.assign(t=5), ["--set", "columns.group=t"], "The split leaves no"),
    "horovod locally": (CSV, ["--set", "training.backend=horovod"], "--engine spark"),
}


def published(run):
    return {
        path: path.read_bytes()
        for path in run.rglob("*")
        if path.is_file() and not {"work", "rejected"} & set(path.parts)
    }


@pytest.fixture
def run(runs, tmp_path):
    return shutil.copytree(runs("binary"), tmp_path / "run", ignore=shutil.ignore_patterns("work"))


def train(cli, data, run, *flags):
    return cli("train", data, "--label", "y", "--out", run, "--engine", "local", *QUICK_FLAGS, *flags)


@pytest.mark.parametrize("case", CASES)
def test_bad_input(cli, run, tmp_path, case):
    content, flags, cause = CASES[case]
    if content is not None:
        (tmp_path / "data.csv").write_bytes(
            content if isinstance(content, bytes) else content.to_csv(index=False).encode()
        )
    before = published(run)
    code, _, errors = train(cli, tmp_path / "data.csv", run, *flags)
    assert code == 2 and cause in errors.splitlines()[-1] and errors.count("Error") == 1
    assert published(run) == before


def test_a_truncated_gzip(cli, run, tmp_path):
    (tmp_path / "data.csv.gz").write_bytes(gzip.compress(CSV + CSV.partition(b"\n")[2] * 300)[:-200])
    code, _, errors = train(cli, tmp_path / "data.csv.gz", run)
    assert code == 2 and "cut short" in errors


@pytest.mark.parametrize("value", [[[1.5], [2.5]], {"a": 1}, b"bytes"])
def test_nested_columns_are_refused_by_name_unless_ignored(cli, tmp_path, value):
    frame = FRAME.assign(odd=[value] * 200)
    frame.to_parquet(tmp_path / "data.parquet")
    for data in (frame, tmp_path / "data.parquet"):
        with pytest.raises(tnt.InputError, match=r"'odd' has type .* columns\.ignore"):
            tnt.train(data, "y", tmp_path / "run", engine="local", quiet=True)
    assert cli("check", tmp_path / "data.parquet", "--label", "y", "--set", "columns.ignore=odd")[0] == 0


@pytest.mark.parametrize(
    ("gate", "words"), [("gate.min_auc=0.9999", "misses gate.min_auc"), ("gate.max_rmse=9", "undefined")]
)
def test_a_missed_gate_exits_3_and_keeps_the_old_model(cli, run, tmp_path, gate, words):
    mixed_table(600).to_parquet(tmp_path / "data.parquet")
    before = published(run)
    code, _, errors = train(cli, tmp_path / "data.parquet", run, "--set", gate)
    assert code == 3 and words in errors and published(run) == before and (run / "rejected/report.html").exists()


def test_a_second_run_on_one_folder_is_turned_away(cli, run, tmp_path):
    (tmp_path / "data.csv").write_bytes(CSV)
    with open(run / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        code, _, errors = train(cli, tmp_path / "data.csv", run)
    assert code == 2 and "Another run" in errors
