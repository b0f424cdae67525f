"""The soft gate, which training, scoring and explaining must all compute alike."""

from typing import Any

import numpy as np

from tnt.kernels.compiled import inlined
from tnt.kernels.simd import clip, if_nan, lanes, load, store

BLOCK = lanes(np.float64)


GATE = "smoothstep"


@inlined
def smoothstep(z: Any) -> Any:
    """A cubic from 0 at z = -1 to 1 at z = 1.

    It is as accurate as an S-curve with tails, needs no `exp` or division, and leaves no doubt about a row that is far
    from the threshold.
    """
    z = clip(z, -1, 1)
    return 0.5 + z * (0.75 - 0.25 * z * z)


@inlined
def gate(z: Any, missing: Any) -> Any:
    """The probability of going right, for z = (value - threshold) * sharpness, or `missing` where that is NaN."""
    return if_nan(z, missing, smoothstep(z))


@inlined
def gate_slope(z: Any) -> Any:
    z = clip(z, -1, 1)
    return if_nan(z, 0, 0.75 - 0.75 * z * z)


@inlined
def pass_down(reach: np.ndarray, node: int | np.uint64, opening: Any) -> None:
    """Share a node's `reach` (nodes, lanes) between its children.

    The kernels visit every node. Keeping a list of those that some lane reaches takes about twice as long.
    """
    whole = load(reach, node)
    right = whole * opening
    store(reach, 2 * np.int64(node) + 1, whole - right)
    store(reach, 2 * np.int64(node) + 2, right)
