"""The stages follow the plan, so a small table can take the path of a large one, and meet each of its limits."""

import json
from dataclasses import replace

import pytest
from helpers import QUICK, metrics_of, mixed_table
from plans import change_plans

import tnt
from tnt.boosting.grower import Grower
from tnt.pipeline import workers

BRIEF = QUICK | {"pipeline": "dgbdt", "report": False}


@pytest.fixture
def boosted(monkeypatch):
    """The number of rows and the bins in use, each time that trees are grown."""
    seen, start = [], Grower.__init__
    monkeypatch.setattr(
        Grower,
        "__init__",
        lambda own, bins, sizes, *rest: seen.append((len(bins), sizes)) or start(own, bins, sizes, *rest),
    )
    return seen


def test_the_path_of_a_table_of_many_millions_of_rows(tmp_path, monkeypatch):
    def with_short_windows(plan):
        first, *others = plan.students
        shapes = tuple(replace(shape, window_rows=500) for shape in first.shapes)
        return replace(plan, students=(replace(first, shapes=shapes), *others))

    plans = change_plans(monkeypatch, with_short_windows, train_rows=50_000_000)
    jobs, run_job = [], workers.run_job

    def noted(*given, **options):
        jobs.append(given[2].rpartition("/")[2])
        return run_job(*given, **options)

    monkeypatch.setattr(workers, "run_job", noted)
    model = tnt.train(mixed_table(2500), "y", tmp_path, settings={"forest.trees": 6, "report": False}, quiet=True)
    assert jobs == ["boosting", "teacher", "boosting", "student"] and plans[0].pairs.counted_rows > 50_000_000
    assert set(metrics_of(tmp_path)["test"]) >= {"forest", "network", "teacher", "distilled", "undistilled"}
    assert model.evaluate(mixed_table(2000, seed=1))["auc"] > 0.9
    assert json.loads((tmp_path / "run.json").read_text())["plan"] == plans[0].as_json()


def test_boosting_holds_no_more_rows_or_bins_than_the_plan_allows(tmp_path, monkeypatch, boosted):
    change_plans(
        monkeypatch, lambda plan: replace(plan, boosted_rows=replace(plan.boosted_rows, train=300, merges_bins=True))
    )
    model = tnt.train(mixed_table(2000), "y", tmp_path, settings=BRIEF, quiet=True)
    assert [(rows, sizes.max()) for rows, sizes in boosted] == [(300, 64)] and model.metrics["auc"] > 0.8


def test_tuning_stops_by_no_more_rows_than_the_plan_allows(tmp_path, monkeypatch):
    def with_few_checked(plan):
        (student,) = plan.students
        return replace(plan, students=(replace(student, tuning=replace(student.tuning, validation_rows=1)),))

    change_plans(monkeypatch, with_few_checked)
    seen, fit = [], workers.Trainer.fit
    monkeypatch.setattr(workers.Trainer, "fit", lambda own, *rest: seen.extend(own.validation) or fit(own, *rest))
    model = tnt.train(mixed_table(1000), "y", tmp_path, settings=BRIEF, quiet=True)
    assert [shard.rows for shard in seen] == [1] and model.metrics["validation"]["student"]["rows"] > 90


@pytest.mark.parametrize("given", [{}, {"columns.time": "when", "student.monotone": {"age": 1}}])
def test_check_prints_the_plan_that_training_then_follows(cli, tmp_path, given):
    frame, given = mixed_table(1500), BRIEF | given
    frame.to_parquet(tmp_path / "rows.parquet")
    flags = [part for key, value in given.items() for part in ("--set", f"{key}={json.dumps(value)}")]
    code, printed, _ = cli("check", tmp_path / "rows.parquet", "--label", "y", *flags)
    tnt.train(frame, "y", tmp_path / "run", settings=given, quiet=True)
    plan, printed = json.loads((tmp_path / "run/run.json").read_text())["plan"], " ".join(printed.split())
    assert code == 0 and len(plan["steps"]) == 3 + ("columns.time" in given)
    assert all(f"{step['name']} {step['rows']:,} {step['what'][:20]}" in printed for step in plan["steps"])
    assert all(f"{each['what']}, since {each['why']}" in printed for each in plan["left_out"])
