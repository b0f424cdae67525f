"""Retries, reruns and jobs that overlap neither count rows twice nor undo anyone's work."""

import itertools
import json
import shutil

import pandas as pd
import pytest
from helpers import QUICK, mixed_table

import tnt
from tnt import api
from tnt.model import versions
from tnt.pipeline.preparation import learned
from tnt.runtime import storage

GLASS = QUICK | {"report": False, "pipeline": "dgbdt", "student.pairs": 0}
FIRST, NIGHT, NEXT_NIGHT = (mixed_table(600, seed=seed).astype({"shop": str}) for seed in range(3))


def train(frame, run, **changes):
    return tnt.train(frame, "y", run, settings=GLASS | changes, quiet=True)


def update(frame, run, out=None):
    given = {"warm_start": run, "report": False}
    return tnt.train(frame, None, out or run, settings=given, engine="local", quiet=True)


def current(run):
    return versions.current(str(run))


def rows_of(model):
    return model.parts.summary["training"]["rows"]


@pytest.fixture
def run(tmp_path):
    train(FIRST, tmp_path / "run")
    return tmp_path / "run"


def test_the_same_rows_a_second_time_change_nothing(run, tmp_path, cli):
    update(NIGHT, run)
    update(NEXT_NIGHT, run)
    version = current(run)
    NIGHT.sample(frac=1, random_state=0).to_csv(tmp_path / "night.csv", index=False)
    code, _, log = cli("train", tmp_path / "night.csv", "--out", run, "--engine", "local", "--set", f"warm_start={run}")
    assert code == 0 and "already learned" in log
    for again in (NEXT_NIGHT, FIRST):
        update(again, run)
    update(NIGHT, run, tmp_path / "elsewhere")
    assert current(run) == current(tmp_path / "elsewhere") == version and len(versions.listed(str(run))) == 3


def test_of_rows_that_overlap_only_the_new_ones_count(run):
    once = rows_of(update(NIGHT, run))
    with pytest.warns(UserWarning, match="already learned from 600 of these rows"):
        twice = rows_of(update(pd.concat([NIGHT, NEXT_NIGHT]), run))
    assert twice - once == 600


def test_an_overlap_with_more_rows_than_are_recorded_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(learned, "MOST_ROWS", 200)
    train(FIRST, tmp_path)
    with pytest.raises(tnt.InputError, match="already learned from about 4"):
        update(pd.concat([FIRST, NIGHT]), tmp_path)


def test_new_rows_that_equal_old_ones_by_chance_all_count(tmp_path):
    first, night = (frame[["member", "late", "y"]] for frame in (FIRST, NIGHT))
    assert rows_of(train(first, tmp_path)) + 600 == pytest.approx(rows_of(update(night, tmp_path)), abs=2)


def test_a_rerun_keeps_an_edit_and_a_new_cut_off_applies_to_it(run, cli):
    tnt.load(run).edit(NIGHT, drop=["age"]).save(run)
    edited = current(run)
    assert train(FIRST, run).edits and current(run) == edited
    assert cli("resume", run, "--engine", "local", "--set", "decision.threshold=0.2")[0] == 0
    model = tnt.load(run)
    scored = model.score(NEXT_NIGHT)
    assert model.explain(NEXT_NIGHT).contributions["age"].abs().max() < 1e-9
    assert ((scored["prediction"] == "yes") == (scored["probability"] > 0.2)).all()
    assert cli("rollback", run)[0] == cli("resume", run, "--engine", "local")[0] == 0 and current(run) == edited
    with pytest.warns(UserWarning, match="none of its edits"):
        assert not train(NIGHT, run).edits


@pytest.mark.parametrize("second", [train, update])
def test_a_rerun_keeps_a_rollback(run, cli, second):
    first = current(run)
    second(NIGHT, run)
    cli("rollback", run)
    second(NIGHT, run)
    assert cli("resume", run, "--engine", "local")[0] == 0 and current(run) == first


def test_a_rollback_goes_to_the_version_that_was_replaced(run, cli):
    first = current(run)
    train(NIGHT, run)
    cli("rollback", run)
    tnt.load(run).edit(NIGHT, drop=["age"]).save(run)
    assert cli("rollback", run)[0] == 0 and current(run) == first
    assert "no version before" in cli("rollback", run)[2]


def test_of_two_edits_of_one_version_the_second_is_refused(run):
    one, other = (tnt.load(run).edit(NIGHT, drop=[name]) for name in ("age", "late"))
    both = one.edit(NIGHT, drop=["late"])
    one.save(run)
    with pytest.raises(tnt.InputError, match="has changed"):
        other.save(run)
    both.save(run)
    assert len(tnt.load(run).edits) == 2


def test_an_update_whose_model_is_replaced_meanwhile_is_refused(run, cli, monkeypatch):
    api.run_stages(NIGHT, None, run, None, {"warm_start": run}, None, "local", None, True, until="student")
    tnt.load(run).edit(NIGHT, drop=["age"]).save(run)
    code, _, log = cli("resume", run, "--engine", "local")
    assert code == 2 and "has changed" in log and tnt.load(run).edits
    cli("rollback", run)

    def another_update_gets_in_first(*_):
        monkeypatch.undo()
        update(NEXT_NIGHT, run)

    monkeypatch.setattr("tnt.tracking.check", another_update_gets_in_first)  # It is the last step before the lock.
    with pytest.raises(tnt.InputError, match="has changed"):
        update(FIRST[:300], run)


class Killed(BaseException):
    """No handler of errors sees it."""


def test_a_kill_at_any_step_of_publishing_leaves_no_file_about_another_version(run, tmp_path, monkeypatch):
    edited = tnt.load(run).edit(NIGHT, drop=["age"])
    for step in itertools.count():
        copy, calls = (
            shutil.copytree(run, tmp_path / str(step), ignore=shutil.ignore_patterns("work")),
            itertools.count(),
        )

        def dying(call, step=step, calls=calls):
            def until_killed(*arguments):
                if next(calls) >= step:
                    raise Killed
                return call(*arguments)

            return until_killed

        with monkeypatch.context() as patch:
            for name in ("write", "remove"):
                patch.setattr(storage, name, dying(getattr(storage, name)))
            try:
                tnt.Model.save(edited, copy)
                break
            except Killed:
                edited.origin = tnt.load(run).origin
        for is_mended in (False, True):
            if (copy / "run.json").exists() or is_mended:
                assert json.loads((copy / "run.json").read_text())["version"] == current(copy)
            if (copy / "metrics.json").exists() or is_mended:
                assert (
                    json.loads((copy / "metrics.json").read_text())["validation"]
                    == tnt.load(copy).metrics["validation"]
                )
            versions.mend(str(copy))
    assert step > 8
