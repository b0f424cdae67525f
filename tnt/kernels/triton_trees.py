"""Soft trees forward and backward on a GPU, in Triton, with nothing kept between the two passes.

A program walks one tree at a time for a block of rows, a level at a time. Shapes, all float32: x (features, n);
threshold, sharpness and missing (trees, gates); leaves (trees, leaves, outputs); and (outputs, n) for the scores and
their gradient.

Each program adds only to its own share of the results, and torch then sums the shares. So the order of every sum is
fixed, and the same input always gives the same bits.

The kernels must compile on Triton 3.0, which comes with torch 2.4. So no function takes a tuple or calls itself.
"""

from typing import Any

import torch
import triton
import triton.language as tl

_PROGRAMS = 8192  # Work is cut into about this many, which fills a large GPU several times over.


@triton.jit
def _add(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """No other program has these addresses. An atomic is used because, unlike a load and a store, it needs no wait."""
    tl.atomic_add(pointers, values, mask=mask, sem="relaxed")


@triton.jit
def _level(
    x: tl.tensor,
    feature: tl.tensor,
    missing: tl.tensor,
    threshold: tl.tensor,
    sharpness: tl.tensor,
    n: tl.tensor,
    rows: tl.tensor,
    at: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """For rows and the gates numbered `at`: value less threshold, the chances of left and right, and right's slope.

    Each chance is a product, so that it keeps its precision however small it is.
    """
    values = tl.load(x + tl.load(feature + at).to(tl.int64)[None, :] * n + tl.minimum(rows, n - 1)[:, None])
    is_known, right_if_missing = values == values, tl.load(missing + at)[None, :]
    apart = tl.where(is_known, values - tl.load(threshold + at)[None, :], 0.0)
    z = tl.minimum(tl.maximum(apart * tl.load(sharpness + at)[None, :], -1.0), 1.0)
    left = tl.where(is_known, 0.25 * (1.0 - z) * (1.0 - z) * (2.0 + z), 1.0 - right_if_missing)
    right = tl.where(is_known, 0.25 * (1.0 + z) * (1.0 + z) * (2.0 - z), right_if_missing)
    return apart, left, right, tl.where(is_known, 0.75 * (1.0 - z) * (1.0 + z), 0.0)


@triton.jit
def _reach(
    x: tl.tensor,
    feature: tl.tensor,
    missing: tl.tensor,
    threshold: tl.tensor,
    sharpness: tl.tensor,
    n: tl.tensor,
    rows: tl.tensor,
    tree: tl.tensor,
    DEPTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Each row's chance of reaching each of a tree's leaves (rows, leaves)."""
    reach = tl.full((BLOCK, 1), 1.0, tl.float32)
    for level in tl.static_range(DEPTH):
        at = tree * (2**DEPTH - 1) + 2**level - 1 + tl.arange(0, 2**level)
        _, left, right, _ = _level(x, feature, missing, threshold, sharpness, n, rows, at)
        reach = tl.interleave(reach * left, reach * right)
    return reach


@triton.jit
def forward_kernel(
    x: tl.tensor,
    feature: tl.tensor,
    missing: tl.tensor,
    threshold: tl.tensor,
    sharpness: tl.tensor,
    leaves: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    trees: tl.tensor,
    outputs: tl.tensor,
    DEPTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The grid is (blocks of rows, shares of the trees), and `out` is (shares, outputs, n)."""
    rows, share = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1)
    for tree in range(share, trees, tl.num_programs(1)):
        reach = _reach(x, feature, missing, threshold, sharpness, n, rows, tree, DEPTH, BLOCK)
        first = (tree * 2**DEPTH + tl.arange(0, 2**DEPTH)) * outputs
        for k in range(outputs):
            scores = tl.sum(reach * tl.load(leaves + first + k)[None, :], axis=1)
            _add(out + (share * outputs + k).to(tl.int64) * n + rows, scores, rows < n)


@triton.jit(do_not_specialize=["n"])
def backward_kernel(
    x: tl.tensor,
    d_out: tl.tensor,
    feature: tl.tensor,
    missing: tl.tensor,
    threshold: tl.tensor,
    sharpness: tl.tensor,
    leaves: tl.tensor,
    d_threshold: tl.tensor,
    d_sharpness: tl.tensor,
    d_leaves: tl.tensor,
    n: tl.tensor,
    outputs: tl.tensor,
    DEPTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The grid is (trees, shares of the rows), and each gradient has a first axis of shares.

    A node's `worth` is the loss's derivative by the logarithm of its reach, which is the sum of its children's. So the
    way up needs nothing from the way down: a child's worth, over its gate's chance, is the derivative by that chance.
    """
    tree, share = tl.program_id(0), tl.program_id(1)
    own, ends = (share * tl.num_programs(0) + tree).to(tl.int64), tl.arange(0, 2**DEPTH)
    for start in range(share * BLOCK, n, tl.num_programs(1) * BLOCK):
        rows = start + tl.arange(0, BLOCK)
        reach = _reach(x, feature, missing, threshold, sharpness, n, rows, tree, DEPTH, BLOCK)
        worth = tl.zeros((BLOCK, 2**DEPTH), tl.float32)
        for k in range(outputs):
            d_leaf = reach * tl.load(d_out + k * n.to(tl.int64) + rows, mask=rows < n, other=0.0)[:, None]
            worth += d_leaf * tl.load(leaves + (tree * 2**DEPTH + ends) * outputs + k)[None, :]
            _add(d_leaves + (own * 2**DEPTH + ends) * outputs + k, tl.sum(d_leaf, axis=0), None)
        for level in tl.static_range(DEPTH - 1, -1, -1):
            gates = 2**level - 1 + tl.arange(0, 2**level)
            at = tree * (2**DEPTH - 1) + gates
            apart, left, right, slope = _level(x, feature, missing, threshold, sharpness, n, rows, at)
            of_left, of_right = tl.split(tl.reshape(worth, (BLOCK, 2**level, 2)))
            # Where a chance is 0, so is the slope.
            d_z = slope * (of_right / tl.maximum(right, 1e-30) - of_left / tl.maximum(left, 1e-30))
            _add(d_threshold + own * (2**DEPTH - 1) + gates, -tl.sum(d_z, axis=0) * tl.load(sharpness + at), None)
            _add(d_sharpness + own * (2**DEPTH - 1) + gates, tl.sum(d_z * apart, axis=0), None)
            worth = of_left + of_right


def launch_options(depth: int) -> dict[str, int]:
    """One warp needs no barriers. Deep trees get fewer rows, so that a block's nodes stay in registers."""
    return {"DEPTH": depth, "BLOCK": min(128, 1024 >> depth), "num_warps": 1}


class TritonTrees(torch.autograd.Function):
    """`apply(x, feature, missing, threshold, sharpness, leaves)`, for x (n, features), gives (n, outputs)."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, *trees: torch.Tensor) -> torch.Tensor:
        (count, leaves, outputs), n = trees[-1].shape, len(x)
        x, trees = x.T.contiguous(), tuple(part.contiguous() for part in trees)
        ctx.save_for_backward(x, *trees)
        ctx.options = launch_options(leaves.bit_length() - 1)
        ctx.blocks = triton.cdiv(n, ctx.options["BLOCK"])
        out = x.new_zeros(min(count, triton.cdiv(_PROGRAMS, ctx.blocks)), outputs, n)
        forward_kernel[ctx.blocks, len(out)](x, *trees, out, n, count, outputs, **ctx.options)
        return out.sum(dim=0).T

    @staticmethod
    def backward(ctx: Any, *gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, *trees = ctx.saved_tensors
        count, (n, outputs) = len(trees[0]), gradient[0].shape
        shares = min(ctx.blocks, triton.cdiv(_PROGRAMS, count))
        sums = [x.new_zeros(shares, *part.shape) for part in trees[2:]]
        backward_kernel[count, shares](x, gradient[0].T.contiguous(), *trees, *sums, n, outputs, **ctx.options)
        return None, None, None, *(part.sum(dim=0) for part in sums)
