"""MLlib and xgboost.spark on a run's encoded rows, which they get cached and free of charge."""

import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from measure import timed
from pyspark.ml.functions import array_to_vector, vector_to_array
from sklearn.metrics import roc_auc_score
from xgboost.callback import TrainingCallback
from xgboost.spark import SparkXGBClassifier

from tnt.runtime import shards
from tnt.spark.session import session


@contextmanager
def roomy_spark():
    os.environ["PYSPARK_SUBMIT_ARGS"] = "--driver-memory 7g pyspark-shell"  # so that the peers' rows stay cached
    with tempfile.TemporaryDirectory() as scratch, session("local[2]", scratch) as spark:
        del os.environ["PYSPARK_SUBMIT_ARGS"]
        yield spark


def _read(spark, work, chosen):
    rows = spark.read.parquet(*(shard.path(f"{work}/encode") for shard in chosen))
    apart = ", ".join(name for name in rows.columns if name.startswith(f"features{shards.APART}"))
    return rows.selectExpr(f"array({apart}) AS features", "double(label[0]) AS label")


def mllib(spark, work, train, test, learner):
    """(seconds, AUC). MLlib takes no missing values, so they become the lowest."""

    def vectors(chosen):
        rows = _read(spark, work, chosen).selectExpr("transform(features, x -> nanvl(x, -1e7)) AS x", "label")
        return rows.select(array_to_vector("x").alias("features"), "label")

    rows = vectors(train).cache()
    rows.count()
    seconds, model = timed(lambda: learner.fit(rows))
    rows.unpersist()
    scored = np.array(model.transform(vectors(test)).select("label", vector_to_array("probability")[1]).collect())
    return seconds, roc_auc_score(*scored.T)


class Stopwatch(TrainingCallback):
    def __init__(self, path):
        self.path = path

    def before_training(self, model):
        self.started = time.perf_counter()
        return model

    def after_training(self, model):
        Path(self.path).write_text(str(time.perf_counter() - self.started))
        return model


def xgboost(spark, work, train, test, **options):
    """(seconds spent growing trees, AUC)."""
    rows, held = (
        _read(spark, work, train).repartition(2).cache(),
        shards.sample(work, test, ["features", "label"], 10**9),
    )
    rows.count()
    with tempfile.NamedTemporaryFile() as note:
        learner = SparkXGBClassifier(num_workers=2, callbacks=[Stopwatch(note.name)], verbose=False, **options)
        model = learner.fit(rows)
        growing = float(note.read())
    rows.unpersist()
    return growing, roc_auc_score(held["label"], model.get_booster().inplace_predict(held["features"]))
