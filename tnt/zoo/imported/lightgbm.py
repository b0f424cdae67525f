"""LightGBM's text format."""

import json
import re

import numpy as np

from tnt.zoo.imported.source import Input, Source, Tree, coded, refusal

_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # bits of a node's decision_type; the next two are its kind of missing
_NONE, _ZERO = 0, 1
_CLASSES = {"binary": 2, "cross_entropy": 2, "multiclass": None}
_CLASSES |= dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile", "mape"), 0)


def _fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.splitlines())


def _tree(fields: dict[str, str], inputs: list[Input], output: int, factor: float) -> Tree:
    """Inner nodes keep their numbers, and the leaves follow them."""

    def numbers(name: str, dtype: type = np.int64) -> np.ndarray:
        return np.array(fields.get(name, "").split(), dtype)

    if fields.get("is_linear", "0") != "0":
        raise refusal("its leaves are linear models. Train it without linear_tree.")
    values, kinds, threshold = numbers("leaf_value", float), numbers("decision_type"), numbers("threshold", float)
    gates, feature, missing = len(kinds), numbers("split_feature"), kinds >> 2 & 3
    children = np.column_stack([numbers("left_child"), numbers("right_child")])
    for i in feature[(missing == _ZERO) & (kinds & _CATEGORICAL == 0)]:
        inputs[i].blank = 0.0
    # Where training saw no missing value, one counts as zero.
    missing_right = np.where(missing == _NONE, threshold < 0, kinds & _DEFAULT_LEFT == 0)
    tree = Tree(
        np.pad(feature, (0, len(values))),
        np.pad(threshold, (0, len(values))),
        np.pad(missing_right, (0, len(values))),
        np.vstack([np.where(children < 0, gates + ~children, children), np.full((len(values), 2), -1)]),
        factor * np.pad(values, (gates, 0))[:, None],
        np.arange(-gates, len(values)),
        output,
    )
    bounds, words = numbers("cat_boundaries"), numbers("cat_threshold").astype("<u4")
    for node in np.flatnonzero(kinds & _CATEGORICAL).tolist():
        first, stop = bounds[int(threshold[node]) :][:2]
        bits = np.unpackbits(words[first:stop].view(np.uint8), bitorder="little")
        tree.send_left(node, np.flatnonzero(bits).tolist(), missing_too=False)
    return tree


def _name_categories(inputs: list[Input], rest: str) -> None:
    """It lists the values of pandas' category columns in their order, but not which columns those were."""
    lists = json.loads(rest.partition("pandas_categorical:")[2].strip() or "null") or []
    listed = re.search(r"^\[categorical_feature: ([\d,]*)\]", rest, re.MULTILINE)
    places = sorted(map(int, re.findall(r"\d+", listed[1]))) if listed else []
    if lists and len(lists) != len(places):
        raise refusal(
            f"it was trained on {len(lists)} pandas category columns, but split {len(places)} columns as categories, "
            "and does not record which is which. Train it with exactly those columns in categorical_feature."
        )
    for i, values in zip(places, lists, strict=False):
        inputs[i].codes = coded(inputs[i].name, values)


def read(text: str) -> Source:
    body, rest = text.replace("\r\n", "\n").split("\nend of trees\n")
    head, *blocks = map(_fields, body.split("\nTree="))
    objective, *options = head.get("objective", "custom").split()
    if objective not in _CLASSES or "sqrt" in options:
        raise refusal(f"its objective is {head.get('objective', 'custom')}, and TNT reads {', '.join(_CLASSES)}.")
    names, outputs = head["feature_names"].split(" "), int(head["num_tree_per_iteration"])
    inputs = [Input(None if name == f"Column_{i}" else name) for i, name in enumerate(names)]
    _name_categories(inputs, rest)
    factor = next((float(each.partition(":")[2]) for each in options if each.startswith("sigmoid:")), 1.0)
    factor *= outputs / len(blocks) if "average_output" in head else 1
    trees = [_tree(fields, inputs, i % outputs, factor) for i, fields in enumerate(blocks)]
    classes = _CLASSES[objective]
    return Source("LightGBM", inputs, trees, outputs if classes is None else classes, np.zeros(outputs))
