"""Stores what a release of TNT writes, with its answers, for the tests of every later release.

Run it once for each new model format, with that release on the path:

    PYTHONPATH=RELEASE .venv/bin/python tests/released/store_release.py tests/released/format2

It calls only the public interface, and all its rows are generated.
"""

import gzip
import io
import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from interface import public_interface
from PIL import Image

import tnt

TINY = {
    "forest.trees": 2,
    "forest.depth": 3,
    "teacher.epochs": 3,
    "teacher.members": 1,
    "teacher.embedding": 2,
    "teacher.hidden": [4],
    "teacher.blend": False,
    "student.epochs": 3,
    "student.trees": 4,
    "student.depth": 2,
    "student.undistilled": False,
    "report": False,
}
SEQUENCES = {"columns.entity": "who", "columns.time": "t", "sequences.steps": 4}
IMAGES = {"columns.image": "scan", "images.weights": "random", "images.backbone": "test_efficientnet"}
# A case's name, with the kind of its rows, its task and its settings.
CASES = {
    "default-binary": ("table", "binary", {}),
    "default-multiclass": ("table", "multiclass", {}),
    "default-regression": ("table", "regression", {}),
    "oblique": ("table", "binary", {"pipeline": "sdt"}),
    "hard-oblique": ("table", "regression", {"pipeline": "odt"}),
    "bagged": ("table", "multiclass", {"pipeline": "rf"}),
    "boosted": ("table", "binary", {"pipeline": "gbdt"}),
    "cascading": ("table", "binary", {"pipeline": "cdt"}),
    "imported": ("table", "binary", {"pipeline": "rf"}),
    "deep-forest": ("table", "binary", {"pipeline": "deepforest", "forest.levels": 2}),
    "deepfm": ("table", "binary", {"pipeline": "jsdf-deepfm", "teacher.blend": True}),
    "widedeep": ("table", "regression", {"pipeline": "widedeep"}),
    "hidden-layer": ("table", "binary", {"pipeline": "mlp-dgbdt", "student.layer": 1}),
    "dndf": ("table", "binary", {"pipeline": "dndf"}),
    "nbdt": ("table", "multiclass", {"pipeline": "nbdt"}),
    "dtnt": ("table", "binary", {"pipeline": "dtnt"}),
    "lstm": ("sequences", "binary", SEQUENCES | {"pipeline": "lstm"}),
    "convnet": ("sequences", "binary", SEQUENCES | {"pipeline": "convnet"}),
    "sequence-student": ("sequences", "binary", SEQUENCES | {"pipeline": "dgbdt"}),
    "pixels": ("images", "binary", {"columns.image": "scan", "pipeline": "deepforest", "images.size": 8}),
    "backbone": ("images", "binary", IMAGES | {"pipeline": "densenet-dgbdt", "images.size": 32}),
    "poisson": ("table", "poisson", {"task": "poisson", "columns.exposure": "age"}),
    "gamma": ("table", "gamma", {"task": "gamma"}),
    "tweedie": ("table", "poisson", {"task": "tweedie", "tweedie_power": 1.3}),
    "quantile": ("table", "regression", {"task": "quantile"}),
    "ranking": ("table", "poisson", {"task": "ranking", "columns.query": "opened"}),
    "cut-off": ("table", "binary", {"decision.false_negative_cost": 4}),
    "text": ("notes", "binary", {"columns.text": ["note"], "columns.offset": "earlier_score"}),
    "pair-terms": ("clicks", "binary", {}),
}


def table(random, rows):
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 80, rows),
            "debt": np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows).round(1)),
            "city": random.choice(np.array(["Oslo", "Zürich", "Lima", None]), rows),
            "branch": random.choice(["01", "02", "07"], rows),
            "opened": pd.Timestamp("2023-06-01") + pd.to_timedelta(random.integers(0, 20, rows), "D"),
        }
    )
    score = (frame["age"] - 50) / 15 + frame["debt"].fillna(1) + 2 * (frame["city"] == "Oslo")
    return frame, (score + 2 * (frame["branch"] == "01") - frame["opened"].dt.day / 10).to_numpy()


def sequences(random, rows):
    frame = pd.DataFrame({"who": np.arange(rows) // 4, "t": np.arange(rows) % 4, "pulse": random.normal(size=rows)})
    return frame, frame.groupby("who")["pulse"].transform("sum").to_numpy()


def images(random, rows):
    def png(level):
        out = io.BytesIO()
        Image.fromarray(random.integers(level, level + 100, (8, 8), np.uint8)).save(out, "PNG")
        return out.getvalue()

    levels = random.integers(0, 150, rows)
    return pd.DataFrame({"scan": list(map(png, levels))}), levels - 75.0


def notes(random, rows):
    words = ["late", "paid", "zero", "call", "back", "again", "today", "never"]
    frame = pd.DataFrame(
        {
            "note": [" ".join(random.choice(words, 3)) for _ in range(rows)],
            "tags": [random.choice(list("abcdef"), random.integers(0, 4)).tolist() for _ in range(rows)],
            "earlier_score": random.normal(size=rows).round(2),
            "price": [f"${value:,.2f}" for value in random.uniform(500, 3000, rows)],
        }
    )
    score = 2 * frame["note"].str.contains("late") - 2 * frame["tags"].map(lambda tags: "a" in tags)
    return frame, (score + frame["earlier_score"]).to_numpy()


def clicks(random, rows):
    """Only the user and the item together say anything of the label."""
    tastes, traits = np.random.default_rng(2).normal(size=(2, 60, 2))
    users, items = random.integers(0, 60, (2, rows))
    frame = pd.DataFrame({"user": [f"u{each}" for each in users], "item": [f"i{each}" for each in items]})
    return frame, 3 * (tastes[users] * traits[items]).sum(axis=1) + random.logistic(size=rows)


ROWS = {"table": table, "sequences": sequences, "images": images, "notes": notes, "clicks": clicks}


def labelled(kind, task, seed=0):
    frame, score = ROWS[kind](np.random.default_rng(seed), {"images": 60, "clicks": 8000}.get(kind, 400))
    classes = np.array(["low", "mid", "top"])[np.digitize(score, [-1, 1])]
    labels = {"binary": score > 0, "multiclass": classes, "regression": 10 * score}
    return frame.assign(y=(labels | {"gamma": np.exp(score / 3), "poisson": np.exp(score / 3).round()})[task])


def answers(model, rows):
    found = {"predict": model.predict(rows).tolist()}
    if model.classes:
        found["prediction"] = model.score(rows)["prediction"].tolist()
    try:
        return found | {"contributions": model.explain(rows).contributions.to_numpy().tolist()}
    except tnt.InputError:
        return found


def store_models(out, scratch):
    for kind, make in ROWS.items():
        make(np.random.default_rng(1), 12)[0].to_parquet(out / f"{kind}.parquet")
    for name, (kind, task, given) in CASES.items():
        frame = labelled(kind, task)
        if name == "imported":
            peer = lightgbm.LGBMClassifier(n_estimators=3, num_leaves=4, verbose=-1)
            given = given | {"forest.source": peer.fit(frame[["age", "debt"]], frame["y"])}
        tnt.train(frame, "y", scratch / name, settings=TINY | given, quiet=True)
        model = tnt.load(scratch / name)
        shutil.copytree(scratch / name / "model", out / "models" / name / "model")
        found = {"rows": kind, **answers(model, pd.read_parquet(out / f"{kind}.parquet"))}
        (out / "models" / name / "answers.json").write_text(json.dumps(found))
        if name in ("default-binary", "pair-terms"):  # A pickle holds the saved format, so two stand for all.
            (out / "models" / name / "model.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model)))


def store_run(out, scratch):
    """A whole run with three versions: a glass box, an update of it, and an edit of that."""
    os.chdir(scratch)  # The record of an update holds the path of warm_start as it was given.
    rows, given = pd.read_parquet(out / "table.parquet"), TINY | {"student.pairs": 1, "report": True}
    first = tnt.train(labelled("table", "binary"), "y", "nightly", settings=given, quiet=True)
    updated = tnt.train(labelled("table", "binary", 3), "y", "nightly", settings={"warm_start": "nightly"}, quiet=True)
    edited = updated.edit(labelled("table", "binary", 4), drop=["branch"])
    edited.save("nightly")
    shutil.copytree("nightly", out / "run", ignore=shutil.ignore_patterns("work", ".lock", "report.html"))
    found = [answers(model, rows) | {"metrics": model.metrics} for model in (first, updated, edited)]
    (out / "run/answers.json").write_text(json.dumps(found))


def store_wrapped_models(out, scratch):
    """The default binary model as scikit-learn, MLflow and Spark ML keep it."""
    import mlflow
    from pyspark.sql import SparkSession

    from tnt.sklearn import TNTClassifier
    from tnt.spark import TNTModel

    frame, rows = labelled("table", "binary"), pd.read_parquet(out / "table.parquet")
    estimator = TNTClassifier(TINY).fit(frame.drop(columns="y"), frame["y"])
    (out / "sklearn.pickle.gz").write_bytes(gzip.compress(pickle.dumps((estimator, estimator.predict_proba(rows)))))

    os.chdir(scratch)
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    tnt.train(frame, "y", "logged", settings=TINY | {"mlflow.experiment": "release"}, quiet=True)
    [logged] = scratch.rglob("MLmodel")
    # Without its copy of the release's code, the model is opened by the TNT under test.
    shutil.copytree(logged.parent, out / "mlflow", ignore=shutil.ignore_patterns("code"))
    lines = [line for line in logged.read_text().splitlines(True) if str(scratch) not in line]
    (out / "mlflow/MLmodel").write_text("".join(lines).replace("code: code", "code: null"))

    spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
    TNTModel(tnt.load(out / "models/default-binary")).setParams(predictionCol="guess").save(str(out / "spark-stage"))
    spark.stop()
    for checksum in list(out.rglob("*.crc")):
        checksum.unlink()


if __name__ == "__main__":
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(exist_ok=True)
    (folder / "interface.json").write_text(json.dumps(public_interface(), indent=1) + "\n")
    with tempfile.TemporaryDirectory() as temporary:
        store_models(folder, Path(temporary))
        store_run(folder, Path(temporary))
        store_wrapped_models(folder, Path(temporary))
