"""The kernels that grow one boosted tree, depth first, on binned rows in memory. `Grower` drives them."""

from typing import NamedTuple

import numpy as np

from tnt.boosting.greedy_splits import Limits, best_split
from tnt.features.bins import MISSING_BIN
from tnt.features.hashing import mix
from tnt.forest.sampling import draw_from
from tnt.kernels.compiled import kernel
from tnt.kernels.simd import add_pair, prefetch

NODE, LEVEL, BEGIN, END, SLOT = range(5)


class Tree(NamedTuple):
    """Arrays by node. A row goes left if its bin is at most `last_left`."""

    feature: np.ndarray  # int32
    last_left: np.ndarray  # uint8
    missing_right: np.ndarray  # bool
    left: np.ndarray  # int32. The right child follows it. At a leaf, it is the leaf itself.
    sums: np.ndarray  # (nodes, gradients then Hessians)


class Growing(NamedTuple):
    """A tree part of the way. Each node's rows lie together in `rows`."""

    rows: np.ndarray  # uint32
    spare: np.ndarray  # As large as `rows`.
    features: np.ndarray  # uint32. Those that this tree may use.
    starts: np.ndarray  # (features + 1,) Where each one's cells begin in a histogram.
    histograms: np.ndarray  # (depth + 1, cells, gradients then Hessians). Depth first, no more are needed at once.
    # The nodes that are still to split, as (depth + 1, 5). Above the top, SLOT names the histograms that are free.
    stack: np.ndarray
    counts: np.ndarray  # The stack's height, and the tree's nodes.
    used: np.ndarray  # (raw columns,) bool


@kernel
def fill(
    histogram: np.ndarray,
    bins: np.ndarray,
    rows: np.ndarray,
    terms: np.ndarray,
    features: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Sum the rows' `terms` by feature and bin. Unsigned indices spare numba's test for negative ones."""
    u = np.uint64
    histogram[:] = 0
    flat, size = histogram.ravel(), u(terms.shape[1])
    all_bins, all_terms, stride = bins.ravel(), terms.ravel(), u(bins.shape[1])
    firsts, absent = starts[:-1].astype(np.uint64) * size, (starts[1:] - starts[:-1] - 1).astype(np.uint8)
    for i, row in enumerate(rows):
        ahead, start = rows[min(i + 16, len(rows) - 1)], row * stride
        prefetch(all_bins, ahead * stride)
        prefetch(all_bins, ahead * stride + stride - u(1))
        prefetch(all_terms, ahead * size)
        if size == 2:
            gradient, hessian = terms[row, 0], terms[row, 1]
            for j in range(u(len(features))):
                add_pair(flat, firsts[j] + u(2) * min(all_bins[start + features[j]], absent[j]), gradient, hessian)
        else:
            for j in range(u(len(features))):
                cell = firsts[j] + size * min(all_bins[start + features[j]], absent[j])
                for s in range(size):
                    flat[cell + s] += terms[row, s]


@kernel
def _allowed(growing: Growing, limits: Limits, stream: np.uint64) -> np.ndarray:
    """The tree's features that its next split may use."""
    columns = growing.used.copy()
    if not columns.any() or (columns.sum() < limits.max_columns and not len(limits.pairs)):
        columns[:] = True
    elif columns.sum() < limits.max_columns:
        for first, second in limits.pairs:
            if growing.used[first] or growing.used[second]:
                columns[first] = columns[second] = True
    allowed = np.zeros(len(growing.features), np.bool_)
    for j in draw_from(stream, len(allowed), limits.drawn_a_node) if limits.drawn_a_node else np.arange(len(allowed)):
        allowed[j] = columns[limits.column[growing.features[j]]]
    return allowed


@kernel
def _partition(rows: np.ndarray, spare: np.ndarray, values: np.ndarray, last_left: int, missing_right: bool) -> int:
    """Put the rows that go left first, each side in its order, and give their number."""
    u = np.uint64
    kept, moved, top = u(0), u(0), MISSING_BIN - 1 + missing_right
    for i in range(u(len(rows))):
        row = rows[kept] = spare[moved] = rows[i]
        goes_right = u((values[row] > last_left) & (values[row] <= top))
        kept, moved = kept + u(1) - goes_right, moved + goes_right
    for i in range(moved):
        rows[kept + i] = spare[i]
    return int(np.int64(kept))


@kernel
def advance(
    tree: Tree,
    growing: Growing,
    bins: np.ndarray,
    columns: np.ndarray,
    terms: np.ndarray,
    limits: Limits,
    seed: np.uint64,
    most_rows: int,
) -> tuple[int, int, int, int]:
    """Split nodes until a histogram of more than `most_rows` rows is needed, and leave that one to the caller.

    Gives where its rows begin and end, its slot, and the slot of the sibling's, from which it must be subtracted. The
    slots are -1 once the tree is done. A `most_rows` of -1 says that other workers have rows too.
    """
    rows, spare, features, starts, histograms, stack, counts, used = growing
    outputs = terms.shape[1] // 2
    while counts[0]:
        counts[0] -= 1
        top = counts[0]
        node, level, begin, end, slot = stack[top]
        histogram, stream, left = histograms[slot], mix(seed, node), counts[1]
        allowed = _allowed(growing, limits, stream)
        j, last, right = best_split(histogram, tree.sums[node], features, starts, allowed, limits, stream)
        if j < 0 or left + 2 > len(tree.left):
            continue
        tree.feature[node], tree.last_left[node], tree.missing_right[node] = features[j], last, right
        tree.left[node], counts[1], used[limits.column[features[j]]] = left, left + 2, True
        for s in range(2 * outputs):
            found = histogram[starts[j] : starts[j] + last + 1, s].sum() + (not right) * histogram[starts[j + 1] - 1, s]
            tree.sums[left, s], tree.sums[left + 1, s] = found, tree.sums[node, s] - found
        if level + 1 == limits.depth:
            continue
        cut = begin + _partition(rows[begin:end], spare, columns[features[j]], last, right)
        # The lighter child is split first. Unlike the numbers of rows, its weight is the same on every worker.
        light = np.int64(tree.sums[left + 1, outputs:].sum() < tree.sums[left, outputs:].sum())
        for place, side in ((top, 1 - light), (top + 1, light)):
            stack[place, NODE], stack[place, LEVEL] = left + side, level + 1
            stack[place, BEGIN], stack[place, END] = (cut, end) if side else (begin, cut)
        counts[0] += 2
        # One child's histogram is filled, and the other's is what then remains of the parent's.
        filled, free = top + 1, stack[top + 1, SLOT]
        if most_rows >= 0 and 2 * (stack[top, END] - stack[top, BEGIN]) < end - begin:
            filled, stack[top, SLOT], stack[top + 1, SLOT] = top, free, slot
        begin, end = stack[filled, BEGIN], stack[filled, END]
        if end - begin > most_rows:
            return begin, end, free, slot
        fill(histograms[free], bins, rows[begin:end], terms, features, starts)
        remains, taken = histogram.ravel(), histograms[free].ravel()
        for cell in range(np.uint64(len(taken))):
            remains[cell] -= taken[cell]
    return 0, 0, -1, -1


@kernel
def leaves_of(tree: Tree, bins: np.ndarray) -> np.ndarray:
    """The node that each row reaches. Rows go down a level at a time, in blocks, so that their memory reads overlap."""
    u, byte = np.uint64, np.uint8
    feature, left, nodes = tree.feature.astype(np.uint32), tree.left.astype(np.uint32), np.zeros(len(bins), np.uint32)
    # A bin goes right if it is among the `width` that follow `last_left`. A leaf has none.
    first, width, levels = tree.last_left + byte(1), np.zeros(len(left), np.uint8), np.zeros(len(left), np.int64)
    for node in range(len(left)):
        if left[node] != node:
            width[node] = MISSING_BIN + tree.missing_right[node] - first[node]
            levels[left[node]] = levels[left[node] + 1] = levels[node] + 1
    depth = levels.max()
    for block in range(0, len(bins), 128):
        for _ in range(depth):
            for i in range(u(block), u(min(block + 128, len(bins)))):
                at = nodes[i]
                nodes[i] = left[at] + u(byte(bins[i, feature[at]] - first[at]) < width[at])
    return nodes
