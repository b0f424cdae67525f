"""Small tables: the teacher of folds, made-up rows, and the student that learns from all rows but the test rows."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, metrics_of, mixed_table, prepared, raw_scores
from sklearn.metrics import log_loss

import tnt
from tnt import tasks
from tnt.model.fitted_trees import taken_apart
from tnt.pipeline import refit
from tnt.pipeline.folds import blend_shares
from tnt.settings import resolve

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


@pytest.mark.parametrize(
    "change",
    [
        {"student.refit": False},
        {"columns.time": "when"},
        {"pipeline": "dgbdt"},
        {"student.gates": "oblique"},
    ],
)
def test_where_there_is_no_refit(tmp_path, change):
    _, encoded = prepared(mixed_table(200), tmp_path)
    assert refit.applies(resolve(REFIT), encoded) and not refit.applies(resolve(REFIT | change), encoded)


def test_trained_trees_resume_as_they_were(tmp_path):
    from tnt.pipeline import tuning
    from tnt.student.softening import resumed

    frame = mixed_table(600, "regression")
    trees = taken_apart(tnt.train(frame, "y", tmp_path / "run", settings=REFIT | QUICK, quiet=True).parts.predictor)[0]
    _, encoded = prepared(frame, tmp_path / "work")
    start = resumed(trees, encoded.bins, encoded.labels.center, encoded.labels.scale)
    again = tuning.in_users_units(
        tuning.Plan(resolve().student, start, tuning.no_signs(encoded)).build(encoded), encoded
    )
    for before, after in zip(trees, again, strict=True):
        np.testing.assert_allclose(after.astype(float), before.astype(float), rtol=1e-5, atol=1e-6)


def test_the_teacher_is_no_worse_than_the_student_without_one(tmp_path):
    given = {"student.refit": False, "student.pair_terms": 0, "teacher.learning_rate": 1e-6, "report": False}
    tnt.train(mixed_table(1500), "y", tmp_path, settings=given | {"teacher.members": 1}, quiet=True)
    found = {name: each["logloss"] for name, each in metrics_of(tmp_path)["validation"].items()}
    assert found["teacher"] <= found["undistilled"] + 1e-6 < found["network"]


def test_blending_finds_the_mix_that_made_the_labels():
    scores = np.random.default_rng(0).normal(size=(3, 2000, 1))
    found = blend_shares(tasks.REGRESSION, scores, 0.7 * scores[0] + 0.3 * scores[1], np.ones(2000))
    np.testing.assert_allclose(found, [0.7, 0.3, 0], atol=0.04)
