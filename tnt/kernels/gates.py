"""The soft gate, which training, scoring and explaining must all compute alike."""

from typing import Any

import numpy as np

from tnt.kernels.compiled import inlined
from tnt.kernels.simd import clip, if_nan, lanes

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
