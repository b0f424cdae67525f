"""The best split of one node of a boosted tree, from its histogram.

The arithmetic is strict, so that workers with different processors make the same choice from the same sums.
"""

from typing import NamedTuple

import numpy as np

from tnt.forest.impurity import ENTROPY, RANDOM, SQUARES
from tnt.forest.splits import TIE, at_random
from tnt.kernels.compiled import inlined, kernel

# With float32 sums, a gain below this share of the node's own worth may be only rounding.
_FLOAT32_NOISE = 1e-5


class Limits(NamedTuple):
    depth: int
    l2: float
    min_hessian: float  # Of a leaf, summed over the outputs.
    max_columns: int  # One tree may read this many different raw columns.
    column: np.ndarray  # (features,) The raw column of each.
    monotone: np.ndarray  # (features,) -1, 0 or 1.
    # (pairs, 2). If there are any, a tree of two columns must have one of these pairs.
    pairs: np.ndarray = np.zeros((0, 2), np.int64)
    min_gain: float = 0.0
    criterion: int = SQUARES
    fair_ties: bool = False  # Ties go to a random feature, and to the middle of a gap between values.
    drawn_a_node: int = 0  # Each node chooses among this many of the tree's features. Zero stands for all.


@inlined
def _worth(sums: np.ndarray, limits: Limits, each: np.ndarray) -> float:
    """How much a leaf with these sums lowers the loss. `each` (outputs,) is room to work in."""
    outputs, worth = len(each), 0.0
    if limits.criterion == ENTROPY:  # The gradients are then minus the classes' weights.
        for k in range(max(outputs, 2)):
            weight = -sums[k] if k < outputs else sums[1] + sums[0]
            worth += weight * np.log2(weight / sums[outputs]) if weight > 0 else 0.0
        return worth
    l2 = sums.dtype.type(limits.l2)
    for k in range(np.uint64(outputs)):
        each[k] = sums[k] * sums[k] / (abs(sums[np.uint64(outputs) + k]) + l2)
    for k in range(np.uint64(outputs)):
        worth += each[k]
    return worth


@inlined
def _to_beat(worth: float) -> float:
    return worth + TIE * abs(worth)


@inlined
def _scan_one_output(
    cells: np.ndarray, absent: np.ndarray, side: int, total: np.ndarray, limits: Limits, sign: int, best: float
) -> tuple[float, int]:
    """The same as `_scan`, for the usual case. It keeps its sums in registers, and divides only for a new best."""
    g, h, found = np.float64(side * absent[0]), np.float64(side * absent[1]), -1
    all_g, all_h, l2, least = np.float64(total[0]), np.float64(total[1]), limits.l2, limits.min_hessian
    for cell in range(np.uint64(len(cells))):
        g, h = g + cells[cell, 0], h + cells[cell, 1]
        rest, left, right = all_g - g, abs(h) + l2, abs(all_h - h) + l2
        scaled = g * g * right + rest * rest * left
        if scaled > best * (left * right) and min(h, all_h - h) >= least and sign * (g * right - rest * left) >= 0:
            best, found = _to_beat(scaled / (left * right)), int(np.int64(cell))
    return best, found


@kernel
def _scan(
    cells: np.ndarray,
    absent: np.ndarray,
    side: int,
    total: np.ndarray,
    limits: Limits,
    feature: int,
    stream: np.uint64,
    best: float,
) -> tuple[float, int]:
    """A feature's best last left bin, or -1 if none is worth more than `best`. Missing values go left on `side` 1."""
    outputs, found = len(total) // 2, -1
    left, right, each = np.zeros_like(total), np.empty_like(total), np.empty_like(total[:outputs])
    left += side * absent
    for cell in range(len(cells)):
        for s in range(np.uint64(len(total))):
            left[s] += cells[cell, s]
            right[s] = total[s] - left[s]
        if cell and cells[cell, outputs] == 0 and cells[cell, 0] == 0:
            continue
        if limits.criterion == RANDOM:
            worth = -at_random(stream, feature, 2 * cell + side)
        else:
            worth = _worth(left, limits, each) + _worth(right, limits, each)
        if worth > best and min(left[outputs:].sum(), right[outputs:].sum()) >= limits.min_hessian:
            step = 0.0
            for k in range(outputs if limits.monotone[feature] else 0):
                step += left[k] / (abs(left[outputs + k]) + limits.l2) - right[k] / (
                    abs(right[outputs + k]) + limits.l2
                )
            if limits.monotone[feature] * step >= 0:
                best, found = worth if limits.criterion == RANDOM else _to_beat(worth), cell
    return best, found


@kernel
def best_split(
    histogram: np.ndarray,
    total: np.ndarray,
    features: np.ndarray,
    starts: np.ndarray,
    allowed: np.ndarray,
    limits: Limits,
    stream: np.uint64,
) -> tuple[int, int, bool]:
    """The place in `features` or -1, the last left bin, and whether missing values go right.

    `histogram` is (cells, gradients then Hessians). Feature `j` has the cells from `starts[j]` on, and its last one
    is for missing values. `stream` holds the node's random bits.
    """
    outputs = len(total) // 2
    weight, own = total[outputs:].sum(), _worth(total, limits, np.empty_like(total[:outputs]))
    noise = _FLOAT32_NOISE if histogram.itemsize == 4 else TIE
    best = -np.inf if limits.criterion == RANDOM else own + noise * abs(own) + limits.min_gain + 1e-9
    first = int(np.int64(stream % np.uint64(len(features)))) * limits.fair_ties
    won, last, side_won, has_missing = -1, 0, 0, False
    for turn in range(len(features) if weight >= 2 * limits.min_hessian else 0):
        j = (first + turn) % len(features)
        if not allowed[j]:
            continue
        cells, absent = histogram[starts[j] : starts[j + 1] - 2], histogram[starts[j + 1] - 1]
        sides = 2 if absent[outputs:].sum() > 10 * noise * weight else 1
        for side in range(sides):
            if outputs == 1 and limits.criterion != ENTROPY and limits.criterion != RANDOM:
                best, found = _scan_one_output(cells, absent, side, total, limits, limits.monotone[features[j]], best)
            else:
                best, found = _scan(cells, absent, side, total, limits, features[j], stream, best)
            if found >= 0:
                won, last, side_won, has_missing = j, found, side, sides == 2
    if won < 0:
        return -1, 0, False
    present = histogram[starts[won] : starts[won + 1] - 1]
    for cell in range(last + 1, len(present) if limits.fair_ties else 0):
        if present[cell, outputs]:
            last = (last + cell) // 2
            break
    # With no missing value to learn from, one will follow the majority.
    return won, last, side_won == 0 if has_missing else 2 * present[: last + 1, outputs:].sum() <= weight
