"""List and text columns."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import QUICK, prepared, raw_scores, stored
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from task_tables import tagged_table

import tnt
from tnt import tasks
from tnt.features import items
from tnt.features.bags import Found
from tnt.features.item_amounts import Examples, Ridge
from tnt.features.values import canonical

TEXT = {"columns.text": ["title"]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagged")
    tnt.train(
        tagged_table()[0], "y", folder, settings=QUICK | TEXT | {"student.refit": True, "student.trees": 30}, quiet=True
    )
    return folder


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't STOP_me,  Straße!", ["don", "'", "t", "stop_me", ",", "strasse", "!"]),
        ("Zu\u0308rich \uff21\uff22 Привет", ["zürich", "ab", "привет"]),
        ("हिन्दी भाषा مَرْحَبًا 한국어", ["हिन्दी", "भाषा", "مَرْحَبًا", "한국어"]),
        ("iphone手机壳 🙂", ["iphone", "手", "机", "壳", "手机", "机壳", "🙂"]),
        (" \t\x1f", []),
    ],
)
def test_words_of_any_script_survive(text, expected):
    assert items.words(text) == expected


def test_a_list_is_its_different_items_however_the_table_is_cut():
    random = np.random.default_rng(0)
    cells = [
        None,
        *(random.choice(np.array(["a", " a", "b", "1.0", "", None]), random.integers(5)).tolist() for _ in range(99)),
    ]
    tidied = [[{"1.0": "1"}.get(each, each.strip()) for each in cell or () if each] for cell in cells]
    column = pa.array(cells, pa.list_(pa.string()))
    found = [*canonical("tags", column[:37], "list").to_pylist(), *canonical("tags", column[37:], "list").to_pylist()]
    assert found == [items.SEPARATOR.join(dict.fromkeys(cell)) for cell in tidied]


def test_amounts_are_those_of_logistic_regression():
    random = np.random.default_rng(1)
    has = random.random((400, 12)) < np.linspace(0.05, 0.5, 12)
    labels = (random.logistic(size=400) < has @ random.normal(size=12)).astype(float)
    found = Found(has.sum(axis=1), *has.nonzero())
    ridge = Ridge(Examples(tasks.BINARY, found, 12, labels[:, None], np.ones(400), np.zeros((400, 1))), power=0.0)
    rarity = 1 + np.log(401 / (1 + has.sum(axis=0)))
    factors = rarity / np.sqrt(((has * rarity) ** 2).sum() / 400)
    peer = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-8).fit(
        np.column_stack([has * factors, np.ones(400)]), labels
    )
    np.testing.assert_allclose(ridge.amounts(np.ones(400), 2.0)[:, 0], peer.coef_[0, :-1] * factors, atol=0.01)


def test_the_model_nears_the_truth_and_reasons_name_what_counted(run):
    model, (frame, truth) = tnt.load(run), tagged_table(3000, seed=1)
    assert roc_auc_score(frame["y"], model.predict(frame)) > roc_auc_score(frame["y"], truth) - 0.02
    found = model.explain(frame)
    assert list(found.contributions) == ["tags", "title", "x"]
    np.testing.assert_allclose(found.base + found.contributions.sum(axis=1), raw_scores(model, frame)[:, 0], atol=1e-6)
    reasons = model.score({"tags": [7, 1], "title": "word3 FREE never-seen", "x": -1.0}, reasons=2).iloc[0, 2:]
    assert [text.split(",")[0].split(" (")[0] for text in sorted(reasons)] == ["tags has '1'", "title has 'free'"]
    assert model.dependence("tags").shape == (15, 1) and model.paths(frame[20:21])


def test_a_bag_is_one_player_by_the_definition(run):
    model, frame = tnt.load(run), tagged_table(60, seed=2)[0].drop(columns="y")
    row = frame.iloc[30]

    def worth(known):
        return model.parts.frame_scores(frame.assign(**{name: [row[name]] * 60 for name in known})).mean()

    expected = dict.fromkeys(frame, 0.0)
    for order in itertools.permutations(frame):
        for i, name in enumerate(order):
            expected[name] += (worth(order[: i + 1]) - worth(order[:i])) / 6
    assert model.explain(frame[30:31], background=frame).contributions.iloc[0].to_dict() == pytest.approx(expected)


def test_every_source_gives_the_same_scores(cli, run, tmp_path):
    model, frame = tnt.load(run), tagged_table(200, seed=3)[0]
    expected, rows = model.predict(frame), frame.to_dict("records")
    as_text = frame.assign(tags=[cell and [str(each) for each in cell * 2] for cell in frame["tags"]])
    for source in (rows, as_text, pl.from_pandas(frame), frame.to_dict("list")):
        np.testing.assert_array_equal(model.predict(source), expected)
    assert pickle.loads(pickle.dumps(model)).predict(rows[50]) == pytest.approx(expected[50], rel=1e-12)
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_json(tmp_path / "rows.json", orient="records", lines=True, double_precision=15)
    for name in ("rows.parquet", "rows.json"):
        assert cli("score", run, tmp_path / name, "--out", tmp_path / "out.parquet")[0] == 0
        np.testing.assert_allclose(pd.read_parquet(tmp_path / "out.parquet")["probability"], expected, rtol=1e-9)
        printed = cli("check", tmp_path / name, "--label", "y")[1]
        assert "list" in printed and "'title' has long text" in printed and "columns.text" in printed
    assert cli("drift", run, tmp_path / "rows.parquet", "--threshold", 0.25)[0] == 0


def test_a_row_never_sees_its_own_label_and_the_vocabulary_keeps_its_budget(tmp_path):
    random = np.random.default_rng(4)
    frame = pd.DataFrame({"tags": list(random.integers(0, 2000, (3000, 4))), "y": random.random(3000) < 0.5})
    run, encoded = prepared(frame, tmp_path, {"features.vocabulary": 1500, "columns.categorical": "tags"})
    encoder, rows = encoded.encoding.get().encoder, stored(run, encoded, "train", "features", "label")
    assert 500 < len(encoder.bags[0].items) <= 1500
    assert roc_auc_score(rows["label"], rows["features"][:, -1]) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    ("task", "pipeline"), [("multiclass", "jsdf-mlp"), ("regression", "rf"), ("quantile", "mlp-dgbdt")]
)
def test_other_tasks_and_pipelines_take_them(tmp_path, task, pipeline):
    frame, score = tagged_table(1200)
    frame["y"] = np.digitize(score, [-1, 2]) if task == "multiclass" else score
    given = (
        QUICK
        | TEXT
        | {"task": task, "pipeline": pipeline, "teacher.epochs": 8, "forest.feature_share": 1, "report": False}
    )
    predicted = tnt.train(frame, "y", tmp_path, settings=given, quiet=True).predict(frame)
    assert np.corrcoef(predicted.reshape(1200, -1)[:, -1], score)[0, 1] > 0.75


def test_what_cannot_be_read_is_refused_by_name(run):
    model, row = tnt.load(run), {"tags": [1], "title": "a", "x": 0.0}
    for change, words in [
        ({"tags": "1, 2"}, "'tags' must hold lists"),
        ({"tags": [0.5]}, "'tags' must hold lists of text or integers"),
        ({"tags": list(range(10_001))}, "'tags' has a cell of 10,001 items"),
        ({"title": "a " * 10_001}, "'title' has a cell of 10,001 items"),
    ]:
        with pytest.raises(tnt.InputError, match=words):
            model.predict(row | change)
    with pytest.raises(tnt.InputError, match="'tags' mixes lists with single values"):
        model.predict([row, row | {"tags": "b"}])
