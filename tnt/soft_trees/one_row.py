"""Shapley values of a single row, from a table of what each monomial credits to each column.

For many rows that table is worked out afresh for each tree, while it is in the cache. For one row that would be
nearly all the work. And most of one row's gates are fully shut, so most of its monomials are zero and can be skipped.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tnt.kernels.compiled import kernel

MOST_CELLS = 1_500_000  # Trees times monomials times outputs. The table takes about 80 bytes for each.


class Credits(NamedTuple):
    starts: np.ndarray  # (trees * monomials + 1,): where each monomial's entries begin.
    columns: np.ndarray  # (entries,)
    amounts: np.ndarray  # (entries, outputs)

    @classmethod
    def of(cls, by_tree: Iterable[tuple[np.ndarray, np.ndarray]]) -> "Credits":
        """Each tree comes as its columns, and its factors (monomials, those columns, outputs)."""
        counts, columns, amounts = [np.zeros(1, np.int64)], [], []
        for own, factors in by_tree:
            is_used = np.asarray(factors.any(axis=2))
            counts.append(is_used.sum(axis=1))
            columns.append(own[np.nonzero(is_used)[1]].astype(np.uint16))
            amounts.append(factors[is_used])
        return cls(np.concatenate(counts).cumsum().astype(np.uint32), np.concatenate(columns), np.concatenate(amounts))


@kernel
def add_shapley(credits: Credits, rights: np.ndarray, out: np.ndarray) -> None:
    """Add the values to `out` (columns, outputs). `rights` (trees, gates) is the row's chance of going right."""
    starts, columns, amounts = credits
    (count, gates), u = rights.shape, np.uint64
    monomials = (len(starts) - 1) // count
    # The products of a node's ancestors that are not zero, each with the bit mask of its factors. A child's list
    # begins with its parent's, so one list and a length for each level serve a walk that goes depth first.
    masks, products, lengths = np.zeros(gates + 1, np.int64), np.ones(gates + 1), np.ones(10, np.int64)
    found, values = np.empty(monomials, np.uint64), np.ones(monomials)
    for tree in range(count):
        found[0], size, node, level = tree * monomials, 1, 0, 0
        while level >= 0:
            right, length = rights[tree, node], lengths[level]
            first = tree * monomials + 1 + ((1 << 2 * level) - 1) // 3 + ((node + 1 - (1 << level)) << level)
            for i in range(length if right else 0):
                masks[length + i], products[length + i] = masks[i] | 1 << level, products[i] * right
                found[size], values[size], size = first + masks[i], products[i] * right, size + 1
            lengths[level + 1] = 2 * length if right else length
            if 2 * node + 1 < gates:
                node, level = 2 * node + 1, level + 1
                continue
            while node and node % 2 == 0:
                node, level = (node - 1) // 2, level - 1
            node, level = node + 1, level if node else -1
        for k in range(u(amounts.shape[1])):
            for i in range(size):
                for at in range(u(starts[found[i]]), u(starts[found[i] + u(1)])):
                    out[columns[at], k] += values[i] * amounts[at, k]
