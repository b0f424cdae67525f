"""TNT deletes or replaces only what it wrote."""

import os
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import QUICK_FLAGS, RELEASE, mixed_table

import tnt
from tnt.data import writers

MODEL, ROWS = RELEASE / "models/default-binary", RELEASE / "table.parquet"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text('{"validation": {"auc": 0.9}}')


@pytest.fixture
def train(cli, tmp_path):
    mixed_table(300).to_csv(tmp_path / "data.csv", index=False)

    def run(*flags, data=tmp_path / "data.csv"):
        given = ["--label", "y", "--out", tmp_path, "--engine", "local", "--set", "pipeline=cart"]
        return cli("train", data, *given, *QUICK_FLAGS, *flags)

    return run


@pytest.mark.parametrize(
    "name",
    [
        *("metrics.json", "run.json", "report.html", "model", "model/current.json", "rejected/metrics.json"),
        *("work", "work/notes.txt", "work/input/train/a.csv", "work/forest/trees.txt"),
    ],
)
def test_training_refuses_a_clash_before_any_work(train, tmp_path, name):
    put(tmp_path, name)
    before = contents(tmp_path)
    code, _, errors = train("--set", "gate.min_auc=0.1")
    assert code == 2 and str(tmp_path / name.partition("/")[0]) in errors and contents(tmp_path) == before


def test_other_files_are_no_clash_and_outlive_every_clean_up(train, tmp_path):
    put(tmp_path, "notes.txt", "rejected/applicants.csv", "model/mine.pkl", ".lock")
    assert train("--set", "gate.min_auc=1")[0] == 3
    put(tmp_path, "work/notes.txt")
    mine = {path: text for path, text in contents(tmp_path).items() if text.endswith(b"0.9}}")}
    assert train()[0] == train("--set", "keep_work=false", "--set", "report=false")[0] == 0
    assert len(mine) == 5 and mine.items() <= contents(tmp_path).items()
    assert os.listdir(tmp_path / "rejected") == ["applicants.csv"] and not (tmp_path / "work/split").exists()


def test_an_input_in_the_work_folder_is_refused(train, tmp_path):
    assert train()[0] == 0
    inside = shutil.copy(tmp_path / "data.csv", tmp_path / "work/split/mine.csv")
    code, _, errors = train("--set", "seed=1", data=inside)
    assert code == 2 and "which this run clears" in errors and inside.exists()


def test_a_run_of_the_first_release_is_replaced(train, tmp_path):
    shutil.copytree(RELEASE / "run", tmp_path, dirs_exist_ok=True)
    assert train()[0] == 0 and "late" in tnt.load(tmp_path).columns


def test_a_model_that_cannot_be_loaded_is_not_published(train, tmp_path, monkeypatch):
    assert train()[0] == 0
    before = (tmp_path / "model/current.json").read_bytes()
    monkeypatch.setattr("tnt.model.serialization.FEATURES", ())
    code, _, errors = train("--set", "seed=1")
    assert code == 2 and "was not published" in errors and (tmp_path / "model/current.json").read_bytes() == before


@pytest.mark.parametrize("text", ['{"format": 1, "rows": {"tr', "", "[]", "{}"])
def test_a_damaged_record_is_named(cli, tmp_path, text):
    shutil.copytree(RELEASE / "run", tmp_path, dirs_exist_ok=True)
    (tmp_path / "run.json").write_text(text)
    code, _, errors = cli("report", tmp_path)
    assert code == 2 and "run.json is damaged" in errors


@pytest.mark.parametrize("way", ["same", "in the folder", "link", "hard link", "linked folder", "linked input"])
def test_scoring_never_replaces_its_input(cli, tmp_path, way):
    # The input is an earlier output, so only its being the input protects it.
    (tmp_path / "in").mkdir()
    data = out = tmp_path / "in/a.parquet"
    keep = [part for name in tnt.load(MODEL).columns for part in ("--keep", name)]
    assert cli("score", MODEL, ROWS, "--out", data, *keep)[0] == 0
    if way in ("link", "hard link", "linked input"):
        (os.link if way == "hard link" else os.symlink)(data, out := tmp_path / "link.parquet")
    if way == "linked folder":
        os.symlink(tmp_path / "in", tmp_path / "link")
        out = tmp_path / "link/a.parquet"
    data, out = (out, data) if way == "linked input" else (data.parent if way == "in the folder" else data, out)
    before = contents(tmp_path)
    code, _, errors = cli("score", MODEL, data, "--out", out)
    assert code == 2 and "the input itself" in errors and contents(tmp_path) == before


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet", "scores/part-00000.parquet", "scores/a/b.parquet"])
@pytest.mark.parametrize("library", ["pandas", "arrow"])
def test_scoring_never_replaces_another_programs_output(cli, tmp_path, name, library):
    path, theirs = tmp_path / name, pd.DataFrame({"prediction": [1], "probability": [0.5]})
    path.parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".csv"):
        theirs.to_csv(path, index=False)
    else:
        theirs.to_parquet(path) if library == "pandas" else pq.write_table(pa.table(theirs.to_dict("list")), path)
    before = contents(tmp_path)
    code, _, errors = cli("score", MODEL, ROWS, "--out", tmp_path / name.partition("/")[0])
    assert code == 2 and str(path) in errors and contents(tmp_path) == before


@pytest.mark.parametrize("out", ["scores.csv", "scores.parquet", "scores"])
def test_a_rerun_replaces_its_own_output_and_what_a_killed_run_left(cli, tmp_path, out):
    assert cli("score", MODEL, ROWS, "--out", tmp_path / out, "--keep", "city", "--reasons", 2)[0] == 0
    left = [f"{'' if '.' in out else 'scores/'}_tnt-{out}-0123abcd/part-00000.parquet"]
    left += [f".{out}.0123abcd"] if "." in out else ["scores/.part-00000.parquet.0123abcd"]
    put(tmp_path, *left, "scores/README.txt")
    assert cli("score", MODEL, ROWS, "--out", tmp_path / out)[0] == 0
    assert len(contents(tmp_path)) == 2 + out.endswith(".csv") and (tmp_path / "scores/README.txt").exists()


def test_rows_that_did_not_arrive_are_not_published(cli, tmp_path):
    assert cli("score", MODEL, ROWS, "--out", tmp_path / "scores")[0] == 0
    shutil.copytree(tmp_path / "scores", tmp_path / "parts")
    before = contents(tmp_path)
    with pytest.raises(tnt.InputError, match="Only 12 of 24 rows arrived"):
        writers.gather(str(tmp_path / "parts"), str(tmp_path / "scores"), pa.table({}), 24)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("to", ["onnx", "sql"])
def test_an_export_replaces_only_an_export(cli, tmp_path, to):
    put(tmp_path, "mine")
    assert cli("export", MODEL, "--to", to, "--out", tmp_path / "mine")[0] == 2
    assert [cli("export", MODEL, "--to", to, "--out", tmp_path / "model")[0] for _ in range(2)] == [0, 0]


def test_the_report_and_the_demo_replace_only_their_own(cli, tmp_path):
    shutil.copytree(RELEASE / "run", tmp_path / "run")
    put(tmp_path, "run/report.html", "demo/generated-clicks.parquet")
    before = contents(tmp_path)
    assert cli("report", tmp_path / "run")[0] == cli("demo", "--out", tmp_path / "demo")[0] == 2
    assert contents(tmp_path) == before


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_file_that_only_looks_like_scores_is_not_replaced(cli, tmp_path, ending):
    out, flags = tmp_path / f"scores.{ending}", ("--out", tmp_path / f"scores.{ending}")
    for was_scores in (False, True):
        if ending == "csv":
            out.write_text((out.read_text() if was_scores else '"patient","notes","prediction"\n') + "1,checked,0\n")
        else:
            table = pq.read_table(out) if was_scores else pa.table({"prediction": [1]})
            pq.write_table(table.add_column(0, "notes", [["checked"] * len(table)]), out, write_statistics=False)
        before = out.read_bytes()
        code, _, errors = cli("score", MODEL, ROWS, *flags)
        assert code == 2 and "--overwrite" in errors and out.read_bytes() == before
        assert cli("score", MODEL, ROWS, *flags, "--overwrite")[0] == cli("score", MODEL, ROWS, *flags)[0] == 0


def test_old_scores_stay_until_all_new_ones_are_in_place(tmp_path, monkeypatch):
    def gather(value):
        for part in range(3):
            writers.write_parquet(writers.part_path(f"{tmp_path}/_new", part), [pa.table({"prediction": [value]})])
        writers.gather(f"{tmp_path}/_new", str(tmp_path), None, 3)

    def fails_half_way(source, target):
        if "00001" in source:
            raise PermissionError(target)
        os.rename(source, target)

    gather(1)
    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        patch.setattr("tnt.runtime.storage.move", fails_half_way)
        gather(2)
    assert pd.read_parquet(tmp_path)["prediction"].tolist() == [1] * 3
    gather(3)
    assert pd.read_parquet(tmp_path)["prediction"].tolist() == [3] * 3
