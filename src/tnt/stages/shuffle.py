"""Sending rows to buckets through the engine's shuffle, in a number of messages that grows with the rows alone.

Cutting every batch into every bucket takes batches x buckets messages, and both grow with the rows. So with many
buckets, rows first go to a group of buckets, and from there to their own.
"""

import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tnt import shards, storage
from tnt.features.hashing import salted
from tnt.stages.engine import Engine, pack_by_key, unpack

Item = TypeVar("Item")
Result = TypeVar("Result")
_SALT = 3
MOST_IN_ONE_HOP = 512  # buckets; with more, a message would hold so few rows that its header outweighed them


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
    folder: str  # where rows wait between two hops

    def run(
        self,
        items: Sequence[Item],
        tables: Callable[[Item], Iterable[pa.Table]],
        by: str,
        consume: Callable[[int, pa.Table], Result],
    ) -> dict[int, Result]:
        """Hand `consume` each bucket's rows, in no fixed order. Column `by` decides a row's bucket."""
        buckets, folder, rows_at_once = self.buckets, self.folder, self.rows_at_once  # the engine cannot go to a task

        def scatter(parts: Iterable[pa.Table], keys: int) -> Iterator[tuple[int, bytes]]:
            for table in _gathered(parts, rows_at_once):
                own = (salted(table[by].to_numpy(), _SALT) % np.uint64(buckets)).astype(np.int64)
                yield from pack_by_key(table, own % keys)

        def finish(bucket: int, parts: Iterator[bytes]) -> Result:
            return consume(bucket, unpack(parts))

        def hold(group: int, parts: Iterator[bytes]) -> list[str]:
            paths = []
            for table in _gathered((unpack([part]) for part in parts), rows_at_once):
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
