"""Metrics and drift by group, calibration, and the coverage of quantiles."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, metrics_of, mixed_table
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, mean_pinball_loss
from task_tables import task_table

import tnt
from tnt import tasks
from tnt.model import monitoring


def days(task="binary", rows=1200):
    """Four days. Applicants are older on the last, whose labels have not arrived."""
    frame = mixed_table(rows, task, seed=3).assign(day=np.arange(rows) % 4 + 8)
    is_last = frame["day"] == 11
    return frame.assign(age=frame["age"] + 25 * is_last, y=frame["y"].mask(is_last | (frame.index < 9)))


@pytest.mark.parametrize("name", ["binary", "multiclass", "regression", "quantile", "ranking", "poisson"])
def test_each_group_has_the_metrics_of_its_own_rows(runs, task_runs, monkeypatch, name):
    monkeypatch.setattr(monitoring, "BATCH_ROWS", 250)
    if name in ("binary", "multiclass", "regression"):
        model, frame = tnt.load(runs(name)), days(name)
    else:
        model, frame = tnt.load(task_runs(name)), task_table(name, 1200, 1)[0].assign(day=days()["day"])
        frame["y"] = frame["y"].mask(days()["y"].isna())
    found = model.evaluate(frame, by="day").set_index("day")
    assert found["unlabelled"].to_dict() == {8: 3, 9: 2, 10: 2, 11: 300}
    assert found.loc[11, "rows"] == 0 and np.isnan(found.loc[11, model.parts.task.gate_metric])
    for day in (8, 9, 10):
        alone = model.evaluate(frame[frame["day"] == day].dropna(subset="y"))
        alone = {key: value for key, value in alone.items() if key in found and key != "unlabelled"}
        assert found.loc[day, list(alone)].to_dict() == pytest.approx(alone)
    assert model.evaluate(frame)["unlabelled"] == 307


def test_groups_keep_their_values_and_large_ones_add_up(runs, monkeypatch):
    monkeypatch.setattr(monitoring, "BATCH_ROWS", 3000)
    model, frame = tnt.load(runs("regression")), mixed_table(20_000, "regression", 4)
    frame["year"] = frame["when"].dt.to_period("Y").mask(frame.index < 5)
    found = model.evaluate(frame, by="year")
    assert found["year"].astype(str).tolist()[:2] == ["2023", "2024"] and found["rows"].iloc[2] == 5
    errors = (frame["y"] - model.predict(frame)).groupby(frame["year"], dropna=False)
    np.testing.assert_allclose(found["mae"], errors.agg(lambda each: each.abs().mean()))
    np.testing.assert_allclose(found["mean_label"] - found["mean_prediction"], errors.mean())


def test_the_commands_find_the_day_and_the_column_that_moved(runs, cli, tmp_path):
    run, data = runs("binary"), tmp_path / "days.csv"
    days().to_csv(data, index=False)
    assert tnt.load(run).drift(days(), by="day")["max_psi_column"].tolist()[3] == "age"
    found = json.loads(cli("evaluate", run, data, "--by", "day", "--json")[1])
    assert [each["by"] for each in found] == ["8", "9", "10", "11"]
    assert found[0]["auc"] == pytest.approx(tnt.load(run).evaluate(days()[::4])["auc"])
    assert "893" in cli("evaluate", run, data)[1]
    code, shown, error = cli("drift", run, data, "--by", "day", "--threshold", 0.25)
    assert code == 3 and "age (" in shown and "at 11" in error and "at 10" not in error
    assert cli("report", run, "--data", data, "--by", "day", "--out", tmp_path / "page.html")[0] == 0
    page = (tmp_path / "page.html").read_text()
    assert "307 rows have no label yet" in page and "have moved most: <b>age;" in page
    assert page.index("Baseline") < page.index("<td>Forest")


def test_explain_writes_every_rows_contributions(runs, cli, tmp_path):
    days().to_parquet(tmp_path / "days.parquet")
    assert cli("explain", runs("multiclass"), tmp_path / "days.parquet", "--out", tmp_path / "why.parquet")[0] == 0
    found, expected = pd.read_parquet(tmp_path / "why.parquet"), tnt.load(runs("multiclass")).explain(days())
    np.testing.assert_allclose(found["contribution_age_top"], expected.contributions["top"]["age"])
    np.testing.assert_allclose(found["base_low"], expected.base["low"])


def logits(model, frame):
    return model.parts.frame_scores(frame)


def test_calibrating_is_platts_scaling_and_gives_a_new_exact_version(glass_run, cli, tmp_path):
    run, frame = tmp_path / "run", mixed_table(3000, seed=5)
    frame["y"] = frame["y"].mask(frame.index % 3 == 0, "no").mask(frame.index < 5)
    frame.to_parquet(tmp_path / "new.parquet")
    tnt.load(glass_run).save(run)
    before, labelled = tnt.load(run), frame[5:]
    assert cli("calibrate", run, tmp_path / "new.parquet")[0] == 0
    after = tnt.load(run)
    platt = LogisticRegression(C=1e9, tol=1e-9).fit(logits(before, labelled), labelled["y"])
    np.testing.assert_allclose(after.predict_proba(frame), platt.predict_proba(logits(before, frame)), atol=2e-4)
    explained = after.explain(frame)
    np.testing.assert_allclose(explained.base + explained.contributions.sum(axis=1), logits(after, frame)[:, 0])
    assert cli("export", run, "--to", "sql", "--dialect", "duckdb", "--out", tmp_path / "model.sql")[0] == 0
    with duckdb.connect() as connection:
        connection.from_df(frame[:200].assign(row=range(200))).create("input")
        exported = connection.execute((tmp_path / "model.sql").read_text()).df().sort_values("row")
    np.testing.assert_allclose(exported["probability"], after.predict(frame[:200]))
    assert metrics_of(run)["validation"]["student"]["logloss"] == pytest.approx(after.evaluate(frame)["logloss"])
    assert "Calibrated on 2,995 rows" in cli("versions", run)[1]
    with pytest.raises(tnt.InputError, match="has changed from"):
        before.calibrate(frame[:500]).save(run)
    assert cli("rollback", run)[0] == 0 and not tnt.load(run).calibrations


def test_a_calibrated_model_can_be_updated(task_runs, tmp_path):
    def tripled(seed):
        frame = task_table("gamma", 600, seed)[0]
        return frame.assign(y=3 * frame["y"])

    tnt.load(task_runs("gamma")).calibrate(tripled(1)).save(tmp_path)
    updated = tnt.train(tripled(2), out=tmp_path, settings={"warm_start": tmp_path, "report": False}, quiet=True)
    assert updated.predict(tripled(3)).mean() == pytest.approx(tripled(3)["y"].mean(), rel=0.1)


@pytest.mark.parametrize("name", ["poisson", "gamma", "offset", "quantile", "regression", "multiclass"])
def test_calibrating_finds_the_least_loss(runs, task_runs, name):
    if name in ("regression", "multiclass"):
        model, frame = tnt.load(runs(name)), mixed_table(2000, name, 6)
    else:
        model, frame = tnt.load(task_runs(name)), task_table(name, 2000, 6)[0]
    is_changed = frame.index % 2 == 0
    frame["y"] = frame["y"].mask(is_changed, frame["y"].iloc[0]) if model.classes else 3 * frame["y"]
    calibrated, task = model.calibrate(frame), model.parts.task
    frame = frame[np.isfinite(logits(model, frame)[:, 0])]
    rows, truth = calibrated._labelled(frame)
    scores, own = calibrated.parts.scores(rows), calibrated.parts.predictor.scores(model.parts.encoder, rows)

    def loss(scores):
        return task.measured(scores, truth.labels, truth.weights, None)[0].mean()

    for change in (*(own.std() * np.eye(own.shape[1])), own - own.mean(axis=0)):
        assert loss(scores) < min(loss(scores + 0.05 * change), loss(scores - 0.05 * change))


def test_rows_that_cannot_calibrate_are_refused(runs, task_runs):
    model, frame = tnt.load(runs("binary")), mixed_table(300, seed=5)
    flipped = frame.assign(y=frame["y"].map({"yes": "no", "no": "yes"}))
    for rows, message in ((frame[:5], "at least 10"), (frame.assign(y="no"), "one value"), (flipped, "Train again")):
        with pytest.raises(tnt.InputError, match=message):
            model.calibrate(rows)
    with pytest.raises(tnt.InputError, match="nothing to calibrate"):
        tnt.load(task_runs("ranking")).calibrate(task_table("ranking", 300)[0])


def test_conformal_shifts_are_the_textbooks_ranks():
    errors = np.random.default_rng(0).permutation(np.arange(1.0, 100))
    task = tasks.TASKS["quantile"].with_parameters({"levels": (0.001, 0.05, 0.5, 0.95)})
    shifts = task.conformal_shifts(np.zeros((99, 4)), task.label_matrix(errors, 4), np.ones(99))
    assert shifts.tolist() == [0, 5, 50, 95]


def test_quantiles_cover_their_share_of_validation_rows_that_were_given(tmp_path):
    frame, own = task_table("quantile", 600)[0], task_table("quantile", 999, 1)[0]
    settings = QUICK | {"task": "quantile", "pipeline": "dgbdt", "student.refit": True, "report": False}
    model = tnt.train(frame, "y", tmp_path, validation=own, settings=settings, quiet=True)
    predicted, recorded = model.predict(own), model.metrics["validation"]
    covered = ((predicted[:, 0] <= own["y"]) & (own["y"] <= predicted[:, 2])).mean()
    assert covered == pytest.approx(0.8, abs=0.004)
    assert recorded["student"]["band_coverage"] == pytest.approx(covered, abs=0.003)
    trivial = [mean_pinball_loss(own["y"], [frame["y"].quantile(at)] * 999, alpha=at) for at in (0.1, 0.5, 0.9)]
    assert recorded["baseline"]["pinball"] == pytest.approx(np.mean(trivial), rel=0.02)


def test_the_baseline_predicts_the_training_mean(runs):
    found, rate = metrics_of(runs("binary"))["test"]["baseline"], (mixed_table(3000)["y"] == "yes").mean()
    labels = np.arange(found["rows"]) < found["positives"]
    assert found["auc"] == 0.5 and found["accuracy"] == pytest.approx(max(rate, 1 - rate), abs=0.01)
    assert found["logloss"] == pytest.approx(log_loss(labels, [rate] * len(labels)), abs=1e-4)
