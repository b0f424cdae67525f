"""A forest of 80 trees of depth 9 on 1M generated rows: python benchmarks/forest.py

All get 65 number columns, 64 bins, bagging, at least 5 rows a leaf and the square root of the columns at each node.
Rows start in Parquet (TNT), cached (MLlib) or in memory (LightGBM). TNT prepares them for every stage at once.
"""

import os
import tempfile
import threading

import lightgbm as lgb
import numpy as np
import pandas as pd
from measure import print_row, timed
from py4j.protocol import Py4JJavaError
from pyspark.ml.classification import RandomForestClassifier
from pyspark.ml.feature import VectorAssembler
from sklearn.metrics import roc_auc_score

from tnt import settings
from tnt.sources.files import Files
from tnt.spark.engine import SparkEngine
from tnt.spark.session import session
from tnt.stages import forest, pipeline, survey
from tnt.stages.progress import Reporter
from tnt.stages.run import Run

ROWS, COLUMNS, TREES, DEPTH, BINS = 1_000_000, 65, 80, 9, 64
MLLIB_LIMIT = 12  # times TNT's seconds


def generated(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, COLUMNS)).astype(np.float32)
    logit = x[:, :20] @ np.linspace(0.6, 0.05, 20) + x[:, 20] * x[:, 21] + (x[:, 22] > 1) - 1.5
    return pd.DataFrame(x).add_prefix("x").assign(y=(random.random(rows) < 1 / (1 + np.exp(-logit))).astype(int))


def tnt_forest(spark, path, work, test):
    """(seconds to prepare, seconds to grow, AUC)."""
    config = settings.resolve({"split.test": 0, "split.validation": 1e-4})
    run, files = Run(SparkEngine(spark), config, work, Reporter(quiet=True)), Files.find(path, None, config.input)
    preparing, prepared = timed(lambda: pipeline.prepare(run, files, None, survey.plan_roles(files, None, "y", config)))
    growing, trees = timed(
        lambda: forest.grow(run.engine, work, prepared.encoded, config.forest, 0, f"{work}/forest", lambda *_: None)
    )
    leaves = trees.leaves(test.drop(columns="y").to_numpy(float).T)
    return preparing, growing, roc_auc_score(test["y"], trees.embedding(leaves, leaves >= 0)["forest"][:, 0])


def lightgbm_forest(rows, test, sampling):
    options = {
        "objective": "binary", "boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.632, "max_bin": BINS - 1,
        "max_depth": DEPTH, "num_leaves": 2**DEPTH, "min_data_in_leaf": 5, sampling: COLUMNS**-0.5, "verbose": -1,
    }  # fmt: skip
    x = rows.drop(columns="y").to_numpy()
    binning, data = timed(lambda: lgb.Dataset(x, rows["y"], params=options).construct())
    growing, booster = timed(lambda: lgb.train(options, data, TREES))
    return binning, growing, roc_auc_score(test["y"], booster.predict(test.drop(columns="y").to_numpy()))


def mllib_seconds(spark, path, limit):
    """None if it was stopped at the limit."""
    rows = spark.read.parquet(path)
    rows = VectorAssembler(inputCols=rows.columns[:-1], outputCol="features").transform(rows).select("features", "y")
    rows.cache().count()
    learner = RandomForestClassifier(
        labelCol="y", numTrees=TREES, maxDepth=DEPTH, maxBins=BINS, minInstancesPerNode=5, featureSubsetStrategy="sqrt"
    )
    finished = threading.Event()

    def stop():
        wait = limit
        while not finished.wait(wait):
            spark.sparkContext.cancelAllJobs()
            wait = 0.5

    threading.Thread(target=stop).start()
    try:
        return timed(lambda: learner.fit(rows))[0]
    except Py4JJavaError as error:
        if "cancel" not in str(error):
            raise
        return None
    finally:
        finished.set()


if __name__ == "__main__":
    os.environ["PYSPARK_SUBMIT_ARGS"] = "--driver-memory 12g pyspark-shell"  # so that MLlib's rows stay cached
    rows, test = generated(ROWS, 0), generated(50_000, 1)
    with tempfile.TemporaryDirectory() as scratch, session("local[2]", scratch) as spark:
        rows.to_parquet(f"{scratch}/rows.parquet", row_group_size=62_500)
        preparing, ours, auc = tnt_forest(spark, f"{scratch}/rows.parquet", f"{scratch}/work", test)
        print_row("forest", "preparing, s", "growing, s", "growing, over TNT's", "AUC", heading=True)
        print_row("TNT on Spark", f"{preparing:.1f}", f"{ours:.1f}", 1, f"{auc:.4f}")
        for title, sampling in (("node", "feature_fraction_bynode"), ("tree", "feature_fraction")):
            binning, theirs, auc = lightgbm_forest(rows, test, sampling)
            figures = f"{binning:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}", f"{auc:.4f}"
            print_row(f"LightGBM, columns drawn per {title}", *figures)
        theirs = mllib_seconds(spark, f"{scratch}/rows.parquet", MLLIB_LIMIT * ours)
        figures = (
            (f"{theirs:.0f}", f"{theirs / ours:.1f}")
            if theirs
            else (f"stopped at {MLLIB_LIMIT * ours:.0f}", f"> {MLLIB_LIMIT}")
        )
        print_row("MLlib RandomForest", "in growing", *figures, "")
