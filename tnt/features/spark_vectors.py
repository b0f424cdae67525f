"""Spark ML's vectors, which reach Arrow and Parquet as the struct of `VectorUDT.sqlType`.

Its `type` is 1 for a dense vector, which has only `values`. A sparse one has 0, with `size` and `indices` too.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.errors import InputError
from tnt.features.items import MAX_ITEMS


def is_spark_vector(dtype: pa.DataType) -> bool:
    return pa.types.is_struct(dtype) and [each.name for each in dtype] == ["type", "size", "indices", "values"]


def as_lists(column: pa.StructArray) -> pa.Array:
    """Each vector with all of its entries. A missing one is an empty list."""
    _, sizes, indices, values = column.flatten()
    is_sparse = sizes.is_valid().to_numpy(zero_copy_only=False)
    stored = pc.list_value_length(values).fill_null(0).to_numpy()
    lengths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), stored)
    # This is checked before the zeros of sparse vectors are written out, which could take all memory.
    if (longest := lengths.max(initial=0)) > MAX_ITEMS:
        raise InputError(
            f"A column has Spark vectors of {longest:,} numbers, and the limit is {MAX_ITEMS:,}. "
            "Give the columns that they were made from, or list it in columns.ignore."
        )
    starts = np.append(0, lengths.cumsum(dtype=np.int64))
    places = np.arange(stored.sum()) - np.repeat(stored.cumsum() - stored, stored)
    places[np.repeat(is_sparse, stored)] = indices.flatten().to_numpy()
    entries = np.zeros(starts[-1])
    entries[np.repeat(starts[:-1], stored) + places] = values.flatten().to_numpy()
    return pa.LargeListArray.from_arrays(starts, entries)
