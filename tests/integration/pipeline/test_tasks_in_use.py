"""Counts, amounts, quantiles, ranking and offsets, from a table to scores."""

import dataclasses
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, QUICK_FLAGS, metrics_of, prepared
from sklearn import metrics
from task_tables import SETTINGS, task_table

import tnt
from tnt.runtime import shards
from tnt.sklearn import TNTRegressor
from tnt.training.queries import QueryRows

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["poisson", "gamma", "tweedie", "offset"])
def test_known_rates_are_recovered(task_runs, name):
    model, (frame, truth) = tnt.load(task_runs(name)), task_table(name, seed=1)
    predicted = model.predict(frame)
    assert np.abs(np.log(predicted[truth > 0] / truth[truth > 0])).mean() < 0.1
    assert predicted.mean() == pytest.approx(truth.mean(), rel=0.04) and not predicted[truth == 0].any()


def test_known_quantiles_are_recovered_and_never_cross(task_runs):
    model, (frame, truth) = tnt.load(task_runs("quantile")), task_table("quantile", 20_000, seed=1)
    scored = model.score(frame)
    assert list(scored) == ["quantile_0.1", "quantile_0.5", "quantile_0.9"]
    assert np.abs(scored - truth).mean().max() < 1.6
    np.testing.assert_allclose(scored.ge(frame["y"], axis=0).mean(), [0.1, 0.5, 0.9], atol=0.02)
    additive = model.parts.predictor
    crossing = tnt.Model(
        dataclasses.replace(model.parts, predictor=dataclasses.replace(additive, bias=additive.bias[::-1]))
    )
    assert np.diff(crossing.predict(frame)).min() >= 0 and np.diff(crossing.score(frame)).min() >= 0


def test_ranking_finds_the_order_within_queries(task_runs):
    model, (frame, truth) = tnt.load(task_runs("ranking")), task_table("ranking", seed=1)
    predicted = model.score(frame.drop(columns="search"))["prediction"]
    assert np.corrcoef(predicted, truth)[0, 1] > 0.97
    queries = [rows for _, rows in frame.assign(p=predicted).groupby("search") if rows["y"].any()]
    expected = np.mean([metrics.ndcg_score([2 ** rows["y"] - 1], [rows["p"]], k=10) for rows in queries])
    assert model.evaluate(frame)["ndcg"] == pytest.approx(expected)


@pytest.mark.parametrize("name", SETTINGS)
def test_explanations_add_up_on_the_links_scale_and_monotone_columns_hold(task_runs, name):
    model, frame = tnt.load(task_runs(name)), task_table(name, 300, seed=2)[0]
    found, scores = model.explain(frame), model.parts.frame_scores(frame)
    for k, level in enumerate(model.parts.target.output_names or [None]):
        base, parts = (found.base[level], found.contributions[level]) if level else (found.base, found.contributions)
        np.testing.assert_allclose(base + parts.sum(axis=1), scores[:, k], atol=1e-9)
    if model.parts.task.link == "log":
        np.testing.assert_allclose(np.exp(scores[:, 0]), model.predict(frame))
    row = frame.to_dict("records")[3]
    pd.testing.assert_frame_equal(
        model.score(row, reasons=2), model.score(frame[3:4], reasons=2).reset_index(drop=True)
    )
    assert np.diff(model.predict([row | {"x": x} for x in np.linspace(-1.2, 1.2, 200)]), axis=0).min() > -1e-9


@pytest.mark.parametrize("name", SETTINGS)
def test_the_commands_take_every_task(cli, task_runs, name, tmp_path):
    task_table(name, 500, seed=3)[0].to_csv(tmp_path / "rows.csv", index=False)
    run = shutil.copytree(task_runs(name), tmp_path / "run", ignore=shutil.ignore_patterns("work"))
    for _ in range(2):  # The second time, it replaces its own output.
        assert cli("score", run, tmp_path / "rows.csv", "--out", tmp_path / "out.csv", "--reasons", 1)[0] == 0
    assert cli("explain", run, tmp_path / "rows.csv", "--row", 0)[0] == 0
    assert cli("drift", run, tmp_path / "rows.csv", "--threshold", 0.25)[0] == 0
    assert cli("report", run, "--data", tmp_path / "rows.csv", "--segment", "zone")[0] == 0


def test_metrics_are_of_the_labels_as_given_with_weights_and_exposure(cli, tmp_path):
    train, test = (
        task_table("poisson", 1200, seed)[0].query("years > 0").assign(w=lambda f: 1 + f.index % 3) for seed in (0, 1)
    )
    given = QUICK | SETTINGS["poisson"] | {"columns.weight": "w", "report": False}
    model = tnt.train(train, "y", tmp_path, test, given, quiet=True)
    expected = metrics.mean_poisson_deviance(test["y"], model.predict(test), sample_weight=test["w"])
    assert metrics_of(tmp_path)["test"]["student"]["deviance"] == pytest.approx(expected)
    assert model.evaluate(test)["deviance"] == pytest.approx(expected)
    np.testing.assert_allclose(model.predict(test.assign(years=test["years"] * 3)), 3 * model.predict(test))
    tnt.train(train, "y", tmp_path, test, given | {"gate.no_worse_than": str(tmp_path)}, quiet=True)
    assert metrics_of(tmp_path)["test"]["incumbent"]["deviance"] == pytest.approx(expected)
    with pytest.raises(tnt.GateError, match="deviance"):
        tnt.train(train, "y", tmp_path, test, given | {"gate.max_deviance": 0.1}, quiet=True)
    with pytest.raises(tnt.InputError, match=r"years.*missing"):
        model.predict(test.assign(years=np.nan))


def test_a_querys_rows_stay_together_in_splits_blocks_shards_and_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("tnt.pipeline.preparation.split._SHARD_CELLS", 2000)
    frame = task_table("ranking", 3000)[0].assign(day=lambda f: f["search"] + f.index % 40)
    for number, extra in enumerate([{}, {"columns.time": "day"}]):
        run, encoded = prepared(frame, tmp_path / str(number), SETTINGS["ranking"] | extra)
        rows = [
            pd.DataFrame(shards.read(run.work, shard, ["query", "block"])).assign(shard=str(shard))
            for shard in encoded.shards
        ]
        by_query = pd.concat(rows).groupby("query")
        assert len(encoded.split("train")) > 3 and by_query.ngroups == frame["search"].nunique()
        assert by_query[["block", "shard"]].nunique().max().max() == 1
    seen, counts = [], set()
    for rank in range(3):
        part = QueryRows(run.work, encoded.split("train"), ["query", "weight"], rank, 3)
        batches = list(part.epoch(16, (0,)))
        counts |= {len(batches), part.steps(16)}
        for batch in (each for each in batches if len(each["weight"]) > 1):
            queries, sizes = batch["query"].unique_consecutive(return_counts=True)
            assert list(by_query.size()[queries.numpy()]) == sizes.tolist()
            seen += queries.tolist()
    assert len(counts) == 1 and len(seen) == len(set(seen)) and by_query.size()[seen].sum() == encoded.rows("train")


@pytest.mark.parametrize(
    ("name", "change", "settings", "words"),
    [
        ("poisson", {"y": -1}, {}, "'y' has the negative value -1"),
        ("poisson", {"years": 0, "y": 2}, {}, "'years'.* is zero in a row whose label is above zero"),
        ("poisson", {"years": -1}, {}, "'years'.* negative"),
        ("poisson", {"years": None}, {}, "'years'.* missing"),
        ("poisson", {}, {"task": "regression"}, "columns.exposure needs task=poisson"),
        ("poisson", {}, {"columns.exposure": "zone"}, "columns.exposure needs numbers"),
        ("poisson", {}, {"pipeline": "gbdt"}, "gbdt cannot take task=poisson"),
        ("poisson", {}, {"tweedie_power": 1.2}, "tweedie_power is for task=tweedie"),
        ("gamma", {"y": 0}, {}, "'y' has zeros"),
        ("tweedie", {}, {"tweedie_power": 2}, "tweedie_power cannot be 2"),
        ("quantile", {}, {"quantiles": [0.5, 1]}, "quantiles cannot be 1"),
        ("quantile", {}, {"columns.offset": "noise"}, "columns.offset needs a task with one output"),
        ("quantile", {}, {"student.gates": "oblique"}, "cannot take task=quantile"),
        ("ranking", {"search": None}, {}, "'search'.* missing"),
        ("ranking", {"y": -1}, {}, "relevance from 0 to 31"),
        ("ranking", {}, {"columns.query": None}, "task=ranking and columns.query"),
        ("ranking", {}, {"columns.query": "x"}, "No query of 'x' has rows that differ"),
        ("offset", {"old": 900}, {}, "'old'.* too large for the log-odds"),
        ("offset", {}, {"pipeline": "rf"}, "rf cannot take columns.offset"),
    ],
)
def test_bad_input_is_refused_by_name_before_training(tmp_path, name, change, settings, words):
    frame = task_table(name, 300)[0]
    for column, value in change.items():
        frame.loc[17, column] = value
    with pytest.raises(tnt.InputError, match=words):
        tnt.train(frame, "y", tmp_path, settings=SETTINGS[name] | settings, quiet=True)
    assert not (tmp_path / "work/forest").exists()


def test_a_query_past_the_limit_is_refused(tmp_path):
    with pytest.raises(tnt.InputError, match=r"'search'.* over 10,000 rows"):
        tnt.train(task_table("ranking", 10_001)[0].assign(search=1), "y", tmp_path, settings=SETTINGS["ranking"])


@pytest.mark.parametrize(
    ("labels", "is_count"),
    [
        (lambda random: random.poisson(0.7, 900), True),
        (lambda random: random.poisson(40, 900), True),
        (lambda random: random.negative_binomial(1, 0.1, 900), True),
        (lambda random: random.integers(0, 10, 900), False),
        (lambda random: random.choice(5, 900, p=[0.05, 0.1, 0.2, 0.3, 0.35]) + 1, False),
        (lambda random: random.normal(500, 90, 900).round(), False),
    ],
)
def test_a_label_of_counts_gets_a_warning_unless_the_task_is_set(cli, tmp_path, labels, is_count):
    task_table("gamma", 900)[0].assign(y=labels(np.random.default_rng(0))).to_csv(tmp_path / "rows.csv", index=False)
    assert ("task=poisson" in cli("check", tmp_path / "rows.csv", "--label", "y")[1]) == is_count
    assert "task=poisson" not in cli("check", tmp_path / "rows.csv", "--label", "y", "--set", "task=regression")[1]


def test_negative_predictions_of_an_amount_get_a_warning(cli, tmp_path):
    frame = task_table("gamma", 1000)[0]
    frame.assign(y=500.5 * (frame["x"] > 0) * (frame["zone"] == "d") * frame["x"]).to_csv(
        tmp_path / "rows.csv", index=False
    )
    flags = "--engine", "local", "--set", "student.max_features_per_tree=1", "--set", "report=false", *QUICK_FLAGS
    errors = cli("train", tmp_path / "rows.csv", "--label", "y", "--out", tmp_path / "run", *flags)[2]
    assert "never negative" in errors and "task=tweedie" in errors
    assert "never negative" in str(json.loads((tmp_path / "run/run.json").read_text())["warnings"])


def test_a_small_table_of_quantiles_is_refitted_by_the_estimator():
    settings, covered = QUICK | {"task": "quantile", "quantiles": 0.9, "student.refit": True, "report": False}, []
    for seed in range(3):  # One table's 40 validation rows settle its level only to within about 0.05.
        frame = task_table("quantile", 400, seed=seed)[0]
        predicted = TNTRegressor(settings).fit(frame.drop(columns="y"), frame["y"]).predict(frame.drop(columns="y"))
        covered.append(frame["y"].to_numpy() <= predicted)
    assert predicted.shape == (400,) and np.mean(covered) == pytest.approx(0.9, abs=0.06)
