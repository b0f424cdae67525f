"""Exact interventional Shapley values and partial dependence of soft trees, both as sums of a tree's monomials."""

import math

import numpy as np

from tnt.kernels.compiled import kernel
from tnt.soft_trees import polynomial
from tnt.soft_trees.polynomial import Monomials
from tnt.soft_trees.scoring import SoftTrees

# The share of orderings of p players in which a given s of the others, and no more, come before one.
_ORDERINGS = np.array([[1 / (p * math.comb(p - 1, s)) if s < p else 0.0 for s in range(9)] for p in range(9)])


@kernel
def credits(
    terms: Monomials, players: np.ndarray, weights: np.ndarray, background: np.ndarray, out: np.ndarray
) -> None:
    """One tree's Shapley values as polynomials: `out` (monomials, players, outputs). `players` is by gate.

    Each monomial is a small game among its own columns, since the others cannot change it.
    """
    out[:] = 0
    present, gates_of = np.empty(terms.gates.shape[1], np.int64), np.empty(terms.gates.shape[1], np.int64)
    for m in range(1, len(terms.size)):
        if not weights[m].any():  # Most have no weight, since most trees do not use all their gates.
            continue
        count = 0
        for i in range(terms.size[m]):
            player, at = players[terms.gates[m, i]], 0
            while at < count and present[at] != player:
                at += 1
            if at == count:
                present[at], gates_of[at], count = player, 0, count + 1
            gates_of[at] |= 1 << i
        for coalition in range(1 << count):
            mask, size = 0, 0
            for at in range(count):
                if coalition >> at & 1:
                    mask, size = mask | gates_of[at], size + 1
            own, rest = terms.part[m, mask], background[terms.part[m, ((1 << terms.size[m]) - 1) ^ mask]]
            for at in range(count):
                share = _ORDERINGS[count, size - 1] if coalition >> at & 1 else -_ORDERINGS[count, size]
                for k in range(weights.shape[1]):
                    out[own, present[at], k] += share * rest * weights[m, k]


@kernel
def add_shapley(
    trees: SoftTrees,
    terms: Monomials,
    columns: np.ndarray,
    weights: np.ndarray,
    background: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
) -> None:
    for tree in range(len(columns)):
        targets = np.unique(columns[tree])
        factors = np.empty((len(terms.size), len(targets), weights.shape[2]))
        credits(terms, np.searchsorted(targets, columns[tree]), weights[tree], background[tree], factors)
        polynomial.add_values(trees, tree, terms, background[tree], x, factors, targets, out)


@kernel
def add_dependence(
    trees: SoftTrees,
    terms: Monomials,
    chosen: np.ndarray,
    weights: np.ndarray,
    background: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
) -> None:
    """`chosen` (trees, gates) marks the gates that read the row. Adds the change from the background's mean."""
    for tree in range(len(chosen)):
        if not chosen[tree].any():
            continue
        factors = np.zeros((len(terms.size), 1, weights.shape[2]))
        for m in range(1, len(terms.size)):
            mask = 0
            for i in range(terms.size[m]):
                mask |= 1 << i if chosen[tree, terms.gates[m, i]] else 0
            rest = background[tree, terms.part[m, ((1 << terms.size[m]) - 1) ^ mask]]
            for k in range(weights.shape[2] if mask else 0):
                factors[terms.part[m, mask], 0, k] += rest * weights[tree, m, k]
                factors[0, 0, k] -= background[tree, m] * weights[tree, m, k]
        polynomial.add_values(trees, tree, terms, background[tree], x, factors, np.zeros(1, np.int64), out)
