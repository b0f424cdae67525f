"""A forest of 80 trees of depth 9, grown by TNT and by its peers from the same encoded rows.

All get 64 bins, bagging, about 5 rows a leaf at least, and the square root of the features at each node or tree.
"""

import dataclasses
import tempfile

import lightgbm as lgb
import runs
import spark_peers
from measure import print_row, timed
from pyspark.ml.classification import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from tnt import settings
from tnt.forest import histograms
from tnt.pipeline import forest
from tnt.runtime import shards
from tnt.spark.engine import SparkEngine

TREES, DEPTH, BINS = 80, 9, 64


def grow(engine, work, encoded, **options):
    with tempfile.TemporaryDirectory() as folder:
        return forest.grow(engine, work, encoded, settings.Forest(**options), 0, folder, lambda *_: None)


def by_tnt(spark, work, encoded, **options):
    """(seconds from Parquet to the forest, AUC)."""
    seconds, trees = timed(lambda: grow(SparkEngine(spark), work, encoded, **options))
    test = shards.sample(work, encoded.split("test"), ["bins", "label"], 10**9)
    leaves = histograms.leaves_of(histograms.steps_of(trees.routes(encoded.bins.edges), 256), DEPTH, test["bins"])
    return seconds, roc_auc_score(test["label"], trees.embedding(leaves, leaves >= 0)["forest"])


def by_lightgbm(work, encoded):
    """(seconds from binned rows in memory to the forest, AUC), for features drawn by node and by tree."""
    options = {
        "objective": "binary", "boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.632, "max_bin": BINS - 1,
        "max_depth": DEPTH, "num_leaves": 2**DEPTH, "min_data_in_leaf": 5, "verbose": -1,
    }  # fmt: skip
    rows, test = (shards.sample(work, encoded.split(part), ["features", "label"], 10**9) for part in ("train", "test"))
    data, results = lgb.Dataset(rows.pop("features"), rows["label"][:, 0], params=options).construct(), {}
    for draw, name in (("node", "feature_fraction_bynode"), ("tree", "feature_fraction")):
        drawn = options | {name: data.num_feature() ** -0.5}
        seconds, booster = timed(lambda drawn=drawn: lgb.train(drawn, data, TREES))
        results[draw] = seconds, roc_auc_score(test["label"], booster.predict(test["features"]))
    return results


def by_xgboost(spark, work, encoded):
    """(seconds from binned rows in memory to the forest, AUC). A row's hessian is about 0.2."""
    options = {
        "n_estimators": 1, "num_parallel_tree": TREES, "learning_rate": 1, "subsample": 0.632, "max_depth": DEPTH,
        "max_bin": BINS, "colsample_bynode": len(encoded.bins.sizes) ** -0.5, "min_child_weight": 1,
    }  # fmt: skip
    return spark_peers.xgboost(spark, work, encoded.split("train"), encoded.split("test"), **options)


def forests(counts=runs.SIZES[:2]):
    """Gives TNT's lead over each peer."""
    leads = {}

    def show(size, name, result, ours=None):
        if ours:
            leads[f"forest, {size} / {name}"] = result[0] / ours[0]
        print_row(size, name, f"{result[0]:.1f}", f"{result[1]:.4f}", f"{result[0] / ours[0]:.1f}" if ours else "")
        return result

    print_row("generated rows", "forest", "seconds", "AUC", "TNT's lead", heading=True)
    with spark_peers.roomy_spark() as spark:
        work, encoded = runs.encoded(1_000_000)
        few = dataclasses.replace(encoded, shards=[*encoded.split("train")[:2], *encoded.split("test")])
        by_tnt(spark, work, few)  # as in a run, where preparing has started Spark's Python workers
        size = f"{few.rows('train'):,}"
        ours = show(size, "TNT", by_tnt(spark, work, few))
        learner = RandomForestClassifier(
            numTrees=TREES, maxDepth=DEPTH, maxBins=BINS, minInstancesPerNode=5, featureSubsetStrategy="sqrt"
        )
        show(size, "MLlib", spark_peers.mllib(spark, work, few.split("train"), few.split("test"), learner), ours)
        for rows in counts:
            size, (work, encoded) = f"{rows // 10**6}M", runs.encoded(rows)
            ours = show(size, "TNT", by_tnt(spark, work, encoded))
            other = 0 if rows == 1_000_000 else 1024  # the way that is not the default at this size
            show(size, f"TNT, rows_mb={other}", by_tnt(spark, work, encoded, rows_mb=other))
            result = by_tnt(spark, work, encoded, draw_features="tree", rows_mb=1024)
            per_tree = show(size, "TNT, rows_mb=1024, drawn per tree", result)
            theirs = by_lightgbm(work, encoded)
            show(size, "LightGBM", theirs["node"], ours)
            show(size, "LightGBM, drawn per tree", theirs["tree"], per_tree)
            show(size, "xgboost.spark", by_xgboost(spark, work, encoded), ours)
    return leads
