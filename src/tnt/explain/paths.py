"""The way one row most probably takes through the trees that mattered most to it."""

from dataclasses import dataclass

import numpy as np

from tnt.explain import phrases
from tnt.explain.shapley import Explainer
from tnt.features.encoder import Rows
from tnt.trees.soft import openings


@dataclass(frozen=True)
class Path:
    tree: int
    effect: float  # the tree's output for this row, less its mean over the background
    probability: float  # of the whole path
    steps: list[tuple[str, float]]  # each gate's condition, and the probability of that side


def strongest_paths(explainer: Explainer, means: list[str], row: Rows, output: int, count: int) -> list[Path]:
    trees, encoder = explainer.trees, explainer.encoder
    values = encoder.transform(row)[:, 0]
    rights = openings(trees, values)
    gates = rights.shape[1]
    reach = np.ones((len(rights), 2 * gates + 1))
    for g in range(gates):
        reach[:, 2 * g + 1], reach[:, 2 * g + 2] = reach[:, g] * (1 - rights[:, g]), reach[:, g] * rights[:, g]
    effects = (reach[:, gates:] * trees.leaves[..., output]).sum(axis=1) - explainer.tree_means[:, output]
    paths = []
    for tree in np.argsort(-np.abs(effects), kind="stable")[:count]:
        node = gates + int(reach[tree, gates:].argmax())
        probability = float(reach[tree, node])
        # Gates that bound one feature from the same side read as one: the tightest, with their joint probability.
        bounds: dict[tuple[int, bool], list[int]] = {}
        while node:
            right, node = node % 2 == 0, (node - 1) // 2
            bounds.setdefault((trees.feature[tree, node], right), []).append(node)
        steps = []
        for (feature, right), nodes in reversed(bounds.items()):
            threshold = (max if right else min)(trees.threshold[tree, nodes])
            text = phrases.condition(encoder, means, feature, threshold, right)
            if np.isnan(values[feature]):
                column = encoder.features[feature].column
                raw = row.numbers[encoder.position[column], 0]
                text = f"{encoder.names[column]} is {'missing' if np.isnan(raw) else f'the code {raw:g}'}"
            steps.append((text, float(np.prod(rights[tree, nodes] if right else 1 - rights[tree, nodes]))))
        paths.append(Path(int(tree), float(effects[tree]), probability, steps))
    return paths
