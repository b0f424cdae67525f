"""A cell means in scoring what it meant in training, whatever rows are around it."""

import json

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import QUICK, RELEASE

import tnt
from tnt.features.spelling import numbers
from tnt.features.spelling.dates import DateClues

BRIEF = QUICK | {"pipeline": "dgbdt", "student.trees": 30, "report": False}
FORMAT_1 = RELEASE / "models/default-binary"


def tables(rows=600, seed=0):
    """One table twice: with typed columns, and as a German spreadsheet spells it."""
    random = np.random.default_rng(seed)
    typed = pd.DataFrame(
        {
            "amount": random.integers(1, 40, rows) * 500 + (random.random(rows) < 0.3) / 2,
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 365, rows), "D"),
            "born": pd.to_datetime([f"{year}-03-25" for year in random.integers(1940, 2005, rows)]),
            "code": random.choice(["1,2", "560 001", "4.1.2023", "(12)", "other"], rows),
            "branch": random.choice(["01", "02", "10"], rows),
        }
    )
    typed["y"] = (
        typed["amount"] / 2000
        + typed["day"].dt.month
        + (typed["born"].dt.year - 1970) / 5
        + 3 * typed["code"].astype("category").cat.codes
        + typed["branch"].astype(int)
    )

    def german(value):
        return f"{value:,}".removesuffix(".0").translate(str.maketrans(",.", ".,"))

    written = typed.assign(
        amount=typed["amount"].map(german),
        day=typed["day"].dt.strftime("%d/%m/%Y"),
        born=typed["born"].dt.strftime("%d/%m/%y"),
        y=typed["y"].map(german),
    )
    return typed, written


def train(data, out, **given):
    return tnt.train(data, "y", out, settings=BRIEF | given, engine="local", quiet=True)


@pytest.fixture(scope="module")
def german(tmp_path_factory):
    folder = tmp_path_factory.mktemp("german")
    tables()[1].to_csv(folder / "train.csv", sep=";", index=False)
    train(folder / "train.csv", folder / "run")
    return folder / "run"


@pytest.fixture
def score(cli, tmp_path):
    """Runs `tnt score` on a file, or on a CSV's text. Gives the scores, or the message of a refusal."""

    def run(model, data, *flags):
        if isinstance(data, str):
            (tmp_path / "rows.csv").write_text(data)
        path = tmp_path / "rows.csv" if isinstance(data, str) else data
        code, _, errors = cli("score", model, path, "--out", tmp_path / "scores.parquet", *flags)
        return errors if code else pd.read_parquet(tmp_path / "scores.parquet").iloc[:, -1].to_numpy()

    return run


WRITERS = {
    "semicolons.csv": lambda frame, path: frame.to_csv(path, sep=";", index=False),
    "commas.csv": lambda frame, path: frame.to_csv(path, index=False),
    "tabs.tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "rows.parquet": lambda frame, path: frame.to_parquet(path),
    "rows.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "rows.orc": lambda frame, path: frame.reset_index(drop=True).to_orc(path),
}


def test_a_table_trains_alike_however_it_is_spelled(german, tmp_path):
    typed = tables()[0]
    np.testing.assert_array_equal(tnt.load(german).predict(typed), train(typed, tmp_path).predict(typed))
    assert "'born' has years of two digits" in str(json.loads((german / "run.json").read_text())["warnings"])


@pytest.mark.parametrize("seed", range(12))
def test_any_subset_in_any_order_and_format_scores_as_in_the_whole(german, score, tmp_path, seed):
    random, model, (typed, written) = np.random.default_rng(seed), tnt.load(german), tables(200, seed=1)
    whole = model.predict(typed)
    rows = random.permutation(len(typed))[: random.choice([1, 1, 2, 3, 50])]
    for frame in (written.iloc[rows], typed.iloc[rows], typed.iloc[rows].astype({"branch": int})):
        np.testing.assert_array_equal(model.predict(frame), whole[rows])
        np.testing.assert_array_equal(model.predict(frame.iloc[0].to_dict()), whole[rows[:1]])
    for name, write in WRITERS.items():
        write(written.iloc[rows], tmp_path / name)
        np.testing.assert_array_equal(score(german, tmp_path / name), whole[rows], name)


def test_drift_the_report_and_test_rows_use_the_saved_reading(german, cli, tmp_path):
    typed, written = tables(3000, seed=2)
    is_ambiguous = (typed["amount"] % 1 == 0) & (typed["day"].dt.day <= 12)
    written[is_ambiguous].to_csv(tmp_path / "written.csv", index=False)
    typed[is_ambiguous].to_parquet(tmp_path / "typed.parquet")
    drifts, pages, metrics = [], [], []
    for data in (tmp_path / "written.csv", tmp_path / "typed.parquet"):
        drifts.append(json.loads(cli("drift", german, data, "--json")[1]))
        assert cli("report", german, "--data", data, "--segment", "code", "--out", f"{data}.html")[0] == 0
        pages.append((tmp_path / f"{data.name}.html").read_text().replace(data.name, ""))
        tnt.train(german.parent / "train.csv", "y", tmp_path / "run", data, BRIEF, engine="local", quiet=True)
        metrics.append(json.loads((tmp_path / "run/metrics.json").read_text())["test"]["student"]["rmse"])
    assert drifts[0] == drifts[1] and pages[0] == pages[1] and metrics[0] == pytest.approx(metrics[1])


def sql_predictions(cli, run, frame, folder, dialect="duckdb", spark=None):
    assert cli("export", run, "--to", "sql", "--dialect", dialect, "--out", folder / "model.sql")[0] == 0
    query = (folder / "model.sql").read_text()
    if spark:
        spark.createDataFrame(frame).createOrReplaceTempView("input")
        return spark.sql(query).toPandas()["prediction"]
    return duckdb.connect().register("input", pa.Table.from_pandas(frame)).execute(query).df()["prediction"]


def awkward_rows():
    written = tables(40, seed=3)[1].drop(columns="y").astype({"branch": int})
    written.loc[:5, "amount"] = ["(1.500)", "2.500-", "-3.000,5", "12.5", "NA", " 1 500 "]
    written.loc[:3, "day"] = ["2023-05-06", "6.5.2023 7:30", "?", "2023-05-06T10:00:00"]
    return written


def test_the_sql_export_uses_the_saved_reading(german, cli, tmp_path):
    written = awkward_rows()
    expected = [tnt.load(german).predict(row)[0] for row in written.to_dict("records")]
    np.testing.assert_allclose(sql_predictions(cli, german, written, tmp_path), expected, rtol=1e-9)
    with pytest.raises(duckdb.Error, match="day has text that the query cannot read"):
        sql_predictions(cli, german, written.assign(day="soon"), tmp_path)


@pytest.mark.slow
def test_spark_sql_uses_the_saved_reading(german, cli, tmp_path, spark):
    written = awkward_rows()
    expected = [tnt.load(german).predict(row)[0] for row in written.to_dict("records")]
    np.testing.assert_allclose(sql_predictions(cli, german, written, tmp_path, "spark", spark), expected, rtol=1e-9)


def test_a_file_that_contradicts_the_reading_is_refused_until_a_setting_says_how(german, score):
    model, header = tnt.load(german), "amount,day,born,code,branch\n"
    text = header + "12.500,01/02/2023,1950-01-01,other,01\n0.25,01/31/2023,1950-01-01,other,01\n"
    assert "'amount'" in (message := score(german, text)) and "input.decimal" in message
    assert "'day'" in (message := score(german, text, "--set", "input.decimal=.")) and "input.date_format" in message
    meant = {"amount": [12.5, 0.25], "day": ["2023-01-02", "2023-01-31"], "born": ["1950-01-01"] * 2}
    expected = model.predict(meant | {"code": ["other"] * 2, "branch": ["01"] * 2})
    found = score(german, text, "--set", "input.decimal=.", "--set", "input.date_format='%m/%d/%Y'")
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("early", "late", "setting"),
    [(("1.500", "2.5"), "7,5", "input.decimal"), (("01/02/2024", "13/02/2024"), "02/13/2024", "input.date_format")],
)
def test_a_spelling_that_changes_late_is_noticed(tmp_path, early, late, setting):
    frame = pd.DataFrame({"x": [*early * 40_000, late], "y": np.arange(80_001) % 2})
    frame.to_csv(tmp_path / "train.csv", index=False)
    with pytest.raises(tnt.InputError, match=f"'x'.*spelling changes.*{setting}"):
        train(tmp_path / "train.csv", tmp_path / "run")


def test_a_model_of_format_1_is_read_as_well_as_its_kinds_allow(score):
    model, header = tnt.load(FORMAT_1), "age;debt;city;branch;opened\n"
    meant = {"age": [30, 60], "debt": [1500, -0.5], "city": ["Oslo"] * 2, "branch": ["01", "07"]}
    expected = model.predict(meant | {"opened": ["2023-06-02", "2023-06-13"]})
    first, second = "30;1.500;Oslo;1;02/06/23\n", "60;-0,5;Oslo;7;13/06/23\n"
    np.testing.assert_array_equal(score(FORMAT_1, header + first + second), expected)
    assert "input.decimal" in score(FORMAT_1, header + first)
    # The row that settles the spelling may come many batches later.
    np.testing.assert_array_equal(score(FORMAT_1, header + first * 200_000 + second)[[0, -1]], expected)


@pytest.mark.parametrize("seed", range(5))
def test_spelled_numbers_read_as_they_were_written(seed):
    random = np.random.default_rng(seed)
    values = (random.normal(size=200) * 10.0 ** random.integers(0, 8, 200)).round(random.integers(0, 4))
    for decimal, group in ((".", ","), (",", "."), (",", "\u00a0"), (".", "'")):
        sizes = [f"{abs(value):,}".removesuffix(".0").translate({44: group, 46: decimal}) for value in values]
        for minus, plus in (("-{}", "{}"), ("({})", "{}"), ("{}-", "+{}"), ("-${}", "${}"), ("\u2212{} €", "{} €")):
            cells = [(minus if value < 0 else plus).format(size) for value, size in zip(values, sizes, strict=True)]
            found = numbers.rewrite(pa.array(cells, pa.large_string()), decimal).cast(pa.float64())
            np.testing.assert_array_equal(found, values)


@pytest.mark.parametrize("years", [range(1950, 1966), range(1935, 2006), range(2024, 2034), range(2018, 2055)])
def test_years_of_two_digits_land_in_their_century(years):
    last_year = DateClues(short_years={year % 100 for year in years}).last_year()
    assert last_year - 99 <= years[0] and years[-1] <= last_year


@pytest.mark.parametrize(("trained", "scored"), [("float64", "float32"), ("float32", "float64")])
def test_a_special_code_is_known_in_float32(cli, tmp_path, trained, scored):
    x = np.where(np.arange(600) % 5, np.linspace(-3000, 3000, 600).round(), -999.9)
    frame = pd.DataFrame({"x": x, "y": np.where(x == -999.9, 10_000, x)})
    model = train(frame.astype({"x": trained}), tmp_path / "run", **{"columns.special": {"x": [-999.9]}})
    rows = pd.DataFrame({"x": [-999.9, -1000]}).astype(scored)
    expected = model.predict({"x": [-999.9, -1000]})
    assert expected[0] > 8000 and expected[1] < 1000
    np.testing.assert_array_equal(model.predict(rows), expected)
    np.testing.assert_array_equal(model.predict(rows.astype(float)), expected)
    np.testing.assert_array_equal(model.predict({"x": rows["x"][0]}), expected[:1])
    np.testing.assert_allclose(sql_predictions(cli, tmp_path / "run", rows, tmp_path), expected, rtol=1e-9)


def test_a_code_takes_a_slot_only_if_one_value_stands_for_it(tmp_path):
    codes = ["07", "007", "03", "1.10", "True", "A"]
    model = train(pd.DataFrame({"x": codes * 50, "y": [*range(0, 60, 10)] * 50}), tmp_path, task="regression")
    for given, meant in ((3, "03"), (3.0, "03"), ("003", "03"), (1.1, "1.10"), (True, "True"), (7, "never seen")):
        assert model.predict({"x": given}) == model.predict({"x": [given]}) == model.predict({"x": meant})


@pytest.mark.parametrize("as_file", [False, True])
def test_amounts_of_money_are_numbers(cli, tmp_path, as_file):
    price = np.random.default_rng(0).integers(1000, 9000, 400)
    typed = pd.DataFrame({"price": price, "y": 2 * price})
    written = typed.map("${:,}".format)
    written.to_csv(tmp_path / "train.csv", index=False)
    model = train(tmp_path / "train.csv" if as_file else written, tmp_path / "run")
    np.testing.assert_array_equal(model.predict(written), train(typed, tmp_path / "typed").predict(typed))
    assert "an id" not in cli("check", tmp_path / "train.csv", "--label", "y")[1]
    with pytest.raises(tnt.InputError, match=r"'price' has '€1,200', but is in \$"):
        model.predict({"price": "€1,200"})
    with pytest.raises(tnt.InputError, match=r"has amounts such as .* cannot be read as numbers"):
        train(typed.assign(y=typed["y"].astype(str) + np.tile([" kg", " lb"], 200)), tmp_path / "run")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["true", "2", "3"], ["2", "3", "true"]),
        (["true", "0", "1"], [0, 1]),
        (["1", str(2**63), str(2**70)], ["1", str(2**70), str(2**63)]),
        (["0.5", str(2**60 + 1)], ["0.5", str(2**60 + 1)]),
    ],
)
def test_labels_of_no_one_type_give_a_model_that_loads(tmp_path, labels, classes):
    frame = pd.DataFrame({"x": [*range(len(labels))] * 50, "y": labels * 50})
    train(frame, tmp_path)
    model = tnt.load(tmp_path)
    assert model.classes == classes and set(model.score(frame)["prediction"]) == set(classes)


@pytest.mark.parametrize("labels", [[0, np.inf], ["0", "1", "-inf"], [*np.linspace(0, 1, 999), np.inf]])
def test_an_infinite_label_is_refused(tmp_path, labels):
    with pytest.raises(tnt.InputError, match="'y' has infinite values"):
        train(pd.DataFrame({"x": [*range(len(labels))] * 20, "y": labels * 20}), tmp_path)
    assert not (tmp_path / "model").exists()


def test_intervals_are_categories(score, tmp_path):
    age = np.random.default_rng(0).integers(1, 99, 400)
    frame = pd.DataFrame({"band": pd.cut(age, [0, 18, 65, 90]), "y": np.digitize(age, [19, 66, 91]) * 10.5})
    expected = train(frame, tmp_path / "run").predict(frame)
    assert np.abs(expected - frame["y"]).mean() < 2
    model, as_intervals = tnt.load(tmp_path / "run"), frame.astype({"band": "interval[float64, right]"})
    np.testing.assert_array_equal(model.predict(as_intervals), expected)
    np.testing.assert_array_equal(train(as_intervals, tmp_path / "other").predict(frame), expected)
    np.testing.assert_array_equal(score(tmp_path / "run", frame.to_csv(index=False)), expected)
    assert model.predict({"band": frame["band"][0]}) == expected[0]


def test_columns_may_be_numbered_or_differ_in_case_alone(cli, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=[0, "age", "Age"])
    model = train(frame.assign(y=frame[0] + frame["age"] - frame["Age"]), tmp_path)
    assert model.dependence(0, grid={0: [-1, 1]})["score"].is_monotonic_increasing
    code, _, errors = cli("export", tmp_path, "--to", "sql", "--out", tmp_path / "model.sql")
    assert code == 2 and "'age' and 'Age'" in errors
    with pytest.raises(tnt.InputError, match="'age' and 'Age' are both needed"):
        model.predict(frame.drop(columns="Age"))


@pytest.mark.parametrize(("low", "code"), [(0, -200), (-10, -200), (20, 255), (0, -999.9), (0, None)])
def test_a_value_far_from_the_rest_is_a_likely_special_code(cli, tmp_path, low, code):
    random = np.random.default_rng(0)
    x = random.uniform(low, 40, 2000).round(1)
    pd.DataFrame({"x": np.where(random.random(2000) < 0.04, code or 0, x), "y": x > 30}).to_parquet(tmp_path / "a.pq")
    printed = cli("check", tmp_path / "a.pq", "--label", "y")[1]
    assert f"special codes: {code}." in printed if code else "special codes" not in printed
