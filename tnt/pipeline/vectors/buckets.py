"""A star's rows, laid out as Spark's ALS lays out its ratings: once for each side, in buckets by that side's value.

A bucket has all the rows of its values, so one task can solve for them, and a sweep needs no shuffle. The buckets and
the order within them follow from the rows alone, so the result is the same under any partitioning.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tnt.factors.beliefs import Beliefs
from tnt.factors.star import Solved, Star
from tnt.pairs.rows import ScoredRows
from tnt.pipeline.pair_rows import ROWS_AT_ONCE, Store, as_arrays, in_order
from tnt.plan import VectorSearch
from tnt.runtime import shards, storage, work_files
from tnt.runtime.engine import Engine, LocalEngine, deal, local_slots
from tnt.runtime.run import Shared
from tnt.runtime.shards import Arrays, Shard
from tnt.runtime.shuffle import Shuffle

# With this many rows a value's vector is as good as exact. More would only fill one task's memory.
_MOST_ROWS_OF_A_VALUE = 100_000


Result = TypeVar("Result")


def run_sweeps(engine: Engine, plan: VectorSearch, sweeps: Callable[[Engine], Result]) -> Result:
    """Give `sweeps` the engine that it is to use: the run's own, or the driver's threads, with a bucket in each."""
    return sweeps(LocalEngine(local_slots()) if plan.is_on_driver else engine)


@dataclass(frozen=True)
class Buckets:
    """Goes to tasks."""

    store: Store
    columns: tuple[int, ...]
    filled: list[list[int]]  # For each side, the numbers of its buckets.
    uses_validation_rows: bool = False
    # In a table with an order in time, each block's rows weigh this much beside those of the next.
    fading: float = 1.0

    @classmethod
    def write(
        cls, engine: Engine, store: Store, parts: list[Shard], counts: dict[int, np.ndarray], bucket_rows: int
    ) -> "Buckets":
        """`counts` has the rows of each code, for the hub and then for each partner."""
        columns, each = tuple(counts), math.ceil(sum(part.rows for part in parts) / bucket_rows)
        shares = [
            np.minimum(_MOST_ROWS_OF_A_VALUE / np.maximum(own, 1), 1).astype(np.float32) for own in counts.values()
        ]
        shared = Shared.write(f"{store.folder}/_shares.safetensors", shares)

        def tables(shard: Shard) -> Iterator[pa.Table]:
            table = store.table(shard, columns)
            for side, column in enumerate(columns):
                codes = table[str(column)].to_numpy()
                placed = table.append_column("bucket", [(side * each + codes % each).astype(np.uint32)])
                yield placed.filter(table["chance"].to_numpy() < shared.get()[side][codes])

        def consume(bucket: int, table: pa.Table) -> None:
            table = in_order(table, str(columns[bucket // each]), "block").drop_columns(["bucket", "chance"])
            storage.write(f"{store.folder}/_bucket-{bucket}.safetensors", work_files.dumps(as_arrays(table)))

        shuffle = Shuffle(engine, len(columns) * each, ROWS_AT_ONCE, f"{store.folder}/_between")
        found = shuffle.run(parts, tables, lambda table: table["bucket"].to_numpy(), consume)
        return cls(store, columns, [sorted(n for n in found if n // each == side) for side in range(len(columns))])

    def _read(self, bucket: int) -> tuple[ScoredRows, Arrays]:
        arrays = work_files.read(f"{self.store.folder}/_bucket-{bucket}.safetensors")
        rows, is_training = self.store.rows(arrays, list(self.columns)), arrays["shard"] >= 0
        weights = rows.weights * (is_training | self.uses_validation_rows)
        faded = self.fading ** (self.store.blocks - 1.0 - np.arange(self.store.blocks))
        return replace(rows, weights=weights * faded[rows.blocks]), arrays

    def solve(self, engine: Engine, star: Star, side: int, prior: Beliefs | None) -> Solved:
        shared = Shared.write(f"{self.store.folder}/_star.safetensors", (star, prior))

        def solved(numbers: list[int]) -> dict[int, Solved]:
            own, own_prior = shared.read()
            return {number: own.solved(self._read(number)[0], side, own_prior) for number in numbers}

        found = {
            n: each for part in engine.map(solved, deal(self.filled[side], engine.slots)) for n, each in part.items()
        }
        return Solved.joined([found[number] for number in self.filled[side]])

    def add_to_offsets(
        self, engine: Engine, star: Star, priors: list[Beliefs] | None, factor: float, parts: list[Shard], folder: str
    ) -> None:
        """Write each row's offset plus `factor` times the star's score, which for a training row is out of fold."""
        store, columns = self.store, list(self.columns)
        shared = Shared.write(f"{store.folder}/_star.safetensors", (star, priors))

        def changes(job: tuple[int, int]) -> Iterator[pa.Table]:
            (side, bucket), (own, own_priors) = job, shared.get()
            rows, arrays = self._read(bucket)
            found = own.changes_out_of_fold(rows, side, own_priors[side] if own_priors else None)
            table = pa.table({"shard": arrays["shard"], "row": arrays["row"], "change": found})
            yield table.filter(arrays["shard"] >= 0)

        def gather(number: int, table: pa.Table) -> None:
            table = in_order(table, "change")  # Floats add up to the same only in the same order.
            sums = np.bincount(table["row"].to_numpy(), table["change"].to_numpy())
            shards.write(f"{store.folder}/_changes-{number}.parquet", {"change": sums})

        jobs = [(side, bucket) for side, numbers in enumerate(self.filled) for bucket in numbers]
        shuffle = Shuffle(engine, 1 + max(part.number for part in parts), ROWS_AT_ONCE, f"{store.folder}/_between")
        changed = set(shuffle.run(jobs, changes, lambda table: table["shard"].to_numpy().astype(np.uint32), gather))

        def write(shard: Shard) -> None:
            rows, own = store.read([shard], columns), shared.get()[0]
            scores = own.scores(rows.codes)
            if shard.split == "train" and shard.number in changed:
                sums = shards.read_file(f"{store.folder}/_changes-{shard.number}.parquet")["change"]
                scores[: len(sums)] += sums[:, None] * own.direction
            shards.write(shard.path(folder), {"offset": (rows.offsets + factor * scores).astype(np.float32)})

        engine.map(write, parts)
