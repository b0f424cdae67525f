"""Tables that are already in memory: pandas, Polars, Arrow, or one row as a dict."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tnt.errors import InputError
from tnt.features.values import bind_all


def is_spark(data: Any) -> bool:
    return type(data).__module__.startswith("pyspark.sql")


def _is_pandas(frame: Any) -> bool:
    return hasattr(frame, "iloc") and hasattr(frame, "columns")


def _array(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Mixed objects, such as numbers beside "?", become text, which the rule for types then reads.
        import pandas as pd

        return pa.array([None if pd.isna(value) is True else str(value) for value in values], pa.large_string())


def column_names(frame: Any) -> list[str]:
    if isinstance(frame, Mapping) or _is_pandas(frame):
        return [str(name) for name in frame]
    if isinstance(frame, pa.Table | pa.RecordBatch) or hasattr(frame, "to_arrow"):
        return list(frame.columns if hasattr(frame, "to_arrow") else frame.schema.names)
    hint = " To score on Spark, use tnt.spark.score." if is_spark(frame) else ""
    raise InputError(f"Expected a pandas, Polars or Arrow table or a dict, not {type(frame).__name__}.{hint}")


def to_table(frame: Any, wanted: list[str]) -> pa.Table:
    """The wanted columns, under the wanted names. No other column is converted."""
    names = column_names(frame)
    places = {name: i for i, name in enumerate(names)}
    chosen = [places[name] for name in bind_all(wanted, names)]
    if isinstance(frame, Mapping):
        values = list(frame.values())
        is_row = not any(
            isinstance(values[i], list | tuple | pa.Array | pa.ChunkedArray) or np.ndim(values[i]) for i in chosen
        )
        return pa.table([_array([values[i]] if is_row else values[i]) for i in chosen], wanted)
    if _is_pandas(frame):
        return pa.table([_array(frame.iloc[:, i]) for i in chosen], wanted)
    table = frame.to_arrow() if hasattr(frame, "to_arrow") else frame
    return pa.table([table.column(i) for i in chosen], wanted)
