"""Long tables: windows against pandas, teachers that learn from order, and what is refused."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import QUICK

import tnt
from tnt.features.columns import Column
from tnt.zoo.sequences.teachers import ranking_losses
from tnt.zoo.sequences.windows import Sequences

LONG = {"columns.entity": "who", "columns.time": "t", "sequences.steps": 8, "report": False}


def visits(entities=600, seed=0):
    """The label says whether `a` peaks before `b`. Neither peaks at an end, so no summary can tell."""
    random = np.random.default_rng(seed)
    peaks = np.array([random.choice(np.arange(1, 7), 2, replace=False) for _ in range(entities)])
    frame = pd.DataFrame({"who": np.arange(entities).repeat(8), "t": np.tile(np.arange(8), entities)})
    for name, peak in zip("ab", peaks.T, strict=True):
        frame[name] = 3 * (frame["t"] == peak.repeat(8)) + random.normal(0, 0.3, len(frame))
    frame["ward"] = np.where(frame["t"] == 0, random.choice(["x", "y"], len(frame)), None)
    return frame.assign(y=(peaks[:, 0] < peaks[:, 1]).repeat(8)).sample(frac=1, random_state=seed)


@pytest.mark.parametrize("per", ["entity", "row"])
@pytest.mark.parametrize("seed", range(3))
def test_windows_and_summaries_match_pandas(per, seed):
    frame = visits(12, seed).sample(frac=0.7, random_state=seed).reset_index(drop=True)
    frame.loc[frame.index % 3 == 0, "a"] = np.nan
    channels, ward = [Column(name, "number") for name in "ab"], Column("ward", "category")
    made = Sequences("who", Column("t", "number"), channels, [ward], 4, per).dataset(pa.Table.from_pandas(frame))
    lasts = frame.index if per == "row" else sorted(frame.groupby("who")["t"].idxmax())
    assert made.sources.tolist() == list(lasts)
    for found, signal, last in zip(made.table.to_pylist(), made.signal, lasts, strict=True):
        history = frame[(frame["who"] == frame["who"][last]) & (frame["t"] <= frame["t"][last])].sort_values("t")
        window = history[["a", "b"]][-4:]
        padded = np.vstack([np.full((4 - len(window), 2), np.nan), window])
        np.testing.assert_allclose(signal.view(np.float32).reshape(4, 2), padded, rtol=1e-6)
        a = window["a"].dropna()
        ends = (a.iloc[-1], a.iloc[0]) if len(a) else (np.nan, np.nan)
        expected = [*ends, a.mean(), a.min(), a.max(), a.std(ddof=0), len(a)]
        np.testing.assert_allclose([value for name, value in found.items() if name[:2] == "a "], expected, atol=1e-12)
        assert found["ward"] == next(iter(history["ward"].dropna()), None)


def test_sequence_teachers_learn_an_order_that_summaries_hide(tmp_path):
    given = LONG | {"teacher.members": 1, "teacher.epochs": 30, "teacher.blend": False, "teacher.learning_rate": 0.01}
    test = visits(200, seed=1)
    found = tnt.compare(visits(), "y", tmp_path, ["lstm", "convnet", "gbdt"], test, given, quiet=True)["auc"]
    assert found["lstm"] > 0.95 and found["convnet"] > 0.95 and found["gbdt"] < 0.65
    scored = tnt.load(tmp_path / "lstm").score(test)
    assert (scored["prediction"] == test.groupby("who")["y"].first()[scored.index]).mean() > 0.9
    with pytest.raises(tnt.InputError, match="reads whole sequences"):
        tnt.load(tmp_path / "lstm").dependence("a (max)")


def test_the_ranking_loss_pairs_only_rows_of_one_moment():
    scores, labels = torch.tensor([[1.0], [9], [3], [0], [2]]), torch.tensor([[5.0], [-9], [1], [0], [4]])
    assert ranking_losses(scores, labels, torch.tensor([7, 8, 7, 6, 6])).tolist() == [8, 0, 0, 0, 0]


def lagged(seed=0):
    """The label is `a` of two steps before, or null where there is none."""
    frame = visits(150, seed).sort_values(["who", "t"])
    return frame.assign(y=frame.groupby("who")["a"].shift(2), t=pd.to_datetime(frame["t"], unit="D"))


@pytest.fixture(scope="module")
def per_row(tmp_path_factory):
    out = tmp_path_factory.mktemp("rows")
    given = QUICK | LONG | {"pipeline": "jsdf-lstm-dgbdt", "sequences.per": "row", "sequences.steps": 3, "report": True}
    tnt.train(lagged(), "y", out, settings=given | {"split.validation": 0.2, "split.test": 0.2}, quiet=True)
    return out


def test_a_student_of_sequences_explains_each_row_from_its_past_alone(per_row, cli, tmp_path):
    model, frame = tnt.load(per_row), lagged(1).sample(frac=1, random_state=0)
    found, predicted = model.explain(frame), model.predict(frame)
    np.testing.assert_allclose(found.base + found.contributions.sum(axis=1), predicted, atol=1e-9)
    assert model.importance().index[0] == "a (first)" and found.contributions.index.equals(frame.index)
    early = (frame["t"] < "1970-01-05").to_numpy()
    np.testing.assert_array_equal(model.predict(frame[early]), predicted[early])
    assert json.loads((per_row / "run.json").read_text())["rows"] == {"train": 600, "validation": 150, "test": 150}

    frame.to_csv(data := tmp_path / "new.csv", index=False, sep=";")
    assert cli("score", per_row, data, "--out", tmp_path / "scores.csv", "--reasons", 1)[0] == 0
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert list(scores)[:3] == ["who", "t", "prediction"]
    np.testing.assert_allclose(scores["prediction"], predicted)
    assert f"predicted as {predicted[5]:.4g}" in cli("explain", per_row, data, "--row", 5)[1]
    assert cli("drift", per_row, data)[0] == 0
    assert "cannot be exported" in cli("export", per_row, "--to", "sql", "--out", tmp_path / "model.sql")[2]


FEW = visits(40).sort_values(["who", "t"], ignore_index=True)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.concat([FEW, FEW[10:11]]), "Two rows have who = '1', t = 2"),
        (FEW.assign(t=FEW["t"].mask(FEW.index == 17)), r"Row 17 \(counted from 0\) has no 't'"),
        (FEW.assign(**{c: FEW[c].mask(FEW["who"] == 3) for c in ("a", "b", "ward")}), "who = '3', t = 7 is empty"),
        (FEW.assign(y=FEW["y"] ^ (FEW.index == 42)), "changes within who = '5'"),
        (FEW[["who", "t", "ward", "y"]], "no number column"),
    ],
)
def test_a_faulty_sequence_is_refused_by_its_row(tmp_path, frame, message):
    with pytest.raises(tnt.InputError, match=message):
        tnt.train(frame, "y", tmp_path, settings=LONG | {"pipeline": "lstm"}, quiet=True)


def test_ragged_sequences_are_padded_with_a_warning(tmp_path):
    ragged = FEW[(FEW["who"] != 9) | (FEW["t"] < 3)]
    with pytest.warns(UserWarning, match="ragged, with 3 to 8 rows"):
        model = tnt.train(ragged, "y", tmp_path, settings=LONG | {"pipeline": "cart"})
    assert len(model.predict(ragged)) == 40 and len(model.predict(ragged[:0])) == 0


@pytest.mark.slow
def test_sequences_train_and_score_on_spark_as_they_do_here(spark, per_row, cli, tmp_path):
    import tnt.spark

    frame, given = lagged(), json.loads((per_row / "run.json").read_text())["settings"] | {"report": False}
    expected = tnt.load(per_row).predict(frame)
    frame.to_parquet(tmp_path / "long.parquet")
    model = tnt.train(tmp_path / "long.parquet", "y", tmp_path / "run", settings=given, quiet=True)
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-4)
    out, spread = tmp_path / "scores.parquet", spark.createDataFrame(frame.assign(t=frame["t"].astype(str)))
    assert cli("score", per_row, tmp_path / "long.parquet", "--out", out, "--engine", "spark")[0] == 0
    for scores in (pd.read_parquet(out), tnt.spark.score(tnt.load(per_row), spread.repartition(3)).toPandas()):
        np.testing.assert_allclose(scores.sort_values(["who", "t"])["prediction"], expected)
