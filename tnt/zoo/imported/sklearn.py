"""scikit-learn's trees, forests and gradient boosting, as Python objects."""

from typing import Any

import numpy as np
import pandas as pd

from tnt.zoo.imported.source import Input, Source, Tree, refusal, texts

KINDS = ("DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees", "GradientBoosting")


def _tree(estimator: Any, factor: float = 1.0, output: int = 0) -> Tree:
    tree = estimator.tree_
    if tree.n_outputs > 1:
        raise refusal("it predicts several targets, and TNT has one.")
    children, missing_right = np.column_stack([tree.children_left, tree.children_right]), tree.missing_go_to_left == 0
    value, ids = factor * tree.value[:, 0], np.arange(tree.node_count)
    return Tree(tree.feature.copy(), tree.threshold.copy(), missing_right, children, value, ids, output)


def _boosted(model: Any, names: Any) -> tuple[list[Tree], np.ndarray]:
    if model.init not in (None, "zero"):
        raise refusal("it starts from another model, its init. Train it without one.")
    factor = 2 if model.loss == "exponential" else 1  # which estimates half the logit
    rounds, row = model.estimators_, np.zeros((1, model.n_features_in_))
    # Its start is private, so it is taken as a row's score less the trees' part.
    score = getattr(model, "decision_function", model.predict)(
        row if names is None else pd.DataFrame(row, columns=names)
    )
    added = np.array([[tree.predict(row)[0] for tree in trees] for trees in rounds]).sum(axis=0)
    trees = [_tree(tree, factor * model.learning_rate, k) for each in rounds for k, tree in enumerate(each)]
    return trees, factor * (score.ravel() - model.learning_rate * added)


def read(model: Any, kind: str) -> Source:
    names, labels = getattr(model, "feature_names_in_", None), getattr(model, "classes_", None)
    inputs = [Input(name) for name in ([None] * model.n_features_in_ if names is None else names)]
    if kind == "GradientBoosting":
        trees, start = _boosted(model, names)
    else:
        trees, start = [_tree(each) for each in getattr(model, "estimators_", [model])], None
    labels = None if labels is None else texts(labels)
    return Source("scikit-learn", inputs, trees, len(labels or ()), start, labels, single=True)
