"""Tables that are already in memory: pandas, Polars, Arrow, one row as a dict, or a list of such rows."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tnt.errors import InputError, shown
from tnt.features.values import bind_all, is_list


def is_spark(data: Any) -> bool:
    return type(data).__module__.startswith("pyspark.sql")


def _is_pandas(frame: Any) -> bool:
    return hasattr(frame, "iloc") and hasattr(frame, "columns")


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | set | pa.Array | pa.ChunkedArray) or np.ndim(value) > 0


def _array(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Mixed objects, such as numbers beside "?", become text, which the rule for types then reads.
        import pandas as pd

        def text(value: Any) -> str | None:
            return None if pd.isna(value) is True else str(value)

        if any(hasattr(cell, "toArray") for cell in values):  # Spark ML's vectors, after toPandas.
            return _array(name, [cell.toArray() if hasattr(cell, "toArray") else cell for cell in values])
        if not any(map(_is_sequence, values)):
            return pa.array(list(map(text, values)), pa.large_string())
        if not all(_is_sequence(cell) or text(cell) is None for cell in values):
            raise InputError(f"Column {shown(name)} mixes lists with single values. Make every cell a list.") from None
        cells = [list(map(text, cell)) if _is_sequence(cell) else None for cell in values]
        return pa.array(cells, pa.list_(pa.large_string()))


def _is_records(frame: Any) -> bool:
    return isinstance(frame, list | tuple) and all(isinstance(row, Mapping) for row in frame)


def column_names(frame: Any) -> list[str]:
    if _is_records(frame):
        return list(dict.fromkeys(str(name) for row in frame for name in row))
    if isinstance(frame, Mapping) or _is_pandas(frame):
        return [str(name) for name in frame]
    if isinstance(frame, pa.Table | pa.RecordBatch) or hasattr(frame, "to_arrow"):
        return list(frame.columns if hasattr(frame, "to_arrow") else frame.schema.names)
    hint = " To score on Spark, use tnt.spark.score." if is_spark(frame) else ""
    raise InputError(
        f"Expected a pandas, Polars or Arrow table, a dict or a list of dicts, not {type(frame).__name__}.{hint}"
    )


def _is_column_of_lists(values: Any) -> bool:
    return is_list(values.type) if isinstance(values, pa.Array | pa.ChunkedArray) else any(map(_is_sequence, values))


def to_table(frame: Any, wanted: list[str], lists: Collection[str] = ()) -> pa.Table:
    """The wanted columns, under the wanted names. No other column is converted.

    `lists` names the columns whose cells are lists, without which a dict's one row could not be told from its columns.
    """
    if _is_records(frame):
        rows = [{str(name): value for name, value in row.items()} for row in frame]
        # As in JSON, a key that only some rows lack is a missing value.
        names = bind_all(wanted, column_names(frame)) if rows else wanted
        return pa.table([_array(name, [row.get(name) for row in rows]) for name in names], wanted)
    names = column_names(frame)
    places = {name: i for i, name in enumerate(names)}
    chosen = dict(zip(wanted, (places[name] for name in bind_all(wanted, names)), strict=True))
    if isinstance(frame, Mapping):
        values = list(frame.values())
        is_row = not any(
            _is_sequence(values[i]) and (name not in lists or _is_column_of_lists(values[i]))
            for name, i in chosen.items()
        )
        return pa.table([_array(name, [values[i]] if is_row else values[i]) for name, i in chosen.items()], wanted)
    if _is_pandas(frame):
        return pa.table([_array(name, frame.iloc[:, i]) for name, i in chosen.items()], wanted)
    table = frame.to_arrow() if hasattr(frame, "to_arrow") else frame
    return pa.table([table.column(i) for i in chosen.values()], wanted)
