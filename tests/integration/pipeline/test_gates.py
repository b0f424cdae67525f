"""Gates judge a model on rows that it has not seen, by its loss as well as its ranking, and hold for updates too."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, metrics_of, mixed_table
from sklearn.metrics import roc_auc_score

import tnt
from tnt import tasks
from tnt.pipeline.preparation import learned
from tnt.sklearn import TNTClassifier
from tnt.tasks.metrics import Tally

FAST = QUICK | {"report": False, "pipeline": "dgbdt"}


def train(frame, run, given=None, test=None):
    return tnt.train(frame, "y", run, test, FAST | (given or {}), quiet=True)


def compared(run):
    return json.loads((run / "run.json").read_text())["results"]["test"]["comparison"]


def test_a_worse_model_does_not_replace_a_better_one(tmp_path):
    frame, test, gated = mixed_table(1500), mixed_table(500, seed=2), {"gate.no_worse_than": str(tmp_path)}
    first = train(frame, tmp_path, gated, test).predict(test)
    np.testing.assert_array_equal(train(frame, tmp_path, gated, test).predict(test), first)
    weak = gated | {"student.trees": 1, "student.depth": 1}
    with pytest.raises(tnt.GateError, match="no_worse_than"):
        train(frame, tmp_path, weak, test)
    np.testing.assert_array_equal(tnt.load(tmp_path).predict(test), first)
    incumbent = metrics_of(tmp_path / "rejected")["test"]["incumbent"]
    assert incumbent["auc"] == pytest.approx(roc_auc_score(test["y"], first), abs=1e-4)
    assert not np.array_equal(train(frame, tmp_path, weak | {"gate.tolerance": 0.5}, test).predict(test), first)


def test_the_model_to_beat_must_fit(runs, tmp_path):
    frame, gated = mixed_table(300), {"gate.no_worse_than": str(runs("binary"))}
    for rows, changes, cause in (
        (frame.drop(columns="age"), {}, "needs the number column 'age'"),
        (mixed_table(100, "regression"), {}, "another task"),
        (frame, {"gate.no_worse_than": str(tmp_path / "typo")}, "There is no model"),
    ):
        with pytest.raises(tnt.InputError, match=cause):
            train(rows, tmp_path / "new", gated | changes)


@pytest.mark.parametrize("most_rows", [learned.MOST_ROWS, 600], ids=["all rows recorded", "a sample recorded"])
def test_only_rows_that_neither_model_has_seen_are_compared(tmp_path, monkeypatch, most_rows):
    monkeypatch.setattr(learned, "MOST_ROWS", most_rows)
    old, fresh, gated = mixed_table(1000), mixed_table(600, seed=1), {"gate.no_worse_than": str(tmp_path / "old")}
    model = train(old, tmp_path / "old", test=fresh[:50])
    train(mixed_table(1000, seed=2), tmp_path / "new", gated | {"gate.tolerance": 1}, pd.concat([old[:400], fresh]))
    found = compared(tmp_path / "new")
    if most_rows > 1000:
        assert found["old"]["rows"] == 600 and found["old"]["auc"] == pytest.approx(model.evaluate(fresh)["auc"])
    else:  # Rows that were given as test rows count as new wherever the sample cannot say.
        assert found["old"]["rows"] == pytest.approx(1000 - 0.6 * 400, abs=40)


def test_a_retraining_on_rows_that_updates_have_learned_is_held_to_the_old_figure(tmp_path, capsys):
    frame = mixed_table(3000).assign(day=np.arange(3000) // 100)
    train(frame[:2000], tmp_path, {"columns.time": "day"})
    for night in (frame[2000:2500], frame[2500:]):
        updated = tnt.train(night, None, tmp_path, settings={"warm_start": tmp_path, "report": False}, quiet=True)
    gated = FAST | {"columns.time": "day", "gate.no_worse_than": str(tmp_path)}
    with pytest.raises(tnt.GateError, match="on its own held-out rows"):
        train(frame.assign(y=[*frame["y"][:2400][::-1], *frame["y"][2400:]]), tmp_path / "weak", gated)
    tnt.train(frame, "y", tmp_path, settings=gated)
    assert "own held-out figures" in capsys.readouterr().err
    assert metrics_of(tmp_path)["test"]["incumbent"]["auc"] == updated.metrics["auc"]


def test_a_model_that_ranks_as_well_but_predicts_too_little_is_rejected(tmp_path):
    frame, test, halved = mixed_table(1500), mixed_table(1500, seed=1), {"negative_rate": 0.25}
    train(frame, tmp_path, {"gate.max_calibration_error": 0.1}, test)
    with pytest.raises(tnt.GateError, match="logloss"):
        train(frame, tmp_path, halved | {"gate.no_worse_than": str(tmp_path), "gate.tolerance": 0.002}, test)
    with pytest.raises(tnt.GateError, match="calibration_error"):
        train(frame, tmp_path, halved | {"gate.max_calibration_error": 0.1}, test)


@pytest.mark.parametrize("seed", range(3))
def test_the_calibration_error_matches_plain_deciles(seed):
    random = np.random.default_rng(seed)
    scores = random.normal(size=20_000)
    rows = pd.DataFrame({"p": 1 / (1 + np.exp(-scores)), "y": random.logistic(size=20_000) < 0.5 * scores + 0.2})
    deciles = rows.groupby(pd.qcut(rows["p"], 10, labels=False)).mean()
    found = Tally.of(tasks.BINARY, scores[:, None], rows[["y"]].to_numpy(), np.ones(20_000)).metrics()
    assert found["calibration_error"] == pytest.approx((deciles["p"] - deciles["y"]).abs().mean(), abs=2e-4)


@pytest.mark.parametrize("rows", [37, 300, 1111, 5000])
def test_a_perfect_ranking_has_an_auc_of_no_more_than_one(rows):
    scores = np.random.default_rng(rows).normal(size=(rows, 1))
    found = Tally.of(tasks.BINARY, scores, scores > 0, np.random.default_rng(0).random(rows)).metrics()
    assert all(0.999 < found[name] <= 1 for name in ("auc", "gini", "ks", "pr_auc", "accuracy"))


def test_an_update_keeps_its_runs_gates_wherever_the_run_has_moved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = train(mixed_table(1500), "run", {"gate.min_auc": 0.75, "gate.no_worse_than": "run"})
    run, update = shutil.move("run", tmp_path / "moved"), {"warm_start": tmp_path / "moved", "report": False}
    shuffled = mixed_table(1500, seed=1).assign(y=mixed_table(1500, seed=2)["y"])
    with pytest.raises(tnt.GateError, match=r"gate\.min_auc=0\.75"):
        tnt.train(shuffled, None, run, settings=update, quiet=True)
    assert "incumbent" in metrics_of(run / "rejected")["test"] and tnt.load(run).metrics == before.metrics


def test_quiet_training_and_the_estimators_warn_of_a_leaking_column(tmp_path):
    frame = mixed_table(300).assign(refund=lambda rows: rows["y"] == "yes")
    with pytest.warns(UserWarning, match="'refund' predicts the label almost alone"):
        train(frame, tmp_path)
    with pytest.warns(UserWarning, match="'refund' predicts the label almost alone"):
        TNTClassifier(FAST).fit(frame.drop(columns="y"), frame["y"])
