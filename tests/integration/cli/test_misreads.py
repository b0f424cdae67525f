"""Files that are easy to misread: each reads as the clean one does, or is refused by its cause."""

import json

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import QUICK

import tnt
from tnt import settings
from tnt.data.files import Files
from tnt.export.sql import to_sql

FAST = QUICK | {"pipeline": "dgbdt", "report": False}


def table(rows=400, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(70, 9, rows).round(1), "note": random.choice(["a", "b c", "d"], rows)})
    return frame.assign(y=(frame["x"] - 70 + random.normal(size=rows)).round(2))


def read(path, **config):
    files = Files.find(str(path), None, settings.Input(**config))
    batches = [pa.Table.from_batches([each]) for each in files.batches(files.schema.names)]
    return pa.concat_tables(batches, promote_options="permissive").to_pandas()


def train(data, out, **given):
    return tnt.train(data, "y", out, settings=FAST | given, engine="local", quiet=True)


@pytest.mark.parametrize("between", [[], [""], ["1.5,a,2"], ["1.5,a,2", "", ",,", "2.5,d,"] * 50])
def test_rows_between_two_stray_quotes_are_refused_by_their_line(tmp_path, between):
    lines = table().to_csv(index=False).splitlines()
    (tmp_path / "a.csv").write_text("\n".join([*lines[:9], '70.1,"tall,3', *between, '69.2,12",4', *lines[9:]]))
    with pytest.raises(tnt.InputError, match=r"Line 10 of .* look like rows"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize("cell", ["Dear Ann,\nthanks, Bo", "1 High St, Oslo\nNorway", "one,\ntwo,\nthree,\nfour"])
@pytest.mark.parametrize("columns", [["x", "note"], ["note", "x"], ["x", "note", "y"]])
def test_a_cell_of_several_lines_is_no_such_thing(tmp_path, cell, columns):
    frame = table().assign(note=lambda rows: rows["note"].where(rows.index % 7 > 0, cell))[columns]
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.csv")["note"].tolist() == frame["note"].tolist()


@pytest.mark.parametrize("place", ["last", "first", "in each file", "in a frame"])
def test_a_row_of_totals_is_refused_wherever_reports_put_it(tmp_path, place):
    frame = table().assign(y=lambda rows: rows["y"] + 5)  # Some labels are negative.
    totals = pd.DataFrame([{"x": frame["x"].sum(), "note": None, "y": frame["y"].sum()}]).round(2)
    data = pd.concat([totals, frame] if place == "first" else [frame, totals])
    (tmp_path / "in").mkdir()
    for name in ("a", "b")[: 1 + (place == "in each file")]:
        (tmp_path / f"in/{name}.csv").write_text("Sales\n\n" + data.to_csv(index=False))
    where = {"first": "Line 4 of", "in a frame": "Row 401"}.get(place, "Line 404 of")
    with pytest.raises(tnt.InputError, match=f"{where}.* is a row of totals"):
        train(data if place == "in a frame" else tmp_path / "in", tmp_path / "run")


@pytest.mark.parametrize("spelling", ["{}%", "{} kg", "{}°C", "{} km/h"])
def test_one_unit_makes_a_column_a_number(tmp_path, spelling):
    typed = table()
    written = typed.assign(x=typed["x"].map(spelling.format).where(typed.index > 0, "NA"))
    typed.loc[0, "x"] = np.nan
    written.to_csv(tmp_path / "a.csv", index=False)
    model, expected = train(tmp_path / "a.csv", tmp_path / "run"), train(typed, tmp_path / "typed").predict(typed)
    for rows in (written, typed):
        np.testing.assert_array_equal(tnt.load(tmp_path / "run").predict(rows), expected)
    database = duckdb.connect()
    database.register("input", pa.table(written))
    np.testing.assert_allclose(database.sql(to_sql(model, "duckdb", "input", 0)[0]).df()["prediction"], expected)
    with pytest.raises(tnt.InputError, match="has '150 lb', but is in"):
        model.predict({"x": "150 lb", "note": "a"})


@pytest.mark.parametrize("units", [[" kg", " lb"], ["", "k"], ["", "%"]])
def test_numbers_in_different_units_are_not_taken_at_face_value(tmp_path, units):
    frame = table().assign(x=lambda rows: rows["x"].astype(str) + np.tile(units, 200))
    with pytest.warns(UserWarning, match="Column 'x'"):
        assert train(frame, tmp_path).parts.encoder.columns[0].kind == "category"


@pytest.mark.parametrize("columns", [["x", "note", "y"], ["x", "y"], ["note", "kind"], ["count", "kind"]])
def test_a_file_without_a_header_is_refused_until_that_is_said(tmp_path, columns):
    frame = table().assign(kind=lambda rows: np.where(rows["y"] > 0, "yes", "no"), count=np.arange(400) % 7 + 1)[
        columns
    ]
    frame.to_csv(tmp_path / "a.csv", index=False, header=False)
    with pytest.raises(tnt.InputError, match=r"no header.*input\.header=false"):
        read(tmp_path / "a.csv")
    found = read(tmp_path / "a.csv", header=False)
    assert list(found) == [f"column_{i + 1}" for i in range(len(columns))]
    assert found.to_numpy().tolist() == frame.astype(str).to_numpy().tolist()


@pytest.mark.parametrize("names", [[0, 1, 2], [1990, 2000, 2020], ["400.5", "410.5", "y"]])
def test_names_that_are_numbers_are_a_header(tmp_path, names):
    pd.DataFrame(np.random.default_rng(0).random((50, 3)), columns=names).to_csv(tmp_path / "a.csv", index=False)
    assert list(read(tmp_path / "a.csv")) == list(map(str, names))


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("% Iris\n@RELATION iris\n@attribute x numeric\n@attribute y {a,b}\n@data\n" + "1,a\n" * 20, "ARFF"),
        ("+1 1:0.5 3:1e-3\n-1 2:4\n" * 10, "LibSVM"),
        (table(30).to_string(index=False), "space-aligned"),
    ],
)
def test_other_formats_are_named(tmp_path, name, text, format):
    (tmp_path / name).write_text(text)
    with pytest.raises(tnt.InputError, match=format):
        read(tmp_path / name)


@pytest.mark.parametrize("ending", ["parquet", "orc", "json"])
def test_a_folder_has_the_columns_of_all_its_files(tmp_path, ending):
    frame, count = table(420), 210 if ending == "json" else 3
    for i, rows in enumerate(np.array_split(np.arange(420), count)):
        part = frame.iloc[rows].reset_index(drop=True)
        part = part.rename(columns=str.upper) if i == count - 1 else part.drop(columns="x")
        options = {"orient": "records", "lines": True} if ending == "json" else {}
        getattr(part, f"to_{ending}")(tmp_path / f"{i:03}.{ending}", **options)
    found = read(tmp_path)
    assert list(found) == ["note", "y", "X"] and found["y"].tolist() == frame["y"].tolist()
    np.testing.assert_array_equal(found["X"], frame["x"].where(frame.index >= rows[0]))


def test_files_that_were_never_committed_are_left_out(tmp_path):
    def write(folder, name, value):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"v": [value]}).to_parquet(tmp_path / folder / name)

    def entry(name):
        return json.dumps({"path": f"file:///moved/since/day=1/{name}.parquet", "action": "add"})

    for value, name in enumerate(["expired", "compacted", "later", "failed"]):
        write("sink/day=1", f"{name}.parquet", value)
    (log := tmp_path / "sink/_spark_metadata").mkdir()
    for name, listed in (("0", "expired"), ("9.compact", "compacted"), ("10", "later")):
        (log / name).write_text(f"v1\n{entry(listed)}")
    assert read(tmp_path / "sink")["v"].tolist() == read(tmp_path / "sink/day=1")["v"].tolist() == [1, 2]

    names = [f"part-0000{i}-tid-{transaction}-x-c000.parquet" for i, transaction in enumerate([1, 2, 3, 3, 4])]
    for value, name in enumerate(names):
        write("bricks", name, value)
    (tmp_path / "bricks/_committed_3").write_text(json.dumps({"added": [names[2]], "removed": [names[1]]}))
    (tmp_path / "bricks/_started_4").touch()
    assert read(tmp_path / "bricks")["v"].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        (lambda i: f'{{"k{i}": 1}}', "'m' .* different keys"),
        (lambda i: f'[{{"k{i}": 1}}]', "'m' .* different keys"),
        (lambda i: "[" * 900 + "]" * 900 if i == 5 else "[]", "levels nested"),
        (lambda i: "[" * 100 + "]" * 100 if i == 5 else "[]", "'m' .* levels nested"),
    ],
)
def test_json_that_would_swell_is_refused_by_its_column(tmp_path, cell, cause):
    (tmp_path / "a.json").write_text("".join(f'{{"m": {cell(i)}, "y": {i % 2}}}\n' for i in range(3000)))
    with pytest.raises(tnt.InputError, match=cause):
        train(tmp_path / "a.json", tmp_path / "run")
