"""Sending rows to buckets through the engine's shuffle, in a number of messages that grows with the rows alone.

Cutting every batch into every bucket takes batches x buckets messages, and both grow with the rows. So with many
buckets, rows first go to a group of buckets, and from there to their own.

Rows travel as packed Arrow tables. Spark's shuffle of single rows takes 1.5 times as long for 8 buckets and 1.2 times
for 512, and as long as two hops (benchmarks/shuffle.py). It also lacks types that shards use, such as uint64.
"""

import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tnt.runtime import shards, storage
from tnt.runtime.engine import Engine

Item = TypeVar("Item")
Result = TypeVar("Result")
# With more buckets than this, a message would hold so few rows that its header outweighed them.
MOST_IN_ONE_HOP = 512


def _pack(table: pa.Table) -> bytes:
    """A table as one value for `reduce_by_key`, which spares Spark the work of turning columns into rows."""
    # Arrow's own option compresses each buffer apart, which for 64 rows takes three times as long and twice the room.
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "lz4") as stream, pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _pack_by_key(table: pa.Table, keys: np.ndarray) -> Iterator[tuple[int, bytes]]:
    """One value for each different key, with that key's rows."""
    found, sizes = np.unique(keys, return_counts=True)
    table = table.take(np.argsort(keys, kind="stable")) if len(found) > 1 else table
    for key, size, stop in zip(found.tolist(), sizes, sizes.cumsum(), strict=True):
        yield key, _pack(table.slice(stop - size, size))


def _unpack(values: Iterable[bytes]) -> pa.Table:
    streams = (pa.CompressedInputStream(pa.BufferReader(value), "lz4") for value in values)
    return pa.concat_tables(pa.ipc.open_stream(stream).read_all() for stream in streams)


def _gathered(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The same rows in tables of at least `rows`, but for the last."""
    waiting, count = [], 0
    for table in tables:
        waiting.append(table)
        count += len(table)
        if count >= rows:
            yield pa.concat_tables(waiting)
            waiting, count = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


@dataclass(frozen=True)
class Shuffle:
    engine: Engine
    buckets: int
    rows_at_once: int
    # Rows wait in this folder between two hops.
    folder: str

    def run(
        self,
        items: Sequence[Item],
        tables: Callable[[Item], Iterable[pa.Table]],
        place: Callable[[pa.Table], np.ndarray],
        consume: Callable[[int, pa.Table], Result],
    ) -> dict[int, Result]:
        """Hand `consume` each bucket's rows, in no fixed order. A row's bucket is its `place` modulo their number."""
        # The functions below go to tasks. They must not capture `self`, whose engine cannot be pickled.
        buckets, folder, rows_at_once = self.buckets, self.folder, self.rows_at_once

        def scatter(parts: Iterable[pa.Table], keys: int) -> Iterator[tuple[int, bytes]]:
            for table in _gathered(parts, rows_at_once):
                own = (place(table) % np.uint64(buckets)).astype(np.int64)
                yield from _pack_by_key(table, own % keys)

        def finish(bucket: int, parts: Iterator[bytes]) -> Result:
            return consume(bucket, _unpack(parts))

        def hold(group: int, parts: Iterator[bytes]) -> list[str]:
            paths = []
            for table in _gathered((_unpack([part]) for part in parts), rows_at_once):
                # A task that runs twice may get its rows in another order, so the two must share no file.
                paths.append(f"{folder}/{uuid.uuid4().hex}.parquet")
                shards.write_table(paths[-1], table)
            return paths

        if buckets <= MOST_IN_ONE_HOP:
            return self.engine.reduce_by_key(lambda item: scatter(tables(item), buckets), items, finish, buckets)
        groups = math.isqrt(buckets)
        held = self.engine.reduce_by_key(lambda item: scatter(tables(item), groups), items, hold, groups)
        paths = [path for group in held.values() for path in group]
        results = self.engine.reduce_by_key(
            lambda path: scatter([shards.read_table(path)], buckets), paths, finish, buckets
        )
        storage.remove(folder)
        return results
