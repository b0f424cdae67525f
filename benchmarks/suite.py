"""TNT's defaults against CatBoost's and the yardstick, on the same splits: python benchmarks/suite.py [TABLE...]

The error is 1 - AUC for two classes, log loss for more, and RMSE for a number.
"""

import json
import pickle
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from measure import print_row, timed
from suite_tables import HELD_BACK, NAMES, splits
from tables import CACHE, yardstick_module

import tnt
from tnt.kernels.compiled import threads

_RESAMPLES = 100
score = yardstick_module().score


def error(metrics, task):
    return 1 - metrics["auc"] if task == "binary" else metrics["rmse" if task == "regression" else "logloss"]


def by_tnt(train, test, label, task, settings=None):
    with tempfile.TemporaryDirectory() as out:
        model = tnt.train(train, label, out, test, {"task": task, "report": False, **(settings or {})}, quiet=True)
        metrics = json.loads(Path(out, "metrics.json").read_text())["test"]
    stages = {name: error(found, task) for name, found in metrics.items()}
    terms = [term for term in model.parts.predictor.terms if term.kind in ("pairs", "factors")]
    pairs = {pair for term in terms for pair in term.column_sets(model.parts.encoder)}
    return {"predicted": model.predict(test), "stages": stages, "terms": len(pairs)}


def by_catboost(train, test, label, task):
    import catboost

    x, new = (part.drop(columns=label) for part in (train, test))
    texts = [name for name in x if not pd.api.types.is_numeric_dtype(x[name])]
    x, new = (part.fillna(dict.fromkeys(texts, "")) for part in (x, new))
    options = {"cat_features": texts, "verbose": 0, "allow_writing_files": False, "thread_count": threads()}
    if task == "regression":
        return {"predicted": catboost.CatBoostRegressor(**options).fit(x, train[label]).predict(new)}
    predicted = catboost.CatBoostClassifier(**options).fit(x, train[label]).predict_proba(new)
    return {"predicted": predicted[:, 1] if task == "binary" else predicted}


def by_yardstick(train, test, label, task):
    module = yardstick_module()
    # It gives only metrics, so its predictions are caught on their way to being scored. The tuned model's come last.
    with warnings.catch_warnings(action="ignore"), mock.patch.object(module, "score", wraps=module.score) as scored:
        module.compare(train, test, label, task)
    return {"predicted": scored.call_args.args[2]}


def measured(name, trainer):
    """The result on each split, with its seconds. It is kept on disk until its file is deleted."""
    path = CACHE / f"suite-{name}-{trainer.__name__}.pickle"
    if not path.exists():
        runs = [timed(lambda split=split: trainer(*split)) for split in splits(name)]
        CACHE.mkdir(exist_ok=True)
        path.write_bytes(pickle.dumps([result | {"seconds": seconds} for seconds, result in runs]))
    return pickle.loads(path.read_bytes())


def errors(parts, results, resample=None):
    """The mean over the splits. With the seed `resample`, test rows are drawn again with replacement."""
    found = []
    for (train, test, label, task), result in zip(parts, results, strict=True):
        truth = test[label].to_numpy()
        if task != "regression":
            truth = np.searchsorted(np.unique(train[label]), truth)
        rows = slice(None) if resample is None else np.random.default_rng(resample).integers(len(test), size=len(test))
        found.append(error(score(task, truth[rows], result["predicted"][rows]), task))
    return np.mean(found)


def compared(name):
    """Prints the table's row, and returns TNT's error over the better peer's."""
    parts, (ours, *peers) = splits(name), (measured(name, each) for each in (by_tnt, by_catboost, by_yardstick))
    own, *theirs = (errors(parts, results) for results in (ours, *peers))
    better = peers[np.argmin(theirs)]
    noise = np.std([errors(parts, ours, seed) / errors(parts, better, seed) for seed in range(_RESAMPLES)])
    figures = (f"{each:.4g}" if each < 1000 else f"{each:,.0f}" for each in (own, *theirs))
    rows, terms = len(parts[0].train) + len(parts[0].test), max(each["terms"] for each in ours)
    print_row(name + "*" * (name in HELD_BACK), f"{rows:,}", terms, *figures, f"{own / min(theirs):.3f} ± {noise:.3f}")
    return own / min(theirs)


if __name__ == "__main__":
    print_row("table", "rows", "pair terms", "TNT", "CatBoost", "yardstick", "TNT / better peer", heading=True)
    ratios = {name: compared(name) for name in sys.argv[1:] or NAMES}
    for title, names in {"All tables": list(ratios), "Held back (*)": [n for n in ratios if n in HELD_BACK]}.items():
        if names:
            mean = np.exp(np.mean(np.log([ratios[name] for name in names])))
            print(f"{title}: geometric mean {mean:.3f}, ahead on {sum(ratios[n] < 1 for n in names)} of {len(names)}")
