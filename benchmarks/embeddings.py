"""A column of 768 numbers, against linear models and LightGBM on the same numbers: python benchmarks/embeddings.py

`pixels` is Fashion-MNIST's shirts against its T-shirts, pullovers and coats. `generated` has the strong correlations of
a text embedding, and a label that is linear in it.
"""

import sys
import tempfile
import warnings

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, early_stopping
from measure import print_row, timed
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from tables import SHARED

import tnt


def pixels():
    stored = np.load(SHARED / "data/images/fashion_mnist_8k.npz")
    images, labels = (np.concatenate([stored[name] for name in stored if name.startswith(part)]) for part in "xy")
    kept = np.isin(labels, (0, 2, 4, 6))
    return images[kept].reshape(kept.sum(), -1)[:, 8:-8] / 255, labels[kept] == 6


def generated(rows=4000):
    random = np.random.default_rng(0)
    topics = random.normal(size=(rows, 768)) / np.arange(1, 769) ** 0.6
    x = topics @ np.linalg.qr(random.normal(size=(768, 768)))[0]
    score = topics @ random.normal(size=768)
    return x / np.linalg.norm(x, axis=1, keepdims=True), 2.5 * score / score.std() > random.logistic(size=rows)


def compare(name):
    x, y = globals()[name]()
    test, stop, train = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 4, len(y) // 3])
    rest, frame = np.append(stop, train), pd.DataFrame({"vector": list(x.astype(np.float32)), "y": y})
    with warnings.catch_warnings(action="ignore"):
        linear = LogisticRegressionCV(Cs=np.logspace(-2, 2, 9), cv=3, scoring="neg_log_loss").fit(x[rest], y[rest])
        boosted = LGBMClassifier(n_estimators=2000, learning_rate=0.05, colsample_bytree=0.2, max_bin=63, verbose=-1)
        boosted.fit(x[train], y[train], eval_set=[(x[stop], y[stop])], callbacks=[early_stopping(50, verbose=False)])
    with tempfile.TemporaryDirectory() as out:
        given = {"split.test": 0, "report": False}
        seconds, model = timed(lambda: tnt.train(frame.iloc[rest], "y", out, settings=given, quiet=True))
    predicted = linear.predict_proba(x[test]), boosted.predict_proba(x[test]), model.predict_proba(frame.iloc[test])
    print_row(
        name, f"{len(y):,}", *(f"{roc_auc_score(y[test], each[:, 1]):.4f}" for each in predicted), f"{seconds:.0f}"
    )


if __name__ == "__main__":
    print_row("table", "rows", "logistic regression", "LightGBM", "TNT", "TNT, s", heading=True)
    for table in sys.argv[1:] or ("pixels", "generated"):
        compare(table)
