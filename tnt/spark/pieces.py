"""Cutting the shuffle's messages into small rows, and joining them again.

Spark 3.5 limits the Arrow batches that it hands to Python by their rows alone, and a batch cannot hold over 2 GB. The
caller's settings are not ours to change, so the rows are kept small instead.
"""

import itertools
from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import SparkSession

from tnt.spark.cluster import setting

SCHEMA = "key long, message long, piece long, value binary"
_BATCH_BYTES, _SMALLEST_PIECE = 2**28, 2**12
_SENT_AT_ONCE = 2**22  # Bytes. Each batch that Spark is handed has a cost of its own, so small messages share one.


def size_for(spark: SparkSession) -> int:
    rows = int(setting(spark, "spark.sql.execution.arrow.maxRecordsPerBatch", "10000"))
    return max(_BATCH_BYTES // rows, _SMALLEST_PIECE) if rows > 0 else _BATCH_BYTES


def cut(messages: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Each of `messages` is one row of a key and a value."""
    context = TaskContext.get()
    assert context is not None
    rows, waiting = [], 0
    for number, message in enumerate(messages, context.partitionId() << 32):
        key, value = message["key"][0].as_py(), message["value"][0].as_py()
        starts = range(0, max(len(value), 1), size)
        rows += [(key, number, piece, value[start : start + size]) for piece, start in enumerate(starts)]
        waiting += len(value)
        if waiting >= _SENT_AT_ONCE:
            yield _batch(rows)
            rows, waiting = [], 0
    if rows:
        yield _batch(rows)


def _batch(rows: list[tuple[int, int, int, bytes]]) -> pa.RecordBatch:
    return pa.record_batch(list(map(pa.array, zip(*rows, strict=True))), ["key", "message", "piece", "value"])


def joined(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, bytes]]:
    """Each message's key and value, from rows that are sorted by key, message and piece."""
    rows = (
        row
        for batch in batches
        for row in zip(batch["key"].to_pylist(), batch["message"].to_pylist(), batch["value"], strict=True)
    )
    for (key, _), group in itertools.groupby(rows, lambda row: row[:2]):
        yield key, b"".join(row[2].as_buffer() for row in group)
