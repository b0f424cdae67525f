"""Every input row gets one output row, with its kept cells as they were, or the run names the cause."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import RELEASE

import tnt
from tnt import settings
from tnt.data import csv_blocks
from tnt.data.files import Files

MODEL = RELEASE / "models/default-binary"
HEADER, ROW = "age,debt,city,branch,opened\n", "30,0.5,Oslo,01,2023-06-02\n"
OBJECT = {"age": 30, "debt": 0.5, "city": "Oslo", "branch": "01", "opened": "2023-06-02"}


@pytest.fixture
def score(cli, tmp_path):
    """Scores a file of the given text. Gives the output, or None after a refusal, and the messages."""

    def run(text, *flags, name="rows.csv", out="scores.parquet"):
        (tmp_path / name).write_text(text)
        code, _, errors = cli("score", MODEL, tmp_path / name, "--out", tmp_path / out, *flags)
        read = pq.read_table if out.endswith(".parquet") else Path.read_text
        return None if code else read(tmp_path / out), errors

    return run


@pytest.mark.parametrize("seed", range(40))
def test_a_csv_reads_as_pythons_own_reader_reads_it_wherever_its_blocks_end(tmp_path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(csv_blocks, "_BLOCK_BYTES", int(random.integers(1, 200)))
    separator, ending = random.choice([",", ";", "\t", "|"]), random.choice(["\n", "\r\n", "\r"])
    parts = ["a", "é", " b", '"', '""', ",", ";", "\n", "\r\n", ', "', "1,5"]
    rows = [["x" + "".join(random.choice(parts, random.integers(0, 4))) for _ in range(3)] for _ in range(30)]
    text = io.StringIO(newline="")
    writer = csv.writer(text, delimiter=separator, lineterminator="\r\n", quoting=int(random.choice([0, 1])))
    for row in [["one", "two", "three"], *rows]:
        writer.writerow(row)
        text.seek(text.tell() - 2)
        text.write(ending)
        text.truncate()
    (tmp_path / "rows.csv").write_bytes(text.getvalue().encode())
    files = Files.find(str(tmp_path / "rows.csv"), None, settings.Input())
    found = pa.Table.from_batches(files.batches(["one", "two", "three"])).to_pylist()
    assert [list(row.values()) for row in found] == rows


@pytest.mark.parametrize("before", [3, 200_000])
@pytest.mark.parametrize(
    "lines",
    [
        '30,0.5,"Oslo,01,2023-06-02\n' + ROW * 3,
        '30,0.5,Oslo,01,"2023-06-02\n' + ROW * 3,
        '30,0.5,"Oslo,01,2023-06-02\n' + ROW + '30,0.5,"Lima",01,2023-06-02\n',
        '30,0.5,"Oslo,01,2023-06-02\n' + ROW * 700_000,
        "30,0.5\n",
    ],
    ids=["unclosed", "last column", "closed by a later cell", "past the limit", "short"],
)
def test_a_stray_quote_or_a_short_row_is_refused_by_its_line(score, before, lines):
    scores, errors = score(HEADER + '30,0.5,"New\nYork",01,2023-06-02\n' + ROW * before + lines)
    assert scores is None and f"ine {before + 4} of" in errors


def test_two_stray_quotes_that_make_one_cell_of_several_rows_are_named(score):
    _, errors = score(HEADER + ROW + ROW.replace("Oslo", '"Oslo') + ROW + ROW.replace("Oslo", 'Oslo"'))
    assert "Line 3 of" in errors and "look like rows" in errors


def test_quotes_inside_a_cell_are_text(score):
    cells = ['5" pipe', 'say "hi"', '12"']
    scores, _ = score(HEADER + "".join(ROW.replace("Oslo", cell) for cell in cells), "--keep", "city")
    assert scores["city"].to_pylist() == cells


def test_a_row_of_separators_is_scored_as_missing_and_named(score):
    scores, errors = score(HEADER + ROW + "\n,,,,\n" + ROW + ",,,,\n,,,,\n")
    expected = tnt.load(MODEL).predict(pd.DataFrame([OBJECT, {}, OBJECT]))
    assert scores["probability"].to_pylist() == expected.tolist() and "Line 4 of" in errors


def test_a_row_of_dashes_below_the_header_is_named(score):
    assert "Line 2 of" in score(HEADER + "-,-,,,-\n" + ROW)[1]
    assert len(score(HEADER + "---,----,----,------,------\n" + ROW)[0]) == 1


def test_a_cell_may_be_long_up_to_the_stated_limit(score):
    scores, _ = score(HEADER + ROW.replace("Oslo", "x" * 10_000_000) + ROW, "--keep", "city")
    assert [len(cell) for cell in scores["city"].to_pylist()] == [10_000_000, 4]
    scores, errors = score(HEADER + ROW * 30 + ROW.replace("Oslo", "x" * 22_000_000) + ROW)
    assert scores is None and "line 32 of" in errors and "limit of 16 MB" in errors


def test_keep_copies_cells(score):
    text = "id,note,huge," + HEADER + f"{2**62},(12),{2**64},30,(0.5),NA,01,2023-06-02\n-7,1.50,1,,,Oslo,2,13/06/2023\n"
    flags = [part for name in ("id", "note", "huge", *OBJECT) for part in ("--keep", name)]
    scores, _ = score(text, *flags, "--set", "input.missing=[NA]")
    assert scores.drop_columns(["prediction", "probability"]).to_pydict() == {
        "id": [2**62, -7],
        "note": ["(12)", "1.50"],
        "huge": [str(2**64), "1"],
        "age": [30, None],
        "debt": ["(0.5)", ""],
        "city": ["NA", "Oslo"],
        "branch": ["01", "2"],
        "opened": ["2023-06-02", "13/06/2023"],
    }
    assert score(text, "--keep", "id", out="scores.csv")[0].splitlines()[1].startswith(f"{2**62},")


def test_keep_copies_json_values(score):
    kept = {"id": [2**63 + 1, 5], "small": [2**53 + 1, None], "at": ["2023-06-02", None], "tags": [[], ["a"]]}
    lines = [json.dumps(OBJECT | {name: values[i] for name, values in kept.items()}) for i in range(2)]
    scores, _ = score("\n".join(lines), *(part for name in kept for part in ("--keep", name)), name="rows.jsonl")
    assert scores.select(list(kept)).to_pydict() == kept | {"id": [str(2**63 + 1), "5"]}


def test_json_may_leave_out_the_key_of_a_column_that_is_often_missing(score):
    without = {key: json.dumps({name: OBJECT[name] for name in OBJECT if name != key}) for key in ("debt", "age")}
    scores, errors = score(without["debt"], name="rows.jsonl")
    assert scores["probability"].to_pylist() == tnt.load(MODEL).predict(OBJECT | {"debt": None}).tolist()
    assert "'debt'" in errors and "'age' is not in the data" in score(without["age"], name="rows.jsonl")[1]


def test_an_unused_json_map_with_ever_new_keys_is_not_read(score):
    lines = "".join(json.dumps(OBJECT | {"seen": {f"key {i}": i}}) + "\n" for i in range(60_000))
    pool = pa.default_memory_pool()
    before = pool.max_memory()
    assert len(score(lines, name="rows.jsonl")[0]) == 60_000
    assert pool.max_memory() <= max(before, 200 * 2**20)


@pytest.mark.parametrize(
    ("files", "given", "cause"),
    [
        (["t/_delta_log/0.json", "t/day=1/a.csv"], "t/day=1", "--format delta"),
        (["t/_delta_log/0.json", "t/day=1/a.csv"], ".", "--format delta"),
        (["t/.hoodie/hoodie.properties", "t/a.csv"], "t", "--format hudi"),
        (["t/2024/.hoodie_partition_metadata", "t/2024/a.csv"], "t/2024", "--format hudi"),
        (["t/metadata/v1.metadata.json", "t/data/a.csv"], "t/data", "--format iceberg"),
        (["t/a.csv", "t/b.json"], "t", "but also"),
        (["a.xlsx"], "a.xlsx", "Save the sheet as CSV"),
        (["a.zip"], "a.zip", "Unpack it"),
        (["day-1.csv"], "day-*.csv", "Give a folder"),
    ],
)
def test_what_is_no_plain_table_gets_advice(cli, tmp_path, files, given, cause):
    for name in files:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(HEADER + ROW)
    code, _, errors = cli("score", MODEL, tmp_path / "in" / given, "--out", tmp_path / "scores.csv")
    assert code == 2 and cause in errors


def test_backups_in_a_folder_are_left_out(cli, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a.csv", "b.csv", "a.csv.bak", "a.csv~", "b.csv.OLD", "~$a.csv"):
        (tmp_path / "in" / name).write_text(HEADER + ROW)
    _, printed, errors = cli("score", MODEL, tmp_path / "in", "--out", tmp_path / "scores.csv")
    assert "Wrote 2 rows" in printed and "backups are left out: 4" in errors


@pytest.mark.parametrize("last", [None, {"shop": "Total", "sold": None}, {"shop": None}])
def test_a_row_of_totals_is_refused_by_its_line(cli, tmp_path, last):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": random.choice(["a", "b"], 300), "sold": random.poisson(5, 300), "y": 0.5})
    frame["y"] = random.normal(size=300).round(2)
    totals = [{"sold": frame["sold"].sum(), "y": 1.5} | last] if last else []
    pd.DataFrame(frame.to_dict("records") + totals).to_csv(tmp_path / "a.csv", index=False)
    for command in (["check"], ["train", "--out", tmp_path / "run", "--engine", "local", "--until", "prepare"]):
        code, _, errors = cli(command[0], tmp_path / "a.csv", "--label", "y", *command[1:])
        assert (code == 2 and "Line 302 of" in errors and "a row of totals" in errors) == bool(last)


def test_hashes_and_huge_codes_are_no_totals(cli, tmp_path):
    hashes = ["16759e91", "16759e91", *map(str, range(1, 9)), *(f"ab{i}" for i in range(20))]
    pd.DataFrame({"hash": hashes, "code": [1e12, 1e12, *range(28)], "y": [0, 1] * 15}).to_csv(tmp_path / "a.csv")
    assert "totals" not in cli("check", tmp_path / "a.csv", "--label", "y")[1].replace(str(tmp_path), "")


@pytest.mark.parametrize("value", ["4,2", " 2", "many", "0"])
def test_any_value_of_omp_num_threads_gives_a_count(monkeypatch, value):
    from tnt.kernels.compiled import threads

    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert threads() == int(value[:2].strip(",")) if value in ("4,2", " 2") else threads() >= 1


def test_escape_characters_never_reach_the_terminal(tmp_path):
    name = "x\x1b[2J"
    frame = pd.DataFrame({name: np.arange(200.0), "y": np.arange(200) > 99})
    tnt.train(frame, "y", tmp_path / "run", settings={"pipeline": "cart", "report": False}, quiet=True)
    frame.assign(**{name: 1e6}).to_parquet(tmp_path / "new.parquet")
    command = [sys.executable, "-m", "tnt", "drift", tmp_path / "run", tmp_path / "new.parquet", "--threshold", "0.1"]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 3 and b"x\\x1b" in done.stderr and b"\x1b" not in done.stdout + done.stderr
