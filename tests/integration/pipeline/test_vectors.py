"""James-Stein vectors and integer ids in whole runs, and the size budget that they share with the other parts."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, metrics_of
from plans import change_plans

import tnt
from tnt.terms.base import of_kind
from tnt.terms.factors import Factors

pytestmark = pytest.mark.slow

BRIEF = QUICK | {"pipeline": "dgbdt", "report": False, "student.refit": True}


def ratings(rows, seed=0, users=range(400), drift=False):
    """Each user and item has a bias and a vector of rank two. The noise has a deviation of 1."""
    fixed, random = np.random.default_rng(99), np.random.default_rng(seed)
    tastes, styles = fixed.normal(size=(2000, 3)), fixed.normal(size=(120, 3))
    user, item, age = random.choice(users, rows), random.integers(120, size=rows), random.integers(18, 90, rows)
    products = (tastes[user, 1:] * styles[item, 1:]).sum(axis=1) * np.where(drift & (np.arange(rows) < rows / 6), -1, 1)
    y = tastes[user, 0] + styles[item, 0] + 2 * products + age / 10 + random.normal(size=rows)
    return pd.DataFrame({"user": 1000 + user, "item": item, "age": age, "y": y})


def factors_of(model):
    return of_kind(model.parts.predictor.terms, Factors)


def record_of(run):
    return json.loads((run / "run.json").read_text())


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    run, given = tmp_path_factory.mktemp("rated"), QUICK | {"report": False}
    with pytest.warns(tnt.InputWarning, match="read as categories.*'user', 'item'\\. "):
        tnt.train(ratings(12_000), "y", run, settings=given, quiet=True)
    return run


def test_integer_ids_get_vectors_that_the_teacher_starts_from(rated):
    model, found = tnt.load(rated), metrics_of(rated)["test"]
    assert [column.kind for column in model.parts.encoder.columns] == ["category", "category", "number"]
    assert factors_of(model).pairs == {(0, 1)} and model.evaluate(ratings(5000, seed=1))["rmse"] < 1.25
    assert found["network"]["rmse"] < 1.5 and found["teacher"]["rmse"] < 1.3 < 3 < found["without_pairs"]["rmse"]
    assert record_of(rated)["limits"] == []


def test_the_offsets_of_training_rows_are_as_good_as_those_of_new_rows_and_no_better(rated):
    def error(split):
        offsets = np.concatenate(pd.read_parquet(rated / "work/terms" / split)["offset"])
        rows = pd.read_parquet(rated / "work/split" / split)
        labels = np.concatenate(pd.read_parquet(rated / "work/encode" / split)["label"])
        return np.std(labels - offsets - np.polyval(np.polyfit(rows["x2"], labels - offsets, 1), rows["x2"]))

    assert error("train") / np.mean([error("validation"), error("test")]) == pytest.approx(1.02, abs=0.05)


def test_columns_numeric_keeps_an_id_a_number(tmp_path):
    model = tnt.train(ratings(5000), "y", tmp_path, settings=BRIEF | {"columns.numeric": "user"}, quiet=True)
    assert model.parts.encoder.columns[0].kind == "number"


def test_an_update_merges_new_rows_into_the_saved_vectors(rated, tmp_path):
    old, new_users = tnt.load(rated), range(400, 440)
    rows = pd.concat([ratings(1200, 2, new_users), ratings(3000, 3)])
    new = tnt.train(rows, None, tmp_path, settings={"warm_start": rated, "report": False}, quiet=True)
    strangers, regulars = ratings(2000, 4, new_users), ratings(5000, 5)
    assert new.evaluate(strangers)["rmse"] < 1.3 and old.evaluate(strangers)["rmse"] > 3
    assert new.evaluate(regulars)["rmse"] < old.evaluate(regulars)["rmse"]


def test_old_rows_fade_where_tastes_have_changed(tmp_path):
    frame = ratings(18_000, drift=True).assign(t=np.arange(18_000))
    model = tnt.train(frame, "y", tmp_path, settings=BRIEF | {"columns.time": "t"}, quiet=True)
    assert model.evaluate(ratings(5000, seed=1))["rmse"] < 1.7


def test_buckets_on_spark_give_the_vectors_of_one_task(spark, tmp_path, monkeypatch):
    frame, given = ratings(6000).astype({"user": str, "item": str}), BRIEF | {"student.refit": False}
    given |= {"columns.categorical": ["user", "item"]}
    # Few sweeps will do to compare, and each takes two jobs.
    monkeypatch.setattr("tnt.factors.sweeps._MOST_SWEEPS", 1)
    whole = factors_of(tnt.train(frame, "y", tmp_path / "whole", settings=given, quiet=True))
    small = {"bucket_rows": 2000, "is_on_driver": False, "most_stars": 1}
    change_plans(monkeypatch, lambda plan: replace(plan, vectors=replace(plan.vectors, **small), pairs=None))
    local, on_spark = (
        factors_of(tnt.train(frame, "y", tmp_path / engine, settings=given, engine=engine, quiet=True))
        for engine in ("local", "spark")
    )
    np.testing.assert_array_equal(on_spark.vectors, local.vectors)
    products = [each.vectors[each.rows_of(0)] @ each.vectors[each.rows_of(1)].T for each in (local, whole)]
    np.testing.assert_allclose(*products, atol=1e-3)


@pytest.mark.parametrize("model_mb", [0.1, 0.25])
def test_model_mb_bounds_the_saved_model_and_each_limit_that_binds_is_named(tmp_path, model_mb):
    frame, given = ratings(30_000, users=range(2000)), {"model_mb": model_mb, "report": False, "teacher.epochs": 1}
    model = tnt.train(frame, "y", tmp_path, settings=given | {"student.epochs": 1}, quiet=True)
    assert sum(path.stat().st_size for path in (tmp_path / "model").rglob("*.*")) < 1e6 * model_mb
    limits = {each["what"].split()[0]: each for each in record_of(tmp_path)["limits"]}
    assert limits["The"]["setting"] == "model_mb"
    if model_mb > 0.1:  # The vectors have less room than usual, but more than the two numbers that they need.
        assert factors_of(model).pairs == {(0, 1)} and "Vectors" not in limits
    else:
        assert limits["Vectors"]["setting"] == "model_mb"
        known = model.parts.encoder.vocabulary.values(0).to_pylist()
        unknown = 1 - frame["user"].astype(str).isin(known).mean()
        assert limits["Category"]["share_of_rows"] == pytest.approx(unknown, abs=0.03) and unknown > 0.1
