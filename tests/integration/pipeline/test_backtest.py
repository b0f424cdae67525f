"""A backtest scores each period with a model that has seen only earlier ones."""

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK

import tnt
from tnt.backtesting.periods import Length

SETTINGS = QUICK | {"pipeline": "dgbdt", "columns.time": "day", "columns.use": ["shop", "x"]}


def shops(days=7, rows=300):
    """From the fifth day on, half of the rows come from new shops, which decide the label. `leak` is not to be used."""
    random = np.random.default_rng(0)
    day, shop, x = np.repeat(np.arange(days), rows), random.integers(0, 6, days * rows), random.normal(size=days * rows)
    shop += 6 * (day >= 4) * (random.random(len(day)) < 0.8)
    y = x / 2 + 3 * (shop % 2) - 1.5 + random.logistic(size=len(day)) > 0
    when = (pd.Timestamp("2024-02-25") + pd.to_timedelta(day, "D")).strftime("%d.%m.%Y")
    return pd.DataFrame({"day": when, "shop": [f"s{each}" for each in shop], "x": x, "leak": y, "y": y.astype(float)})


def test_the_command_replays_the_nightly_job(cli, tmp_path):
    frame, out = shops(), tmp_path / "out"
    frame.loc[len(frame) - 20 :, "y"] = np.nan
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "shops.csv", index=False, sep=";", decimal=",")
    flags = [part for key, value in SETTINGS.items() for part in ("--set", f"{key}={value}")]
    command = "backtest", tmp_path / "shops.csv", "--label", "y", "--periods", 3, "--out", out, "--engine", "local"
    code, _, log = cli(*command, *flags)
    assert code == 0, log
    found = pd.read_csv(out / "backtest.csv")
    assert found["period"].tolist() == ["2024-02-29", "2024-03-01", "2024-03-02"]
    assert found["model"].tolist() == ["trained", "updated", "updated"]
    assert found["rows"].tolist() == [300, 300, 280] and found["unlabelled"].tolist() == [0, 0, 20]
    # No model can know the new shops on their first day, and only an updated one knows them later.
    assert found["auc"][0] == found["never_updated_auc"][0] < 0.72
    assert (found["auc"] > found["never_updated_auc"] + 0.08)[1:].all()
    assert {path.name for path in out.glob("[!.]*")} == {"backtest.csv", "backtest.png"}


def test_late_labels_and_rejected_updates_leave_the_model_as_it_is(tmp_path):
    frame = shops().assign(day=np.repeat(np.arange(7), 300))
    frame["y"] = frame["y"].mask(frame["day"] == 4, frame.index % 2)  # No update can pass on this day's labels.
    settings = SETTINGS | {"gate.min_auc": 0.75}
    found = tnt.backtest(frame, "y", tmp_path, 2, settings, delay=1, quiet=True)
    assert found["period"].tolist() == [5, 6] and found["model"].tolist() == ["trained", "rejected"]
    assert found["auc"].equals(found["never_updated_auc"])


def test_weeks_start_on_monday():
    times = pd.to_datetime(["2024-02-25 23:59", "2024-02-26 00:00", "2024-03-03 12:00"]).as_unit("s").astype("int64")
    for every, names in {
        "week": ["2024-02-19", "2024-02-26", "2024-02-26"],
        "month": ["2024-02"] * 2 + ["2024-03"],
    }.items():
        assert [Length(every).name(int(each)) for each in Length(every).numbers(times.to_numpy())] == names


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"settings": {}}, "Set columns.time"),
        ({"periods": 7, "every": "day"}, "does not span 7 periods"),
        ({"every": 3}, "takes hour, day, week or month"),
    ],
)
def test_refusals_leave_nothing_behind(tmp_path, changes, message):
    with pytest.raises(tnt.InputError, match=message):
        tnt.backtest(shops(), "y", tmp_path, **{"periods": 2, "settings": SETTINGS, "quiet": True} | changes)
    assert not list(tmp_path.glob("[!.]*"))
