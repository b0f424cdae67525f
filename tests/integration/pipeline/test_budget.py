"""What a time budget leaves out, and what it refuses. How long runs take is for the benchmarks."""

import json
import re
import time

import numpy as np
import pytest
from helpers import QUICK, mixed_table
from task_tables import tagged_table

import tnt
from tnt.features.item_amounts import Ridge
from tnt.pipeline.planning import costs
from tnt.plan import Timetable
from tnt.runtime.clock import Clock


def with_time_left(monkeypatch, seconds):
    """The clock stands still, on a machine of the reference speed."""
    monkeypatch.setattr(Clock, "left", seconds)
    monkeypatch.setattr(costs, "slowness", lambda: 1.0)
    monkeypatch.setattr(Timetable, "deadline", lambda self, step: time.time() + seconds)


@pytest.mark.parametrize(
    ("seconds", "pipeline", "last_to_go"),
    [
        (0.0, "dgbdt", "the search for pair terms"),
        (5.0, "dgbdt", "the tuning of the trees"),
        (20.0, "deepfm-dgbdt", "the forest"),
        (1e5, "jsdf-deepfm-dgbdt", None),
    ],
)
def test_what_buys_least_goes_first_and_a_usable_model_is_left(
    tmp_path, monkeypatch, capsys, seconds, pipeline, last_to_go
):
    with_time_left(monkeypatch, seconds)
    frame = mixed_table(1500)
    model = tnt.train(frame, "y", tmp_path, settings=QUICK | {"time_budget": 1e5, "student.monotone": {"age": 1}})
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["settings"]["pipeline"] == pipeline and record["left_out"][-1:] == [last_to_go] * bool(last_to_go)
    assert f"left out: {'; '.join(record['left_out']) or 'nothing'}." in capsys.readouterr().err
    assert model.metrics["auc"] > (0.8 if seconds else 0.6) and (tmp_path / "report.html").exists() == (seconds > 10)
    found = model.explain(frame[:50])
    np.testing.assert_allclose(
        1 / (1 + np.exp(-found.base - found.contributions.sum(axis=1))), model.predict(frame[:50])
    )
    assert (model.predict(frame.assign(age=80)) >= model.predict(frame.assign(age=20))).all()


def test_training_stops_at_a_deadline_that_has_passed(tmp_path, monkeypatch):
    with_time_left(monkeypatch, 1e5)
    monkeypatch.setattr(Timetable, "deadline", lambda self, step: 0.0)
    model = tnt.train(
        mixed_table(3000),
        "y",
        tmp_path,
        settings={"time_budget": 1e5, "student.refit": False, "report": False},
        quiet=True,
    )
    curves = json.loads((tmp_path / "run.json").read_text())["curves"]
    assert len(model.parts.trees.leaves) == 1 and all(
        len(curve) == 2 and curve[1]["epoch"] < 0.5 for curve in curves.values()
    )


def test_a_budget_too_small_for_any_model_is_refused_before_any_work(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(costs, "slowness", lambda: 1.0)
    mixed_table(2000).to_parquet(tmp_path / "rows.parquet")
    least = {}
    for engine in ("local", "spark"):
        flags = "--label", "y", "--out", tmp_path / "run", "--engine", engine, "--set", "time_budget=0.1"
        code, _, errors = cli("train", tmp_path / "rows.parquet", *flags)
        least[engine] = int(re.search(r"time_budget is too small.* about (\d+) seconds", errors)[1])
        assert code == 2 and not (tmp_path / "run").exists()
    assert 0 < least["local"] < least["spark"]


@pytest.mark.parametrize("given", [{"time_budget": 0}, {"time_budget": 60, "pipeline": "rf"}, {"half_life": 3}])
def test_other_bad_settings_are_refused_by_name(tmp_path, given):
    with pytest.raises(tnt.InputError, match=next(iter(given))):
        tnt.train(mixed_table(100), "y", tmp_path, settings=given)


def test_a_budget_counts_text_by_its_length_and_stops_its_fitting(tmp_path, monkeypatch):
    frame, given = tagged_table(2000)[0], QUICK | {"columns.text": ["title"], "time_budget": 3, "report": False}
    with_time_left(monkeypatch, 3.0)
    with pytest.raises(tnt.InputError, match="time_budget is too small"):
        tnt.train(frame.assign(title="many words " * 2000), "y", tmp_path, settings=given, quiet=True)
    fits, fit = [], Ridge.fit
    monkeypatch.setattr(Ridge, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    monkeypatch.setattr(costs, "bag_deadlines", lambda run, bags: [0.0] * bags)
    tnt.train(frame, "y", tmp_path, settings=given | {"time_budget": 1e5}, quiet=True)
    assert len(fits) == 2 * 5  # For each of two columns: one trial, three folds, and all rows.
