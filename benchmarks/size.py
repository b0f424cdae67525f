"""AUC against the number of trees, beside LightGBM with as many trees of as many leaves: python benchmarks/size.py"""

import json
from pathlib import Path

import lightgbm as lgb
import numpy as np
import pandas as pd
from accuracy import train
from matplotlib.figure import Figure
from measure import print_row
from sklearn.metrics import roc_auc_score
from tables import TABLES, split, yardstick_module

SIZES = (5, 10, 25, 50, 100, 200)
DEPTH = 4


def lightgbm_curve(name):
    """On the yardstick's encodings and held-out rows, which choose the learning rate for each size."""
    rows, test = split(name, 0)
    x = pd.concat([rows, test], ignore_index=True)
    y = pd.factorize(x.pop(TABLES[name].label), sort=True)[0]
    x = x.astype({column: "category" for column in x if x[column].dtype == object})
    is_test = np.arange(len(x)) >= len(rows)
    held = ~is_test & (np.random.default_rng(1).random(len(x)) < 1 / 9)
    fit = ~is_test & ~held
    x = yardstick_module().encode(x, y, fit, "binary").to_numpy(float)
    common = {"objective": "binary", "verbose": -1, "seed": 0, "num_leaves": 2**DEPTH, "lambda_l2": 10}
    boosters = [
        lgb.train(common | {"learning_rate": rate, "feature_fraction": share}, lgb.Dataset(x[fit], y[fit]), max(SIZES))
        for rate in (0.05, 0.1, 0.2, 0.4, 0.7)
        for share in (0.4, 1)
    ]

    def auc(booster, chosen, trees):
        return roc_auc_score(y[chosen], booster.predict(x[chosen], num_iteration=trees))

    return [auc(max(boosters, key=lambda booster: auc(booster, held, size)), is_test, size) for size in SIZES]


def student_auc(name, trees):
    out = train(name, 0, "sized", {"student.trees": trees, "student.depth": DEPTH})
    return json.loads((out / "metrics.json").read_text())["test"]["student"]["auc"]


if __name__ == "__main__":
    figure = Figure((8, 3), layout="constrained")
    print_row("at most this many trees", *SIZES, heading=True)
    for name, axes in zip(("criteo", "adult"), figure.subplots(1, 2), strict=True):
        for model, curve in (("TNT", [student_auc(name, size) for size in SIZES]), ("LightGBM", lightgbm_curve(name))):
            print_row(f"{name}, {model}", *(f"{auc:.4f}" for auc in curve))
            axes.semilogx(SIZES, curve, marker="o", label=model)
        axes.set(title=name, xlabel="trees of 16 leaves, at most", ylabel="test AUC", xticks=SIZES, xticklabels=SIZES)
        axes.legend()
    figure.savefig(Path(__file__).resolve().parents[1] / "docs/size.png", dpi=100)
