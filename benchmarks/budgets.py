"""Error against wall time, at several budgets and for peers: python benchmarks/budgets.py [TABLE...]

Every trainer is a process of its own that starts from the same raw Parquet, so loading code and encoding count toward
its time. The peers are at their defaults. As the yardstick does, LightGBM and xgboost.spark get each category's
count and out-of-fold mean label.
"""

import pickle
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import print_row, timed

BUDGETS = {"criteo": (20, 40, 80, 320), "courses": (8, 15, 40), "generated": (80, 160)}
SPARK_BUDGETS = {"criteo": (80,), "courses": (), "generated": (160,)}
_ENGINES = {"TNT": ("--engine", "local"), "TNT on Spark": ("--master", "local[2]", "--set", "training.workers=2")}
_PRIOR_ROWS, _FOLDS = 20, 5


def _categories(frame):
    return [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]


def by_lightgbm(train):
    import lightgbm as lgb
    from tables import yardstick_module

    def predict(test):
        return model.predict_proba(encode(pd.concat([x, test[x.columns]], ignore_index=True))[len(x) :])[:, 1]

    def encode(rows):
        rows, is_fitted = rows.astype(dict.fromkeys(_categories(rows), "category")), np.arange(len(rows)) < len(x)
        return yardstick_module().encode(rows, np.resize(y, len(rows)), is_fitted, "binary").to_numpy(float)

    x = pd.read_parquet(train)
    y = x.pop("label").to_numpy()
    model = lgb.LGBMClassifier(verbose=-1).fit(encode(x), y)
    return predict


def by_catboost(train):
    import catboost

    x = pd.read_parquet(train)
    y, blanks = x.pop("label"), dict.fromkeys(_categories(x), "")
    model = catboost.CatBoostClassifier(cat_features=[*blanks], verbose=0, allow_writing_files=False)
    model.fit(x.fillna(blanks), y)
    return lambda test: model.predict_proba(test[x.columns].fillna(blanks))[:, 1]


def by_xgboost(train):
    """Spark does the counting, in one pass over all the category columns."""
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql import functions as sql
    from spark_peers import roomy_spark
    from xgboost.spark import SparkXGBClassifier

    def features(rows, tables, prior, left_out):
        """`tables` has each column's counts and positives, by value and fold."""
        columns = [rows[name].to_numpy(float) for name in numbers]
        for name in names:
            values, sums = tables[name]
            at = values.get_indexer(rows[name].fillna(""))
            whole = sums.sum(axis=1)[at]
            seen = whole if left_out is None else whole - sums[at, left_out]
            columns += [
                whole[:, 0] - (left_out is not None),
                (seen[:, 1] + _PRIOR_ROWS * prior) / (seen[:, 0] + _PRIOR_ROWS),
            ]
        return np.column_stack(columns).clip(-1e30, 1e30).astype(np.float32)

    with roomy_spark() as spark:
        rows = spark.read.parquet(train).withColumn("fold", sql.pmod(sql.hash("*"), sql.lit(_FOLDS)))
        names = [name for name, kind in rows.dtypes if kind == "string"]
        numbers = [name for name in rows.columns if name not in (*names, "label", "fold")]
        cells = rows.fillna("", names).unpivot(["label", "fold"], names, "column", "value")
        counted = cells.groupBy("column", "value", "fold").agg(sql.count("*").alias("n"), sql.sum("label").alias("y"))
        tables = {}
        for name, own in counted.toArrow().to_pandas().groupby("column"):
            codes, values = pd.factorize(own["value"])
            tables[name] = (
                pd.Index(values),
                np.zeros((len(values) + 1, _FOLDS, 2), np.float32),
            )  # The last is for unseen.
            tables[name][1][codes, own["fold"]] = own[["n", "y"]]
        prior, shared = own["y"].sum() / own["n"].sum(), spark.sparkContext.broadcast(tables)

        def encoded(frames):
            for frame in frames:
                found = features(frame, shared.value, prior, frame["fold"].to_numpy())
                yield pd.DataFrame({"x": list(np.nan_to_num(found, nan=-1e30)), "label": frame["label"]})

        vectors = rows.mapInPandas(encoded, "x array<float>, label long").withColumn("features", array_to_vector("x"))
        booster = SparkXGBClassifier(num_workers=2, missing=-1e30, verbose=False).fit(vectors).get_booster()
    return lambda test: booster.inplace_predict(features(test, tables, prior, None))


PEERS = {"LightGBM": by_lightgbm, "xgboost.spark": by_xgboost, "CatBoost": by_catboost}


def run_peer(name, train, test, started):
    """In the peer's own process. The clock stops when its model is trained."""
    predict = PEERS[name](train)
    seconds = time.time() - float(started)
    Path(f"{test}.result").write_bytes(pickle.dumps((seconds, predict(pd.read_parquet(test)))))


def files(table, scratch):
    if table == "generated":
        import generated

        parts = (
            pd.concat(generated.rows(at, at + 50_000).to_pandas() for at in range(0, 10**6, 50_000)),
            generated.rows(10**12, 10**12 + 200_000).to_pandas(),
        )
    else:
        from suite_tables import splits

        parts = splits(table)[0][:2]
    for name, frame in zip(("train", "test"), parts, strict=True):
        frame.to_parquet(f"{scratch}/{name}.parquet", index=False, row_group_size=125_000)
    return f"{scratch}/train.parquet", f"{scratch}/test.parquet"


def measure(table, peers):
    """(trainer, budget, seconds, 1 - AUC) for each run."""
    from sklearn.metrics import roc_auc_score

    import tnt

    with tempfile.TemporaryDirectory() as scratch:
        train, test = files(table, scratch)
        held = pd.read_parquet(test)
        for (name, engine), budgets in zip(_ENGINES.items(), (BUDGETS, SPARK_BUDGETS), strict=True):
            for budget in budgets[table]:
                out, given = tempfile.mkdtemp(dir=scratch), ("--set", f"time_budget={budget}", "--set", "split.test=0")
                command = sys.executable, "-m", "tnt", "train", train, "--label", "label", "--out", out, *engine, *given
                seconds, _ = timed(partial(subprocess.run, command, check=True, capture_output=True))
                yield name, budget, seconds, 1 - roc_auc_score(held["label"], tnt.load(out).predict(held))
        for name in peers:
            subprocess.run([sys.executable, __file__, "--peer", name, train, test, str(time.time())], check=True)
            seconds, predicted = pickle.loads(Path(f"{test}.result").read_bytes())
            yield name, "", seconds, 1 - roc_auc_score(held["label"], predicted)


def plot(results, path):
    import matplotlib.pyplot as plt
    from matplotlib.ticker import LogLocator

    figure, axes = plt.subplots(1, len(results), figsize=(3.6 * len(results), 3.2), squeeze=False, layout="constrained")
    for panel, (table, runs) in zip(axes[0], results.items(), strict=True):
        for name, marker in zip((*_ENGINES, *PEERS), "oXs^D", strict=True):
            points = [run[2:] for run in runs if run[0] == name]
            panel.plot(*np.reshape(points, (-1, 2)).T, marker=marker, label=name)
        panel.set(title=table, xscale="log", xlabel="seconds", ylabel="1 - AUC")
        panel.xaxis.set(major_formatter="{x:g}", minor_formatter="")
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        sys.exit(run_peer(*sys.argv[2:]))
    print_row("table", "trainer", "budget, s", "seconds", "1 - AUC", heading=True)
    results = {table: [] for table in sys.argv[1:] or BUDGETS}
    for table, runs in results.items():
        # CatBoost is left out on the generated rows, which are six times as many as those of Criteo, its slowest here.
        for name, budget, seconds, error in measure(table, [*PEERS][: 2 if table == "generated" else 3]):
            runs.append((name, budget, seconds, error))
            print_row(table, name, budget, f"{seconds:.1f}", f"{error:.4f}")
    plot(results, Path(__file__).parents[1] / "docs/budgets.png")
