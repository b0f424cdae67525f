"""Category values of every column in one hash table.

Arrow's `index_in` builds its table anew for each call, and cannot be called from a kernel, as scoring one row needs.
"""

import numpy as np
import pyarrow as pa

from tnt.features.hashing import hash_bytes, text_buffers
from tnt.kernels.compiled import kernel

# Each column's slots begin with these two. Its values follow, the most frequent first.
MISSING, UNSEEN, FIRST_VALUE = 0, 1, 2
Index = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@kernel
def _build(starts: np.ndarray, offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Open addressing, under half full. An entry is (32 bits of the hash, slot); 0 is free."""
    size = 2
    while size < 2 * starts[-1]:
        size *= 2
    table = np.zeros(size, np.uint64)
    for column in range(len(starts) - 1):
        for slot in range(starts[column] + FIRST_VALUE, starts[column + 1]):
            code = hash_bytes(data, offsets[slot], offsets[slot + 1], column)
            at = np.int64(code & np.uint64(size - 1))
            while table[at]:
                at = (at + 1) & (size - 1)
            table[at] = (code >> np.uint64(32) << np.uint64(32)) | np.uint64(slot)
    return table


@kernel
def find_each(index: Index, columns: np.ndarray, offsets: np.ndarray, data: np.ndarray, out: np.ndarray) -> None:
    """Write the slot of each value. `columns` has one entry for all values, or one for each."""
    table, starts, known_offsets, known = index
    last = len(table) - 1
    for i in range(len(out)):
        column = columns[i if len(columns) > 1 else 0]
        start, size = offsets[i], offsets[i + 1] - offsets[i]
        out[i] = starts[column] + (UNSEEN if size else MISSING)
        code = hash_bytes(data, start, start + size, column)
        at = np.int64(code & np.uint64(last))
        while size and table[at]:
            if table[at] >> np.uint64(32) == code >> np.uint64(32):
                slot = np.int64(table[at] & np.uint64(0xFFFFFFFF))
                begin = known_offsets[slot]
                same = starts[column] <= slot < starts[column + 1] and known_offsets[slot + 1] - begin == size
                for j in range(size if same else 0):
                    same &= known[begin + j] == data[start + j]
                if same:
                    out[i] = slot
                    break
            at = (at + 1) & last


class Vocabulary:
    """Category column `c` owns the slots from `starts[c]` up to `starts[c + 1]`; `text` has one entry a slot."""

    def __init__(self, starts: np.ndarray, text: pa.Array) -> None:
        self.starts = np.array(starts, np.int64)
        self.text = text
        buffers = text_buffers(text)
        self.index: Index = (_build(self.starts, *buffers), self.starts, *buffers)

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, pa.Array]]:
        return Vocabulary, (self.starts, self.text)

    def _to_work_file(self) -> tuple[np.ndarray, pa.Array]:
        return self.starts, self.text

    @classmethod
    def _from_work_file(cls, arguments: tuple[np.ndarray, pa.Array]) -> "Vocabulary":
        return cls(*arguments)

    @classmethod
    def of(cls, columns: list[pa.Array]) -> "Vocabulary":
        reserved = pa.array([""] * FIRST_VALUE, pa.large_string())
        parts = [part for values in columns for part in (reserved, values)]
        starts = np.cumsum([0] + [FIRST_VALUE + len(values) for values in columns])
        return cls(starts, pa.concat_arrays([reserved[:0], *parts]))

    def values(self, column: int) -> pa.Array:
        return self.text[self.starts[column] + FIRST_VALUE : self.starts[column + 1]]

    def find(self, column: int, text: pa.Array, out: np.ndarray) -> None:
        find_each(self.index, np.array([column]), *text_buffers(text), out)

    def slot(self, column: int, value: str) -> int:
        out = np.empty(1, np.int32)
        self.find(column, pa.array([value], pa.large_string()), out)
        return int(out[0])
