"""Reading a column as a *code*, a small whole number by which a term looks something up.

A category's code is its slot, counted from the column's first. A number's or a date's code is how many of the given
edges lie below it, or `MISSING_CODE`. A list, text or vector column has the code of its first sum, which is a number.
With the edges `BY_VALUE`, each whole number has a code of its own. The codes of one to three columns make a *cell*.
"""

from collections.abc import Sequence

import numpy as np

from tnt.features.encoder import Encoder, Feature, Rows
from tnt.kernels.compiled import inlined

EDGES = 31
MISSING_CODE = EDGES + 1
BY_VALUE = np.full(EDGES, np.nan)
WHOLE_LIMIT = 2**30  # A whole number of less than this size has its value plus this as a code. Any other value has 0.
# A key gives each code this many bits. The highest code that fits stands for all higher ones too, and is in no table.
PAIR_BITS, TRIPLE_BITS = 32, 21


def is_by_value(edges: np.ndarray) -> bool:
    return bool(np.isnan(edges[:1]).any())


def number_feature(encoder: Encoder, column: int) -> Feature:
    """The feature that is the number by which a column other than a category is read."""
    return Feature(column, "sum", 1) if encoder.columns[column].is_bag else Feature(column, "value")


def number_row(encoder: Encoder, column: int) -> int:
    """The row of `Rows.numbers` that holds that number."""
    return encoder.number_rows[column][number_feature(encoder, column).part]


def code_sources(encoder: Encoder) -> np.ndarray:
    """(columns, 2), for kernels: whether each is a category, and its row in `Rows.slots` or `Rows.numbers`."""
    if not encoder.bags:
        return encoder.sources
    sources = encoder.sources.copy()
    for column in encoder.bag_of:
        sources[column, 1] = number_row(encoder, column)
    return sources


def column_codes(encoder: Encoder, rows: Rows, column: int, edges: np.ndarray) -> np.ndarray:
    if encoder.columns[column].kind == "category":
        position = encoder.position[column]
        return np.asarray(rows.slots[position] - encoder.vocabulary.starts[position], np.int32)
    values = rows.numbers[number_row(encoder, column)]
    if is_by_value(edges):
        is_whole = (np.abs(values) < WHOLE_LIMIT) & (np.floor(values) == values)
        return np.where(is_whole, values + WHOLE_LIMIT, 0).astype(np.int32)
    return np.where(np.isnan(values), MISSING_CODE, np.searchsorted(edges, values)).astype(np.int32)


@inlined
def number_code(value: float, edges: np.ndarray) -> int:
    """`column_codes` for one number, in a kernel."""
    if np.isnan(edges[0]):
        return int(value + WHOLE_LIMIT) if abs(value) < WHOLE_LIMIT and np.floor(value) == value else 0
    below = 0
    for edge in range(EDGES):
        below += edges[edge] < value
    return MISSING_CODE if np.isnan(value) else below


def key_bits(columns: int) -> int:
    return TRIPLE_BITS if columns == 3 else PAIR_BITS


def cell_keys(codes: Sequence[np.ndarray], bits: int | None = None) -> np.ndarray:
    """One int64 for each cell, which sorts as the cells do. The key of a single code is that code."""
    bits, keys = bits or key_bits(len(codes)), np.zeros(len(codes[0]), np.int64)
    for own in codes:
        keys = keys << bits | np.minimum(own.astype(np.int64), 2**bits - 1)
    return keys


def cell_codes(keys: np.ndarray, columns: int) -> list[np.ndarray]:
    """The inverse of `cell_keys`."""
    bits = key_bits(columns)
    return [keys >> bits * place & 2**bits - 1 for place in reversed(range(columns))]


def have_room(keys: np.ndarray, columns: int) -> np.ndarray:
    """A mask of the cells that a table may hold, since no code of theirs was too high for its key."""
    return np.asarray(np.max(cell_codes(keys, columns), axis=0) < 2 ** key_bits(columns) - 1)


def summed_by_key(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different keys, sorted, each with the sum of its rows of `values` (n, width)."""
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.column_stack([np.bincount(places, each, len(distinct)) for each in values.T]).astype(float)


def lookup(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The rows of `values` at the wanted keys, and zeros where a key is absent. `keys` are sorted."""
    found = np.zeros((len(wanted), *values.shape[1:]))
    if len(keys):
        at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        is_known = keys[at] == wanted
        found[is_known] = values[at[is_known]]
    return found
