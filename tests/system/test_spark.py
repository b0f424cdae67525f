"""The whole job on real Spark."""

import dataclasses
import gzip
import itertools
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ODD, QUICK, QUICK_FLAGS, RELEASE, hard_rows, metrics_of, mixed_table, prepared, shared, stored
from pyspark.sql import functions
from services import flags
from task_tables import SETTINGS, tagged_table, task_table

import tnt
from tnt import settings, tracking
from tnt.data import csv_blocks
from tnt.data.files import Files
from tnt.model.scorer import ForTasks
from tnt.pipeline.boosting import Booster, Constraints
from tnt.pipeline.preparation import split
from tnt.plan import BoostedRows, BoostingParams
from tnt.spark import shipping
from tnt.spark.engine import SparkEngine

pytestmark = pytest.mark.slow


def on_spark(spark, frame, path):
    frame.to_parquet(path, coerce_timestamps="us")
    return spark.read.parquet(str(path))


def test_spark_trains_the_model_that_the_local_engine_does(spark, tmp_path):
    frame, before = mixed_table(1500).astype({"shop": int}), spark.conf.getAll
    given = QUICK | {"columns.categorical": "shop", "forest.depth": 2}
    local = tnt.train(frame, "y", tmp_path / "local", settings=given, quiet=True)
    rows = on_spark(spark, frame, tmp_path / "rows").repartition(5)
    np.testing.assert_array_equal(
        tnt.train(rows, "y", tmp_path / "spark", settings=given).predict(frame), local.predict(frame)
    )
    assert spark.conf.getAll == before and spark.read.parquet(str(tmp_path / "spark/work/embed/train")).count() == 1200


def test_two_workers_repeat_themselves_on_40_rows_in_50_partitions(spark, tmp_path):
    frame = mixed_table(40)[["age", "city", "y"]]
    rows, given = spark.createDataFrame(frame).repartition(50), QUICK | {"training.workers": 2, "forest.depth": 1}
    first, second = (tnt.train(rows, "y", tmp_path / name, settings=given, quiet=True).predict(frame) for name in "ab")
    np.testing.assert_array_equal(first, second)
    assert sum(metrics_of(tmp_path / "a")[part]["student"]["rows"] for part in ("validation", "test")) == 8


def test_boosting_on_two_workers_gives_the_trees_of_one_task(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(split, "_SHARD_CELLS", 3000)
    frame, given = mixed_table(1500).drop(columns="shop"), {"pipeline": "gbdt", "forest.trees": 5, "report": False}
    local = tnt.train(frame, "y", tmp_path / "local", settings=given, quiet=True)
    rows = on_spark(spark, frame, tmp_path / "rows")
    spread = tnt.train(rows, "y", tmp_path / "spark", settings=given | {"forest.rows_mb": 0}, quiet=True)
    assert (tmp_path / "spark/work/forest/_device-1.json").exists()
    np.testing.assert_array_equal(spread.predict(frame), local.predict(frame))


@pytest.mark.parametrize("backend", ["ddp", "horovod"])
def test_the_workers_grow_the_students_start_on_more_rows_than_the_driver_holds(
    spark, horovod, backend, tmp_path, monkeypatch
):
    monkeypatch.setattr(split, "_SHARD_CELLS", 3000)
    run, encoded = prepared(mixed_table(1500), tmp_path, {"training.workers": 2, "training.backend": backend})
    rows, shapes = BoostedRows(1500, 1500, False, False), (BoostingParams(4, 0.1, 30, 0.4, 3, 3),)
    booster = Booster(run.work, encoded, 0, rows, Constraints.none(encoded))
    (whole,), held = booster.grow(run, shapes), stored(run, encoded, "test", "bins")["bins"]
    run.engine = SparkEngine(spark)
    (spread,) = dataclasses.replace(booster, rows=dataclasses.replace(rows, are_on_workers=True)).grow(run, shapes)
    assert not np.array_equal(spread.leaves, whole.leaves)  # Each worker draws its own rows for a tree.
    assert np.corrcoef(spread.scores(held)[:, 0], whole.scores(held)[:, 0])[0, 1] > 0.9


def test_horovod_listens_on_loopback_alone(spark, horovod, tmp_path):
    def listening(process_group):
        import psutil

        process_group.sum_arrays(np.ones(1))
        processes = [psutil.Process(driver), *psutil.Process(driver).children(recursive=True)]
        own = [each for each in processes if each.is_running() and "java" not in each.name()]
        return [each.laddr.ip for process in own for each in process.net_connections() if each.status == "LISTEN"]

    driver, training = os.getpid(), settings.Training(workers=2, backend="horovod")
    found = SparkEngine(spark, str(tmp_path)).run_workers(listening, training, str(tmp_path))[0]
    assert len(found) >= 5 and set(found) == {"127.0.0.1"}


def test_a_stream_is_read_as_spark_reads_it(spark, tmp_path):
    spark.range(12).write.parquet(str(tmp_path / "source"))
    stream = spark.readStream.schema("id long").parquet(str(tmp_path / "source")).writeStream.trigger(availableNow=True)
    stream.start(str(tmp_path / "sink"), checkpointLocation=str(tmp_path / "checkpoint")).awaitTermination()
    for path in list((tmp_path / "sink").glob("*.parquet")):  # As a task that failed would leave them.
        shutil.copy(path, path.with_name(f"part-9{path.name}"))
    assert Files.find(str(tmp_path / "sink"), None, settings.Input()).row_count() == 12
    assert spark.read.parquet(str(tmp_path / "sink")).count() == 12


def test_a_table_that_only_looks_like_scores_is_not_replaced(cli, spark):
    spark.createDataFrame(pd.read_parquet(RELEASE / "table.parquet").astype({"opened": str})).createTempView(
        "applicants"
    )
    spark.range(3).selectExpr("id AS patient", "1 AS prediction").write.saveAsTable("decided")
    command = (
        "score",
        RELEASE / "models/default-binary",
        "applicants",
        "--format",
        "table",
        "--to-table",
        "--out",
        "decided",
    )
    assert "--overwrite" in cli(*command)[2] and spark.table("decided").count() == 3
    assert cli(*command, "--overwrite")[0] == cli(*command)[0] == 0 and spark.table("decided").count() == 12


def test_an_mlflow_udf_of_doubles_gives_the_probability(spark, tmp_path, monkeypatch):
    import mlflow

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    frame = mixed_table(300).assign(y=lambda rows: (rows["y"] == "yes").astype(int))[["age", "noise", "y"]]
    frame.loc[::10, "noise"] = None
    given = QUICK | {"pipeline": "dgbdt", "report": False, "mlflow.experiment": "udf", "mlflow.register": "risk"}
    first = tnt.train(frame, "y", "run", settings=given, quiet=True)
    model = tnt.train(frame.assign(noise=-frame["noise"]), "y", "run", settings={"warm_start": "run"}, quiet=True)
    logged = sorted(tmp_path.rglob("MLmodel"), key=os.path.getmtime)
    assert len(logged) == 2  # The update was logged as its run was.
    scorer = mlflow.pyfunc.spark_udf(spark, str(logged[-1].parent), result_type="double")
    found = spark.createDataFrame(frame).coalesce(1).select(scorer("age", "noise")).toPandas().iloc[:, 0]
    np.testing.assert_allclose(found, model.predict(frame))

    served = mlflow.pyfunc.load_model("models:/risk/1")
    np.testing.assert_allclose(served.predict({"age": 40})["probability"], first.predict({"age": 40, "noise": None}))
    with pytest.raises(mlflow.MlflowException, match="missing inputs"):
        served.predict({"agee": 40, "noise": 1.0})
    registered = tracking.load_registered("models:/risk/2")
    assert registered.metrics == model.metrics and (registered.predict(frame) == model.predict(frame)).all()
    with pytest.raises(tnt.InputError, match="models:/risk/3"):
        tracking.load_registered("models:/risk/3")


def test_a_scored_stream_keeps_its_watermark(spark, runs, tmp_path):
    import tnt.spark

    model, frame = tnt.load(runs("binary")), mixed_table(200).astype({"shop": int})
    frame["seen"] = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(np.arange(200), "min")
    (tmp_path / "rows").mkdir()
    schema = on_spark(spark, frame, tmp_path / "rows/0.parquet").schema
    rows = spark.readStream.schema(schema).parquet(str(tmp_path / "rows")).withWatermark("seen", "10 minutes")
    scored = tnt.spark.score(model, rows)
    hours = scored.groupBy(functions.window("seen", "1 hour")).agg(functions.avg("probability").alias("mean"))
    sink = hours.writeStream.format("memory").queryName("hours").option("checkpointLocation", str(tmp_path / "kept"))
    sink.outputMode("append").trigger(availableNow=True).start().awaitTermination()
    # The fourth hour is still open.
    found = [row["mean"] for row in spark.table("hours").orderBy("window").collect()]
    np.testing.assert_allclose(found, model.predict(frame)[:180].reshape(3, 60).mean(axis=1))


def test_bad_input_in_a_task_arrives_as_one_message(spark, tmp_path):
    rows = spark.range(100).selectExpr("id", "id % 2 AS y", "50 - id AS w", "array(array(id / 2)) AS list")
    for given, cause in (
        ({}, "'list' has type array<array<double>>"),
        ({"columns.ignore": "list", "columns.weight": "w"}, "'w' has a negative weight"),
        ({"training.workers": 3}, "only 2 task"),
    ):
        with pytest.raises(tnt.InputError, match=cause):
            tnt.train(rows, "y", tmp_path, settings=given, quiet=True)


def test_a_frame_that_changes_with_each_reading_is_read_once(spark, tmp_path):
    read = spark.sparkContext.accumulator(0)

    def fresh(batches):
        for batch in batches:
            read.add(len(batch))
            yield batch.assign(x=np.random.default_rng().random(len(batch)))

    rows = spark.range(200).selectExpr("id % 2 AS y").mapInPandas(fresh, "y long, x double")
    _, encoded = prepared(rows, tmp_path, engine=SparkEngine(spark))
    assert read.value == sum(shard.rows for shard in encoded.shards) == 200


def test_scores_and_reasons_on_spark_equal_local_ones(cli, spark, runs, task, tmp_path):
    from tnt.spark import score

    model, frame = tnt.load(runs(task)), hard_rows().assign(row=range(120), extra=[[1, 2]] * 120)
    rows, expected = on_spark(spark, frame, tmp_path / "rows.parquet").repartition(3), model.score(frame, reasons=2)
    scored = score(model, rows, reasons=2)
    found = pd.DataFrame(map(tuple, scored.collect()), columns=scored.columns).sort_values("row", ignore_index=True)
    assert list(found) == [*frame, *expected]
    pd.testing.assert_frame_equal(found[list(expected)], expected, check_exact=True)
    rows.write.mode("overwrite").saveAsTable("rows")
    for source in (["rows", "--format", "table"], [tmp_path / "rows.parquet", "--engine", "spark"]):
        for out in ("out", "out.parquet"):
            assert cli("score", runs(task), *source, "--out", tmp_path / out, "--reasons", 2, "--keep", "row")[0] == 0
            found = pd.read_parquet(tmp_path / out).sort_values("row", ignore_index=True)
            pd.testing.assert_frame_equal(found[list(expected)], expected, check_exact=True)


def test_tasks_map_a_models_large_arrays_from_files(spark, runs, monkeypatch):
    monkeypatch.setattr(shipping, "LEAST_BYTES", 256)
    model, frame = tnt.load(runs("binary")), mixed_table(200)
    sent = ForTasks(model)

    def in_task(_):
        encoder = sent.model.parts.encoder
        arrays = encoder.vocabulary.index[0], encoder.encodings, sent.model.parts.trees.leaves
        return sent.model.predict(frame), [isinstance(each.base, np.memmap) for each in arrays]

    for predicted, are_mapped in SparkEngine(spark).map(in_task, range(2)):
        np.testing.assert_array_equal(predicted, model.predict(frame))
        assert are_mapped == [True] * 3


def test_catalog_tables_and_other_spark_sources(cli, spark, tmp_path):
    rows = spark.createDataFrame(mixed_table(300)[["age", "city", "y"]])
    rows.write.saveAsTable("people")
    rows.write.orc(str(tmp_path / "orc"))
    for source in (
        ["people", "--format", "table"],
        [tmp_path / "orc", "--format", "org.apache.spark.sql.execution.datasources.orc"],
    ):
        code, printed, _ = cli("check", *source, "--label", "y")
        assert code == 0 and "300 rows" in printed
    assert cli("train", "people", "--format", "table", "--label", "y", "--out", tmp_path / "run", *QUICK_FLAGS)[0] == 0
    for format in ("table", "nonesuch"):
        code, _, errors = cli("check", "nowhere", "--format", format, "--label", "y")
        assert code == 2 and "Spark cannot read nowhere" in errors


def test_a_classifier_in_a_pipeline_under_cross_validation(spark, tmp_path):
    from pyspark.ml import Pipeline
    from pyspark.ml.evaluation import BinaryClassificationEvaluator
    from pyspark.ml.feature import StringIndexer, VectorAssembler
    from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

    from tnt.spark import TNTClassifier

    rows = spark.createDataFrame(mixed_table(800)[["age", "late", "city", "y"]])
    classifier, brief = TNTClassifier(inputCols=["numbers", "city"]), QUICK | {"forest.depth": 1}
    stages = [
        StringIndexer(inputCol="y", outputCol="label"),
        VectorAssembler(inputCols=["age", "late"], outputCol="numbers"),
        classifier,
    ]
    grid = ParamGridBuilder().addGrid(classifier.settings, [brief])
    grid = grid.addGrid(classifier.getParam("decision.threshold"), [0.3]).build()
    validator = CrossValidator(
        estimator=Pipeline(stages=stages),
        estimatorParamMaps=grid,
        evaluator=BinaryClassificationEvaluator(),
        numFolds=2,
    )
    fitted = validator.fit(rows)
    assert fitted.avgMetrics[0] > 0.7 and fitted.bestModel.stages[-1].model.columns == [
        "city",
        "numbers[0]",
        "numbers[1]",
    ]
    fitted.save(str(tmp_path / "saved"))
    loaded = CrossValidatorModel.load(str(tmp_path / "saved"))
    found = loaded.transform(rows).collect()
    assert found == fitted.transform(rows).collect()
    assert all(row["prediction"] == (row["probability"][1] > 0.3) for row in found)
    assert (
        all(sum(row["probability"]) == pytest.approx(1) for row in found) and loaded.bestModel.stages[-1].model.metrics
    )


def test_a_regressor_saves_and_loads(spark, tmp_path):
    from tnt.spark import TNTModel, TNTRegressor

    frame = mixed_table(400, "regression")[["age", ODD, "y"]].assign(w=1.0)
    rows = on_spark(spark, frame, tmp_path / "rows")
    TNTRegressor(labelCol="y", weightCol="w", predictionCol="guess", settings=QUICK | {"forest.depth": 1}).save(
        str(tmp_path / "unfitted")
    )
    TNTRegressor.load(str(tmp_path / "unfitted")).fit(rows).save(str(tmp_path / "fitted"))
    stage = TNTModel.load(str(tmp_path / "fitted"))
    assert stage.model.columns == ["age", ODD]
    np.testing.assert_array_equal([row["guess"] for row in stage.transform(rows).collect()], stage.model.predict(frame))


def test_lists_text_exposure_and_an_update_give_the_local_engines_model(spark, tmp_path):
    from tnt.spark import score

    frame = tagged_table(900)[0].drop(columns="y").join(task_table("poisson", 900)[0][["zone", "years", "y"]])
    given = QUICK | SETTINGS["poisson"] | {"columns.text": "title", "pipeline": "dgbdt", "report": False}
    for number, rows in enumerate((frame[:600], frame[600:])):
        models = [
            tnt.train(
                data, "y", tmp_path / name, settings={"warm_start": tmp_path / name} if number else given, quiet=True
            )
            for name, data in (
                ("local", rows),
                ("spark", on_spark(spark, rows, tmp_path / f"rows{number}").repartition(3)),
            )
        ]
        np.testing.assert_array_equal(models[0].predict(frame), models[1].predict(frame))
    found = (
        score(models[1], on_spark(spark, frame, tmp_path / "all"), reasons=1).select("prediction", "reason_1").collect()
    )
    assert list(map(tuple, found)) == list(models[0].score(frame, reasons=1).itertuples(index=False))


def test_two_workers_rank_within_a_budget_and_the_estimator_gives_quantiles(spark, tmp_path):
    from tnt.spark import TNTRegressor

    frame, truth = task_table("ranking", 1500)
    given = (
        QUICK | SETTINGS["ranking"] | {"training.workers": 2, "pipeline": "dgbdt", "time_budget": 5000, "report": False}
    )
    model = tnt.train(
        on_spark(spark, frame, tmp_path / "ranked").repartition(4), "y", tmp_path / "run", settings=given, quiet=True
    )
    assert np.corrcoef(model.predict(frame), truth)[0, 1] > 0.9

    frame = task_table("quantile", 400)[0]
    rows, given = (
        on_spark(spark, frame, tmp_path / "rows"),
        QUICK | SETTINGS["quantile"] | {"pipeline": "dgbdt", "report": False},
    )
    stage = TNTRegressor(labelCol="y", settings=given).fit(rows)
    found = stage.transform(rows).toDF(*frame, "middle", *"abc").toPandas()
    assert stage.transform(rows).columns[-4:] == ["prediction", "quantile_0.1", "quantile_0.5", "quantile_0.9"]
    np.testing.assert_array_equal(found[["a", "middle", "c"]], stage.model.predict(frame))


@pytest.mark.platform
def test_the_main_job_on_real_criteo_rows_with_horovod(horovod, tmp_path):
    data, run = tmp_path / "first-rows.tsv.gz", tmp_path / "run"
    with gzip.open(shared("criteo/criteo.tsv.gz")) as whole:  # benchmarks/commands.py takes every row
        data.write_bytes(gzip.compress(b"".join(itertools.islice(whole, 20_000))))
    brief = flags({"teacher.members": 1, "teacher.epochs": 3, "student.epochs": 1, "student.undistilled": False})

    def command(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "tnt", *arguments, "--format", "criteo"], check=True, capture_output=True, text=True
        )

    printed = command("train", data, "--out", run, "--config", "criteo", "--master", "local[2]", *brief)
    assert (
        "student" in printed.stderr and "WARN" not in printed.stderr + printed.stdout and "\x1b" not in printed.stderr
    )
    assert metrics_of(run)["test"]["student"]["auc"] > 0.71 and (run / "spark.log").stat().st_size
    command("score", run, data, "--out", tmp_path / "scores.parquet")
    assert len(pd.read_parquet(tmp_path / "scores.parquet")) == 20_000


def test_large_messages_cross_the_shuffle_in_small_rows(spark):
    """Spark 3.5 would put 10,000 rows of any size in one batch."""
    from tnt.spark import pieces
    from tnt.spark.engine import SparkEngine

    def message(item, key):
        return np.random.default_rng([item, key]).bytes(item * 70_001)

    assert 10_000 * pieces.size_for(spark) <= 2**28
    found = SparkEngine(spark).reduce_by_key(
        lambda item: [(key, message(item, key)) for key in (0, 1, 1)], range(5), lambda _, parts: sorted(parts), 2
    )
    assert found == {key: sorted([message(item, key) for item in range(5)] * (1 + key)) for key in (0, 1)}


def test_tasks_share_one_text_file_unless_its_spelling_takes_the_whole(cli, spark, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_blocks, "_BLOCK_BYTES", 100)
    # The cutter in Spark's workers cannot be changed from here, so this engine's tasks run in the test's process.
    monkeypatch.setattr(SparkEngine, "map", lambda _, function, items: list(map(function, items)))
    frame = pd.concat([pd.read_parquet(RELEASE / "table.parquet")] * 10).assign(note="two\nlines")
    day_first = frame.assign(opened=pd.to_datetime(frame["opened"]).dt.strftime("%d/%m/%Y"))
    for name, rows, is_shared in ("plain", frame, True), ("day-first", day_first, False):
        rows.to_csv(data := tmp_path / f"{name}.csv", index=False)
        command = "score", RELEASE / "models/default-binary", data, "--keep", "note", "--out"
        assert (
            cli(*command, tmp_path / f"{name}.parquet")[0]
            == cli(*command, tmp_path / name, "--engine", "spark")[0]
            == 0
        )
        assert (len(list((tmp_path / name).glob("*.parquet"))) > 2) == is_shared
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / name), pd.read_parquet(tmp_path / f"{name}.parquet"))
