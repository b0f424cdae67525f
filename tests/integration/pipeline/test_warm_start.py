"""Updating a model with new rows."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, RELEASE, hard_rows, mixed_table
from task_tables import SETTINGS, tagged_table, task_table

import tnt
from tnt.model.fitted_trees import taken_apart
from tnt.pipeline.preparation import vocabularies
from tnt.pipeline.warm import merging

pytestmark = pytest.mark.slow

BRIEF = QUICK | {"report": False}


def update(frame, old, out, **settings):
    return tnt.train(frame, None, out, settings={"warm_start": old, "report": False, **settings}, quiet=True)


def encodings_of(model, name):
    encoder = model.parts.encoder
    slots = slice(*encoder.vocabulary.starts[encoder.position[encoder.names.index(name)] :][:2])
    return pd.DataFrame(encoder.encodings[slots], encoder.vocabulary.text[slots].to_pylist())[2:]


def training_rows(run, splits="train"):
    return pd.concat(map(pd.read_parquet, run.glob(f"work/split/{splits}/*.parquet")))


@pytest.mark.parametrize(("half_life", "rows_per_counter"), [(None, 10_000), (1, 300)])
def test_counts_and_means_are_those_of_all_rows_with_the_earlier_ones_faded(
    runs, tmp_path, monkeypatch, half_life, rows_per_counter
):
    monkeypatch.setattr(vocabularies, "_ROWS_PER_COUNTER", rows_per_counter)
    new = mixed_table(1000, "regression", seed=1).assign(city=lambda f: f["city"].replace("Oslo", "Lima"))
    found = encodings_of(update(new, runs("regression"), tmp_path, half_life=half_life), "city")
    old_rows, new_rows = training_rows(runs("regression")), training_rows(tmp_path, "*")
    rows = pd.concat([old_rows.assign(weight=0.5 if half_life else 1.0), new_rows]).assign(
        total=lambda f: f["weight"] * f["label"]
    )
    sums, prior = (
        rows.groupby("x3")[["weight", "total"]].sum().loc[found.index],
        rows["total"].sum() / rows["weight"].sum(),
    )
    assert {"Oslo", "Lima"} <= set(found.index)
    np.testing.assert_allclose(found[1], (sums["total"] + 20 * prior) / (sums["weight"] + 20), rtol=1e-4, atol=0.1)
    np.testing.assert_allclose(np.expm1(found[0]), sums["weight"] * len(old_rows) / rows["weight"].sum(), rtol=0.01)


def test_an_update_in_place_learns_new_values_keeps_old_ones_and_obeys_gates(cli, runs, tmp_path):
    run = shutil.copytree(runs("binary"), tmp_path / "run")

    def with_lima(frame):
        return frame.assign(
            city=frame["city"].mask(frame.index % 4 == 0, "Lima"), y=frame["y"].mask(frame.index % 4 == 0, "no")
        )

    old, test = tnt.load(run), with_lima(mixed_table(2000, seed=2))
    with_lima(mixed_table(1500, seed=1)).to_csv(tmp_path / "new.csv", index=False)
    command = (
        "train",
        tmp_path / "new.csv",
        "--label",
        "y",
        "--out",
        run,
        "--engine",
        "local",
        "--set",
        f"warm_start={run}",
    )
    assert cli(*command, "--set", "gate.min_auc=1.1")[0] == 3 and tnt.load(run).origin == old.origin
    assert cli(*command, "--set", f"gate.no_worse_than={run}")[0] == 0
    new, is_lima = tnt.load(run), test["city"] == "Lima"
    assert new.predict(test[is_lima]).mean() < old.predict(test[is_lima]).mean() - 0.15
    assert new.evaluate(test[~is_lima])["auc"] > old.evaluate(test[~is_lima])["auc"] - 0.005
    record = json.loads((run / "run.json").read_text())
    assert record["updated_from"] == old.origin[1] and record["settings"]["columns"]["special"] == {"late": [98]}
    # The network's first check comes before any step, so it shows what the network started from.
    first = json.loads((runs("binary") / "run.json").read_text())["curves"]["teacher 1"][0]["loss"]
    assert (
        update(mixed_table(1000, seed=3), runs("binary"), tmp_path / "next").metrics["validation"]["network"]["auc"]
        > 0.85
    )
    assert json.loads((tmp_path / "next/run.json").read_text())["curves"]["teacher 1"][0]["loss"] < 0.85 * first


def test_offsets_and_pair_terms_move_with_their_values(glass_run, tmp_path):
    old = tnt.load(glass_run)
    frame = mixed_table(1500, seed=4)
    frame = frame.assign(shop=frame["shop"].astype(int) ** 2 % 37)  # The values come in another order, with new ones.
    new = update(frame, glass_run, tmp_path)
    maps = merging.slot_maps(old.parts.encoder, new.parts.encoder)
    assert any((np.diff(each[2:]) < 0).any() for each in maps)
    known, found = mixed_table(300, seed=5), np.zeros((2, 300, 1))
    pairs = taken_apart(old.parts.predictor)[1][0]
    for scores, model, terms in zip(
        found, (old, new), (pairs, merging.moved_pairs(pairs, new.parts.encoder, maps)), strict=True
    ):
        terms.add_scores(model.parts.encoder, model.parts.preprocessor.rows(known), scores)
    np.testing.assert_allclose(found[1], found[0])
    assert found.any() and new.parts.task.threshold == 0.3 and new.parts.reasons == old.parts.reasons
    assert {term.columns for term in new.terms()} <= {term.columns for term in old.terms()}


def test_a_new_value_gets_its_vector_in_a_pair_term(tmp_path):
    random = np.random.default_rng(0)
    tastes, styles = random.normal(size=(120, 2)), random.normal(size=(200, 2))

    def ratings(rows, users):
        user, item = random.choice(users, rows), random.integers(200, size=rows)
        rating = 50 + 10 * (tastes[user] * styles[item]).sum(axis=1) + random.normal(size=rows)
        return pd.DataFrame({"user": [f"u{i}" for i in user], "item": [f"i{i}" for i in item], "rating": rating})

    settings = BRIEF | {"pipeline": "dgbdt", "student.pair_terms": 2}
    old = tnt.train(ratings(8000, range(100)), "rating", tmp_path, settings=settings, quiet=True)
    new = update(ratings(700, range(100, 120)), tmp_path, tmp_path)
    strangers, regulars = ratings(1000, range(100, 120)), ratings(1000, range(100))
    assert new.evaluate(strangers)["rmse"] < 0.6 * old.evaluate(strangers)["rmse"]
    assert new.evaluate(regulars)["rmse"] < 1.15 * old.evaluate(regulars)["rmse"]


@pytest.mark.parametrize("name", SETTINGS)
def test_every_task_can_be_updated(task_runs, tmp_path, name):
    old, test = tnt.load(task_runs(name)), task_table(name, 3000, seed=9)[0]
    new, task = update(task_table(name, 1500, seed=8)[0], task_runs(name), tmp_path), old.parts.task
    ratio = new.evaluate(test)[task.gate_metric] / old.evaluate(test)[task.gate_metric]
    assert ratio == pytest.approx(1, abs=0.02) and new.parts.task == task
    assert (
        np.diff(new.predict([test.to_dict("records")[0] | {"x": x} for x in np.linspace(-1, 1, 50)]), axis=0).min()
        > -1e-9
    )


def test_lists_and_texts_learn_new_items(tmp_path):
    old = tnt.train(tagged_table(1500)[0], "y", tmp_path, settings=BRIEF | {"columns.text": "title"}, quiet=True)
    frame = tagged_table(1500, seed=1)[0]
    frame.loc[::3, "title"], frame.loc[::3, "y"] = frame["title"][::3] + " novel", True
    new, row = update(frame, tmp_path, tmp_path), {"tags": [5], "title": "word1 novel", "x": 0.0}
    assert new.predict(row)[0] > old.predict(row)[0] + 0.15 and new.predict(row | {"title": "invoice"})[0] < 0.3


@pytest.mark.parametrize("name", ["default-binary", "default-multiclass", "default-regression"])
def test_a_released_model_can_be_updated_and_says_what_it_lacks(cli, tmp_path, name):
    old, rows = tnt.load(RELEASE / "models" / name), pd.read_parquet(RELEASE / "table.parquet")
    rows = pd.concat([rows[old.columns]] * 5, ignore_index=True)
    rows.assign(**{old.parts.target.name: old.score(rows)["prediction"]}).to_parquet(tmp_path / "new.parquet")
    flags = "--out", tmp_path / "run", "--engine", "local", "--set", f"warm_start={RELEASE / 'models' / name}"
    code, _, errors = cli("train", tmp_path / "new.parquet", *flags, "--set", "report=false")
    assert code == 0 and "No teacher was kept" in errors and "has no run.json" in errors
    assert np.corrcoef(tnt.load(tmp_path / "run").predict(rows).ravel(), old.predict(rows).ravel())[0, 1] > 0.9


def test_rows_of_one_class_and_oddly_spelled_ones_will_do(runs, tmp_path):
    frame = hard_rows(200).assign(y="no").rename(columns={"age": "AGE "}).iloc[:, ::-1]
    assert update(frame, runs("binary"), tmp_path).classes == ["no", "yes"]


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        (lambda frame: frame.drop(columns="age"), {}, "reads the column 'age'"),
        (lambda frame: frame.assign(height=1.0), {}, "'height' is new"),
        (lambda frame: frame.assign(age=frame["when"]), {}, "reads 'age' as a number"),
        (lambda frame: frame.assign(age="old"), {}, "'age' must hold numbers"),
        (lambda frame: frame.assign(y=frame["noise"]), {}, "task=binary, but the label 'y'"),
        (lambda frame: frame, {"task": "regression"}, "task=binary"),
        (lambda frame: frame, {"positive": "no"}, "positive='yes'"),
        (lambda frame: frame, {"columns.categorical": "age"}, "column 'age' have changed"),
        (lambda frame: frame, {"warm_start": "nowhere"}, "warm_start needs the folder of a run"),
        (lambda frame: frame, {"warm_start": RELEASE / "models/bagged"}, "cannot be updated"),
    ],
)
def test_changed_columns_or_another_task_are_refused_by_name(runs, tmp_path, change, settings, words):
    with pytest.raises(tnt.InputError, match=words):
        update(change(mixed_table(200, seed=1)), runs("binary"), tmp_path, **settings)
    assert not (tmp_path / "model").exists()
