"""The published model has learned from the newest rows, and its metrics are still those of unseen ones."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK
from task_tables import SETTINGS, task_table

import tnt

BY_TIME = QUICK | {"columns.time": "hour", "student.trees": 30, "report": False}


def hours(start, stop, rows=2000):
    """A shop opens in the last twentieth of the hours, and sells far more than the others."""
    random = np.random.default_rng(start)
    frame = pd.DataFrame({"hour": np.linspace(start, stop, rows), "x": random.normal(size=rows)})
    is_new = (frame.index >= 0.95 * rows) & (frame.index % 2 == 0)
    frame["shop"] = np.where(is_new, f"opened by {stop}", random.choice(list("abc"), rows))
    return frame.assign(y=10 + 2 * frame["x"] + 20 * is_new + random.normal(size=rows))


def sales(model, shop):
    return model.predict({"x": 0.0, "shop": shop})[0]


def test_a_run_and_each_update_learn_from_their_last_hours(tmp_path):
    model = tnt.train(hours(0, 100), "y", tmp_path, settings=BY_TIME | {"report": True}, quiet=True)
    assert (sales(model, "opened by 100"), sales(model, "a")) == pytest.approx((30, 10), abs=2)
    # The measured model knew nothing of that shop, which has a quarter of the test rows.
    assert model.metrics["rmse"] > 8 and model.parts.summary["training"]["rows"] == 2000
    assert "learned from 400 held-out rows" in (tmp_path / "report.html").read_text()
    model = tnt.train(hours(100, 124), None, tmp_path, settings={"warm_start": tmp_path, "report": False}, quiet=True)
    assert [sales(model, f"opened by {hour}") for hour in (100, 124)] == pytest.approx([30, 30], abs=3)
    assert model.parts.summary["training"]["rows"] == 4000


def test_given_test_rows_are_never_learned(tmp_path):
    frame, test = hours(0, 100, 800), hours(100, 124, 300)
    first, second = (
        tnt.train(frame, "y", tmp_path / str(sign), test.assign(y=sign * test["y"]), BY_TIME, quiet=True)
        for sign in (1, -1)
    )
    np.testing.assert_array_equal(first.predict(test), second.predict(test))
    assert json.loads((tmp_path / "1/run.json").read_text())["caught_up"] == 80


@pytest.mark.parametrize("name", ["tweedie", "quantile", "ranking", "offset"])
def test_other_tasks_catch_up_and_stay_as_good(tmp_path, name):
    (frame, _), (new, _) = task_table(name, 1500), task_table(name, 1500, seed=1)
    frame["hour"] = frame.get("search", frame.index)
    model = tnt.train(frame, "y", tmp_path, settings=BY_TIME | SETTINGS[name] | {"pipeline": "dgbdt"}, quiet=True)
    key, error = model.parts.task.gate_metric, model.parts.task.gate_is_error
    low, high = model.metrics[f"{key}_interval"]
    assert model.parts.summary["training"]["rows"] == 1500
    assert model.evaluate(new)[key] < 1.2 * high if error else model.evaluate(new)[key] > low


def test_a_nightly_retraining_is_not_held_to_a_model_that_has_seen_newer_rows(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"hour": np.arange(3300), "x": random.normal(size=3300)})
    frame["y"] = frame["x"] + 2 * (frame["hour"] > 2700) + random.normal(size=3300)
    given = BY_TIME | {"pipeline": "dgbdt", "gate.no_worse_than": str(tmp_path)}
    for rows in (3000, 3200):
        model = tnt.train(frame[:rows], "y", tmp_path, settings=given, quiet=True)
    assert model.parts.summary["training"]["rows"] == 3200
