"""Files as people save them must read as the clean one does, or be refused with the cause."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import mixed_table

from tnt import InputError, settings
from tnt.data.files import Files
from tnt.features.columns import Column
from tnt.features.profile import DistinctCells, TextProfile
from tnt.features.spelling.reading import Reading
from tnt.features.values import canonical
from tnt.model.file_rows import FileRows

KINDS = {"when": "date", "amount": "number", "city": "category"}
CLEAN = 'when,amount,city\n2024-01-13,1234.5,Oslo\n2024-02-03,-0.25,"New\nYork, NY"\n2024-03-23,,NA\n'
SEMICOLONS = 'when;amount;city\n2024-01-13;1234.5;Oslo\n2024-02-03;-0.25;"New\nYork, NY"\n2024-03-23;;NA\n'
VARIANTS = {
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n").replace("New\r", "New"),
    "padded": SEMICOLONS.replace(";", " ; "),
    "markers": CLEAN.replace(",,", ",?,"),
    "NA": CLEAN.replace(",,", ", NA,"),
    "decimal commas": SEMICOLONS.replace("1234.5", "1.234,5").replace("0.25", "0,25"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("-0.25", "(0.25)"),
    "empty rows": CLEAN.replace("Oslo\n", "Oslo\n\n,,\n   \n") + ",,\n",
    "title": "Sales, north\n\n".replace(",", "") + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "index": "," + CLEAN.replace("\n2024", "\n0,2024"),
    "day first": CLEAN.replace("2024-01-13", "13/01/2024")
    .replace("2024-02-03", "03/02/2024")
    .replace("2024-03-23", "23/03/2024"),
    "month names": CLEAN.replace("2024-01-13", "13 Jan 2024")
    .replace("2024-02-03", "3 Feb 2024")
    .replace("2024-03-23", "23 Mar 2024"),
}


def read(path, kinds=KINDS, **given):
    """As a model with no saved readings reads it."""
    columns = [Column(name, kind, reading=Reading(inferred=True)) for name, kind in kinds.items()]
    table = pa.concat_tables(FileRows(Files.find(str(path), None, settings.Input(**given)), columns, list(kinds), ()))
    return pd.DataFrame({name: np.asarray(canonical(name, table[name], kind)) for name, kind in kinds.items()})


def read_text(tmp_path, text, **options):
    (tmp_path / "data.csv").write_bytes(text.encode())
    return read(tmp_path / "data.csv", **options)


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variants(tmp_path, variant):
    expected = {
        "when": [1705104000.0, 1706918400, 1711152000],
        "amount": [1234.5, -0.25, np.nan],
        "city": ["Oslo", "New\nYork, NY", "NA"],
    }
    pd.testing.assert_frame_equal(read_text(tmp_path, VARIANTS[variant]), pd.DataFrame(expected))


@pytest.mark.parametrize(
    ("text", "kind", "setting", "expected"),
    [
        ('x,z\n"1,234",a\n"5,678",b\n', "number", {"decimal": "."}, [1234, 5678]),
        ("x;z\n1.234;a\n5.678;b\n", "number", {"decimal": ","}, [1234, 5678]),
        ("x,z\n01/02/1970,a\n02/01/1970,b\n", "date", {"date_format": "%m/%d/%Y"}, [86400, 31 * 86400]),
        ("x,z\n1,a\nnone given,b\n", "number", {"missing": ("none given",)}, [1, np.nan]),
    ],
)
def test_what_is_ambiguous_names_the_setting_that_settles_it(tmp_path, text, kind, setting, expected):
    with pytest.raises(InputError, match=f"'x' .* input.{next(iter(setting))}"):
        read_text(tmp_path, text, kinds={"x": kind})
    np.testing.assert_array_equal(read_text(tmp_path, text, kinds={"x": kind}, **setting)["x"], expected)


def test_dates_in_json_may_have_any_spelling(tmp_path):
    (tmp_path / "data.jsonl").write_text('{"x": "13/01/1970"}\n{}\n{"x": "02/01/1970"}\n')
    np.testing.assert_array_equal(read(tmp_path / "data.jsonl", {"x": "date"})["x"], [12 * 86400, np.nan, 86400])


def test_every_format_reads_alike(tmp_path):
    frame = mixed_table(300)[["income", "city", "when", "member", "age"]].sort_values(
        "age", kind="stable", ignore_index=True
    )
    kinds = {"income": "number", "city": "category", "when": "date", "member": "number", "age": "number"}
    frame.to_parquet(tmp_path / "one.parquet")
    frame.to_parquet(tmp_path / "partitioned", partition_cols=["age"])
    (tmp_path / "partitioned/_SUCCESS").touch()
    frame.to_orc(tmp_path / "one.orc")
    frame.to_csv(tmp_path / "one.CSV.gz")
    records = json.loads(frame.to_json(orient="records", date_format="iso"))
    lines = (json.dumps({key: value for key, value in record.items() if value is not None}) for record in records)
    (tmp_path / "one.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    for name in ("partitioned", "one.orc", "one.CSV.gz", "one.jsonl.gz"):
        pd.testing.assert_frame_equal(read(tmp_path / name, kinds), read(tmp_path / "one.parquet", kinds), obj=name)


@pytest.mark.parametrize(
    ("values", "kind", "warned"),
    [
        (["1", " 2.5", "1e3", "NA", "?", "", None, "-inf"], "number", False),
        (["TRUE", "false", ""], "number", False),
        (["02134", "10001"], "category", False),
        (["12345678901234567890"], "category", False),
        (["2024-01-31", "2024-01-31T10:00:00+02:00", "NaT"], "date", False),
        (["250.1", "401", "V57"], "category", True),
        (["12 kg", "7.5 kg"], "category", True),
        (["red", "NA"], "category", False),
    ],
)
def test_text_decides_its_kind(values, kind, warned):
    profile = TextProfile()
    for value in values:
        profile.add(DistinctCells.of(pa.array([value], pa.large_string())))
    found, warning = profile.decide("x")
    assert (found, warning is not None) == (kind, warned)


def test_a_category_is_the_same_in_every_type():
    for values in ([1, None], [1.0, np.nan], ["1.0", ""], [" 1", None]):
        assert canonical("x", pa.array(values), "category").to_pylist() == ["1", ""]


def test_check_names_what_a_careful_person_would_notice(cli, tmp_path):
    frame = mixed_table(2000).assign(account=np.arange(2000), outcome=lambda f: f["y"] + "!")
    frame.loc[:9, "city"] = "OSLO"
    frame.drop(columns="account").iloc[[*range(2000), *range(100)]].to_csv(tmp_path / "twice.csv", index=False)
    frame.to_csv(tmp_path / "data.csv")
    code, printed, _ = cli("check", tmp_path / "data.csv", "--label", "Y")
    assert code == 0 and "Task: binary" in printed and "class yes:" in printed
    assert printed.split("income")[1].split()[:2] == ["number", f"{frame['income'].isna().mean():.1%}"]
    warnings = [line for line in printed.splitlines() if line.startswith("Warning")]
    expected = [
        "'late' has values that look like special codes: 98",
        "'OSLO' and 'Oslo'",
        "'account' looks like an id",
        "'outcome' predicts the label",
    ]
    assert len(warnings) == 4 and all(text in line for text, line in zip(expected, warnings, strict=True))
    assert "duplicates" in cli("check", tmp_path / "twice.csv", "--label", "y")[1]
