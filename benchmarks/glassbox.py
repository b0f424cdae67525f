"""The glass box with two columns a tree against InterpretML's EBM: python benchmarks/glassbox.py [TABLE...]

Both have their default settings and every core. On Criteo the EBM gets the yardstick's encodings, since it would
otherwise fit a score to each of a few hundred thousand raw values.
"""

import sys
import tempfile
import warnings

import numpy as np
import pandas as pd
from interpret.glassbox import ExplainableBoostingClassifier
from measure import print_row, timed
from sklearn.metrics import roc_auc_score
from tables import TABLES, split, yardstick_module

import tnt


def ebm_predictions(name, rows, test, label):
    x = pd.concat([rows, test], ignore_index=True)
    y, fit = pd.factorize(x.pop(label), sort=True)[0], np.arange(len(x)) < len(rows)
    if name == "criteo":
        x = x.astype({column: "category" for column in x if x[column].dtype == object})
        x = yardstick_module().encode(x, y, fit, "binary")
    with warnings.catch_warnings(action="ignore"):
        return ExplainableBoostingClassifier(n_jobs=-1).fit(x[fit], y[fit]).predict_proba(x[~fit])[:, 1]


def glass_predictions(rows, test, label):
    settings = {"student.max_features_per_tree": 2, "split.test": 0}
    with tempfile.TemporaryDirectory() as out:
        return tnt.train(rows, label, out, settings=settings, quiet=True).predict(test)


def compare(name):
    (rows, test), label = split(name, 0), TABLES[name].label
    results = (
        timed(lambda: glass_predictions(rows, test, label)),
        timed(lambda: ebm_predictions(name, rows, test, label)),
    )
    aucs = (f"{roc_auc_score(test[label], predicted):.4f}" for _, predicted in results)
    print_row(name, *aucs, *(f"{seconds:.0f}" for seconds, _ in results))


if __name__ == "__main__":
    print_row("table", "TNT AUC", "EBM AUC", "TNT seconds", "EBM seconds", heading=True)
    for name in sys.argv[1:] or ("adult", "bank", "credit", "criteo"):
        compare(name)
