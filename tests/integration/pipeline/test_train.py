"""`tnt.train` from end to end, on the local engine."""

import datetime
import decimal
import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import QUICK, hard_rows, metrics_of, mixed_table, shared
from sklearn import metrics

import tnt


def train(frame, out, test=None, **settings):
    return tnt.train(frame, "y", out, test, QUICK | {k.replace("__", "."): v for k, v in settings.items()}, quiet=True)


def test_every_stage_learns_every_task(runs, task):
    model, found = tnt.load(runs(task)), metrics_of(runs(task))
    assert model.task == task and model.predict(hard_rows()).shape == ((120, 3) if task == "multiclass" else (120,))
    assert set(found["seconds"]) == {"prepare", "forest", "embed", "teacher", "student", "evaluate"}
    for split in ("validation", "test"):
        for stage, least in (("forest", 0.3), ("teacher", 0.7), ("student", 0.6)):
            result = found[split][stage]
            assert (result["r2"] if task == "regression" else 2 * result["auc"] - 1) > least


def test_the_student_that_validates_better_is_shipped(runs, task):
    found, loss = metrics_of(runs(task))["validation"], "rmse" if task == "regression" else "logloss"
    assert found["student"][loss] == min(found["distilled"][loss], found["undistilled"][loss])


def test_reported_metrics_are_those_of_the_saved_model(tmp_path):
    test = mixed_table(700, seed=1).assign(w=np.linspace(0, 3, 700))
    train(mixed_table(1000).assign(w=1), tmp_path, test, columns__weight="w")
    predicted, found = tnt.load(tmp_path).predict(test), metrics_of(tmp_path)["test"]["student"]
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(test["y"], predicted, sample_weight=test["w"]), abs=1e-4)
    assert found["logloss"] == pytest.approx(metrics.log_loss(test["y"], predicted, sample_weight=test["w"]))
    assert (found["rows"], found["positives"]) == (700, (test["y"] == "yes").sum())


def test_the_seed_decides_the_scores_and_row_order_does_not(tmp_path):
    frame = mixed_table(600)
    same, again = (train(rows, tmp_path / name).predict(frame) for name, rows in (("a", frame), ("b", frame[::-1])))
    np.testing.assert_array_equal(same, again)
    assert not np.array_equal(same, train(frame, tmp_path / "c", seed=1).predict(frame))


def test_a_moved_model_scores_alike_in_a_new_process_without_torch_or_spark(tmp_path):
    model = train(mixed_table(500), tmp_path / "run")
    shutil.rmtree(tmp_path / "run/work")
    (tmp_path / "run").rename(tmp_path / "moved")
    hard_rows().to_parquet(tmp_path / "rows.parquet")
    program = (
        "import sys, pandas, tnt; print(tnt.load('moved').predict(pandas.read_parquet('rows.parquet')).tolist());"
        "assert not {'torch', 'pyspark'} & set(sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, capture_output=True).stdout
    np.testing.assert_array_equal(json.loads(printed), model.predict(hard_rows()))


def test_a_rerun_redoes_only_what_changed(tmp_path, capsys):
    def kept(frame, **settings):
        capsys.readouterr()
        tnt.train(frame, "y", tmp_path, settings=QUICK | settings)
        return [line.split()[1].rstrip(":") for line in capsys.readouterr().err.splitlines() if "kept from" in line]

    frame = mixed_table(400)
    assert kept(frame) == []
    assert kept(frame, **{"student.trees": 5}) == ["split", "encode", "forest", "embed", "teacher"]
    frame.loc[7, "noise"] += 1
    assert kept(frame, **{"student.trees": 5}) == []


def test_leaf_embeddings_are_plain_parquet(runs):
    train, test = (pq.read_table(runs("binary") / "work/embed" / split).to_pandas() for split in ("train", "test"))
    assert sorted(train) == ["forest", "group_values", "key", "leaves", "out_of_bag"]
    assert np.stack(train["leaves"]).shape == (2400, 6) and np.stack(test["out_of_bag"]).all()
    assert np.stack(train["out_of_bag"]).mean() == pytest.approx(np.exp(-1), abs=0.02)


@pytest.mark.parametrize(("values", "positive", "classes"), [
    (("no", "yes"), False, ["yes", "no"]), ((1, 2), None, [1, 2]), ((2, 10), "2", [10, 2]),
    ((False, True), None, [False, True]),
])  # fmt: skip
def test_any_two_values_are_a_binary_task(tmp_path, values, positive, classes):
    frame = mixed_table(400).assign(y=lambda f: np.where(f["y"] == "yes", values[1], values[0]))
    model = train(frame, tmp_path, positive=positive)
    assert model.classes == classes and metrics.roc_auc_score(frame["y"] == classes[1], model.predict(frame)) > 0.8
    assert set(model.score(frame)["prediction"]) == set(values)


def test_weights_reach_the_loss(tmp_path):
    frame = mixed_table(1500)
    flipped = frame.assign(y=np.where(frame["y"] == "yes", "no", "yes"), w=0.01)
    model = train(pd.concat([frame.assign(w=5), flipped]), tmp_path, columns__weight="w")
    assert metrics.roc_auc_score(frame["y"], model.predict(frame)) > 0.85


def test_down_sampled_negatives_are_corrected_for(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=300_000), "c": random.choice([*"abc"], 300_000)})
    frame["y"] = random.random(300_000) < 1 / (1 + np.exp(4.5 - frame["x"]))
    model = train(frame[frame["y"] | (random.random(300_000) < 0.05)], tmp_path, negative_rate=0.05)
    assert model.predict(frame).mean() == pytest.approx(frame["y"].mean(), rel=0.05)


def test_special_codes_stand_outside_the_order(runs):
    effect = tnt.load(runs("regression")).dependence("late", grid={"late": [0, 4, 97, 98, 99]})["score"]
    assert effect[98] < effect[0] < effect[4] and min(effect[97], effect[99]) > effect[0]


def test_every_type_trains_and_scores_alike_as_text(tmp_path):
    random = np.random.default_rng(0)
    big, day = random.integers(0, 2, 400), random.integers(0, 700, 400)
    table = pa.table(
        {
            "big": pa.array(2**62 + big),  # as floats these two ids would be one
            "price": pa.array(
                [decimal.Decimal(int(v)) / 100 for v in random.integers(0, 9999, 400)], pa.decimal128(9, 2)
            ),
            "day": pa.array([datetime.date(2023, 1, 1) + datetime.timedelta(int(d)) for d in day]),
            "zoned": pa.array(day * 86_400_000_000 + 7, pa.timestamp("us", "Asia/Tokyo")),
            "flag": pa.array(random.choice([True, False, None], 400).tolist()),
            "wild": random.choice([np.inf, -np.inf, np.nan, 1.5], 400),
            "empty": pa.nulls(400),
            "constant": np.ones(400),
            "y": big,
        }
    )
    model = train(table, tmp_path, columns__categorical=["big"])
    assert metrics.roc_auc_score(big, model.predict(table)) == pytest.approx(1, abs=1e-12)
    as_text = pa.table({name: table[name].cast(pa.string()) for name in model.columns})
    np.testing.assert_array_equal(model.predict(as_text), model.predict(table))


def test_a_table_with_nothing_to_learn_gives_the_base_rate(tmp_path):
    frame = pd.DataFrame({"x": np.ones(200), "y": np.arange(200) % 4 == 0})
    np.testing.assert_allclose(train(frame, tmp_path).predict(frame), 0.25, atol=0.03)


def test_a_class_seen_once_stays_in_training(tmp_path):
    frame = mixed_table(300, "multiclass")
    frame.loc[0, "y"] = "lone"
    assert "lone" in train(frame, tmp_path).classes
    assert any(
        "Classes with under 5 rows" in text for text in json.loads((tmp_path / "run.json").read_text())["warnings"]
    )


def test_null_labels_are_dropped_only_on_request(tmp_path):
    frame = mixed_table(300)
    frame.loc[:6, "y"] = None
    with pytest.raises(tnt.InputError, match=r"null in 7 of .* input\.drop_null_labels"):
        train(frame, tmp_path)
    train(frame, tmp_path, input__drop_null_labels=True)
    assert sum(json.loads((tmp_path / "run.json").read_text())["rows"].values()) == 293


@pytest.mark.slow
def test_defaults_do_well_on_the_cancer_table(tmp_path):
    # Among the 57 test rows of the default split, one hard case would move the AUC by 0.03.
    given = {"columns.id": "id", "split.test": 0.4}
    tnt.train(shared("tabular/wdbc.csv.gz"), "diagnosis", tmp_path, settings=given, engine="local", quiet=True)
    assert metrics_of(tmp_path)["test"]["student"]["auc"] > 0.97


@pytest.mark.parametrize("seed", range(3))
def test_each_of_a_few_groups_gets_its_own_mean(tmp_path, seed):
    random = np.random.default_rng(seed)
    group = random.permutation(np.arange(1400) % 7)
    frame = pd.DataFrame({"group": [f"g{i}" for i in group], "y": 15 + 20 * group + random.normal(size=1400)})
    model = tnt.train(frame, "y", tmp_path, settings={"pipeline": "dgbdt", "report": False}, quiet=True)
    means = frame.groupby("group", as_index=False).mean()
    np.testing.assert_allclose(model.predict(means), means["y"], atol=0.25)


def test_adding_a_constant_to_the_label_only_shifts_the_predictions(tmp_path):
    # With an id, a row's side of the split does not depend on its label.
    frame = mixed_table(1500, "regression").assign(y=lambda f: f["y"] / 1000, id=range(1500))
    given = QUICK | {"columns.id": "id", "report": False}
    plain, shifted = (
        tnt.train(frame.assign(y=frame["y"] + shift), "y", tmp_path, settings=given, quiet=True).predict(frame) - shift
        for shift in (0, 1.7e9)
    )
    assert np.abs(plain - shifted).mean() < 0.01 * frame["y"].std()
