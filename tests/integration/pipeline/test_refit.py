"""Small tables: the teacher of folds, synthetic rows, and the student that learns from all rows but the test rows."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, metrics_of, mixed_table, raw_scores
from sklearn.metrics import log_loss

import tnt
from tnt import tasks
from tnt.model.fitted_trees import taken_apart
from tnt.pipeline import units
from tnt.pipeline.blend import HeldOut, best_shares
from tnt.pipeline.resuming import load_prepared
from tnt.runtime import shards

pytestmark = pytest.mark.slow

REFIT = QUICK | {"student.refit": True, "report": False}


def test_a_refit_gains_on_new_rows_and_reports_only_unseen_ones(tmp_path):
    def table(rows, seed):
        random = np.random.default_rng(seed)
        x = random.normal(size=(rows, 10))
        return pd.DataFrame(x).add_prefix("x").assign(y=x.sum(axis=1) + random.logistic(size=rows) > 0)

    test = table(4000, 1)
    model = tnt.train(table(400, 0), "y", tmp_path, test, {"report": False}, quiet=True)
    found = metrics_of(tmp_path)
    assert found["test"]["student"]["logloss"] < 0.98 * found["test"]["before_refit"]["logloss"]
    assert found["test"]["student"]["logloss"] == pytest.approx(log_loss(test["y"], model.predict(test)), rel=1e-4)
    assert found["validation"]["student"] == found["validation"]["before_refit"]
    shares = json.loads((tmp_path / "run.json").read_text())["fold_shares"]
    assert sum(shares.values()) == pytest.approx(1) and "forest" in shares and max(shares, key=shares.get) == "network"


def test_a_test_rows_label_never_reaches_the_model_and_limits_hold(tmp_path, task):
    train, test = mixed_table(500, task), mixed_table(100, task, seed=1)
    given = (
        REFIT
        | {"student.max_features_per_tree": 2}
        | ({} if task == "multiclass" else {"student.monotone": {"noise": 1}})
    )
    first = tnt.train(train, "y", tmp_path / "a", test, given | {"report": task == "binary"}, quiet=True)
    second = tnt.train(train, "y", tmp_path / "b", test.assign(y=test["y"].to_numpy()[::-1]), given, quiet=True)
    assert "before_refit" in metrics_of(tmp_path / "a")["test"]
    np.testing.assert_array_equal(first.predict(test), second.predict(test))
    trees, columns = first.parts.trees, first.parts.encoder.feature_columns
    assert len(trees.leaves) <= 12 and max(len(set(columns[gates])) for gates in trees.feature) <= 2
    if task != "multiclass":
        assert (raw_scores(first, test.assign(noise=test["noise"] + 1)) >= raw_scores(first, test) - 1e-9).all()


def test_no_validation_metric_comes_from_a_model_that_learned_from_those_rows(tmp_path):
    """The labels are noise, which the folds and the refit can only learn by heart."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(300, 30))).add_prefix("x").assign(y=random.normal(size=300))
    given = REFIT | {"split.validation": 0.5, "student.trees": 100, "student.alpha": 0.1}
    model = tnt.train(frame, "y", tmp_path, settings=given, quiet=True)
    assert min(each["rmse"] for each in model.metrics["validation"].values()) > 0.9 * frame["y"].std()


def test_trees_come_back_from_the_users_units_as_they_were(runs):
    encoded, model = load_prepared(f"{runs('regression')}/work").encoded, tnt.load(runs("regression"))
    trees, _ = units.in_training_units(encoded, 0.5, model.parts.predictor)
    (shard,), encoding = encoded.split("test"), encoded.encoding.get()
    rows, stored = encoding.read(shard)[1], shards.read(f"{runs('regression')}/work", shard, trees.reads)
    expected = taken_apart(model.parts.predictor)[0].additive().scores(encoding.encoder, rows)
    np.testing.assert_allclose(units.as_model(encoded, 0.5, trees).scores(encoding.encoder, rows), expected)
    np.testing.assert_allclose(trees.scores(stored), encoded.labels.standard(expected - np.log(0.5)), atol=1e-4)


def test_the_teacher_is_no_worse_than_the_student_without_one(tmp_path):
    given = {"student.refit": False, "student.pair_terms": 0, "teacher.learning_rate": 1e-6, "report": False}
    tnt.train(mixed_table(1500), "y", tmp_path, settings=given | {"teacher.members": 1}, quiet=True)
    found = {name: each["logloss"] for name, each in metrics_of(tmp_path)["validation"].items()}
    assert found["teacher"] <= found["undistilled"] + 1e-6 < found["network"]


def test_blending_finds_the_mix_that_made_the_labels_or_the_one_member_that_did():
    scores = np.random.default_rng(0).normal(size=(3, 2000, 1))
    mixed, single = (
        best_shares(tasks.REGRESSION, HeldOut(scores, labels, np.ones(2000)))
        for labels in (0.7 * scores[0] + 0.3 * scores[1], scores[2])
    )
    np.testing.assert_allclose(mixed, [0.7, 0.3, 0], atol=0.04)
    assert single.tolist() == [0, 0, 1]
