"""Every kind of term on every kind of column, with one output and with several: explained, edited and exported."""

import itertools
import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from helpers import QUICK, assert_agrees, assert_same_reasons

import tnt
from tnt.export.onnx import to_onnx
from tnt.export.sql import to_sql
from tnt.features import items
from tnt.terms.codes import EDGES, cell_keys, column_codes, number_row
from tnt.terms.pairs import RANK, PairTerm, PairTerms

pytestmark = pytest.mark.slow

TAGS = ["red", "it's", "Zürich", "7", "a b", *(f"tag{i}" for i in range(8))]
WORDS = ["Free", "Straße", "ПРИВЕТ", "手机壳", "हिन्दी", "café", "!", "🙂", "x_1", *(f"word{i}" for i in range(8))]
PAIRS = [("tags", "city"), ("title", "x"), ("tags", "vec"), ("city", "x")]
TASKS = {"binary": {}, "multiclass": {}, "quantile": {"quantiles": [0.1, 0.5, 0.9]}}


def table(rows, task="binary", seed=0):
    random = np.random.default_rng(seed)
    tags, words = (random.random((rows, len(each))) < 0.2 for each in (TAGS, WORDS))
    vec, x, city = random.normal(size=(rows, 3)), random.normal(size=rows), random.choice(list("abcd"), rows)
    score = tags[:, :6] @ np.linspace(-2, 2, 6) + words[:, :8] @ np.linspace(2, -2, 8) + vec[:, 0] + x + (city == "a")
    score += 0.3 * random.logistic(size=rows)
    labels = {"binary": score > 0, "multiclass": np.array(list("uvw"))[np.digitize(score, [-1, 1])], "quantile": score}
    columns = {
        "tags": [np.array(TAGS)[each].tolist() for each in tags],
        "title": [" ".join(np.array(WORDS)[each]) for each in words],
        "vec": vec.tolist(),
    }
    return pd.DataFrame(columns | {"city": city, "x": x, "y": labels[task]})


def awkward_rows():
    frame = table(60, seed=1).drop(columns="y").to_dict("records")
    changes = [
        {"tags": None, "title": None, "vec": None, "city": None, "x": None},
        {"tags": [], "title": " ", "vec": []},
        {"tags": ["red", " red ", None, "", "new", "new ", "7.0", "Zu\u0308rich"], "city": "new"},
        {
            "title": "FREE free, STRASSE\u00a0\uff37ord1 ½ … привет iphone手机壳 机 never-seen",
            "vec": [None, 1e-50, 1e40],
        },
        {"title": "\ufb01x_1\tCAFÉ 🙂🙂 \\ ${x} 'a' İ"},
    ]
    rows = [row | change for row, change in itertools.zip_longest(frame, changes, fillvalue={})]
    return pd.DataFrame(rows).assign(row=range(60))


def random_pair(parts, rows, names, random):
    encoder, edges = parts.encoder, np.full((2, EDGES), np.inf)
    columns = tuple(map(encoder.names.index, names))
    for side, column in enumerate(columns):
        if column not in encoder.categories:
            edges[side, :3] = np.quantile(rows.numbers[number_row(encoder, column)], [0.2, 0.5, 0.8]) + 1e-4
    keys = np.unique(cell_keys([column_codes(encoder, rows, *each) for each in zip(columns, edges, strict=True)]))[1:]
    vectors = tuple(random.normal(0, 0.2, (4 * ("city" in names), RANK)).astype(np.float32) for _ in range(2))
    return PairTerm(columns, edges, keys, random.normal(size=(len(keys), parts.target.outputs)), vectors)


@pytest.fixture(scope="module")
def paired(tmp_path_factory):
    """`paired(task)` is the folder of a glass box with pair terms of random amounts, by which quantiles cross."""
    folders = {}

    def run(task):
        if task not in folders:
            given = (
                QUICK | TASKS[task] | {"task": task, "pipeline": "dgbdt", "columns.text": ["title"], "report": False}
            )
            given |= {"student.pairs": 2, "student.pair_terms": 0, "student.trees": 30, "reasons.format": "columns"}
            folders[task], frame = tmp_path_factory.mktemp(task), table(1000, task)
            model = tnt.train(frame, "y", folders[task], settings=given, quiet=True)
            rows, random = model.parts.preprocessor.rows(frame), np.random.default_rng(0)
            pairs = PairTerms.joined([random_pair(model.parts, rows, names, random) for names in PAIRS])
            model.edit(frame, add=[pairs]).save(folders[task])
        return folders[task]

    return run


@pytest.mark.parametrize("task", TASKS)
def test_shapley_values_are_those_of_the_definition(paired, task):
    model, background = tnt.load(paired(task)), awkward_rows().drop(columns="row")
    row = background.iloc[30]

    def worth(known):
        return model.parts.frame_scores(background.assign(**{name: [row[name]] * 60 for name in known})).mean(axis=0)

    # No term has more than two columns, so a column's value is the mean of its gains when it comes first and last.
    found = model.explain(background[30:31], background=background).contributions.to_numpy().reshape(-1, 5)
    for i, name in enumerate(model.columns):
        gains = worth([name]) - worth([]) + worth(model.columns) - worth(set(model.columns) - {name})
        np.testing.assert_allclose(found[:, i], gains / 2, atol=1e-9)
    description = json.loads((paired(task) / "model" / model.origin[1] / "model.json").read_text())
    assert {"pairs", "bag-pairs"} <= set(description["requires"])


def test_dropping_a_pair_of_bags_takes_away_just_its_map(paired):
    model, frame, rows = tnt.load(paired("multiclass")), table(1000, "multiclass"), awkward_rows()
    term = next(term for term in model.terms() if term.columns == ("tags", "vec"))
    expected = model.parts.frame_scores(rows) - term(rows) + term(frame).mean(axis=0)
    np.testing.assert_allclose(model.edit(frame, drop=[term.columns]).parts.frame_scores(rows), expected, atol=1e-9)


@pytest.mark.parametrize("task", TASKS)
def test_onnx_takes_items_words_and_entries(paired, task):
    def padded(cells):
        return pd.DataFrame([each or [] for each in cells]).fillna("").to_numpy(object)

    model, frame = tnt.load(paired(task)), awkward_rows()
    onnx.checker.check_model(graph := to_onnx(model), full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    for rows in (frame, frame[:2], frame[9:10]):
        inputs = {
            "tags": padded(rows["tags"]),
            "title": padded(map(items.words, rows["title"].fillna(""))),
            "vec": np.array([each or [None] * 3 for each in rows["vec"]], float),
            "city": rows["city"].fillna("").to_numpy(),
            "x": rows["x"].to_numpy(),
        }
        assert_agrees(session.run(None, inputs)[0], model.predict(rows))
    assert task != "quantile" or np.diff(model.parts.frame_scores(frame)).min() < 0


@pytest.mark.parametrize("task", ["multiclass", "quantile"])
def test_sql_gives_the_scores_and_reasons(paired, database, task):
    (dialect, run), model, frame = database, tnt.load(paired(task)), awkward_rows()
    found, expected = run(to_sql(model, dialect, "input", 2)[0], frame), model.score(frame, reasons=2)
    assert list(found) == [*frame, *expected]
    assert_same_reasons(found, expected)
    # The five words of one run always come together, so their amounts tie, and SQL puts ties in another order.
    of_items = expected["reason_1_column"].isin(["tags", "title"]) & ~frame["title"].str.contains("手", na=True)
    of_items &= frame["row"] > 4
    assert expected["reason_1_value"][of_items].str.contains(", ").any()
    assert found["reason_1_value"][of_items].tolist() == expected["reason_1_value"][of_items].tolist()


def test_points_have_bands_for_a_bags_sum(cli, paired, database, tmp_path):
    (dialect, run), model, frame = database, tnt.load(paired("binary")), awkward_rows()
    assert cli("points", paired("binary"), "--dialect", dialect, "--out", tmp_path / "q.sql")[0] == 0
    query = (tmp_path / "q.sql").read_text()
    assert list(run(query, frame)["points"]) == list(model.points().score(frame))
    assert np.corrcoef(model.points().score(frame[5:]), model.parts.frame_scores(frame[5:])[:, 0])[0, 1] < -0.9
    with pytest.raises(Exception, match="Column vec must hold vectors of 3 numbers"):
        run(query, frame.assign(vec=[[1.0, 2.0]] * 60))
