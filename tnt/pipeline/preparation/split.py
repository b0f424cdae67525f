"""Giving each row a key, a split and a block, and writing the rows as shards in key order.

The number of shards, and what each holds, follow from the data and the seed alone. Nothing later can depend on how
the input was partitioned.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tnt.data.files import Files, Piece
from tnt.features.hashing import hash_rows, salted, uniform
from tnt.pipeline.preparation import copies
from tnt.pipeline.preparation.canonical import canonical_tables, cell_hashes, refuse_long_queries, refuse_repeated_ids
from tnt.pipeline.preparation.learned import RowSet, events_of
from tnt.pipeline.preparation.periods import Periods
from tnt.pipeline.preparation.stacking import stacked, unstacked
from tnt.pipeline.preparation.statistics import TableStatistics
from tnt.runtime import shards, storage
from tnt.runtime.engine import Engine
from tnt.runtime.shards import SPLITS, Shard
from tnt.runtime.shuffle import Shuffle
from tnt.settings import Settings

_SHARD_CELLS = 6_000_000
# Parquet has a fixed cost for each column of each file. So past this many columns, a shard keeps its rows rather than
# its cells, up to this many times the cells.
_WIDE_COLUMNS, _MOST_WIDENING = 1500, 4
_TIME_SAMPLE = 200_000
# Equal rows are taken for copies without a closer look while they are under this share of the table.
_FEW_REPEATS = 0.002
_JUDGED_CELLS, _JUDGED_ROWS = 4_000_000, 200_000
# A class with fewer rows than this stays in training.
_FEWEST_TO_HOLD_OUT = 5
_SPLIT, _BLOCK, _BUCKET, _SAMPLE = 1, 2, 3, 4  # salts


def _by_query(table: pa.Table, values: np.ndarray) -> np.ndarray:
    """Each row takes the greatest value in its query, if there are queries, so that they share a split and a block."""
    if "query" not in table.column_names:
        return values
    numbers = np.unique(table["query"].to_numpy(), return_inverse=True)[1]
    greatest = np.full(numbers.max() + 1, values.min())
    np.maximum.at(greatest, numbers, values)
    return np.asarray(greatest[numbers])


class Written(NamedTuple):
    shards: list[Shard]
    fingerprint: str  # It stands for the rows, whatever their order and however they were spelled.
    copies: int  # The rows that are copies of another.


@dataclass(frozen=True)
class Splitter:
    statistics: TableStatistics
    settings: Settings
    folder: str
    buckets: int
    # These positions, between 0 and 1, are where the training rows end and where the validation rows end.
    ends: tuple[float, float]
    periods: Periods | None  # For a split by time.
    whole: str | None  # The split of all rows, for a table that the user gave as that split.

    def assign(self, bucket: int, table: pa.Table) -> tuple[list[Shard], int, int]:
        """Write one bucket, with all equal rows as copies. Also gives their number, and the sum of the rows' hashes.

        A row's `key` decides its split, its block and its bags, so copies share one. `ordinal` counts them from 0.
        """
        roles, content = self.statistics.roles, table["content"].to_numpy()
        own = self._by_id(table) if roles.id else content
        # Equal rows may still differ in these, which then decide their order.
        order = np.lexsort((table["teacher"].to_numpy() if roles.teacher else own, own, content))
        first, after = (np.searchsorted(content[order], content, side) for side in ("left", "right"))
        ordinal = np.argsort(order) - first
        if roles.id:
            refuse_repeated_ids(table, roles.id)
        if roles.query:
            refuse_long_queries(table["query"].to_numpy(), roles.query)
        keys = salted(np.where(after - first > 1, content, own), 0)
        keyed = table.drop_columns("content").add_column(0, "key", [keys]).append_column("ordinal", [ordinal])
        return self.write(bucket, keyed), int((ordinal > 0).sum()), int(events_of(table).sum())

    def _by_id(self, table: pa.Table) -> np.ndarray:
        return salted(hash_rows([table["id"].combine_chunks()], [0]), self.settings.seed)

    def _place(self, table: pa.Table, bucket: int) -> tuple[np.ndarray, np.ndarray]:
        roles, folds, keys = self.statistics.roles, self.settings.features.folds, table["key"].to_numpy()
        if roles.group:
            keys = table["group"].to_numpy().view(np.uint64)
        if roles.query:
            keys = _by_query(table, keys) if roles.group else table["query"].to_numpy().view(np.uint64)
        position, block = uniform(keys, _SPLIT), (uniform(keys, _BLOCK) * folds).astype(np.int8)
        if self.whole:
            return np.full(len(keys), SPLITS.index(self.whole), np.int8), block
        if self.settings.split.stratify and not (roles.group or roles.query):
            _, first, places = np.unique(keys, return_index=True, return_inverse=True)
            position = self._spread_evenly(position[first], table["label"].to_numpy()[first], bucket)[places]
        if self.periods:
            position = self.periods.positions(_by_query(table, table["time"].to_numpy()), position)
            block = np.searchsorted(self.periods.block_ends(self.ends[0], folds), position, "right").astype(np.int8)
        return np.searchsorted(self.ends, position, side="right").astype(np.int8), block

    def _spread_evenly(self, position: np.ndarray, labels: np.ndarray, bucket: int) -> np.ndarray:
        """Space each class's positions evenly, so that each split gets its share of it, to within a row a bucket."""
        target = self.statistics.target
        classes = labels.astype(np.int64) if self.statistics.labels else np.zeros(len(labels), np.int64)
        order, sizes = np.lexsort((position, classes)), np.bincount(classes)
        rank = np.empty(len(order))
        rank[order] = np.arange(len(order)) - (sizes.cumsum() - sizes)[classes[order]]
        spread = (rank + (bucket % self.buckets + 0.5) / self.buckets) / sizes[classes]
        totals = np.zeros(len(target.classes) if self.statistics.labels else 0)
        for text, rows in self.statistics.labels.items():
            totals[target.index(text)] += rows
        spread[np.isin(classes, np.flatnonzero(totals < _FEWEST_TO_HOLD_OUT))] = 0
        validates = (spread >= self.ends[0]) & (spread < self.ends[1])
        if self.buckets == 1 and self.ends[0] < self.ends[1] and not validates.any() and sizes.max() > 2:
            # In a tiny table every class's share can round to nothing, so the largest class gives a row.
            spread[np.flatnonzero((classes == sizes.argmax()) & (rank == 0))] = self.ends[0]
        return np.asarray(spread)

    def write(self, bucket: int, table: pa.Table) -> list[Shard]:
        """Place rows that have their keys, and write them."""
        split, block = self._place(table, bucket)
        table, written = table.add_column(1, "block", [block]).add_column(2, "split", [split]), []
        order = [name for name in ("split", "query", "key", "ordinal") if name in table.column_names]
        table = table.sort_by([(name, "ascending") for name in order])
        sizes = np.bincount(split, minlength=len(SPLITS))
        for name, size, stop in zip(SPLITS, sizes.tolist(), sizes.cumsum(), strict=True):
            if size:
                written.append(Shard(name, bucket, size))
                part = unstacked(table.slice(stop - size, size), self.statistics.columns)
                shards.write_table(written[-1].path(self.folder), part)
        return written

    def sampled_cells(self, share: float, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
        """The keys (n,) of a random share of a shard's rows, and a hash of each of their cells, (columns, n)."""
        table = shards.read_table(shard.path(self.folder))
        table = table.filter(uniform(salted(table["key"].to_numpy(), table["ordinal"].to_numpy()), _SAMPLE) < share)
        return table["key"].to_numpy(), cell_hashes(table, len(self.statistics.columns))

    def rekeyed(self, repeats: copies.Repeats, shard: Shard) -> list[pa.Table]:
        """A shard's rows, with a key of its own for each that is equal to others by chance."""
        table = shards.read_table(shard.path(self.folder)).drop_columns(["block", "split"])
        keys, ordinal = table["key"].to_numpy(), table["ordinal"].to_numpy()
        own = (
            salted(self._by_id(table), 0)
            if self.statistics.roles.id
            else np.where(ordinal, salted(keys, ordinal), keys)
        )
        table = table.set_column(0, "key", [np.where(repeats.by_chance(keys), own, keys)])
        return [stacked(table, self.statistics.columns)]


def _scattered(column: str, table: pa.Table) -> np.ndarray:
    return salted(table[column].to_numpy().view(np.uint64), _BUCKET)


def _periods(engine: Engine, files: Files, rows: int, statistics: TableStatistics, skipped: RowSet | None) -> Periods:
    def sample(piece: Piece) -> np.ndarray:
        tables = canonical_tables(files, statistics, 0, skipped, piece)
        kept = [each["time"].to_numpy()[uniform(events_of(each), _SAMPLE) < _TIME_SAMPLE / rows] for each in tables]
        return np.concatenate([np.empty(0), *kept])

    times = np.sort(np.concatenate(engine.map(sample, files.pieces())))
    # A huge table of very few different rows may have none in the sample. Its rows then count as those of one instant.
    return Periods(times if len(times) else np.zeros(1))


def _apart_if_by_chance(
    shuffle: Shuffle, splitter: Splitter, written: list[Shard], repeated: int
) -> tuple[list[Shard], int]:
    """The shards, split anew if some of their equal rows are no copies, and about how many rows are copies."""
    rows, folder = sum(shard.rows for shard in written), splitter.folder
    share = min(_JUDGED_ROWS, _JUDGED_CELLS / len(splitter.statistics.columns)) / rows
    keys, cells = map(np.hstack, zip(*shuffle.engine.map(partial(splitter.sampled_cells, share), written), strict=True))
    repeats = copies.judge(keys, cells)
    if repeats.are_all_copies:
        return written, repeated
    again = shuffle.run(
        written,
        partial(splitter.rekeyed, repeats),
        partial(_scattered, "query" if splitter.statistics.roles.query else "key"),
        lambda bucket, table: splitter.write(splitter.buckets + bucket, table),
    )
    for shard in written:
        storage.remove(shard.path(folder))
    by_chance = int(rows * repeats.by_chance(keys).mean())
    return [shard for bucket in again.values() for shard in bucket], max(repeated - by_chance, 0)


def write_shards(
    engine: Engine,
    files: Files,
    rows: int,
    statistics: TableStatistics,
    settings: Settings,
    folder: str,
    held: tuple[float, float] | str,
    skipped: RowSet | None = None,
) -> Written:
    """`held` has the shares of validation and test rows, or names the split of all rows. The events that are `skipped`
    are left out."""
    columns, roles = len(statistics.columns), statistics.roles
    cells = int(_SHARD_CELLS * min(max(columns / _WIDE_COLUMNS, 1), _MOST_WIDENING))
    most = min(131_072, max(16, cells // (columns + sum(roles.carried.values()) // 8)))
    buckets = max(math.ceil(rows / most), min(8, 2 * (rows // 50_000)), 1)
    whole, (validation, test) = (held, (0.0, 0.0)) if isinstance(held, str) else (None, held)
    periods = _periods(engine, files, rows, statistics, skipped) if roles.time and not whole else None
    if periods and validation:
        ends = periods.split_ends(validation, test)
    elif periods and test:  # The one cut that is left lies where it would for validation rows alone.
        ends = (cut := periods.split_ends(test, 0)[0]), cut
    else:
        ends = 1 - validation - test, 1 - test
    splitter = Splitter(statistics, settings, folder, buckets, ends, periods, whole)
    shuffle = Shuffle(engine, buckets, most, f"{folder}/_between")

    def tables(piece: Piece) -> Iterator[pa.Table]:
        for table in canonical_tables(files, statistics, settings.seed, skipped, piece):
            yield stacked(table, statistics.columns)

    results = shuffle.run(
        files.pieces(), tables, partial(_scattered, "query" if roles.query else "content"), splitter.assign
    ).values()
    written, repeated = [shard for each in results for shard in each[0]], sum(each[1] for each in results)
    if roles.id and buckets > 1:  # Rows met by their content, so two with one id may have gone to different buckets.
        shuffle.run(
            written,
            lambda shard: [shards.read_table(shard.path(folder), ["id"])],
            lambda table: hash_rows([table["id"].combine_chunks()], [0]),
            lambda _, table: refuse_repeated_ids(table, str(roles.id)),
        )
    if repeated > _FEW_REPEATS * rows:
        written, repeated = _apart_if_by_chance(shuffle, splitter, written, repeated)
    else:
        repeated = 0
    return Written(sorted(written), f"{sum(each[2] for each in results) % 2**64:016x}", repeated)
