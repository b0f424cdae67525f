"""Soft trees forward and backward on a CPU, a block of rows at a time, with nothing kept between the two passes.

Shapes, all float32: x (blocks, features, rows); threshold, sharpness and missing (trees, gates); leaves (trees, leaves,
outputs); scores and their gradient (blocks, outputs, rows).
"""

from collections.abc import Sequence

import numpy as np

from tnt.kernels.compiled import in_threads, kernel, spans
from tnt.kernels.gates import gate, gate_slope, pass_down
from tnt.kernels.simd import if_nan, lanes, load, store, total, vectors

_BLOCK = lanes(np.float32)
# This is fixed, so that sums do not depend on the number of threads.
_TREES_PER_TASK = 64
_LEAST_FOR_THREADS = 20_000  # Gates times blocks. Less is done before a thread has woken.


@kernel
def _forward(
    x: np.ndarray,
    feature: np.ndarray,
    missing: np.ndarray,
    threshold: np.ndarray,
    sharpness: np.ndarray,
    leaves: np.ndarray,
) -> np.ndarray:
    u = np.uint64
    gates, outputs = feature.shape[1], leaves.shape[2]
    out, reach = np.zeros((len(x), outputs, _BLOCK), np.float32), vectors(2 * gates + 1, np.float32)
    store(reach, 0, 1)
    for block in range(len(x)):
        for tree in range(u(len(feature))):
            for g in range(u(gates)):
                z = (load(x, block * x.shape[1] + feature[tree, g]) - threshold[tree, g]) * sharpness[tree, g]
                pass_down(reach, g, gate(z, missing[tree, g]))
            for k in range(outputs):
                score = load(out, block * outputs + k)
                for leaf in range(u(gates + 1)):
                    score = score + load(reach, u(gates) + leaf) * leaves[tree, leaf, u(k)]
                store(out, block * outputs + k, score)
    return out


@kernel
def _backward(
    x: np.ndarray,
    d_out: np.ndarray,
    feature: np.ndarray,
    missing: np.ndarray,
    threshold: np.ndarray,
    sharpness: np.ndarray,
    leaves: np.ndarray,
    d_threshold: np.ndarray,
    d_sharpness: np.ndarray,
    d_leaves: np.ndarray,
) -> None:
    u = np.uint64
    gates, outputs = feature.shape[1], leaves.shape[2]
    # One row for each node: first the probability of reaching it, then the derivative of the loss by that.
    nodes, opening, slope = vectors(2 * gates + 1, np.float32), vectors(gates, np.float32), vectors(gates, np.float32)
    for block in range(len(x)):
        for tree in range(u(len(feature))):
            store(nodes, 0, 1)
            for g in range(u(gates)):
                z = (load(x, block * x.shape[1] + feature[tree, g]) - threshold[tree, g]) * sharpness[tree, g]
                right = gate(z, missing[tree, g])
                store(opening, g, right)
                store(slope, g, load(nodes, g) * gate_slope(z))
                pass_down(nodes, g, right)
            for leaf in range(u(gates + 1)):
                reach = load(nodes, u(gates) + leaf)
                worth = reach - reach
                for k in range(outputs):
                    d_score = load(d_out, block * outputs + k)
                    worth = worth + d_score * leaves[tree, leaf, u(k)]
                    d_leaves[tree, leaf, u(k)] += total(reach * d_score)
                store(nodes, u(gates) + leaf, worth)
            for from_last in range(u(gates)):
                at = u(gates - 1) - u(from_last)
                left = load(nodes, at + at + u(1))
                step = load(nodes, at + at + u(2)) - left
                store(nodes, at, left + load(opening, at) * step)
                d_z = step * load(slope, at)
                apart = load(x, block * x.shape[1] + feature[tree, at]) - threshold[tree, at]
                d_threshold[tree, at] -= total(d_z) * sharpness[tree, at]
                d_sharpness[tree, at] += total(if_nan(apart, 0, d_z * apart))


@kernel
def _in_blocks(rows: np.ndarray) -> np.ndarray:
    blocks, width = -(-len(rows) // _BLOCK), rows.shape[1]
    out = vectors(blocks * width, np.float32).reshape(blocks, width, _BLOCK)
    out[blocks - 1 :] = 0
    for block in range(blocks):
        own = rows[block * _BLOCK : (block + 1) * _BLOCK]
        for column in range(width):
            for i in range(len(own)):
                out[block, column, i] = own[i, column]
    return out


def in_blocks(rows: np.ndarray) -> np.ndarray:
    """(n, width) to (blocks, width, _BLOCK), padded with zeros."""
    rows = np.ascontiguousarray(rows, np.float32).view()
    rows.flags.writeable = False  # numba would compile the kernel again for writable arrays.
    return _in_blocks(rows)


def _tasks(x: np.ndarray, feature: np.ndarray) -> list[slice]:
    """The trees of each thread's task."""
    is_small = feature.size * len(x) < _LEAST_FOR_THREADS
    return [slice(*span) for span in spans(len(feature), len(feature) if is_small else _TREES_PER_TASK)]


def forward(x: np.ndarray, trees: Sequence[np.ndarray]) -> np.ndarray:
    """The sum of the trees (padded rows, outputs). `trees` has feature, missing, threshold, sharpness and leaves."""
    sums = in_threads(lambda task: _forward(x, *(part[task] for part in trees)), _tasks(x, trees[0]))
    return np.asarray(sum(sums)).transpose(0, 2, 1).reshape(-1, trees[-1].shape[2])


def backward(x: np.ndarray, d_out: np.ndarray, trees: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The gradients of threshold, sharpness and leaves."""
    results = [np.zeros_like(part) for part in trees[2:]]
    in_threads(lambda task: _backward(x, d_out, *(part[task] for part in (*trees, *results))), _tasks(x, trees[0]))
    return results
