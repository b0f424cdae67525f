"""A glass box before its reviewer: the cap on pairs, the points table, edits, and going back to a version."""

import itertools
import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ODD, QUICK, RELEASE, hard_rows, metrics_of, mixed_table
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import roc_auc_score

import tnt
from tnt.glassbox.edits import isotonic

pytestmark = pytest.mark.slow

ROWS = mixed_table(1500, seed=7)


@pytest.fixture
def run(glass_run, tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    return shutil.copytree(glass_run, tmp_path / "run", ignore=shutil.ignore_patterns("work"))


def scores(model, frame):
    return model.parts.frame_scores(frame)[:, 0]


def pairs_of(model):
    return {term.columns for term in model.terms() if len(term.columns) == 2}


def term_of(model, *columns):
    return next(term for term in model.terms() if term.columns == columns)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_cap_keeps_the_pairs_that_matter(glass_run, tmp_path):
    found = pairs_of(tnt.load(glass_run))
    assert len(found) <= 4 and {("city", "shop"), ("member", ODD)} <= found
    for cap, expected in ((0, set()), (1, {("member", ODD)})):
        given = QUICK | {"student.pairs": cap, "student.trees": 80, "student.refit": True, "report": False}
        frame = mixed_table(900, "regression").assign(y=lambda f: f["y"] + 2000 * f["member"] * f[ODD])
        assert pairs_of(tnt.train(frame, "y", tmp_path, settings=given, quiet=True)) == expected


def in_band(band, value):
    """A cell against a band's words, as a reviewer would read them."""
    if band == "missing" or pd.isna(value):
        return band == "missing" and pd.isna(value)
    if band.startswith(("is ", "the code ")):
        return band in (f"is {value}", f"the code {value}")
    read = pd.Timestamp if isinstance(value, pd.Timestamp) else float
    bounds = [] if band.startswith("any") else band.split(" and ")
    tests = [value > read(each[6:]) if each.startswith("above") else value <= read(each[6:]) for each in bounds]
    return band != "any other value" and all(tests)


def test_points_add_up_by_hand_and_follow_the_scale(cli, run, tmp_path):
    flags = "--base-score", 500, "--base-odds", 20, "--points-to-double", 40, "--data", tmp_path / "rows.csv"
    code, printed, _ = cli("points", run, "--out", tmp_path / "points.csv", *flags)
    model, table = tnt.load(run), pd.read_csv(tmp_path / "points.csv", keep_default_na=False)
    totals = model.points(500, 20, 40).score(ROWS)
    assert code == 0 and table["points"].dtype == np.int64
    for row, total in zip(ROWS[:40].to_dict("records"), totals, strict=False):
        by_band = table[(table["other_column"] == "") & (table["column"] != "(base)")]
        # A special code comes after the band that its number would fall in, and takes its place.
        bands = {name: band for name, band in by_band[["column", "band"]].to_numpy() if in_band(band, row[name])}
        bands |= {"(base)": "every row", "": ""}
        applies = (table["band"] == table["column"].map(bands)) & (
            table["other_band"] == table["other_column"].map(bands)
        )
        assert table["points"][applies].sum() == total
    slope, intercept = np.polyfit(-scores(model, ROWS) / math.log(2), totals, 1)
    assert slope == pytest.approx(40, rel=0.06) and intercept + 40 * math.log2(20) == pytest.approx(500, abs=5)
    aucs = roc_auc_score(ROWS["y"], -totals), roc_auc_score(ROWS["y"], model.predict(ROWS))
    assert f"AUC is {aucs[0]:.3f}"[:-1] in printed and "the rounding by" in printed and aucs[0] > aucs[1] - 0.02
    assert "the rounding by" in (run / "report.html").read_text() and 'id="points"' in (run / "report.html").read_text()


def test_dropping_a_pair_takes_away_just_its_map(glass_run):
    model, frame = tnt.load(glass_run), hard_rows()
    rebased = model.edit(ROWS, flatten={"age": (30, 30)})  # Its terms are against these rows too.
    for pair in pairs_of(model):
        edited = rebased.edit(ROWS, drop=[pair])
        assert pairs_of(edited) == pairs_of(rebased) - {pair}
        term = term_of(rebased, *pair)
        expected = scores(rebased, frame) - term(frame) + term(ROWS).mean()
        np.testing.assert_allclose(scores(edited, frame), expected, atol=1e-9)


@pytest.mark.parametrize("column", ["city", ODD])
def test_a_dropped_column_no_longer_matters(glass_run, column):
    model, frame = tnt.load(glass_run), hard_rows()
    edited = model.edit(ROWS, drop=column)
    assert not any(column in term.columns for term in edited.terms()) and edited.importance()[column] < 1e-12
    np.testing.assert_allclose(scores(edited, frame.assign(**{column: None})), scores(edited, frame), atol=1e-12)
    assert scores(edited, ROWS).mean() == pytest.approx(scores(model, ROWS).mean())


@pytest.mark.parametrize(
    ("column", "low", "high"),
    [("age", 60, None), (ODD, 0, 1.5), ("late", None, 200), ("when", "2023-09-01", "2024-01-01")],
)
def test_a_flattened_range_is_flat_and_no_other_row_changes(glass_run, column, low, high):
    model, frame = tnt.load(glass_run), pd.concat([hard_rows(), ROWS[:300].assign(**{ODD: 0.0})], ignore_index=True)
    edited, values = model.edit(ROWS, flatten={column: (low, high)}), frame[column]
    inside = (
        (values >= (-np.inf if low is None else low))
        & (values <= (high or np.inf))
        & ~values.isin([98] * (column == "late"))
    )
    assert np.ptp(term_of(edited, column)(frame[inside])) < 1e-9 < np.ptp(term_of(model, column)(frame[inside]))
    np.testing.assert_allclose(scores(edited, frame[~inside]), scores(model, frame[~inside]), atol=1e-9)
    assert scores(edited, ROWS).mean() == pytest.approx(scores(model, ROWS).mean())


@pytest.mark.filterwarnings("ignore:The curve of")
@pytest.mark.parametrize(("column", "direction"), [("late", 1), (ODD, 1), ("income", -1), ("age", -1)])
def test_a_curve_can_be_made_monotone(glass_run, column, direction):
    model = tnt.load(glass_run)
    edited = model.edit(ROWS, monotone={column: direction})
    grid = pd.DataFrame({column: np.linspace(-5, ROWS[column].max() + 5, 3001) + 1e-3})
    assert (direction * np.diff(term_of(edited, column)(grid))).min() > -1e-9
    apart = ROWS[:50].assign(**{column: np.tile([np.nan, 98 if column == "late" else np.nan], 25)})
    np.testing.assert_allclose(scores(edited, apart), scores(model, apart), atol=1e-9)
    assert column == "age" or np.abs(scores(edited, ROWS) - scores(model, ROWS)).mean() < 0.1


def test_isotonic_regression_is_scikit_learns():
    levels, weights = np.random.default_rng(0).random((2, 60))
    levels += np.linspace(0, 1, 60)
    np.testing.assert_allclose(
        isotonic(levels, weights), IsotonicRegression().fit_transform(range(60), levels, sample_weight=weights)
    )


def test_an_edited_models_shapley_values_are_exact(glass_run):
    background, row = ROWS[:80], hard_rows()[9:10]
    edited = tnt.load(glass_run).edit(background, drop=[("city", "shop")], flatten={ODD: (None, 0.5)})

    def worth(*known):
        return scores(edited, background.assign(**{name: row[name].iloc[0] for name in known})).mean()

    # No term has more than two columns, so a column's value is the mean of its gains when it comes first and last.
    for name, value in edited.explain(row).contributions.iloc[0].items():
        last = worth(*edited.columns) - worth(*set(edited.columns) - {name})
        assert value == pytest.approx((worth(name) - worth() + last) / 2, abs=1e-9)


def test_an_edit_is_a_version_that_can_be_listed_and_undone(cli, run, tmp_path):
    first, before = tnt.load(run), {name: (run / name).read_text() for name in ("metrics.json", "report.html")}
    flags = "--drop", "city,shop", "--flatten", "age=70..", "--monotone", "income=down"
    assert cli("edit", run, tmp_path / "rows.csv", *flags)[0] == 0
    edited = tnt.load(run)
    assert edited.edits == ["Dropped the pair city and shop", "Flattened age from 70", "Made income fall"]
    assert all(edit in (run / "report.html").read_text() for edit in edited.edits)
    auc = metrics_of(run)["validation"]["student"]["auc"]
    assert auc == edited.metrics["auc"] == pytest.approx(roc_auc_score(ROWS["y"], edited.predict(ROWS)), abs=1e-4)
    lines = [line.split() for line in cli("versions", run)[1].splitlines() if " 20" in line]
    assert (
        [line[line[0] == "*"] for line in lines] == [first.origin[1], edited.origin[1]]
        and lines[1][0] == "*"
        and f"{auc:.4f}" in lines[1]
    )
    assert cli("rollback", run)[0] == 0 and not tnt.load(run).edits
    assert (run / "metrics.json").read_text() == before["metrics.json"] and "Dropped" not in (
        run / "report.html"
    ).read_text()
    assert cli("rollback", run)[0] == 2 and cli("rollback", run, edited.origin[1][:6])[0] == 0
    np.testing.assert_array_equal(tnt.load(run).predict(ROWS), edited.predict(ROWS))


def test_a_released_run_can_be_gone_back_to(cli, glass_run, tmp_path):
    run, stored = shutil.copytree(RELEASE / "run", tmp_path / "run"), tnt.load(RELEASE / "run")
    tnt.load(glass_run).save(run)
    assert stored.origin[1] in cli("versions", run)[1] and cli("rollback", run, stored.origin[1])[0] == 0
    assert json.loads((run / "model/current.json").read_text()) == json.loads(
        (RELEASE / "run/model/current.json").read_text()
    )
    assert tnt.load(run).metrics == stored.metrics and metrics_of(run)["test"] == stored.metrics["test"]


def test_bad_requests_are_refused_by_name_and_change_nothing(cli, run, runs, tmp_path):
    absent = next(
        pair
        for pair in itertools.combinations(["age", "income", "late", "noise"], 2)
        if pair not in pairs_of(tnt.load(run))
    )
    edit, before = ("edit", run, tmp_path / "rows.csv"), files_of(run)
    for command, words in [
        ((*edit, "--drop", "height"), "'height' is not in the data"),
        ((*edit, "--drop", "age", "--drop", ",".join(absent)), f"no term for '{absent[0]}' and '{absent[1]}'"),
        ((*edit, "--flatten", "city=1..2"), "'city' is a category"),
        ((*edit, "--flatten", "age=70..30"), "No row has 'age' from 70 to 30"),
        ((*edit, "--flatten", "age=old.."), "'age' must hold numbers"),
        ((*edit, "--monotone", "age=sideways"), "up or down for 'age'"),
        (edit, "Say what to edit"),
        (("edit", runs("binary"), tmp_path / "rows.csv", "--drop", "age"), "Only a glass-box model can be edited"),
        (("rollback", run, "beef"), "no version 'beef'"),
        (("points", run, "--out", tmp_path / "rows.csv"), "which it did not write"),
        (("points", run, "--out", tmp_path / "p.csv", "--base-odds", 0), "base_odds"),
        (("points", runs("regression"), "--out", tmp_path / "p.csv"), "binary task and a glass box"),
    ]:
        code, _, errors = cli(*command)
        assert code == 2 and words in errors, errors
    assert files_of(run) == before
