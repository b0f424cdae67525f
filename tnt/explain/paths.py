"""The way one row most probably takes through the trees that mattered most to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tnt.explain import phrases
from tnt.explain.shapley import Explainer
from tnt.features.encoder import Encoder, Rows
from tnt.forest.forest import Cascading, Forest
from tnt.model.soft_trees import openings
from tnt.zoo.imported.forest import Imported
from tnt.zoo.neural_trees import hierarchy
from tnt.zoo.oblique.predictor import ObliqueTrees, reach_of, squash

_TERMS_SHOWN = 3
_CLASSES_SHOWN = 6


@dataclass(frozen=True)
class Path:
    tree: int
    effect: float  # the tree's output for this row, less its mean over the background or, for an oblique tree, as it is
    probability: float  # of the whole path
    steps: list[tuple[str, float]]  # each gate's condition, and the probability of that side


def _side(
    encoder: Encoder, means: list[str], row: Rows, values: np.ndarray, feature: int, threshold: float, right: bool
) -> str:
    if not np.isnan(values[feature]):
        return phrases.condition(encoder, means, feature, threshold, right)
    column = encoder.features[feature].column
    raw = row.numbers[encoder.position[column], 0]
    return f"{encoder.names[column]} is {'missing' if np.isnan(raw) else f'the code {raw:g}'}"


def _largest(values: np.ndarray, count: int) -> list[int]:
    return list(np.argsort(-np.abs(values), kind="stable")[:count].tolist())


def strongest_paths(explainer: Explainer, means: list[str], row: Rows, output: int, count: int) -> list[Path]:
    trees, encoder = explainer.trees, explainer.encoder
    values = encoder.transform(row)[:, 0]
    rights = openings(trees, values)
    gates = rights.shape[1]
    reach = reach_of(rights)
    effects = (reach * trees.leaves[..., output]).sum(axis=1) - explainer.tree_means[:, output]
    paths = []
    for tree in _largest(effects, count):
        node, probability = gates + int(reach[tree].argmax()), float(reach[tree].max())
        # Gates that bound one feature from the same side read as one: the tightest, with their joint probability.
        bounds: dict[tuple[int, bool], list[int]] = {}
        while node:
            right, node = node % 2 == 0, (node - 1) // 2
            bounds.setdefault((trees.feature[tree, node], right), []).append(node)
        steps = []
        for (feature, right), nodes in reversed(bounds.items()):
            threshold = (max if right else min)(trees.threshold[tree, nodes])
            text = _side(encoder, means, row, values, feature, threshold, right)
            steps.append((text, float(np.prod(rights[tree, nodes] if right else 1 - rights[tree, nodes]))))
        paths.append(Path(tree, float(effects[tree]), probability, steps))
    return paths


def oblique_paths(
    trees: ObliqueTrees, encoder: Encoder, means: list[str], row: Rows, output: int, count: int
) -> list[Path]:
    """A gate reads as the terms that are largest for this row. z(...) is a feature as `squash` standardises it."""
    values = encoder.transform(row)
    rights, squashed = trees.rights(values)[0], squash(values[:, 0], trees.standard)
    reach, paths = reach_of(rights), []
    effects = (reach * trees.leaves[..., output]).sum(axis=1)
    for tree in _largest(effects, count):
        node, steps = rights.shape[1] + int(reach[tree].argmax()), []
        while node:
            right, node = node % 2 == 0, (node - 1) // 2
            weights, more = trees.weight[tree, node], len(squashed) - _TERMS_SHOWN
            shown = _largest(weights * squashed, _TERMS_SHOWN)
            terms = [f"{weights[f]:+.2g} z({phrases.feature_name(encoder, means, f)})" for f in shown]
            text = " ".join(terms) + f" + {more:,} more" * (more > 0)
            side = f"{text} {'>' if right else '≤'} {trees.threshold[tree, node]:.2g}"
            steps.append((side, float(rights[tree, node] if right else 1 - rights[tree, node])))
        paths.append(Path(tree, float(effects[tree]), float(reach[tree].max()), steps[::-1]))
    return paths


def _imported_side(forest: Imported, encoder: Encoder, row: Rows, feature: int, threshold: float, right: bool) -> str:
    column = int(forest.columns[feature])
    name, position = encoder.names[column], encoder.position[column]
    if np.isnan(forest.inputs(encoder, row)[feature, 0]):
        return f"{name} is missing"
    if encoder.columns[column].kind != "category":
        return f"{name} {'>' if right else '≤'} {phrases.number(threshold)}"
    text = encoder.vocabulary.text[row.slots[position, 0]].as_py()
    return f"{name} is '{text}'" if text else f"{name} is missing or unseen"


def hard_paths(forest: Forest, encoder: Encoder, means: list[str], row: Rows, output: int, count: int) -> list[Path]:
    """A tree's effect is its share of the trees' mean, which for a forest is a probability and not a logit.

    Of cascading trees, only the one that decided is shown, and its effect is against the first one's root.
    """
    trees, leaves, paths = np.arange(len(forest.value)), forest.reached(encoder, row)[0], []
    effects = (forest.value[trees, leaves, output] - forest.value[:, 0, output]) / len(trees)
    shown = _largest(effects, count)
    if isinstance(forest, Cascading):
        shown, effects = forest.deciding(leaves[None]).tolist(), forest.value[trees, leaves, 0] - forest.value[0, 0, 0]
    side = partial(_side, encoder, means, row, encoder.transform(row)[:, 0])
    side = partial(_imported_side, forest, encoder, row) if isinstance(forest, Imported) else side
    for tree in shown:
        node, steps = leaves[tree], []
        while node:
            node, right = np.argwhere((forest.children[tree] == node) & ~forest.is_leaf[tree, :, None])[0]
            steps.append((side(forest.feature[tree, node], forest.threshold[tree, node], bool(right)), 1.0))
        paths.append(Path(tree, float(effects[tree]), 1.0, list(dict.fromkeys(steps[::-1]))))
    return paths


def hierarchy_path(merges: np.ndarray, rights: np.ndarray, classes: Sequence[object], output: int) -> Path:
    """From the root to the class `output`. `rights` is each node's probability of going right."""

    def listed(chosen: np.ndarray) -> str:
        names = [str(classes[k]) for k in np.flatnonzero(chosen).tolist()]
        return ", ".join(names[:_CLASSES_SHOWN]) + f" and {len(names) - _CLASSES_SHOWN} more" * (
            len(names) > _CLASSES_SHOWN
        )

    sides = hierarchy.sides_of(merges)
    steps = [
        (f"{listed(sides[node, side])}; not {listed(sides[node, 1 - side])}", float(abs(1 - side - rights[node])))
        for node, side in np.argwhere(sides[..., output])[::-1]
    ]
    probability = math.prod(share for _, share in steps)
    return Path(0, probability - 1 / len(classes), probability, steps)
