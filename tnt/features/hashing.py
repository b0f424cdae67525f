"""The one hash behind row keys, splits, bootstrap weights and category look-ups, on every engine."""

import numpy as np
import pyarrow as pa

from tnt.kernels.compiled import kernel


@kernel
def mix(a: int | np.uint64, b: int | np.uint64) -> np.uint64:
    """Hash two 64-bit integers, with the finaliser of SplitMix64."""
    z = np.uint64(a) + (np.uint64(b) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def hash_bytes(data: np.ndarray, start: int, stop: int, seed: int | np.uint64) -> np.uint64:
    state = np.uint64(0xCBF29CE484222325)  # FNV-1a
    for i in range(start, stop):
        state = (state ^ np.uint64(data[i])) * np.uint64(0x100000001B3)
    return mix(state, seed)


@kernel
def _mix_each(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    out = np.empty(len(keys), np.uint64)
    for i in range(len(keys)):
        out[i] = mix(mix(keys[i], 0), values[i])
    return out


@kernel
def _hash_each(keys: np.ndarray, offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    out = np.empty(len(keys), np.uint64)
    for i in range(len(keys)):
        out[i] = hash_bytes(data, offsets[i], offsets[i + 1], keys[i])
    return out


def text_buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Offsets (n + 1,) and bytes of a large_string array without nulls, as read-only views."""
    _, offsets, data = text.buffers()
    views = (
        np.frombuffer(offsets or bytes(8), np.int64)[text.offset : text.offset + len(text) + 1],
        np.frombuffer(data or b"", np.uint8),
    )
    for view in views:
        # numba would compile a kernel again for writable arrays, so all are made read-only.
        view.flags.writeable = False
    return views


def text_from(offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    """The inverse of `text_buffers`."""
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def salted(keys: np.ndarray, salt: int | np.ndarray) -> np.ndarray:
    """Fresh random bits (uint64) for each key."""
    return _mix_each(np.array(keys, np.uint64), np.array(np.broadcast_to(salt, keys.shape), np.uint64))


def uniform(keys: np.ndarray, salt: int) -> np.ndarray:
    """A number in [0, 1) for each key."""
    return (salted(keys, salt) >> np.uint64(11)) / 2.0**53


def hash_rows(columns: list[np.ndarray | pa.Array], seeds: list[int]) -> np.ndarray:
    """A uint64 for each row of canonical columns. It adds up the columns, so their order does not matter."""
    total = np.zeros(len(columns[0]), np.uint64)
    for column, seed in zip(columns, seeds, strict=True):
        if isinstance(column, np.ndarray):
            # Equal values need equal bits: one NaN, and no negative zero.
            bits = np.where(np.isnan(column), np.nan, column + 0.0).view(np.uint64)
            total += _mix_each(np.full(len(total), seed, np.uint64), bits)
        elif pa.types.is_dictionary(column.type):
            total += hash_rows([column.dictionary.cast(pa.large_string())], [seed])[column.indices.to_numpy()]
        else:
            total += _hash_each(np.full(len(total), seed, np.uint64), *text_buffers(column))
    return total
