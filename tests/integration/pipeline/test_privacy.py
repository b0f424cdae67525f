"""What a model, its exports, its report and its work files give away."""

import pickle
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import QUICK, mixed_table

import tnt
from tnt import settings, tasks
from tnt.runtime import work_files
from tnt.runtime.shards import Shard

ADDRESS = re.compile(rb"person\d+@")


def people(rows, rows_each, effect=0.0, seed=0):
    random = np.random.default_rng(seed)
    who, x = np.arange(rows) // rows_each, random.normal(size=rows)
    score = 2 * x + effect * random.normal(size=rows)[who] + random.logistic(size=rows)
    return pd.DataFrame({"email": [f"person{each}@example.com" for each in who], "x": x, "y": score > 0})


def naming(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "work" not in path.relative_to(folder).parts)
    return {path.name for path in files if ADDRESS.search(path.read_bytes())}


@pytest.mark.parametrize(
    ("frame", "given"),
    [
        (people(1200, 1), {"features.min_count": 1}),
        (people(1200, 3), {}),
        (people(3000, 15), {}),
        (pd.concat([people(800, 1)] * 2), {}),
        (people(1200, 3).assign(email=lambda rows: [[each] for each in rows["email"]]), {}),
    ],
    ids=["once", "three times", "fifteen times", "copies", "in a list"],
)
def test_addresses_that_do_not_help_are_stored_nowhere(cli, tmp_path, frame, given):
    model = tnt.train(frame, "y", tmp_path, settings=QUICK | given | {"pipeline": "dgbdt"}, quiet=True)
    cli("export", tmp_path, "--to", "sql", "--out", tmp_path / "model.sql")
    assert not naming(tmp_path) and len(set(model.predict(frame.assign(x=0.0)))) == 1
    more = frame.assign(x=frame["x"] + 0.01)
    tnt.train(more, "y", tmp_path, settings={"warm_start": tmp_path, "report": False}, quiet=True)
    assert not naming(tmp_path)


def test_values_that_help_stay_in_the_model_but_out_of_its_report(tmp_path):
    frame, given = people(4000, 8, effect=3), QUICK | {"pipeline": "dgbdt", "student.pairs": 0}
    model = tnt.train(frame, "y", tmp_path, settings=given, quiet=True)
    assert naming(tmp_path) == {"arrays.safetensors"} and model.importance()["email"] > 0.3
    assert "email has a rare value" in (tmp_path / "report.html").read_text()


def test_a_number_of_one_row_is_neither_stored_nor_quoted(tmp_path):
    frame = mixed_table(600).assign(phone=np.random.default_rng(0).integers(10**9, 10**10, 600))
    tnt.train(frame, "y", tmp_path, settings=QUICK | {"pipeline": "dgbdt"}, quiet=True)
    text = (
        "".join(path.read_text() for path in tmp_path.glob("model/*/model.json")) + (tmp_path / "run.json").read_text()
    )
    assert not [each for each in frame["phone"] if str(each) in text]


def test_no_work_file_is_a_pickle(runs):
    files = [path for path in (runs("binary") / "work").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {"", ".json", ".parquet", ".safetensors"}


def test_a_work_file_gives_back_what_was_written(tmp_path):
    shared, text = np.arange(6.0).reshape(2, 3).T, pa.array(["a", "é"], pa.large_string())[1:]
    plain = [Shard("train", 1, 2), tasks.BINARY, settings.Settings(), {(1, "a"): {2**64, None}}, np.float32(0.1), b"\0"]
    (tmp_path / "file").write_bytes(work_files.dumps((plain, shared, shared, text, np.inf)))
    found = work_files.read(str(tmp_path / "file"))
    assert found[0] == plain and [*map(type, found[0])] == [*map(type, plain)] and found[3:] == (text, np.inf)
    assert found[1] is found[2] and np.array_equal(found[1], shared)


def test_a_work_file_cannot_name_another_librarys_class(tmp_path):
    forged = work_files.dumps(Shard("a", 1, 2)).replace(b"tnt.runtime.shards:Shard", b"collections:OrderedDict")
    for content in (forged.replace(b'Dict"', b'Dict" '), pickle.dumps(Shard("a", 1, 2))):
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(tnt.InputError, match="is damaged"):
            work_files.read(str(tmp_path / "file"))
