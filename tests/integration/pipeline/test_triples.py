"""Terms of three columns, and whole numbers that are categories as well: found, and exact in every use of a model."""

import itertools
import json
import math
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import QUICK, assert_agrees, metrics_of
from plans import change_plans
from reference_scorer import predict as reference_predict

import tnt
from tnt.export.onnx import to_onnx
from tnt.export.sql import to_sql

BRIEF = QUICK | {"pipeline": "dgbdt", "report": False, "student.trees": 30}


def visits(rows, seed=0):
    """No two of user, item and place matter without the third. A price has a trend, and an effect of its own."""
    fixed, random = np.random.default_rng(99), np.random.default_rng(seed)
    together, by_price = fixed.normal(size=(12, 10, 8)), fixed.normal(size=300)
    for axis in range(3):
        together -= together.mean(axis=axis, keepdims=True)
    user, item, place, price = (random.integers(size, size=rows) for size in (12, 10, 8, 300))
    score = 2 * together[user, item, place] + by_price[price] + (price - 150) / 50 + random.logistic(size=rows)
    frame = pd.DataFrame({"user": user, "item": item, "place": place}).map("v{}".format)
    return frame.assign(price=price - 20.0, y=score > 0)


def new_rows(rows=40):
    frame = visits(rows, seed=5).drop(columns="y")
    frame.loc[0, "user"], frame.loc[1, "item"] = "new", None
    frame.loc[2:7, "price"] = [np.nan, 3.5, -(2.0**30), 2.0**31, 1e300, -7]
    return frame


def column_sets(model):
    return {tuple(model.columns[i] for i in term.columns) for term in model.parts.pair_terms}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tnt.train(visits(20_000), "y", path := tmp_path_factory.mktemp("visits"), settings=BRIEF, quiet=True)
    return path


def test_both_are_found_and_the_record_says_so(folder):
    model, found = tnt.load(folder), metrics_of(folder)["test"]
    assert column_sets(model) == {("user", "item", "place"), ("price",)}
    assert found["student"]["logloss"] < 0.85 * found["without_pairs"]["logloss"]
    assert "as categories" in " ".join(json.loads((folder / "run.json").read_text())["warnings"])
    description = json.loads((folder / "model" / model.origin[1] / "model.json").read_text())
    assert {"triples", "whole-numbers"} <= set(description["requires"])
    # A price that training never saw still follows the trend.
    low, high = (model.predict(new_rows().assign(price=price)).mean() for price in (0.5, 260.5))
    assert high > low + 0.4


@pytest.mark.parametrize(
    ("given", "sizes"), [({"columns.numeric": ["Price"]}, {3}), ({"student.max_features_per_tree": 2}, set())]
)
def test_settings_keep_a_number_a_number_and_a_glass_box_a_glass_box(tmp_path, given, sizes):
    model = tnt.train(visits(12_000), "y", tmp_path, settings=BRIEF | given, quiet=True)
    assert set(map(len, column_sets(model))) - {2} == sizes


def test_tables_that_are_counted_in_many_buckets_are_the_same(folder, tmp_path, monkeypatch):
    change_plans(monkeypatch, lambda plan: replace(plan, pairs=replace(plan.pairs, bucket_rows=500)))
    model = tnt.train(visits(20_000), "y", tmp_path, settings=BRIEF, quiet=True)
    np.testing.assert_allclose(model.predict(new_rows()), tnt.load(folder).predict(new_rows()), atol=1e-6)


def test_a_table_that_lacks_room_says_so(tmp_path):
    with pytest.warns(tnt.InputWarning, match="least useful cells, since there is room for 800. That touches"):
        model = tnt.train(visits(12_000), "y", tmp_path, settings=BRIEF | {"student.pair_cells": 800}, quiet=True)
    assert sum(len(term.keys) for term in model.parts.pair_terms) <= 800


def test_shapley_values_and_dependence_follow_their_definition(folder):
    model, rows, background = tnt.load(folder), new_rows(10), visits(25, seed=6).drop(columns="y")
    names, explained = model.columns, model.explain(rows, background=background)
    encoder, parts = model.parts.encoder, model.parts
    explainer = parts.predictor.explainer_against(encoder, parts.preprocessor.rows(background), np.ones(25))
    subsets = [frozenset(each) for size in range(5) for each in itertools.combinations(names, size)]
    for row in rows.index:
        worth = {k: parts.frame_scores(background.assign(**{n: rows[n][row] for n in k})).mean() for k in subsets}
        expected = [
            sum((worth[k | {name}] - worth[k]) / (4 * math.comb(3, len(k))) for k in subsets if name not in k)
            for name in names
        ]
        np.testing.assert_allclose(explained.contributions.loc[row], expected, atol=1e-9)
        found = explainer.dependence([0, 2], parts.preprocessor.rows(rows[row : row + 1]))
        assert found.item() == pytest.approx(worth[frozenset(("user", "place"))] - worth[frozenset()], abs=1e-9)


def test_the_format_page_and_onnx_agree_with_python(folder):
    model, rows = tnt.load(folder), new_rows()
    records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    assert_agrees([reference_predict(folder / "model", row) for row in records], model.predict(rows))
    inputs = {name: (rows[name] if name == "price" else rows[name].fillna("")).to_numpy() for name in rows}
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    assert_agrees(session.run(None, inputs)[0], model.predict(rows))


@pytest.mark.slow
def test_sql_agrees_with_python(folder, database):
    (dialect, run), model, rows = database, tnt.load(folder), new_rows()
    found = run(to_sql(model, dialect, "input", 0)[0], rows.assign(row=rows.index))
    assert_agrees(found["probability"], model.predict(rows))


def test_an_update_keeps_both_and_improves_them(folder, tmp_path):
    before, new = tnt.load(folder), visits(6000, seed=8)
    after = tnt.train(visits(20_000, seed=7), "y", tmp_path, settings={"warm_start": str(folder)}, quiet=True)
    assert column_sets(after) == column_sets(before)
    assert after.evaluate(new)["logloss"] < before.evaluate(new)["logloss"]
