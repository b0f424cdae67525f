"""The student's operations that are done one way on a CPU and another on a GPU."""

import warnings
from collections.abc import Callable
from functools import cache

import torch

from tnt.boosting.complete import make_monotone
from tnt.kernels import agreement
from tnt.kernels.eager_trees import eager_trees_in_pieces
from tnt.student.fused import FusedTrees


@cache
def trees_for(device: torch.device) -> Callable[..., torch.Tensor]:
    """The quickest function there that does what `eager_trees` does."""
    if device.type == "cpu":
        return FusedTrees.apply
    try:
        from tnt.kernels.triton_trees import TritonTrees

        # This runs both kernels, on a tree with more than one level.
        with torch.inference_mode(False), torch.enable_grad():
            if not (apart := agreement.difference(TritonTrees.apply, device, (3, 1, 2, 9))) < agreement.TOLERANCE:
                raise ArithmeticError(f"its results are off by {apart:.0e}")
    # Triton may be absent, find no C compiler or not know the card, and its errors share no base class.
    except Exception as error:
        warnings.warn(f"Triton cannot run on {device}, so the student trains more slowly: {error}", stacklevel=2)
        return eager_trees_in_pieces
    return TritonTrees.apply


def keep_monotone(leaves: torch.Tensor, signs: torch.Tensor) -> None:
    """`make_monotone`, in place, on any device."""
    if leaves.is_cpu:
        make_monotone(leaves.numpy(), signs.numpy())
    else:
        clamp_by_level(leaves, signs)


def clamp_by_level(leaves: torch.Tensor, signs: torch.Tensor) -> None:
    """`make_monotone` in torch operations. The gates of one level share no leaves, so they are done together."""
    for level in range(signs.shape[1].bit_length()):
        sign = signs[:, 2**level - 1 : 2 ** (level + 1) - 1, None, None]
        sides = leaves.view(len(leaves), 2**level, 2, -1, leaves.shape[2])
        # With the sign taken out, every constrained gate wants its left leaves below its right ones.
        low, high = (sign * side for side in sides.unbind(dim=2))
        border = (low.amax(dim=2, keepdim=True) + high.amin(dim=2, keepdim=True)) / 2
        clamped = torch.stack([sign * low.minimum(border), sign * high.maximum(border)], dim=2)
        sides.copy_(torch.where(sign[..., None] != 0, clamped, sides))
