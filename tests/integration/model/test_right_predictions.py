"""Tables on which the defaults must not go wrong: wild labels, new categories, rare amounts, vectors."""

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, mixed_table
from sklearn.metrics import roc_auc_score

import tnt
from tnt.sklearn import TNTClassifier

PLAIN = {"pipeline": "dgbdt", "report": False}
Z = np.array([-1.28155, 0, 1.28155])


def train(frame, out, **given):
    return tnt.train(frame, "y", out, settings=PLAIN | given, quiet=True)


@pytest.mark.parametrize("wild_rows", [1, 12])
def test_wild_labels_leave_the_quantiles_where_they_are(tmp_path, wild_rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=3000), "y": random.normal(73, 3, 3000)})
    frame.loc[10 : 9 + wild_rows, "y"] = 99_999_999
    found = train(frame, tmp_path, task="quantile").predict(frame)
    np.testing.assert_allclose(np.quantile(found, [0.05, 0.95], axis=0), [73 + 3 * Z] * 2, atol=1)


def test_small_labels_get_their_quantiles_beside_far_larger_ones(tmp_path):
    random, sizes = np.random.default_rng(0), pd.Series([1.5, 15, 400, 20_000], list("abcd"))
    frame = pd.DataFrame({"group": random.choice(sizes.index, 3000), "x": random.normal(size=3000)})
    frame["y"] = frame["group"].map(sizes) * random.lognormal(0, 0.3, 3000)
    found = pd.DataFrame(train(frame, tmp_path, task="quantile").predict(frame)).groupby(frame["group"]).median()
    np.testing.assert_allclose(found, np.outer(sizes, np.exp(0.3 * Z)), rtol=0.15)


@pytest.mark.parametrize("task", ["regression", "gamma", "quantile", "binary"])
def test_an_update_learns_a_new_category_from_its_own_rows(tmp_path, task):
    def rows(count, new, seed):
        random = np.random.default_rng(seed)
        frame = pd.DataFrame({"x": random.normal(size=count), "shop": random.choice(list("abc"), count)})
        frame.loc[: new - 1, "shop"] = "new"
        y = frame["shop"].map({"a": 20, "b": 25, "c": 30, "new": 65}) + 3 * frame["x"] + random.normal(size=count)
        return frame.assign(y=y > 31 if task == "binary" else y)

    train(rows(4000, 0, 0), tmp_path, **QUICK | {"task": task, "student.trees": 30})
    updated = tnt.train(
        rows(800, 200, 1), "y", tmp_path, settings={"warm_start": tmp_path, "report": False}, quiet=True
    )
    assert updated.predict(rows(500, 500, 2)).mean() == pytest.approx(1 if task == "binary" else 65, rel=0.08)


@pytest.mark.parametrize(("labels", "positive"), [(["no", "yes"], "no"), ([1, 2], 1), (["NA", "US"], "NA")])
def test_the_classifier_takes_the_positive_class_by_its_label(labels, positive):
    frame = mixed_table(600)
    x, y = frame.drop(columns="y"), np.where(frame["y"] == "no", *labels)
    estimator = TNTClassifier(QUICK | PLAIN | {"positive": positive, "decision.threshold": 0.2}).fit(x, y)
    chances = estimator.predict_proba(x)[:, 0]
    assert roc_auc_score(y == positive, chances) > 0.85
    np.testing.assert_array_equal(estimator.predict(x) == positive, chances > 0.2)


def test_the_classifier_updates_a_model_with_rows_that_lack_a_class(tmp_path):
    first, new = mixed_table(900, "multiclass"), mixed_table(600, "multiclass", seed=1)
    tnt.train(first.rename(columns={"y": "band"}), "band", tmp_path, settings=QUICK | PLAIN, quiet=True)
    some = new[new["y"] != "low"]
    estimator = TNTClassifier({"warm_start": tmp_path, "report": False}).fit(some.drop(columns="y"), some["y"])
    assert (
        estimator.classes_.tolist() == ["low", "mid's", "top"]
        and estimator.score(new.drop(columns="y"), new["y"]) > 0.55
    )


def test_points_and_dependence_show_an_amount_that_few_rows_have(tmp_path):
    random = np.random.default_rng(0)
    amount = np.where(random.random(20_000) < 0.004, random.uniform(500, 5000, 20_000), 0)
    frame = pd.DataFrame({"amount": amount, "x": random.normal(size=20_000)})
    frame["y"] = frame["x"] - 1 + 4 * (amount > 0) + random.logistic(size=20_000) > 0
    model = train(frame, tmp_path, **QUICK | {"student.pairs": 0, "student.trees": 40})
    rare, curve = frame[amount > 0], model.dependence("amount")["score"]
    exact = 600 + 20 * np.log2((1 / model.predict(rare) - 1) / 50)
    assert np.abs(model.points().score(rare) - exact).mean() < 8 and curve.iloc[-1] - curve[0] > 1.5


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_lists_of_numbers_of_one_length_are_vectors(tmp_path, dtype):
    def rows(count, seed):
        values = np.random.default_rng(seed).integers(-127, 128, (count, 24))
        return pd.DataFrame({"vector": list(values.astype(dtype)), "y": values @ np.cos(np.arange(24)) > 0})

    frame, new = rows(2000, 0), rows(500, 1)
    frame.loc[:5, "vector"] = None
    train(frame, tmp_path, **QUICK | {"report": True})
    model = tnt.load(tmp_path)
    assert roc_auc_score(new["y"], model.predict(new)) > 0.99
    explained = model.explain(new)
    np.testing.assert_allclose(
        1 / (1 + np.exp(-explained.base - explained.contributions["vector"])), model.predict(new)
    )
    assert model.predict({"vector": new["vector"][0].tolist()}) == model.predict(new)[0] and model.paths(new[:1])
    updated = tnt.train(rows(300, 2), "y", tmp_path, settings={"warm_start": tmp_path, "report": False}, quiet=True)
    assert roc_auc_score(new["y"], updated.predict(new)) > 0.99
    with pytest.raises(tnt.InputError, match="vectors of 24 numbers, but has one of 2"):
        model.predict({"vector": [1, 2]})
