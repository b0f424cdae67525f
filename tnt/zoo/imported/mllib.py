"""The folder that a Spark MLlib tree model saves, alone or as the end of a pipeline."""

import json
import math
from typing import Any

import numpy as np

from tnt.runtime import shards, storage
from tnt.zoo.imported.source import Input, Source, Tree, coded, refusal, texts

_MODELS = [
    f"{kind}{task}Model"
    for kind in ("DecisionTree", "RandomForest", "GBT")
    for task in ("Classification", "Regression")
]


def _parts(folder: str) -> list[str]:
    return [path for path in storage.files(folder) if path.rpartition("/")[2].startswith("part-")]


def is_saved(folder: str) -> bool:
    return bool(_parts(f"{folder}/metadata"))


def _metadata(folder: str) -> dict[str, Any]:
    """With its parameters at the top level, and its class's short name as `kind`."""
    about = json.loads(b"".join(map(storage.read, _parts(f"{folder}/metadata"))))
    return about | about.get("defaultParamMap", {}) | about["paramMap"] | {"kind": about["class"].rpartition(".")[2]}


def _records(folder: str) -> list[dict[str, Any]]:
    return [row for path in _parts(folder) for row in shards.read_table(path).to_pylist()]


def _tree(nodes: list[dict[str, Any]], weight: float | None) -> Tree:
    """Nodes are numbered depth first, and `predictLeaf` counts the leaves in that order. NaN goes right."""
    nodes = sorted(nodes, key=lambda node: node["id"])
    splits, children = [node["split"] for node in nodes], np.array([[n["leftChild"], n["rightChild"]] for n in nodes])
    value = np.array([node["impurityStats"] if weight is None else [weight * node["prediction"]] for node in nodes])
    tree = Tree(
        np.array([split["featureIndex"] for split in splits]),
        np.array([next(iter(split["leftCategoriesOrThreshold"]), math.nan) for split in splits]),
        np.ones(len(nodes), bool),
        children,
        value / np.maximum(value.sum(axis=1, keepdims=True), 1e-300) if weight is None else value,
        (children[:, 0] < 0).cumsum() - 1,
    )
    for node, split in enumerate(splits):
        if (count := split["numCategories"]) > 0:
            # It looks a value up in the smaller side, so an unknown one takes the larger.
            left = sorted(map(int, split["leftCategoriesOrThreshold"]))
            if len(left) <= count // 2:
                tree.send_left(node, left, missing_too=False)
            else:
                tree.sets[node], tree.missing_right[node] = sorted(set(range(count)) - set(left)), False
    return tree


def _before_the_model(stages: list[str]) -> tuple[dict[str, Input], dict[str, list[str]]]:
    """What the pipeline's indexers and assemblers write, by column."""
    indexed, assembled = {}, {}
    for folder in stages:
        about = _metadata(folder)
        if about["kind"] == "VectorAssembler":
            assembled[about["outputCol"]] = about["inputCols"]
        elif about["kind"] == "StringIndexerModel":
            pairs = (about.get(f"{end}Cols") or [about[f"{end}Col"]] for end in ("input", "output"))
            for name, output, labels in zip(*pairs, _records(f"{folder}/data")[0]["labelsArray"], strict=True):
                other = len(labels) if about["handleInvalid"] == "keep" else None
                indexed[output] = Input(name, coded(name, labels), other=other)
        else:
            raise refusal(
                f"its pipeline has a {about['kind']}, and TNT reads only StringIndexer and VectorAssembler before the "
                "trees. Apply that stage to the data, and give the last stage alone with forest.columns."
            )
    return indexed, assembled


def read(folder: str) -> Source:
    earlier: list[str] = []
    if (about := _metadata(folder))["kind"] == "PipelineModel":
        width = len(str(len(about["stageUids"])))
        *earlier, folder = (f"{folder}/stages/{i:0{width}d}_{uid}" for i, uid in enumerate(about["stageUids"]))
        about = _metadata(folder)
    if about["kind"] not in _MODELS:
        raise refusal(f"it is a {about['kind']}, and of MLlib's models TNT reads {', '.join(_MODELS)}.")
    indexed, assembled = _before_the_model(earlier)
    names = assembled.get(about["featuresCol"], [None] * about["numFeatures"])
    if len(names) != about["numFeatures"]:
        raise refusal("its VectorAssembler takes a vector column. Give the last stage alone, with forest.columns.")
    boosted, classifies = about["kind"].startswith("GBT"), "Classification" in about["kind"]
    by_tree: dict[int, list[dict[str, Any]]] = {}
    for record in _records(f"{folder}/data"):
        by_tree.setdefault(record.get("treeID", 0), []).append(record.get("nodeData", record))
    weights: dict[int, float | None] = dict.fromkeys(by_tree, None if classifies else 1.0)
    if boosted:  # a classifier's sum is half the logit
        # By position, since Spark 4 saves these columns under other names than Spark 3.
        listed = (record.values() for record in _records(f"{folder}/treesMetadata"))
        weights = {tree: (1 + classifies) * weight for tree, _, weight in listed}
    label = indexed.get(about["labelCol"]) if classifies else None
    return Source(
        "MLlib",
        [indexed.get(name or "") or Input(name) for name in names],
        [_tree(by_tree[tree], weights[tree]) for tree in sorted(by_tree)],
        about.get("numClasses", 2) if classifies else 0,
        np.zeros(1) if boosted else None,
        texts(label.codes or ()) if label else None,
    )
