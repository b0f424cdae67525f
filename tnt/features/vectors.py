"""Cells that hold a fixed number of numbers, such as an embedding.

In canonical form, such a cell is its float32 values as hexadecimal digits, so that it travels as any other text does.
"""

import numpy as np
import pyarrow as pa

from tnt.errors import InputError, shown
from tnt.features.hashing import text_buffers, text_from

_DIGITS = 8  # For each number.


def joined(values: np.ndarray, sizes: np.ndarray) -> pa.Array:
    """Canonical cells, from all their numbers in a row and how many each has."""
    digits = np.clip(values, -1e30, 1e30).astype("<f4").tobytes().hex().encode()
    return text_from(np.append(0, _DIGITS * np.cumsum(sizes, dtype=np.int64)), np.frombuffer(digits, np.uint8))


def matrix(name: str, cells: pa.Array, length: int) -> np.ndarray:
    """The inverse of `joined`, as (n, length). An empty cell is missing, and all NaN."""
    offsets, digits = text_buffers(cells)
    sizes = lengths(cells)
    for size in sizes[(sizes > 0) & (sizes != length)][:1]:
        raise InputError(f"Column {shown(name)} must hold vectors of {length:,} numbers, but has one of {size:,}.")
    values, out = (
        bytes.fromhex(digits[offsets[0] : offsets[-1]].tobytes().decode()),
        np.full((len(cells), length), np.nan),
    )
    out[sizes > 0] = np.frombuffer(values, "<f4").reshape(-1, length)
    return out


def lengths(cells: pa.Array) -> np.ndarray:
    return np.diff(text_buffers(cells)[0]) // _DIGITS
