"""Soft trees on every pair of a row and a candidate, without walking a tree for each pair.

Each gate reads either the row or the candidate. Take the tree's value for a candidate when every row gate goes left.
A row gate g that goes right adds to that value

    (the row's share that reaches g and goes right) * (the candidate's share that reaches g) * (right less left of g),

where each share is a product over that side's gates alone, and the subtrees again have all row gates going left. So the
trees are a product of two matrices, with an entry for each row gate. Most gates are fully open or shut, which makes the
row's matrix sparse.
"""

import numpy as np

from tnt.kernels.compiled import kernel
from tnt.kernels.gates import BLOCK, gate
from tnt.kernels.simd import load, store
from tnt.soft_trees.scoring import SoftTrees

_GATES_AT_ONCE = 512  # The candidates' entries for this many gates stay in the processor's cache.


@kernel
def _row_entries(
    trees: SoftTrees, of_rows: np.ndarray, x: np.ndarray, starts: np.ndarray, places: np.ndarray, shares: np.ndarray
) -> None:
    """Row i has the entries from `starts[i]` up to `starts[i + 1]`. A place counts the row gates of these trees."""
    count, gates = of_rows.shape
    numbers = of_rows.ravel().cumsum().reshape(count, gates) - 1
    leads_to_one = np.zeros((count, 2 * gates + 1), np.bool_)
    for tree in range(count):
        for g in range(gates - 1, -1, -1):
            leads_to_one[tree, g] = of_rows[tree, g] or leads_to_one[tree, 2 * g + 1] or leads_to_one[tree, 2 * g + 2]
    queue, reach, size = np.zeros(gates + 2, np.int64), np.ones(gates + 2), 0
    for row in range(len(x)):
        starts[row] = size
        for tree in range(count):
            head, tail = 0, int(leads_to_one[tree, 0])
            while head < tail:
                g, left, right = queue[head], reach[head], reach[head]
                if of_rows[tree, g]:
                    z = (x[row, trees.feature[tree, g]] - trees.threshold[tree, g]) * trees.sharpness[tree, g]
                    right *= gate(z, trees.missing_right[tree, g])
                    left -= right
                    places[size], shares[size] = numbers[tree, g], right
                    size += right != 0
                # An entry is always written, and stays only if it is needed. That leaves no branch to mispredict.
                queue[tail], reach[tail] = 2 * g + 1, left
                tail += (left != 0) & leads_to_one[tree, 2 * g + 1]
                queue[tail], reach[tail] = 2 * g + 2, right
                tail += (right != 0) & leads_to_one[tree, 2 * g + 2]
                head += 1
    starts[len(x)] = size


@kernel
def _candidate_entries(
    trees: SoftTrees, of_rows: np.ndarray, x: np.ndarray, output: int, scratch: np.ndarray, entries: np.ndarray
) -> None:
    """For a block x (features, BLOCK). The last of `entries` is the trees' value when every row gate goes left."""
    count, gates = of_rows.shape
    values, reach, openings, place = scratch[0], scratch[1], scratch[2], 0
    store(entries, len(entries) - 1, 0.0)
    store(reach, 0, 1.0)
    for tree in range(count):
        for leaf in range(gates + 1):
            store(values, gates + leaf, trees.leaves[tree, leaf, output])
        for g in range(gates - 1, -1, -1):
            value = load(values, 2 * g + 1)
            if not of_rows[tree, g]:
                z = (load(x, trees.feature[tree, g]) - trees.threshold[tree, g]) * trees.sharpness[tree, g]
                store(openings, g, gate(z, trees.missing_right[tree, g]))
                value = value + load(openings, g) * (load(values, 2 * g + 2) - value)
            store(values, g, value)
        store(entries, len(entries) - 1, load(entries, len(entries) - 1) + load(values, 0))
        for g in range(gates):
            left = right = load(reach, g)
            if of_rows[tree, g]:
                store(entries, place, left * (load(values, 2 * g + 2) - load(values, 2 * g + 1)))
                place += 1
            else:
                right = right * load(openings, g)
                left = left - right
            store(reach, 2 * g + 1, left)
            store(reach, 2 * g + 2, right)


@kernel
def add_grid(trees: SoftTrees, of_rows: np.ndarray, x: np.ndarray, blocks: np.ndarray, out: np.ndarray) -> None:
    """Add the trees to `out` (outputs, n, m).

    `of_rows` (trees, gates) marks the gates that read the rows' features x (n, features). All others read those of the
    candidates, `blocks` (blocks, features, BLOCK).
    """
    (outputs, n, m), gates = out.shape, of_rows.shape[1]
    together = max(1, _GATES_AT_ONCE // gates)
    room = together * gates + 1
    starts, places, shares = np.empty(n + 1, np.uint64), np.empty(n * room, np.uint16), np.empty(n * room)
    scratch, entries = np.empty((3, 2 * gates + 1, BLOCK)), np.empty((room, BLOCK))
    totals = np.zeros((outputs, len(blocks), n, BLOCK))
    for first in range(0, len(of_rows), together):
        at = slice(first, first + together)
        some = SoftTrees(
            trees.feature[at], trees.threshold[at], trees.sharpness[at], trees.missing_right[at], trees.leaves[at]
        )
        _row_entries(some, of_rows[at], x, starts, places, shares)
        for output in range(outputs):
            for block in range(len(blocks)):
                _candidate_entries(some, of_rows[at], blocks[block], output, scratch, entries)
                own = totals[output, block]
                for row in range(n):
                    total = load(own, row) + load(entries, room - 1)
                    for i in range(starts[row], starts[row + 1]):
                        total = total + load(entries, places[i]) * shares[i]
                    store(own, row, total)
    for output in range(outputs):
        for row in range(n):
            for block in range(len(blocks)):
                for lane in range(min(BLOCK, m - block * BLOCK)):
                    out[output, row, block * BLOCK + lane] += totals[output, block, row, lane]
