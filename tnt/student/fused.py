"""The CPU's kernels for soft trees, as an operation that torch can differentiate."""

from typing import Any

import torch

from tnt.kernels import cpu_trees


class FusedTrees(torch.autograd.Function):
    """`apply(x, feature, missing, threshold, sharpness, leaves)`, for x (n, features), gives (n, outputs)."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, *trees: torch.Tensor) -> torch.Tensor:
        ctx.x, ctx.trees = cpu_trees.in_blocks(x.numpy()), [part.detach().numpy() for part in trees]
        return torch.tensor(cpu_trees.forward(ctx.x, ctx.trees)[: len(x)])

    @staticmethod
    def backward(ctx: Any, *gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        results = cpu_trees.backward(ctx.x, cpu_trees.in_blocks(gradient[0].numpy()), ctx.trees)
        return None, None, None, *map(torch.from_numpy, results)
