"""Reading a column as a *code*, a small whole number by which a term looks something up.

A category's code is its slot, counted from the column's first. A number's or a date's code is how many of the given
edges lie below it, or `MISSING_CODE`. A list, text or vector column has the code of its first sum, which is a number.
"""

import numpy as np

from tnt.features.encoder import Encoder, Feature, Rows

EDGES = 31
MISSING_CODE = EDGES + 1
KEY_BASE = 2**32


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
    return np.where(np.isnan(values), MISSING_CODE, np.searchsorted(edges, values)).astype(np.int32)


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One int64 for each pair of codes, which sorts as the pairs do."""
    return np.asarray(first.astype(np.int64) * KEY_BASE + second)


def lookup(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The rows of `values` at the wanted keys, and zeros where a key is absent. `keys` are sorted."""
    found = np.zeros((len(wanted), *values.shape[1:]))
    if len(keys):
        at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        is_known = keys[at] == wanted
        found[is_known] = values[at[is_known]]
    return found
