"""Default settings against the yardstick, on the same splits: python benchmarks/accuracy.py [TABLE...]"""

import json
import sys

import numpy as np
from measure import print_row
from tables import CACHE, REPORTED_SEEDS, TABLES, split, yardstick

import tnt

METRIC = {"binary": "auc", "multiclass": "accuracy", "regression": "rmse"}


def train(name, seed, variant="default", settings=None):
    """The run's folder. TNT skips the stages that it has already finished there."""
    table, out = TABLES[name], CACHE / "runs" / f"{name}-{seed}-{variant}"
    rows, test = split(name, seed)
    tnt.train(rows, table.label, out, test, {"seed": seed, **(settings or {})}, quiet=True)
    return out


def paired(ours, theirs, digits):
    difference = np.subtract(ours, theirs)
    return f"{difference.mean():+.{digits}f} ± {difference.std(ddof=1) / len(difference) ** 0.5:.{digits}f}"


def report(name, metric):
    runs = [json.loads((train(name, seed) / "metrics.json").read_text())["test"] for seed in REPORTED_SEEDS]
    ours = {model: [run[model][metric] for run in runs] for model in ("forest", "teacher", "student", "undistilled")}
    peers = {
        kind: [yardstick(name, seed)[kind][metric] for seed in REPORTED_SEEDS] for kind in ("default", "yardstick")
    }
    better = (min if metric in ("rmse", "logloss") else max)(peers.values(), key=np.mean)
    digits = 4 if np.mean(better) < 10 else 2 if np.mean(better) < 1000 else 0
    means = (f"{np.mean(values):.{digits}f}" for values in (*peers.values(), *ours.values()))
    gains = (paired(ours["student"], other, digits) for other in (better, ours["undistilled"]))
    print_row(name, metric, *means, *gains)


if __name__ == "__main__":
    models = "LightGBM default", "yardstick", "forest", "teacher", "student", "undistilled"
    print_row("table", "metric", *models, "student - better LightGBM", "student - undistilled", heading=True)
    for name in sys.argv[1:] or TABLES:
        report(name, METRIC[TABLES[name].task])
        if name == "criteo":
            report(name, "logloss")
