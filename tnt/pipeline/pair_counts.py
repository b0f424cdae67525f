"""Counting tables' cells over all rows, as a reduce by key. No task holds more than a bucket of one table."""

import math
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from tnt.features.hashing import salted
from tnt.kernels.compiled import spans
from tnt.pairs import tables
from tnt.pairs.rows import Sources
from tnt.pairs.tables import CellSums
from tnt.pipeline.pair_rows import ROWS_AT_ONCE, Store
from tnt.plan import PairSearch
from tnt.runtime import shards
from tnt.runtime.engine import Engine
from tnt.runtime.run import Shared
from tnt.runtime.shards import SPLITS, Shard
from tnt.runtime.shuffle import Shuffle

_BUCKETS_AT_ONCE = 40  # The local engine holds all that one shuffle sends.


def count_cells(
    engine: Engine, store: Store, plan: PairSearch, parts: list[Shard], sets: list[Sources], deadline: float
) -> dict[Sources, list[Shared[CellSums]]]:
    """Each table, in parts that share no cell. Past the deadline no further table is begun."""
    each = math.ceil(sum(part.rows for part in parts) / plan.bucket_rows)
    # Validation rows come after the last block of time, and test rows after those.
    latest = store.blocks - 1 + max(SPLITS.index(part.split) for part in parts)

    def partial_sums(group: list[Sources], job: tuple[int, Shard]) -> Iterator[pa.Table]:
        number, shard = job
        rows = store.read([shard], sorted({source for sources in group for source in sources}))
        blocks = rows.blocks if shard.split == "train" else store.blocks - 1 + SPLITS.index(shard.split)
        ages = np.broadcast_to(latest - blocks, len(rows)) if store.is_ordered else None
        by_row = tables.row_sums(rows, store.prior, ages)
        for place, sources in enumerate(group):
            keys, sums = tables.summed(rows.keys(sources), by_row)
            buckets = (place * each + salted(keys.view(np.uint64), 0) % np.uint64(each)).astype(np.uint32)
            about = {"bucket": buckets, "shard": np.full(len(keys), number, np.int32), "key": keys}
            yield pa.table(about | {"sums": shards.to_arrow(sums)})

    def total(group: list[Sources], bucket: int, table: pa.Table) -> Shared[CellSums]:
        table, sources = table.sort_by("shard"), group[bucket // each]  # Floats add up alike only in the same order.
        keys, sums = tables.summed(table["key"].to_numpy(), shards.to_numpy(table["sums"]))
        if len(sources) == 1:  # The code 0 stands for all that is no whole number.
            keys, sums = keys[keys > 0], sums[keys > 0]
        least = plan.fewest_rows_of_a_value if len(sources) == 1 else 1
        found = CellSums.of(sources, keys, sums, len(store.prior), least, math.ceil(plan.most_cells / each))
        return Shared.write(f"{store.folder}/_cells{'_'.join(map(str, sources))}-{bucket % each}.safetensors", found)

    counted: dict[Sources, list[Shared[CellSums]]] = {}
    for start, stop in spans(len(sets), max(_BUCKETS_AT_ONCE // each, 1)):
        if time.time() < deadline:
            group, jobs = sets[start:stop], list(enumerate(parts))
            shuffle = Shuffle(engine, len(group) * each, ROWS_AT_ONCE, f"{store.folder}/_between")
            found = shuffle.run(
                jobs, partial(partial_sums, group), lambda t: t["bucket"].to_numpy(), partial(total, group)
            )
            for bucket in sorted(found):
                counted.setdefault(group[bucket // each], []).append(found[bucket])
    return counted
