"""Table 3 and Figure 6 of the paper: python benchmarks/paper_cancer.py [SEED...]"""

from functools import partial

import numpy as np
import paper
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables import load

SETTINGS = paper.PLAIN | {
    "task": "regression",
    "split.validation": 0.2,
    "forest.depth": 6,
    "teacher.hidden": [32, 16, 16, 8, 8],
    "teacher.dropout": 0,
}
# AUROC and AUPRC with 0, 20 and 40% missing.
TABLE_3 = {
    "CART": ".9367 .9529 .9273 .9449 .9114 .9424",
    "JSDT": ".9449 .9561 .9341 .9496 .9185 .9480",
    "MLP": ".9665 .9522 .9394 .9428 .9288 .9227",
    "W&D": ".9779 .9496 .9565 .9423 .9468 .9312",
    "CART-MLP": ".9742 .9463 .9610 .9428 .9474 .9357",
    "JSDT-MLP": ".9784 .9531 .9629 .9487 .9523 .9398",
    "MLP-SDT": ".9620 .9440 .9381 .9331 .9223 .9207",
    "CART-MLP-SDT": ".9674 .9460 .9602 .9387 .9436 .9340",
    "JSDT-MLP-SDT": ".9723 .9471 .9626 .9406 .9488 .9389",
}
ROWS = {name: {"pipeline": name} | ({"teacher.leaf_input": "one-hot"} if "CART" in name else {}) for name in TABLE_3}
ROWS["W&D"]["teacher.hidden"] = [16, 16, 16, 8, 8]
ROWS["JSDT, shrunk toward the parent"] = {"pipeline": "jsdt", "forest.shrinkage": "parent"}
_ALGORITHM_2 = {"pipeline": "jsdt-mlp-dgbdt", "student.gates": "oblique", "student.loss": "residuals"}
SWEEPS = paper.figure_6(ROWS["JSDT-MLP-SDT"], 5, [(0, 1), (0.5, 1), (0.5, 3), (1, 1)]) | {
    "JSDT-MLP-SDT": ROWS["JSDT-MLP-SDT"],
    "Algorithm 2, as written": _ALGORITHM_2 | {"student.step": 1},
    "Algorithm 2, half the step": _ALGORITHM_2,
}


def trial(missing, rows, seed, folder):
    frame = load("wdbc")
    labels = (frame.pop("diagnosis") == "M").astype(float)
    frame = frame.mask(np.random.default_rng(seed).random(frame.shape) < missing)
    train, test, known, truth = train_test_split(frame, labels, test_size=0.2, random_state=seed, stratify=labels)
    trained = paper.models(train.assign(y=known), "y", folder, rows, SETTINGS | {"seed": seed})
    linear = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression()).fit(train, known)
    scores = {name: model.predict(test) for name, model in trained}
    scores["logistic regression"] = linear.predict_proba(test)[:, 1]
    return {name: [*paper.areas(truth, p), root_mean_squared_error(truth, p)] for name, p in scores.items()}


if __name__ == "__main__":
    metrics = ["AUROC", "AUPRC", "RMSE"]
    for i, missing in enumerate((0, 20, 40)):
        found = paper.trials(f"cancer-{missing}", partial(trial, missing / 100, ROWS), range(10))
        print(f"\n{missing}% missing")
        paper.print_table(found, metrics, {row: text.split()[2 * i :][:2] for row, text in TABLE_3.items()})
        paper.print_differences(found, [("JSDT", "CART"), ("JSDT-MLP", "MLP"), ("JSDT-MLP-SDT", "MLP-SDT")], "AUROC")
    paper.print_table(paper.trials("cancer-sweeps", partial(trial, 0, SWEEPS), range(5)), metrics, {})
