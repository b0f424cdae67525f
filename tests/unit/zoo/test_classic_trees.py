"""CART, bagging, AdaBoost, regularised boosting and cascading trees, against scikit-learn and XGBoost."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from helpers import canonical_rows, metrics_of, prepared, stored
from sklearn.ensemble import AdaBoostClassifier
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import tnt
from tnt import tasks
from tnt.forest import growth, sampling
from tnt.pipeline import configuration, forest
from tnt.zoo.boosting import ensembles, stage

KINDS = {
    "gbdt": ensembles.Newton,
    "xgboost": ensembles.Newton,
    "adaboost": ensembles.AdaBoost,
    "cdt": ensembles.Cascade,
}


def binned_table(task, rows=1500, seed=0):
    """Whole numbers, so that a bin is a value. Random weights keep two splits from tying."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.integers(0, 30, (rows, 4)), columns=list("abcd"))
    score = (frame["a"] - 15) / 6 + np.sin(frame["b"] / 4) * (frame["c"] > 10) + random.normal(size=rows)
    labels = {"binary": (score > 0).astype(int), "multiclass": np.digitize(score, [-1, 1]), "regression": score}
    return frame.assign(y=labels[task], w=random.uniform(0.5, 1.5, rows))


def grown(tmp_path, task, pipeline, **given):
    """The first stage, and the training rows as another library takes them."""
    given = {"pipeline": pipeline, "columns.weight": "w", "forest": {"min_leaf_rows": 1e-3} | given}
    run, encoded = prepared(binned_table(task), tmp_path, given)
    config, rest = configuration.first_stage(run.settings), (f"{run.work}/forest", lambda *_: None)
    if pipeline == "cart":
        found = forest.grow(run.engine, run.work, encoded, config, 0, *rest)
    else:
        found = stage.grow(run, encoded, KINDS[pipeline], config, *rest)
    rows, labels = canonical_rows(run, encoded, "train"), encoded.labels
    x, y = rows[list("abcd")].to_numpy(), (rows["label"] - labels.center) / labels.scale
    return found, x, y, rows["weight"] / labels.mean_weight


def mean_value(trees, x):
    return trees.answers(trees.leaves(x.T.astype(float)))


@pytest.mark.parametrize("prune", [0, 0.004])
@pytest.mark.parametrize(
    ("task", "criterion"),
    [*((t, c) for t in ("binary", "multiclass") for c in ("gini", "entropy")), ("regression", "squared-error")],
)
def test_cart_has_scikit_learns_splits(tmp_path, task, criterion, prune):
    depth = 6 if prune else 4  # deeper nodes are so small that two columns part them alike
    found, x, y, w = grown(tmp_path, task, "cart", criterion=criterion, depth=depth, prune=prune)
    kind = DecisionTreeRegressor if task == "regression" else DecisionTreeClassifier
    peer = kind(criterion=criterion.replace("-", "_"), max_depth=depth, ccp_alpha=prune).fit(x, y, w).tree_

    def ours(node):
        if found.is_leaf[0, node]:
            return pytest.approx(found.value[0, node], abs=1e-4)
        return found.feature[0, node], int(found.threshold[0, node]), *map(ours, found.children[0, node])

    def theirs(node):
        if peer.children_left[node] < 0:
            return peer.value[node, 0, int(task == "binary") :].tolist()
        below = peer.children_left[node], peer.children_right[node]
        return peer.feature[node], int(peer.threshold[node]), *map(theirs, below)

    assert theirs(0) == ours(0) and found.feature.shape[1] == peer.node_count > 8


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_adaboost_has_scikit_learns_votes(tmp_path, task):
    found, x, y, w = grown(tmp_path, task, "adaboost", depth=2, trees=12, learning_rate=0.7)
    peer = AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=12, learning_rate=0.7).fit(x, y, w)
    votes = sum(
        say * np.eye(y.nunique())[t.predict(x).astype(int)]
        for t, say in zip(peer, peer.estimator_weights_, strict=True)
    )
    np.testing.assert_allclose(mean_value(found, x), np.diff(votes) if task == "binary" else votes, atol=1e-3)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_regularised_boosting_has_xgboosts_trees(tmp_path, task):
    unit = 4 if task == "binary" else 1  # rows for each unit of hessian
    shared = {"learning_rate": 0.3, "trees": 6, "depth": 3, "feature_share": 1, "bootstrap": False}
    found, x, y, w = grown(
        tmp_path, task, "xgboost", **shared, strength=20 * unit, min_gain=3 * unit, min_leaf_rows=8 * unit
    )
    options = {
        "eta": 0.3,
        "max_depth": 3,
        "lambda": 20,
        "gamma": 3,
        "min_child_weight": 8,
        "base_score": y @ w / w.sum(),
    }
    options["objective"] = "binary:logistic" if task == "binary" else "reg:squarederror"
    peer = xgboost.train(options, xgboost.DMatrix(x, y, weight=w), 6).predict(xgboost.DMatrix(x))
    np.testing.assert_allclose(tasks.TASKS[task].predictions(mean_value(found, x))[:, 0], peer, atol=1e-4)
    assert (~found.is_leaf).sum() < 6 * 7, "min_gain stopped no split"


def test_out_of_bag_scores_come_from_the_trees_that_never_saw_the_row(tmp_path):
    frame, given = binned_table("binary").drop(columns="w"), {"pipeline": "rf", "forest.trees": 5, "report": False}
    trees = tnt.train(frame, "y", tmp_path, settings=given, quiet=True).parts.forest
    run, encoded = prepared(frame, tmp_path / "again", given)
    rows = canonical_rows(run, encoded, "train").sort_values("key", key=lambda keys: keys.astype(np.int64))
    unseen = sampling.bags(stored(run, encoded, "train")["key"].astype(np.uint64), 5) == 0
    values = trees.value[np.arange(5), trees.leaves(rows[list("abcd")].to_numpy().T), 0]
    some, found = unseen.any(axis=1), metrics_of(tmp_path)["out_of_bag"]["forest"]
    expected = roc_auc_score(rows["label"][some], np.ma.array(values, mask=~unseen).mean(axis=1)[some])
    assert found["rows"] == some.sum() < len(rows) and found["auc"] == pytest.approx(expected, abs=1e-3)


def test_cascading_trees_explain_with_one_short_path(tmp_path):
    x = np.random.default_rng(0).random((4000, 6))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=((x[:, ::2] > [0.5, 0.6, 0.7]) & (x[:, 1::2] > 0.6)).any(axis=1))
    given = {"forest.depth": 2, "report": False}
    found = tnt.compare(frame, "y", tmp_path, ["cart", "cdt"], settings=given, quiet=True)["accuracy"]
    assert found["cdt"] > 0.97 and found["cart"] < 0.9
    model, row = tnt.load(tmp_path / "cdt"), dict.fromkeys(frame, 0.1) | {"x4": 0.9, "x5": 0.9}
    (path,) = model.paths(row)
    assert path.tree > 0 and sorted(text[:4] for text, _ in path.steps) == ["x4 >", "x5 >"]
    assert model.predict(row) > 0.8 and len(model.parts.forest.value) < 10


def test_a_deep_tree_stops_at_the_limit_of_nodes(tmp_path, monkeypatch):
    assert grown(tmp_path / "free", "regression", "cart", depth=64)[0].feature.shape[1] > 2000
    monkeypatch.setattr(growth, "MOST_NODES", 301)
    assert 290 < grown(tmp_path / "held", "regression", "cart", depth=64)[0].feature.shape[1] <= 301
