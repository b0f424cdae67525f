"""Pair terms: found where they matter, absent where they do not, and exact in every use of a model."""

import itertools
import json
import math
import shutil
from dataclasses import replace

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from helpers import QUICK, metrics_of, raw_scores, shared
from plans import change_plans
from reference_scorer import predict as reference_predict

import tnt
from tnt import registry
from tnt.model import saved, store

BRIEF = QUICK | {"pipeline": "dgbdt", "report": False}


def meetings(rows, task="binary", seed=0, together=1):
    """Users like the items of their own taste, and each shop has its own good hours. No column matters alone but
    `price`. With `together=0` every column matters alone, and no pair does."""
    fixed, random = np.random.default_rng(99), np.random.default_rng(seed)
    users, items, by_shop = fixed.normal(size=(300, 2)), fixed.normal(size=(80, 2)), fixed.choice([-1, 1], (30, 4))
    user, item, shop = (random.integers(0, size, rows) for size in (300, 80, 30))
    hour, price = random.uniform(0, 24, rows).round(1), random.normal(size=rows).round(2)
    joint = 1.5 * (users[user] * items[item]).sum(axis=1) + 1.5 * by_shop[shop, (hour // 6).astype(int) % 4]
    apart = users[user, 0] + items[item, 0] + by_shop[shop, 0]
    score = together * joint + (1 - together) * apart - price + 0.5 * random.logistic(size=rows)
    labels = {"binary": score > 0, "multiclass": np.digitize(score, [-1.5, 1.5]), "regression": 100 * score + 500}
    labels |= {
        "many": np.digitize(score, np.linspace(-3, 3, 14)),
        "poisson": random.poisson(np.exp(score.clip(-6, 6) / 3)),
    }
    frame = pd.DataFrame({"user": user, "item": item, "shop": shop}).map("v{}".format)
    return frame.assign(hour=np.where(random.random(rows) < 0.02, np.nan, hour), price=price, y=labels[task])


def new_rows(rows=60):
    frame = meetings(rows, seed=5).drop(columns="y")
    frame.loc[0, ["user", "shop"]], frame.loc[1, ["item", "hour"]], frame.loc[2, "hour"] = "new", None, np.inf
    return frame


@pytest.fixture(scope="module")
def paired(tmp_path_factory):
    folders = {}

    def run(task):
        if task not in folders:
            folders[task] = tmp_path_factory.mktemp(task)
            given = BRIEF | {"student.max_features_per_tree": 2, "student.monotone": {}, "report": task == "binary"}
            tnt.train(meetings(12_000, task), "y", folders[task], settings=given, quiet=True)
        return folders[task]

    return run


def pair_names(model):
    terms = [term for term in model.parts.predictor.terms if term.kind in ("pairs", "factors")]
    return {tuple(model.columns[i] for i in pair) for term in terms for pair in term.column_sets(model.parts.encoder)}


def test_the_planted_pairs_are_found_and_help_on_test_rows(paired, task):
    model, found = tnt.load(paired(task)), metrics_of(paired(task))["test"]
    assert ("shop", "hour") in pair_names(model) and ("user", "item") in pair_names(model)
    loss = "rmse" if task == "regression" else "logloss"
    assert found["student"][loss] < (0.96 if task == "multiclass" else 0.7) * found["without_pairs"][loss]
    # The metrics are those of new rows, so no row has seen its own label.
    new = meetings(3000, task, seed=7)
    if task == "regression":
        assert np.sqrt(np.mean((model.predict(new) - new["y"]) ** 2)) < 1.15 * found["student"]["rmse"]


@pytest.mark.parametrize(
    ("together", "given"), [(0, {}), (1, {"student.pair_terms": 0}), (1, {"student.max_features_per_tree": 1})]
)
def test_there_are_none_without_pair_effects_or_when_turned_off(tmp_path, together, given):
    model = tnt.train(
        meetings(6000, together=together),
        "y",
        tmp_path,
        settings=BRIEF | given | {"student.trees": 60, "student.epochs": 10},
        quiet=True,
    )
    assert not pair_names(model) and "without_pairs" not in metrics_of(tmp_path)["test"]


def test_the_saved_terms_hold_the_validation_rows_and_no_metric_of_those(tmp_path):
    train, test = meetings(4000), meetings(4000, seed=3)
    given = BRIEF | {"split.validation": 0.4}
    plain = tnt.train(train, "y", tmp_path / "plain", test, given, quiet=True)
    again = tnt.train(train, "y", tmp_path / "again", test, given | {"student.refit": True}, quiet=True)
    before, after = metrics_of(tmp_path / "plain"), metrics_of(tmp_path / "again")
    assert pair_names(again) == pair_names(plain)
    assert after["validation"]["student"] == before["validation"]["student"]
    assert after["test"]["before_refit"] == before["test"]["student"]
    assert after["test"]["student"]["logloss"] < 0.99 * before["test"]["student"]["logloss"]
    assert after["test"]["student"]["auc"] == pytest.approx(again.evaluate(test)["auc"], abs=1e-3)


@pytest.mark.parametrize(
    ("labels", "task", "metric", "share"),
    [
        ("regression", "quantile", "pinball", 0.7),
        ("poisson", "poisson", "deviance", 0.85),
        ("many", None, "logloss", 0.97),
    ],
)
def test_every_task_gets_tables_and_vectors(tmp_path, labels, task, metric, share):
    frame = meetings(12_000, labels).drop(columns=["shop", "hour"] if labels == "many" else [])
    model = tnt.train(frame, "y", tmp_path, settings=BRIEF | {"task": task, "student.trees": 30}, quiet=True)
    found = metrics_of(tmp_path)["test"]
    assert found["student"][metric] < share * found["without_pairs"][metric]
    assert (0, 1) in model.parts.predictor.terms[-1].pairs
    if task == "quantile":
        assert found["student"]["calibration_error"] < 0.05


def test_a_list_takes_part_in_a_pair(tmp_path):
    random = np.random.default_rng(0)
    shop, tag, by_shop = random.integers(40, size=6000), random.integers(2, size=6000), random.choice([-1, 1], 40)
    frame = pd.DataFrame(
        {"shop": [f"s{i}" for i in shop], "tags": [[f"x{random.integers(200)}", f"t{i}"] for i in tag]}
    )
    frame["y"] = (2 * tag - 1) * (1 + 2 * by_shop[shop] * (shop % 2)) + random.normal(size=6000)
    model = tnt.train(frame, "y", tmp_path, settings=BRIEF, quiet=True)
    assert pair_names(model) == {("shop", "tags")} and model.metrics["rmse"] < 1.35


def test_pairs_are_counted_on_no_more_rows_than_the_plan_allows(tmp_path, monkeypatch):
    change_plans(
        monkeypatch, lambda plan: replace(plan, pairs=replace(plan.pairs, counted_rows=2500, factored_rows=2500))
    )
    model = tnt.train(meetings(12_000), "y", tmp_path, settings=BRIEF, quiet=True)
    assert pair_names(model) and max(len(term.keys) for term in model.parts.pair_terms) <= 2500


@pytest.mark.slow
def test_a_small_table_has_both_its_refit_and_its_pair_terms(tmp_path):
    given = QUICK | {"student.refit": True, "report": False}
    model = tnt.train(meetings(4000), "y", tmp_path, meetings(3000, seed=3), given, quiet=True)
    found = {name: each["logloss"] for name, each in metrics_of(tmp_path)["test"].items()}
    assert json.loads((tmp_path / "run.json").read_text())["fold_shares"] and pair_names(model)
    assert found["student"] < found["before_refit"] < 0.9 * found["without_pairs"]


def test_many_categories_that_matter_alone_get_no_pairs(tmp_path):
    random = np.random.default_rng(0)
    codes = pd.DataFrame(random.integers(0, 40, (8000, 6)), columns=list("abcdef"))
    score = sum(random.normal(0, 0.7, 40)[codes[name]] for name in codes) + random.logistic(size=8000)
    model = tnt.train(codes.map("v{}".format).assign(y=score > 0), "y", tmp_path, settings=BRIEF, quiet=True)
    assert not pair_names(model)


def test_a_monotone_column_is_in_no_pair_and_the_budget_holds(tmp_path):
    given = BRIEF | {"student.monotone": {"hour": 1}, "student.pair_cells": 500}
    model = tnt.train(meetings(12_000), "y", tmp_path, settings=given, quiet=True)
    assert pair_names(model) and all("hour" not in pair for pair in pair_names(model))
    assert sum(len(term.keys) for term in model.parts.pair_terms) <= 500
    rows = new_rows(20)
    assert (np.diff([model.predict(rows.assign(hour=hour)) for hour in range(24)], axis=0) >= -1e-12).all()


def test_rows_without_weight_and_rows_of_the_future_teach_no_pair(tmp_path):
    frame = meetings(12_000).assign(w=1.0, t=np.arange(12_000))
    # These rows would undo every pair if they counted.
    flipped = meetings(12_000).assign(y=lambda f: ~f["y"], w=0.0, t=np.arange(12_000))
    given = BRIEF | {"columns.weight": "w", "columns.time": "t"}
    tnt.train(pd.concat([frame, flipped]), "y", tmp_path, settings=given, quiet=True)
    found = metrics_of(tmp_path)["test"]
    assert found["student"]["auc"] > found["without_pairs"]["auc"] + 0.1


def test_shapley_values_against_a_background_follow_their_definition(paired, task):
    model, rows, background = tnt.load(paired(task)), new_rows(4), meetings(15, seed=6).drop(columns="y")
    names, explained = model.columns, model.explain(rows, background=background)

    def worth(row, known):
        mixed = background.assign(**{name: rows[name][row] for name in known})
        return model.parts.frame_scores(mixed).mean(axis=0)

    for row in rows.index:
        subsets = [frozenset(each) for size in range(6) for each in itertools.combinations(names, size)]
        worths = {known: worth(row, known) for known in subsets}
        expected = [
            sum((worths[k | {name}] - worths[k]) / (5 * math.comb(4, len(k))) for k in subsets if name not in k)
            for name in names
        ]
        np.testing.assert_allclose(explained.contributions.loc[row], np.ravel(expected, "F"), atol=1e-9)
    np.testing.assert_allclose(explained.base, worths[frozenset()].squeeze())


def test_explanations_and_terms_add_up_to_the_score(paired, task):
    model, rows = tnt.load(paired(task)), new_rows()
    scores, explained = model.parts.frame_scores(rows), model.explain(rows)
    added = explained.contributions.to_numpy().reshape(len(rows), scores.shape[1], -1).sum(axis=2)
    np.testing.assert_allclose(added + np.asarray(explained.base), scores, atol=1e-9)
    np.testing.assert_allclose(sum(term(rows) for term in model.terms()), scores.squeeze(), atol=1e-9)
    if task != "multiclass":
        np.testing.assert_allclose(raw_scores(model, rows)[np.abs(scores) < 10], scores[np.abs(scores) < 10])
    alone = np.concatenate([model.predict(row) for row in rows.to_dict("records")])
    np.testing.assert_array_equal(alone, model.predict(rows))


def test_the_report_names_the_pairs_and_the_format_page_suffices(paired):
    assert "without its pair terms" in (paired("binary") / "report.html").read_text()
    strongest = json.loads((paired("binary") / "run.json").read_text())["interactions"][:2]
    assert {tuple(pair["columns"]) for pair in strongest} == {("user", "item"), ("shop", "hour")}
    rows = new_rows(12)
    found = [
        reference_predict(paired("binary") / "model", row)
        for row in rows.astype(object).where(rows.notna(), None).to_dict("records")
    ]
    np.testing.assert_allclose(found, tnt.load(paired("binary")).predict(rows), rtol=1e-9)


def test_a_reader_that_lacks_pairs_refuses_the_model(paired, monkeypatch):
    files = saved.to_files(tnt.load(paired("binary")))
    monkeypatch.delitem(registry.TERMS, "pairs")
    with pytest.raises(tnt.InputError, match="needs 'pairs'"):
        store.from_files(files, "here")


def expected_columns(model, rows):
    return model.score(rows).select_dtypes(float)


def test_onnx_and_duckdb_agree_with_python(paired, task, cli, tmp_path):
    model, rows = tnt.load(paired(task)), new_rows()
    assert cli("export", paired(task), "--to", "onnx", "--out", tmp_path / "model.onnx")[0] == 0
    inputs = {name: (rows[name] if name in ("hour", "price") else rows[name].fillna("")).to_numpy() for name in rows}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    np.testing.assert_allclose(found, model.predict(rows), rtol=1e-9)

    assert cli("export", paired(task), "--to", "sql", "--dialect", "duckdb", "--out", tmp_path / "model.sql")[0] == 0
    with duckdb.connect() as database:
        database.register("input", pa.Table.from_pandas(rows.assign(row=rows.index)))
        for path in tmp_path.glob("*.parquet"):
            database.read_parquet(str(path)).create(path.stem)
        found = database.execute((tmp_path / "model.sql").read_text()).df().sort_values("row")
    expected = expected_columns(model, rows)
    np.testing.assert_allclose(found[expected.columns], expected, rtol=1e-9)


@pytest.mark.slow
def test_spark_finds_the_same_pairs_and_its_sql_agrees(spark, cli, tmp_path):
    frame, rows = meetings(6000), new_rows()
    local = tnt.train(frame, "y", tmp_path / "local", settings=BRIEF, quiet=True)
    model = tnt.train(frame, "y", tmp_path / "run", settings=BRIEF, engine="spark", quiet=True)
    assert pair_names(model) == pair_names(local) != set()
    np.testing.assert_allclose(model.predict(rows), local.predict(rows), atol=1e-3)
    shutil.rmtree(tmp_path / "local")
    assert cli("export", tmp_path / "run", "--to", "sql", "--out", tmp_path / "model.sql")[0] == 0
    spark.createDataFrame(rows.assign(row=rows.index)).createOrReplaceTempView("input")
    for path in tmp_path.glob("*.parquet"):
        spark.read.parquet(str(path)).createOrReplaceTempView(path.stem)
    found = spark.sql((tmp_path / "model.sql").read_text()).toPandas().sort_values("row")
    np.testing.assert_allclose(found["probability"], model.predict(rows), rtol=1e-9)


def test_students_are_matched_with_their_lecturers(tmp_path):
    tnt.train(shared("pairs/courses.csv.gz"), "label", tmp_path, settings=BRIEF, engine="local", quiet=True)
    assert metrics_of(tmp_path)["test"]["student"]["auc"] > 0.9


@pytest.mark.slow
def test_many_weak_pairs_help_together(tmp_path):
    frame = pd.read_csv(shared("tabular/amazon.csv.gz")).map("v{}".format)
    tnt.train(frame, "ACTION", tmp_path, settings={"pipeline": "dgbdt", "report": False, "split.test": 0.2}, quiet=True)
    found = metrics_of(tmp_path)["test"]
    assert found["student"]["auc"] > found["without_pairs"]["auc"] + 0.005
