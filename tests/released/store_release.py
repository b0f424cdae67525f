"""Stores what a release of TNT writes, with its answers, for the tests of every later release.

Run it once for each new model format, with that release on the path:

    PYTHONPATH=RELEASE .venv/bin/python tests/released/store_release.py tests/released/format1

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


ROWS = {"table": table, "sequences": sequences, "images": images}


def labelled(kind, task):
    frame, score = ROWS[kind](np.random.default_rng(0), 60 if kind == "images" else 400)
    classes = np.array(["low", "mid", "top"])[np.digitize(score, [-1, 1])]
    return frame.assign(y={"binary": score > 0, "multiclass": classes, "regression": 10 * score}[task])


def answers(model, rows):
    found = {"predict": model.predict(rows).tolist(), "prediction": model.score(rows)["prediction"].tolist()}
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
        if name != "backbone":  # Its weights would be stored a second and a third time.
            (out / "models" / name / "model.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model)))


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
        store_wrapped_models(folder, Path(temporary))
