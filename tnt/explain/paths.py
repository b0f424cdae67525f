"""The conditions that one row meets in the trees that mattered most to it."""

from dataclasses import dataclass

import numpy as np

from tnt.explain import phrases
from tnt.features.encoder import Encoder, Rows
from tnt.forest.forest import Forest
from tnt.soft_trees.scoring import openings
from tnt.terms.trees import TreeEffects


@dataclass(frozen=True)
class Path:
    tree: int
    # This is the tree's output for the row, less its mean over the background. An oblique tree's is given as it is.
    effect: float
    probability: float  # of the whole path
    # Each step has a gate's condition, and the probability of that side.
    steps: list[tuple[str, float]]


def _side(
    encoder: Encoder, means: list[str], row: Rows, values: np.ndarray, feature: int, threshold: float, right: bool
) -> str:
    if not np.isnan(values[feature]):
        return phrases.condition(encoder, means, feature, threshold, right, [float(values[feature])])
    column = encoder.features[feature].column
    raw = row.numbers[encoder.position[column], 0]
    return f"{encoder.names[column]} is {'missing' if np.isnan(raw) else f'the code {raw:.10g}'}"


def largest(values: np.ndarray, count: int) -> list[int]:
    return list(np.argsort(-np.abs(values), kind="stable")[:count].tolist())


def strongest_paths(explained: TreeEffects, means: list[str], row: Rows, output: int, count: int) -> list[Path]:
    """A path takes the likelier side of each gate. The likeliest leaf may lie behind a condition that the row fails."""
    trees, encoder = explained.term.trees, explained.encoder
    values = encoder.transform(row)[:, 0]
    rights = openings(trees, values)
    gates = rights.shape[1]
    reach = reach_of(rights)
    effects = (reach * trees.leaves[..., output]).sum(axis=1) - explained.tree_means[:, output]
    paths = []
    for tree in largest(effects, count):
        # Gates that bound one feature from the same side read as one: the tightest, with their joint probability.
        bounds: dict[tuple[int, bool], list[int]] = {}
        node = 0
        while node < gates:
            feature = trees.feature[tree, node]
            is_missing = np.isnan(values[feature])
            right = bool(
                trees.missing_right[tree, node] if is_missing else values[feature] > trees.threshold[tree, node]
            )
            bounds.setdefault((feature, right), []).append(node)
            node = 2 * node + 1 + right
        steps = []
        for (feature, right), nodes in bounds.items():
            threshold = (max if right else min)(trees.threshold[tree, nodes])
            text = _side(encoder, means, row, values, feature, threshold, right)
            steps.append((text, float(np.prod(rights[tree, nodes] if right else 1 - rights[tree, nodes]))))
        paths.append(Path(tree, float(effects[tree]), float(reach[tree, node - gates]), steps))
    return paths


def hard_paths(forest: Forest, encoder: Encoder, means: list[str], row: Rows, output: int, count: int) -> list[Path]:
    """A tree's effect is its share of the trees' mean, which for a forest is a probability and not a logit."""
    leaves, values, paths = forest.reached(encoder, row)[0], encoder.transform(row)[:, 0], []
    shown, effects = forest.influential_trees(leaves, output, count)

    def side(feature: int, threshold: float, right: bool) -> str:
        own_words = forest.condition(encoder, row, feature, threshold, right)
        return own_words or _side(encoder, means, row, values, feature, threshold, right)

    for tree in shown:
        node, steps = leaves[tree], []
        while node:
            node, right = np.argwhere((forest.children[tree] == node) & ~forest.is_leaf[tree, :, None])[0]
            steps.append((side(forest.feature[tree, node], forest.threshold[tree, node], bool(right)), 1.0))
        paths.append(Path(tree, float(effects[tree]), 1.0, list(dict.fromkeys(steps[::-1]))))
    return paths


def reach_of(rights: np.ndarray) -> np.ndarray:
    """From each gate's probability of going right (..., gates), in heap order, to each leaf's (..., gates + 1)."""
    reach = np.ones((*rights.shape[:-1], 1))
    while (width := reach.shape[-1]) <= rights.shape[-1]:
        right = reach * rights[..., width - 1 : 2 * width - 1]
        reach = np.stack([reach - right, right], axis=-1).reshape(*rights.shape[:-1], 2 * width)
    return reach
