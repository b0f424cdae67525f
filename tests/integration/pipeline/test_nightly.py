"""What a scheduled run leans on, as far as it can be tried without Spark."""

import json
import runpy
import sys

import numpy as np
import pytest
from helpers import QUICK, QUICK_FLAGS, metrics_of, mixed_table
from services import ROOT

import tnt
from tnt import settings
from tnt.training.batches import read_ahead

pytestmark = pytest.mark.slow

LOCAL = "--engine", "local"


def test_stages_one_at_a_time_give_the_same_model_without_the_data(cli, tmp_path, monkeypatch, capsys):
    frame, data, out = mixed_table(600).astype({"shop": int}), tmp_path / "rows.parquet", tmp_path / "run"
    frame.to_parquet(data)
    assert "Nothing is prepared" in cli("resume", out, *LOCAL)[2]
    assert cli("train", data, "--label", "y", "--out", out, *QUICK_FLAGS, *LOCAL, "--until", "prepare")[0] == 0
    data.unlink()
    code, _, errors = cli("resume", out, *LOCAL, "--set", "split.test=0.3")
    assert code == 2 and "split.test was fixed" in errors
    for stage in settings.STAGES[1:]:
        assert not (out / "work" / stage).exists()
        changes = ["--set", "forest.trees=3", "--set", "log=json"] * (stage == "forest")
        monkeypatch.setattr(sys, "argv", [stage, str(out), *LOCAL, *changes])
        runpy.run_path(str(ROOT / f"spark_jobs/{stage}.py"))
        log = capsys.readouterr().err
        assert [e["stage"] for e in map(json.loads, log.splitlines()) if "seconds" in e] == [stage]
    whole = tnt.train(frame, "y", tmp_path / "whole", settings=QUICK | {"forest.trees": 3}, quiet=True)
    np.testing.assert_array_equal(tnt.load(out).predict(frame), whole.predict(frame))
    code, _, log = cli("resume", out, *LOCAL, "--set", "gate.min_auc=1")
    assert code == 3 and json.loads(log.splitlines()[-1])["level"] == "error"


def test_mixed_precision_trains_as_well(runs, tmp_path):
    given = QUICK | {"columns.special": {"late": [98]}, "training.mixed_precision": True}
    tnt.train(mixed_table(3000), "y", tmp_path, settings=given, quiet=True)
    mixed, full = (metrics_of(each)["test"]["network"]["logloss"] for each in (tmp_path, runs("binary")))
    assert mixed != full and mixed == pytest.approx(full, abs=0.01)


@pytest.mark.parametrize("size", [0, 1, 5])
def test_reading_ahead_keeps_every_item_in_order(size):
    assert list(read_ahead(str, range(size), ahead=2)) == list(map(str, range(size)))


def test_presets_are_valid_and_every_setting_is_documented():
    for path in (ROOT / "conf").iterdir():
        assert settings.resolve(settings.read_config(path.stem)) != settings.Settings()
    manual = (ROOT / "docs/settings.md").read_text()
    assert [key for key in settings.KEYS if f"`{key}`" not in manual] == []
