"""What the reproductions of the paper's experiments share: trials, their cache, and the tables' layout."""

import itertools
import json
import re
import shutil
import sys

import numpy as np
from measure import print_row
from sklearn.metrics import average_precision_score, roc_auc_score
from tables import CACHE

import tnt

# The paper has one network for a teacher, with nothing blended in, and always keeps the distilled student.
PLAIN = {"teacher.members": 1, "teacher.blend": False, "student.undistilled": False, "report": False}
PLAIN["forest.ties"] = "lowest"  # so that plain and James-Stein trees differ only in shrinkage
# Its dGBDT is made of SDTs and trained by Algorithm 2. Its sGBM is made "with CART", as gates on one column are.
_DGBDT = {"student.gates": "oblique", "student.loss": "residuals"}


def table_4(network):
    """Settings for each row, where N stands for the network."""
    rows = ["GBDT", "sGBM", "N", "W&D", "GBDT-N", "JSDF-N", "N-sGBM", "GBDT-N-sGBM", "GBDT-N-dGBDT", "JSDF-N-dGBDT"]
    return {
        name: {"pipeline": name.replace("N", network)}
        | (_DGBDT if name.endswith("dGBDT") else {})
        | ({"forest.depth": 6} if name.startswith("GBDT") else {})
        for name in rows
    }


def figure_6(whole, layers, distillations):
    """TNT-Fs on each hidden layer of the pipeline `whole`, and dTNT for each (alpha, temperature)."""
    return {f"TNT-Fs, layer {layer}": whole | {"student.layer": layer} for layer in range(1, layers + 1)} | {
        f"dTNT, alpha {alpha}, T {t}": {"pipeline": "dtnt", "student.alpha": alpha, "student.temperature": t}
        for alpha, t in distillations
    }


def trials(name, trial, seeds):
    """`trial(seed, folder)` gives {row: figures}. Each is kept until its file is deleted. Arguments replace `seeds`."""
    found = []
    for seed in [int(each) for each in sys.argv[1:]] or seeds:
        path, folder = CACHE / f"paper/{name}-{seed}.json", CACHE / f"paper/{name}-{seed}"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(trial(seed, folder)))
            shutil.rmtree(folder / "work", ignore_errors=True)
        found.append(json.loads(path.read_text()))
    return {row: np.array([each[row] for each in found]) for row in found[0]}


def models(frame, label, folder, variants, settings):
    """(name, saved model) for each variant. They are trained without test rows, and the caller scores them."""
    table = tnt.compare(frame, label, folder, variants, settings=settings | {"split.test": 0})
    return ((name, tnt.load(path)) for name, path in table["run"].items())


def areas(labels, scores):
    return [roc_auc_score(labels, scores), average_precision_score(labels, scores)]


def spread(values):
    """The mean and the standard deviation over seeds."""
    return re.sub(r"\b0\.", ".", f"{np.mean(values):.4f} ± {np.std(values, ddof=1):.4f}")


def print_table(found, metrics, paper):
    """`paper` gives some rows' figures in the order of `metrics`. They follow ours, in brackets."""
    print_row("model", *metrics, heading=True)
    for row, figures in found.items():
        theirs = itertools.chain(paper.get(row, ()), itertools.repeat(""))
        pairs = zip(figures.T, theirs, strict=False)
        print_row(row, *(spread(ours) + f" ({figure})" * bool(figure) for ours, figure in pairs))


def print_differences(found, pairs, metric):
    """Paired over seeds, for the first figure, ± the standard error."""
    print_row("difference", metric, heading=True)
    for first, second in pairs:
        gaps = found[first][:, 0] - found[second][:, 0]
        print_row(f"{first} less {second}", f"{gaps.mean():+.4f} ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.4f}")


def of_table_4(*columns):
    """From one string of ten figures for each metric."""
    return dict(zip(table_4(""), zip(*(column.split() for column in columns), strict=True), strict=True))


CLAIMS = [
    ("N", "GBDT"),
    ("sGBM", "GBDT"),
    ("JSDF-N", "N"),
    ("JSDF-N", "GBDT-N"),
    ("GBDT-N-dGBDT", "GBDT-N-sGBM"),
    ("JSDF-N-dGBDT", "GBDT-N-dGBDT"),
    ("JSDF-N-dGBDT", "N"),
]
