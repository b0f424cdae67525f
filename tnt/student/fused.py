"""Soft trees forward and backward on a CPU, a block of rows at a time, with nothing kept between the two passes.

Shapes, all float32: x (blocks, features, rows); threshold, sharpness and missing (trees, gates); leaves (trees, leaves,
outputs); scores and their gradient (blocks, outputs, rows).
"""

from typing import Any

import numpy as np
import torch

from tnt.kernels.compiled import in_threads, kernel, spans
from tnt.kernels.gates import gate, gate_slope, pass_down
from tnt.kernels.simd import if_nan, lanes, load, store, total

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
    out, reach = np.zeros((len(x), outputs, _BLOCK), np.float32), np.ones((2 * gates + 1, _BLOCK), np.float32)
    queue = np.zeros(2 * gates + 2, np.uint64)
    for block in range(len(x)):
        for tree in range(len(feature)):
            head, tail = u(0), u(1)
            while queue[head] < u(gates):
                g = queue[head]
                z = (load(x, block * x.shape[1] + feature[tree, g]) - threshold[tree, g]) * sharpness[tree, g]
                head, tail = head + u(1), pass_down(reach, g, gate(z, missing[tree, g]), queue, tail)
            for k in range(outputs):
                score = load(out, block * outputs + k)
                for i in range(head, tail):
                    score = score + load(reach, queue[i]) * leaves[tree, queue[i] - u(gates), k]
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
    nodes = np.ones((2 * gates + 1, _BLOCK), np.float32)
    opening, slope = np.empty((gates, _BLOCK), np.float32), np.empty((gates, _BLOCK), np.float32)
    queue = np.zeros(2 * gates + 2, np.uint64)
    for block in range(len(x)):
        for tree in range(len(feature)):
            store(nodes, 0, 1)
            head, tail = u(0), u(1)
            while queue[head] < u(gates):
                g = queue[head]
                z = (load(x, block * x.shape[1] + feature[tree, g]) - threshold[tree, g]) * sharpness[tree, g]
                right = gate(z, missing[tree, g])
                store(opening, g, right)
                store(slope, g, load(nodes, g) * gate_slope(z))
                head, tail = head + u(1), pass_down(nodes, g, right, queue, tail)
            for i in range(head, tail):
                reach, leaf = load(nodes, queue[i]), queue[i] - u(gates)
                worth = reach - reach
                for k in range(outputs):
                    d_score = load(d_out, block * outputs + k)
                    worth = worth + d_score * leaves[tree, leaf, k]
                    d_leaves[tree, leaf, k] += total(reach * d_score)
                store(nodes, queue[i], worth)
            # A child that no row reaches keeps its zeros. That does no harm, since a shut gate has no slope.
            for g in queue[:head][::-1]:
                left = load(nodes, g + g + u(1))
                step = load(nodes, g + g + u(2)) - left
                store(nodes, g, left + load(opening, g) * step)
                d_z, apart = step * load(slope, g), load(x, block * x.shape[1] + feature[tree, g]) - threshold[tree, g]
                d_threshold[tree, g] -= total(d_z) * sharpness[tree, g]
                d_sharpness[tree, g] += total(if_nan(apart, 0, d_z * apart))


def _in_blocks(rows: torch.Tensor) -> np.ndarray:
    """(n, width) to (blocks, width, _BLOCK), padded with zeros."""
    padded = torch.nn.functional.pad(rows, (0, 0, 0, -len(rows) % _BLOCK))
    return padded.reshape(-1, _BLOCK, rows.shape[1]).transpose(1, 2).contiguous().numpy()


class FusedTrees(torch.autograd.Function):
    """`apply(x, feature, missing, threshold, sharpness, leaves)`, for x (n, features), gives (n, outputs)."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, *trees: torch.Tensor) -> torch.Tensor:
        ctx.x, ctx.trees = _in_blocks(x), [part.detach().numpy() for part in trees]
        is_small = trees[0].numel() * len(ctx.x) < _LEAST_FOR_THREADS
        ctx.tasks = [slice(*span) for span in spans(len(trees[0]), len(trees[0]) if is_small else _TREES_PER_TASK)]
        sums = in_threads(lambda task: _forward(ctx.x, *(part[task] for part in ctx.trees)), ctx.tasks)
        return torch.from_numpy(sum(sums)).transpose(1, 2).flatten(0, 1)[: len(x)].clone()

    @staticmethod
    def backward(ctx: Any, *gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        d_out, results = _in_blocks(gradient[0]), [np.zeros_like(part) for part in ctx.trees[2:]]
        in_threads(lambda task: _backward(ctx.x, d_out, *(part[task] for part in (*ctx.trees, *results))), ctx.tasks)
        return None, None, None, *map(torch.from_numpy, results)
