"""The soft gate, which training, scoring and explaining must all compute alike."""

from typing import Any

import numpy as np

from tnt.kernels.compiled import inlined
from tnt.kernels.simd import any_nonzero, clip, if_nan, lanes, load, store

BLOCK = lanes(np.float64)


GATE = "smoothstep"


@inlined
def gate(z: Any, missing: Any) -> Any:
    """The probability of going right, for z = (value - threshold) * sharpness, or `missing` where that is NaN.

    A cubic from 0 at z = -1 to 1 at z = 1. It is as accurate as an S-curve with tails, needs no `exp` or division,
    and leaves no doubt about a row that is far from the threshold.
    """
    z = clip(z, -1, 1)
    return if_nan(z, missing, 0.5 + z * (0.75 - 0.25 * z * z))


@inlined
def gate_slope(z: Any) -> Any:
    z = clip(z, -1, 1)
    return if_nan(z, 0, 0.75 - 0.75 * z * z)


@inlined
def pass_down(reach: np.ndarray, node: np.uint64, opening: Any, queue: np.ndarray, tail: np.uint64) -> np.uint64:
    """Share a node's `reach` (nodes, lanes) between its children, and queue those that any row of the block reaches.

    Most gates are fully open or shut, so a block reaches only some of a deep tree's nodes, and the others would add
    exact zeros. The queue stays in heap order, and needs one spare place. Gives its new end.
    """
    u = np.uint64
    child, right = node + node + u(1), load(reach, node) * opening
    left = load(reach, node) - right
    store(reach, child, left)
    store(reach, child + u(1), right)
    # A child is always written, and stays only if it is reached. That leaves no branch to mispredict.
    queue[tail] = child
    second = tail + u(any_nonzero(left))
    queue[second] = child + u(1)
    return second + u(any_nonzero(right))
