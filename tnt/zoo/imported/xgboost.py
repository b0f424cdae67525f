"""XGBoost's JSON format."""

import itertools
import json
import math
from typing import Any

import numpy as np

from tnt.tasks.classification import logit
from tnt.zoo.imported.source import Input, Source, Tree, coded, refusal

_LOGISTIC = ("binary:logistic", "reg:logistic")  # their base_score is a probability
_BINARY = (*_LOGISTIC, "binary:logitraw")
_PLAIN = ("reg:squarederror", "reg:absoluteerror", "reg:pseudohubererror", "reg:quantileerror")
_OBJECTIVES = (*_BINARY, "multi:softprob", "multi:softmax", *_PLAIN)


def _tree(about: dict[str, Any], output: int, weight: float) -> Tree:
    # A leaf keeps its value in place of a threshold. A value at a threshold goes right.
    numbers = np.array(about["split_conditions"], np.float32).astype(float)
    tree = Tree(
        np.array(about["split_indices"]),
        np.nextafter(numbers, -np.inf),
        ~np.array(about["default_left"], bool),
        np.column_stack([about["left_children"], about["right_children"]]),
        weight * numbers[:, None],
        np.arange(len(numbers)),
        output,
    )
    spans = (about.get(f"categories_{part}", ()) for part in ("nodes", "segments", "sizes"))
    tree.sets = {node: about["categories"][first : first + size] for node, first, size in zip(*spans, strict=True)}
    return tree


def _values(name: str | None, stored: dict[str, Any]) -> list[Any]:
    """A category's values, which XGBoost keeps from version 3.1 on. Text is laid out as in Arrow."""
    if "offsets" not in stored:
        return list(stored["values"])
    text = bytes(byte % 256 for byte in stored["values"])
    if not text.isascii():  # from pandas, XGBoost 3.2 counts characters for bytes, and cuts off what is left over
        raise refusal(
            f"XGBoost garbles values of {name!r} that are not ASCII. Train it on whole numbers in their place."
        )
    return [text[first:stop].decode() for first, stop in itertools.pairwise(stored["offsets"])]


def read(content: bytes, blank: float = math.nan) -> Source:
    learner = json.loads(content)["learner"]
    booster, shape = learner["gradient_booster"], learner["learner_model_param"]
    objective, model = learner["objective"]["name"], booster.get("gbtree", booster)["model"]
    if objective not in _OBJECTIVES:
        raise refusal(f"its objective is {objective}, and TNT reads {', '.join(_OBJECTIVES)}.")
    wide = any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in model.get("trees", ()))
    if "trees" not in model or wide or int(shape.get("num_target", 1)) > 1:
        raise refusal("TNT reads XGBoost's trees with one target and one number a leaf, and this model is otherwise.")
    names = learner.get("feature_names") or [None] * int(shape["num_feature"])
    inputs = [Input(name, blank=float(np.float32(blank))) for name in names]
    for each, stored in zip(inputs, model.get("cats", {}).get("enc", ()), strict=False):
        if values := _values(each.name, stored):
            each.codes, each.blank = coded(each.name, values), math.nan
    weights = booster.get("weight_drop") or model.get("weight_drop") or itertools.repeat(1.0)
    trees = list(map(_tree, model["trees"], model["tree_info"], weights))
    start = np.array(json.loads(shape["base_score"]), np.float32).astype(float).reshape(1, -1)
    start = logit(start) if objective in _LOGISTIC else start
    classes = 2 if objective in _BINARY else int(shape["num_class"])
    return Source("XGBoost", inputs, trees, classes, start[0] + np.zeros(max(int(shape["num_class"]), 1)), single=True)
