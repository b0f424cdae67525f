"""Choosing each open node's split from its summed histogram, by the squared error of the shrunken values."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tnt.compiled import kernel
from tnt.features.categories import FIXED_POINT
from tnt.trees.shrinkage import distance, evidence, pull, scatter

# A later candidate must win by this share of the node's error, so rounding never decides a tie.
TIE = 1e-9


class Pulls(NamedTuple):
    """What shrinkage knows of each open node's tree, frozen at the start of the level."""

    center: np.ndarray  # (nodes, outputs): the grand mean or, when shrinking toward the parent, the node's value
    leaves: np.ndarray  # (nodes,) in the tree
    other_evidence: np.ndarray  # (nodes,) gamma's denominator without this node
    floor: np.ndarray  # (nodes,)


class Splits(NamedTuple):
    feature: np.ndarray  # (nodes,), -1 where no split helps
    last_left: np.ndarray  # (nodes,)
    missing_left: np.ndarray  # (nodes,)
    left: np.ndarray  # (nodes, statistics) int64
    total: np.ndarray  # (nodes, statistics) int64


def joined(parts: Iterable[Splits]) -> Splits:
    return Splits(*map(np.concatenate, zip(*parts, strict=True)))


@kernel
def choose(
    histograms: np.ndarray, drawn: np.ndarray, pulls: Pulls, to_parent: bool, strength: float, min_rows: float
) -> Splits:
    """Ties go to the lowest feature, then the lowest bin, then to missing values on the right.

    Each candidate gets the gamma that the tree would have with it. One gamma for all candidates would scale their
    gains alike, and could never change the choice.
    """
    count, width, bins, size = histograms.shape
    outputs = pulls.center.shape[1]
    features, last_lefts, missing_lefts = np.full(count, -1), np.zeros(count, np.uint8), np.zeros(count, np.bool_)
    lefts, totals = np.zeros((count, size), np.int64), np.zeros((count, size), np.int64)
    running, left, right = np.empty(size, np.int64), np.empty(size), np.empty(size)
    for node in range(count):
        total, center, floor = totals[node], pulls.center[node], pulls.floor[node]
        for b in range(bins):
            total += histograms[node, 0, b]
        if total[0] == 0:
            continue
        whole, leaves, others = total / FIXED_POINT, pulls.leaves[node], pulls.other_evidence[node]
        shrunk = 1.0 if to_parent and leaves > 1 else pull(leaves, others + evidence(whole, center, floor), strength)
        best = scatter(whole, outputs) + shrunk**2 * distance(whole, center)
        margin = TIE * (best + whole[0] * TIE)
        if scatter(whole, outputs) <= TIE * whole[0]:
            continue
        if to_parent and leaves == 1:
            center = whole[1 : 1 + outputs] / whole[0]
        for j in range(width):
            running[:] = 0
            absent = histograms[node, j, bins - 1]
            for b in range(bins - 1):
                if histograms[node, j, b, 0] == 0:
                    continue
                for s in range(size):
                    running[s] += histograms[node, j, b, s]
                for side in range(2 if absent[0] else 1):
                    for s in range(size):
                        left[s] = (running[s] + side * absent[s]) / FIXED_POINT
                        right[s] = (total[s] - running[s] - side * absent[s]) / FIXED_POINT
                    if min(left[0], right[0]) < min_rows:
                        continue
                    loss = scatter(left, outputs) + scatter(right, outputs)
                    if loss >= best - margin:  # shrinking can only add to it
                        continue
                    if to_parent:
                        left_pull, right_pull = strength / (left[0] + strength), strength / (right[0] + strength)
                    else:
                        added = evidence(left, center, floor) + evidence(right, center, floor)
                        left_pull = right_pull = pull(leaves + 1, others + added, strength)
                    loss += left_pull**2 * distance(left, center) + right_pull**2 * distance(right, center)
                    if loss < best - margin:
                        best, features[node], last_lefts[node] = loss, drawn[node, j], b
                        # With no missing value to learn from, one will follow the majority.
                        missing_lefts[node] = side == 1 if absent[0] else left[0] > right[0]
                        for s in range(size):
                            lefts[node, s] = running[s] + side * absent[s]
    return Splits(features, last_lefts, missing_lefts, lefts, totals)
