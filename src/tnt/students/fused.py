"""Soft trees forward and backward on a CPU, a block of rows at a time, with nothing kept between the two passes.

Shapes, all float32: x (features, n); threshold, sharpness and missing (trees, gates); leaves (trees, leaves, outputs);
scores and their gradient (outputs, n).
"""

from typing import Any

import numpy as np
import torch

from tnt.compiled import fast_kernel, in_threads, spans

_BLOCK = 128
_TREES_PER_TASK = 64  # fixed, so that sums do not depend on the number of threads
_HALF, _ONE, _ZERO = np.float32(0.5), np.float32(1), np.float32(0)


@fast_kernel
def _forward(
    x: np.ndarray,
    feature: np.ndarray,
    missing: np.ndarray,
    threshold: np.ndarray,
    sharpness: np.ndarray,
    leaves: np.ndarray,
) -> np.ndarray:
    gates, outputs = feature.shape[1], leaves.shape[2]
    out = np.zeros((len(x), outputs, _BLOCK), np.float32)
    reach = np.ones((2 * gates + 1, _BLOCK), np.float32)
    size = x.shape[2]
    for block in range(len(x)):
        for tree in range(len(feature)):
            for g in range(gates):
                f, t, s, m = feature[tree, g], threshold[tree, g], sharpness[tree, g], missing[tree, g]
                for i in range(size):
                    z = (x[block, f, i] - t) * s
                    right = reach[g, i] * (m if np.isnan(z) else _HALF + _HALF * z / np.sqrt(_ONE + z * z))
                    reach[2 * g + 1, i], reach[2 * g + 2, i] = reach[g, i] - right, right
            for leaf in range(0, gates + 1, 2):
                for k in range(outputs):
                    a, b = leaves[tree, leaf, k], leaves[tree, leaf + 1, k]
                    for i in range(size):
                        out[block, k, i] += a * reach[gates + leaf, i] + b * reach[gates + leaf + 1, i]
    return out


@fast_kernel
def _backward(
    x: np.ndarray,
    feature: np.ndarray,
    missing: np.ndarray,
    threshold: np.ndarray,
    sharpness: np.ndarray,
    leaves: np.ndarray,
    d_threshold: np.ndarray,
    d_sharpness: np.ndarray,
    d_leaves: np.ndarray,
    d_out: np.ndarray,
) -> None:
    gates, outputs = feature.shape[1], leaves.shape[2]
    reach = np.ones((2 * gates + 1, _BLOCK), np.float32)
    # worth[node] is the derivative of the loss by the probability of reaching that node.
    worth = np.empty((2 * gates + 1, _BLOCK), np.float32)
    opening, slope = np.empty((gates, _BLOCK), np.float32), np.empty((gates, _BLOCK), np.float32)
    size = x.shape[2]
    for block in range(len(x)):
        for tree in range(len(feature)):
            for g in range(gates):
                f, t, s, m = feature[tree, g], threshold[tree, g], sharpness[tree, g], missing[tree, g]
                for i in range(size):
                    z = (x[block, f, i] - t) * s
                    inverse = _ONE / np.sqrt(_ONE + z * z)
                    opening[g, i] = m if np.isnan(z) else _HALF + _HALF * z * inverse
                    slope[g, i] = _ZERO if np.isnan(z) else _HALF * inverse * inverse * inverse
                for i in range(size):
                    right = reach[g, i] * opening[g, i]
                    reach[2 * g + 1, i], reach[2 * g + 2, i] = reach[g, i] - right, right
            for leaf in range(gates + 1):
                for i in range(size):
                    worth[gates + leaf, i] = _ZERO
                for k in range(outputs):
                    value, total = leaves[tree, leaf, k], _ZERO
                    for i in range(size):
                        worth[gates + leaf, i] += value * d_out[block, k, i]
                        total += reach[gates + leaf, i] * d_out[block, k, i]
                    d_leaves[tree, leaf, k] += total
            for g in range(gates - 1, -1, -1):
                f, t, by_z, by_sharpness = feature[tree, g], threshold[tree, g], _ZERO, _ZERO
                for i in range(size):
                    step = worth[2 * g + 2, i] - worth[2 * g + 1, i]
                    worth[g, i] = worth[2 * g + 1, i] + opening[g, i] * step
                    d_z, apart = reach[g, i] * step * slope[g, i], x[block, f, i] - t
                    by_z += d_z
                    by_sharpness += _ZERO if np.isnan(apart) else d_z * apart
                d_threshold[tree, g] -= by_z * sharpness[tree, g]
                d_sharpness[tree, g] += by_sharpness


def _in_blocks(rows: torch.Tensor) -> np.ndarray:
    """(n, width) to (blocks, width, _BLOCK), padded with zeros."""
    padded = torch.nn.functional.pad(rows, (0, 0, 0, -len(rows) % _BLOCK))
    return padded.reshape(-1, _BLOCK, rows.shape[1]).transpose(1, 2).contiguous().numpy()


class FusedTrees(torch.autograd.Function):
    """`apply(x, feature, missing, threshold, sharpness, leaves)`, for x (n, features), gives (n, outputs)."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, *trees: torch.Tensor) -> torch.Tensor:
        ctx.x, ctx.trees = _in_blocks(x), [part.detach().numpy() for part in trees]
        ctx.tasks = [slice(*span) for span in spans(len(trees[0]), _TREES_PER_TASK)]
        sums = in_threads(lambda task: _forward(ctx.x, *(part[task] for part in ctx.trees)), ctx.tasks)
        return torch.from_numpy(sum(sums)).transpose(1, 2).flatten(0, 1)[: len(x)].clone()

    @staticmethod
    def backward(ctx: Any, *gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        d_out, results = _in_blocks(gradient[0]), [np.zeros_like(part) for part in ctx.trees[2:]]
        in_threads(lambda task: _backward(ctx.x, *(part[task] for part in (*ctx.trees, *results)), d_out), ctx.tasks)
        return None, None, None, *map(torch.from_numpy, results)


def eager_trees(
    x: torch.Tensor,
    feature: torch.Tensor,
    missing: torch.Tensor,
    threshold: torch.Tensor,
    sharpness: torch.Tensor,
    leaves: torch.Tensor,
) -> torch.Tensor:
    """The same function in torch operations, for other devices."""
    values = x[:, feature.long()]
    z = (values.nan_to_num() - threshold) * sharpness
    opening = torch.where(values.isnan(), missing, 0.5 + 0.5 * z * torch.rsqrt(1 + z * z))
    reach = torch.ones_like(opening[..., :1])
    while reach.shape[-1] < leaves.shape[1]:
        right = reach * opening[..., reach.shape[-1] - 1 : 2 * reach.shape[-1] - 1]
        reach = torch.stack([reach - right, right], dim=-1).flatten(-2)
    return torch.einsum("ntl,tlk->nk", reach, leaves)
