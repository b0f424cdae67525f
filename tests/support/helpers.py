"""Generated tables, and short ways into the pipeline."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tnt import settings
from tnt.pipeline.preparation.roles import plan_roles
from tnt.pipeline.prepare import prepare
from tnt.runtime import shards
from tnt.runtime.engine import LocalEngine
from tnt.runtime.progress import Reporter
from tnt.runtime.run import Run

ROOT = Path(__file__).parents[2]
RELEASE = ROOT / "tests/released/format1"
QUICK = {
    "forest.trees": 6,
    "forest.depth": 4,
    "teacher.epochs": 2,
    "teacher.members": 1,
    "student.epochs": 2,
    "student.trees": 12,
    "student.depth": 3,
    "student.refit": False,
}
QUICK_FLAGS = [part for key, value in QUICK.items() for part in ("--set", f"{key}={value}")]
ODD = "a.b `c` \"d\" 'é' 年"
CITIES = ["Oslo", "Zürich", "O'Hare", "back\\slash", 'say "hi"', "<script>alert(1)</script>", "=1+1", "${x}", "NA"]


def shared(path):
    path = ROOT.parent / "shared/data" / path
    if not path.exists():
        pytest.skip(f"the real data is not at {path}")
    return path


def mixed_table(rows, task="binary", seed=0):
    """Every kind of column, with awkward names and values. `noise` has no effect."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 80, rows),
            "income": np.where(random.random(rows) < 0.1, np.nan, random.lognormal(10, 1, rows).round(2)),
            "late": np.where(random.random(rows) < 0.05, 98, random.poisson(1, rows)),
            "city": random.choice(np.array([*CITIES, None]), rows),
            "shop": pd.Categorical(random.integers(0, 30, rows)),
            "when": pd.Timestamp("2023-06-01") + pd.to_timedelta(random.integers(0, 400 * 86400, rows), "s"),
            "member": random.random(rows) < 0.4,
            ODD: random.normal(size=rows).round(4),
            "noise": random.normal(size=rows).round(4),
        }
    )
    score = (
        (frame["age"] - 50) / 15
        - 0.8 * (np.log(frame["income"]).fillna(8) - 10)
        + np.where(frame["late"] == 98, -1.5, 0.7 * frame["late"])
        + frame["city"].map(dict(zip(CITIES, np.linspace(-1.5, 1.5, 9), strict=True))).fillna(0)
        + 0.8 * (frame["shop"].astype(int) % 3 - 1)
        + 1.2 * (frame["when"].dt.weekday >= 5)
        + frame["member"] * frame[ODD]
    ).to_numpy() + 0.5 * random.logistic(size=rows)
    labels = {
        "binary": np.where(score > 1, "yes", "no"),
        "multiclass": np.array(["low", "mid's", "top"])[np.digitize(score, [0, 2])],
        "regression": (1000 * score + 500).round(1),
    }
    return frame.assign(y=labels[task])


def hard_rows(rows=120):
    """New rows with missing, infinite, unseen and oddly spelled values."""
    frame = mixed_table(rows, seed=9).drop(columns="y").astype({"age": float, "shop": float})
    frame.loc[0, ["age", "income", "city", "shop", "when", ODD]] = None
    frame.loc[1, ["age", "income"]] = np.inf, -np.inf
    frame.loc[2, ["city", "shop"]] = "Atlantis", 1e7
    frame.loc[3, ["city", "late"]] = "  Oslo ", 98
    frame.loc[4, ["city", "income"]] = "Zu\u0308rich", 1e300
    frame.loc[5:6, "when"] = pd.to_datetime(["1969-12-31 23:30", "2024-02-29 00:00"])
    frame.loc[7, "city"] = " "
    return frame


def raw_scores(model, frame):
    """(n, outputs) logits or values, from `predict`; logits of several classes only up to a constant a row."""
    predicted = model.predict(frame)
    return model.parts.task.scores(predicted.reshape(len(predicted), -1))


def prepared(frame, folder, given=None, engine=None, test=None, validation=None):
    """Run the first stage only; gives the run and what it encoded."""
    config = settings.resolve(given)
    run = Run(engine or LocalEngine(), config, str(folder), Reporter(quiet=True))
    return run, prepare(run, frame, test, plan_roles(frame, test, "y", config), validation=validation).encoded


def stored(run, encoded, split, *columns):
    """A split's encoded columns, in key order."""
    rows = shards.concatenate([shards.read(run.work, shard, ["key", *columns]) for shard in encoded.split(split)])
    return shards.take(rows, np.argsort(rows["key"]))


def canonical_rows(run, encoded, split):
    """A split's rows before encoding, with inputs under their own names."""
    names = {f"x{i}": name for i, name in enumerate(encoded.encoding.get().encoder.names)}
    tables = [shards.read_table(shard.path(f"{run.work}/split")).to_pandas() for shard in encoded.split(split)]
    return pd.concat(tables, ignore_index=True).rename(columns=names)


def metrics_of(folder):
    return json.loads((Path(folder) / "metrics.json").read_text())


def need(found, what):
    """In CI a missing dependency is a failure."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def assert_agrees(found, expected):
    assert np.all(np.abs(np.asarray(found, float) - expected) <= 1e-9 * np.maximum(1, np.abs(expected)))


def assert_same_reasons(found, expected):
    """A query's result against `model.score`, but for the reasons' values, which a database spells in its own way."""
    for name, values in expected.items():
        if values.dtype.kind == "f":
            assert_agrees(found[name].astype(float).fillna(9), values.fillna(9).to_numpy())
        elif not name.endswith("_value"):
            assert found[name].fillna("").tolist() == values.fillna("").tolist()
