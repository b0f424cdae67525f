"""Explaining, watching and recommending on Spark give what they give in memory."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import ODD, QUICK, ROOT, mixed_table, shared
from task_tables import task_table

import tnt
import tnt.spark

pytestmark = pytest.mark.slow


@pytest.fixture
def on_spark(spark, tmp_path):
    def frame(table, name="table"):
        table.to_parquet(tmp_path / name, coerce_timestamps="us", index=False)
        return spark.read.parquet(str(tmp_path / name)).repartition(3)

    return frame


def test_explain_evaluate_and_drift(on_spark, runs, task_runs, cli):
    model, frame = tnt.load(runs("binary")), mixed_table(900, seed=2).assign(row=range(900))
    frame = frame.assign(day=frame["when"].dt.quarter.mask(frame.index < 3), y=frame["y"].mask(frame.index % 50 == 0))
    table = on_spark(frame)
    pd.testing.assert_frame_equal(tnt.spark.evaluate(model, table, by="day").toPandas(), model.evaluate(frame, "day"))
    pd.testing.assert_frame_equal(tnt.spark.drift(model, table).toPandas(), model.drift(frame), check_dtype=False)
    both = tnt.spark.score(model, tnt.spark.explain(model, table), prefix="new_").toPandas().sort_values("row")
    np.testing.assert_allclose(
        both[[f"contribution_{name}" for name in model.columns]], model.explain(frame).contributions
    )
    np.testing.assert_allclose(both["new_probability"], model.predict(frame))

    ranker, results = tnt.load(task_runs("ranking")), task_table("ranking", 900, 1)[0]
    on_spark(results, "results").createOrReplaceTempView("results")
    found = json.loads(cli("evaluate", task_runs("ranking"), "results", "--format", "table", "--json")[1])
    assert found["ndcg"] == pytest.approx(ranker.evaluate(results)["ndcg"])


def test_recommend(on_spark, glass_run):
    model, frame = tnt.load(glass_run), mixed_table(60, seed=2)
    rows = frame[["age", "city", "when", "member"]].assign(user=range(60))
    candidates = frame[["income", "late", "shop", ODD, "noise"]].assign(item=range(60))
    exclude = model.recommend(rows, candidates, 2)[["user", "item"]].astype({"user": float})
    found = tnt.spark.recommend(model, on_spark(rows, "a"), on_spark(candidates, "b"), 3, on_spark(exclude, "c"), 1)
    plan = found._jdf.queryExecution().executedPlan().toString()
    assert "Join" not in plan and "Cartesian" not in plan
    found, expected = found.toPandas().sort_values(["user", "rank"]), model.recommend(rows, candidates, 3, exclude, 1)
    assert list(found) == list(expected) and found["rank"].tolist() == expected["rank"].tolist()
    np.testing.assert_allclose(found["probability"], expected["probability"])
    assert found.merge(exclude.astype(int)).empty


def test_an_ml_vector_is_one_input(spark, tmp_path):
    from pyspark.ml.linalg import Vectors

    values = np.random.default_rng(0).normal(size=(400, 5)) * (np.arange(400)[:, None] % 5 != np.arange(5))
    frame = pd.DataFrame({"v": list(values), "y": values.sum(axis=1)})
    vectors = [
        Vectors.sparse(5, {j: x for j, x in enumerate(v) if x}) if i % 2 else Vectors.dense(v)
        for i, v in enumerate(values)
    ]
    table = spark.createDataFrame(
        [*zip(range(400), vectors, frame["y"].tolist(), strict=True), (400, None, 0.0)], ["i", "v", "y"]
    )
    table.write.parquet(str(tmp_path / "table"))
    settings = QUICK | {"pipeline": "dgbdt", "columns.use": "v", "report": False}
    model = tnt.train(tmp_path / "table", "y", tmp_path / "run", settings=settings, engine="local", quiet=True)
    assert model.columns == ["v"] and model.metrics["r2"] > 0.5
    found = tnt.spark.explain(model, table).orderBy("i").collect()[:400]
    assert [row["v"] for row in found] == vectors
    np.testing.assert_allclose([row["base"] + row["contribution_v"] for row in found], model.predict(frame))


@pytest.mark.platform
def test_the_estimators_take_mllibs_parameters(on_spark):
    from pyspark.ml.feature import VectorAssembler

    from tnt.spark import TNTClassifier

    frame = mixed_table(500)[["noise", "age", "late"]].assign(held=np.arange(500) < 120)
    frame["label"] = (frame["age"] + 3 * frame["noise"] > 50).astype(float)
    rows = VectorAssembler(inputCols=["noise", "age"], outputCol="x").transform(on_spark(frame))
    settings = QUICK | {"pipeline": "dgbdt", "report": False}
    stage = TNTClassifier(featuresCol="x", validationIndicatorCol="held", settings=settings)
    fitted = stage.setPredictionCol("guess").setRawPredictionCol("").fit(rows)
    assert fitted.model.columns == ["x[0]", "x[1]"] and fitted.model.metrics["rows"] == 120
    assert fitted.featureImportances[1] > 0.7 and sum(fitted.featureImportances) == pytest.approx(1)
    assert fitted.setProbabilityCol("chance").transform(rows).columns == [*rows.columns, "guess", "chance"]


@pytest.mark.platform
def test_the_commands_read_tables(on_spark, spark, runs, cli, tmp_path):
    model, run, frame = tnt.load(runs("binary")), tmp_path / "run", mixed_table(600, seed=2)
    frame = frame.assign(day=frame["when"].dt.to_period("Q").dt.start_time, old=frame["age"] * 9.0)
    model.save(run)
    tables = {
        "new": frame,
        "users": frame[["age", "city", "when"]][:5],
        "items": frame[model.columns].drop(columns=["age", "city", "when"]),
    }
    for name, table in tables.items():
        on_spark(table, name).createOrReplaceTempView(name)

    def on_table(*arguments):
        code, printed, errors = cli(*arguments, "--format", "table")
        assert code == 0, errors
        return printed

    found = json.loads(on_table("drift", run, "new", "--by", "day", "--json"))
    assert [each["rows"] for each in found] == frame.groupby("day").size().tolist()
    assert "average row" in on_table("explain", run, "new", "--row", 3)
    on_table("report", run, "--data", "new", "--by", "day", "--segment", "member", "--compare", "old")
    assert f"{model.evaluate(frame)['auc']:.4f}" in next(run.glob("report-*.html")).read_text()
    on_table("recommend", run, "users", "items", "--k", 2, "--out", tmp_path / "best")
    expected = model.recommend(tables["users"], tables["items"], 2)["probability"]
    np.testing.assert_allclose(np.sort(pd.read_parquet(tmp_path / "best")["probability"]), np.sort(expected))
    on_table("explain", run, "new", "--out", "why", "--to-table")
    assert spark.table("why").columns[:2] == ["base", "contribution_age"]
    on_table("calibrate", run, "new")
    np.testing.assert_allclose(tnt.load(run).predict(frame), model.calibrate(frame).predict(frame), rtol=1e-5)
    flags = "--set", "columns.time=day", "--set", "pipeline=dgbdt", "--set", "student.trees=5"
    on_table("backtest", "new", "--label", "y", "--periods", 3, "--out", tmp_path / "test", *flags)
    assert pd.read_csv(tmp_path / "test/backtest.csv")["rows"].tolist() == [each["rows"] for each in found[-3:]]


@pytest.mark.platform
def test_the_notebook_runs_on_a_sample(chromium, tmp_path, monkeypatch):
    import nbclient
    import nbformat
    from playwright.sync_api import sync_playwright

    pd.read_parquet(shared("large/videos.parquet")).query("user_id % 16 == 0").to_parquet(tmp_path / "videos.parquet")
    monkeypatch.setenv("TNT_VIDEOS", str(tmp_path / "videos.parquet"))
    book = nbclient.execute(nbformat.read(ROOT / "notebooks/daily-work.ipynb", 4), cwd=tmp_path)
    nbformat.write(book, tmp_path / "executed.ipynb")
    assert len(pd.read_csv(tmp_path / "backtest/backtest.csv")) == 3 and tnt.load(tmp_path / "run").calibrations
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto((tmp_path / "by-day.html").as_uri())
        assert page.evaluate("[...document.querySelectorAll('#over-time img')].filter(i => i.naturalWidth).length") == 5
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
