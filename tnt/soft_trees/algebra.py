"""Soft trees as nested gates, which can be taken apart, scaled and put together again. A list of them is their sum."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from tnt.soft_trees.scoring import SoftTrees


class Fork(NamedTuple):
    """A gate, with all that lies below it."""

    feature: int
    threshold: float
    sharpness: float
    missing_right: bool
    left: "Node"
    right: "Node"


Node: TypeAlias = Fork | np.ndarray  # A leaf is its values (outputs,).


def _simplest(gate: Fork) -> Node:
    are_leaves = isinstance(gate.left, np.ndarray) and isinstance(gate.right, np.ndarray)
    return gate.left if are_leaves and np.array_equal(gate.left, gate.right) else gate


def _gate_at(trees: SoftTrees, tree: int, node: int, left: Node, right: Node) -> Node:
    feature, threshold, sharpness, missing_right = (part[tree, node].item() for part in trees[:4])
    return _simplest(Fork(feature, threshold, sharpness, missing_right, left, right))


def nested(trees: SoftTrees, tree: int, node: int = 0) -> Node:
    if node >= (gates := trees.feature.shape[1]):
        return np.asarray(trees.leaves[tree, node - gates])
    return _gate_at(trees, tree, node, nested(trees, tree, 2 * node + 1), nested(trees, tree, 2 * node + 2))


def scaled(node: Node, factor: float | np.ndarray) -> Node:
    if isinstance(node, np.ndarray):
        return factor * node
    return node._replace(left=scaled(node.left, factor), right=scaled(node.right, factor))


def depth_of(node: Node) -> int:
    return 0 if isinstance(node, np.ndarray) else 1 + max(depth_of(node.left), depth_of(node.right))


def within(node: Node, feature: int, low: float, high: float) -> Node:
    """A tree that is the same wherever the feature lies in this range, without the gates that never move there."""
    if isinstance(node, np.ndarray):
        return node
    left, right = (within(child, feature, low, high) for child in (node.left, node.right))
    if node.feature == feature and (low - node.threshold) * node.sharpness >= 1:
        return right
    if node.feature == feature and (high - node.threshold) * node.sharpness <= -1:
        return left
    return _simplest(node._replace(left=left, right=right))


def _chance(means: np.ndarray, turns: list[tuple[int, bool]]) -> float:
    """The background's mean probability of these turns on one path, from one tree's means of monomials."""

    def mean(nodes: list[int]) -> float:
        if not nodes:
            return 1.0
        *above, level = sorted((node + 1).bit_length() - 1 for node in nodes)
        first = 1 + (4**level - 1) // 3 + (max(nodes) + 1 - 2**level) * 2**level
        return float(means[first + sum(2**each for each in above)])

    rights, lefts = ([node for node, right in turns if right == side] for side in (True, False))
    # A left turn is 1 - g, so their product has a term for each subset of them.
    subsets = (subset for size in range(len(lefts) + 1) for subset in itertools.combinations(lefts, size))
    return sum((-1.0) ** len(subset) * mean([*rights, *subset]) for subset in subsets)


def marginal(trees: SoftTrees, tree: int, is_known: np.ndarray, means: np.ndarray) -> list[Node]:
    """Trees whose sum is this tree's mean when only the gates that `is_known` (gates,) marks read the row.

    The others read the background, over which the tree's monomials have these `means`.
    """
    zero = np.zeros(trees.leaves.shape[2])

    def walk(node: int, turns: list[tuple[int, bool]]) -> list[Node]:
        if node >= (gates := trees.feature.shape[1]):
            return [trees.leaves[tree, node - gates] * _chance(means, turns)]
        if is_known[node]:
            sides = itertools.zip_longest(walk(2 * node + 1, turns), walk(2 * node + 2, turns), fillvalue=zero)
            return [_gate_at(trees, tree, node, left, right) for left, right in sides]
        both = [*walk(2 * node + 1, [*turns, (node, False)]), *walk(2 * node + 2, [*turns, (node, True)])]
        constant = sum((each for each in both if isinstance(each, np.ndarray)), zero)
        return [*(each for each in both if isinstance(each, Fork)), constant]

    return walk(0, [])


def packed(nodes: Iterable[Node], outputs: int) -> tuple[SoftTrees, np.ndarray]:
    """At least one tree, and the sum (outputs,) of the nodes that are lone leaves."""
    nodes, zero = list(nodes), np.zeros(outputs)
    constant = sum((each for each in nodes if isinstance(each, np.ndarray)), zero)
    roots = [each for each in nodes if isinstance(each, Fork)] or [Fork(0, 0.0, 1.0, False, zero, zero)]
    count = 2 ** max(map(depth_of, roots)) - 1
    gates, leaves = np.empty((4, len(roots), count)), np.empty((len(roots), count + 1, outputs))

    def write(tree: int, place: int, node: Node, parent: Fork) -> None:
        if place >= count:
            leaves[tree, place - count] = node
            return
        # All trees have one depth, so below a leaf that comes early its parent is repeated, with equal leaves.
        gate = node if isinstance(node, Fork) else parent._replace(left=node, right=node)
        gates[:, tree, place] = gate[:4]
        write(tree, 2 * place + 1, gate.left, gate)
        write(tree, 2 * place + 2, gate.right, gate)

    for tree, root in enumerate(roots):
        write(tree, 0, root, root)
    return SoftTrees(gates[0].astype(np.int32), gates[1], gates[2], gates[3] > 0, leaves), constant
