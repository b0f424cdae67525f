"""Giving each row a key, a split and a block, and writing the rows as shards in key order.

The number of shards, and what each holds, follow from the data and the seed alone. Nothing later can depend on how
the input was partitioned.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.data.files import Files, Piece
from tnt.errors import InputError, shown
from tnt.features.hashing import hash_rows, salted, uniform
from tnt.features.target import teacher_scores
from tnt.features.values import Canonical, canonical
from tnt.pipeline.preparation.stacking import stacked, unstacked
from tnt.pipeline.preparation.statistics import CARRIED, TableStatistics, name_seeds, read_roles, weights_of
from tnt.runtime import shards, storage
from tnt.runtime.engine import Engine
from tnt.runtime.shards import SPLITS, Shard
from tnt.runtime.shuffle import Shuffle
from tnt.settings import Settings
from tnt.tasks.ranking import MAX_QUERY_ROWS

_SHARD_CELLS = 6_000_000
# Parquet has a fixed cost for each column of each file. So past this many columns, a shard keeps its rows rather than
# its cells, up to this many times the cells.
_WIDE_COLUMNS, _MOST_WIDENING = 1500, 4
_TIME_SAMPLE = 200_000
# A class with fewer rows than this stays in training.
_FEWEST_TO_HOLD_OUT = 5
_LARGEST_LOGARITHM = 50
_SPLIT, _BLOCK, _BUCKET = 1, 2, 3  # salts


def inputs(table: pa.Table, count: int) -> list[Canonical]:
    """A shard's canonical input columns."""
    columns = [table[f"x{i}"].combine_chunks() for i in range(count)]
    return [column.to_numpy() if pa.types.is_floating(column.type) else column for column in columns]


def _offsets(statistics: TableStatistics, values: list[Canonical], labels: np.ndarray) -> np.ndarray:
    """What the exposure and the offset together add to each labelled row's score."""
    total, is_labelled = np.zeros(len(labels)), ~np.isnan(labels)
    for column, own in zip(statistics.columns, values, strict=True):
        if column.role == "input":
            continue
        added, about = column.offsets(own[is_labelled]), f"Column {shown(column.name)}, set as columns.{column.role},"
        if (np.isinf(added) & (labels[is_labelled] > 0)).any():
            raise InputError(f"{about} is zero in a row whose label is above zero. Correct or remove those rows.")
        is_logarithm = column.role == "offset" and statistics.target.task.link in ("log", "logistic")
        for value in added[np.abs(added) > _LARGEST_LOGARITHM][:1] if is_logarithm else ():
            unit = statistics.target.task.score_unit
            raise InputError(f"{about} has {value:g}, which is too large for the {unit}. Give it on that scale.")
        total[is_labelled] += np.maximum(added, -2 * _LARGEST_LOGARITHM) if column.role == "exposure" else added
    return total


def _refuse_long_queries(queries: np.ndarray, name: str) -> None:
    if np.unique(queries, return_counts=True)[1].max(initial=0) > MAX_QUERY_ROWS:
        raise InputError(
            f"Column {shown(name)}, set as columns.query, has a query of over {MAX_QUERY_ROWS:,} rows, which is the "
            "limit. Cut such queries up, or keep a sample of their rows."
        )


def canonical_table(batch: pa.RecordBatch, statistics: TableStatistics, seed: int) -> pa.Table:
    """Labelled rows with canonical inputs x0, x1, ...; `identity` is a hash of the id, or else of the whole row."""
    roles = statistics.roles
    labels, weights = statistics.target.encode(batch[roles.label]), weights_of(batch, roles)
    values = [column.read(batch[column.name]) for column in statistics.columns]
    out = {"label": labels, "weight": weights} | {f"x{i}": column for i, column in enumerate(values)}
    for role, name in (("id", roles.id), ("time", roles.time), ("group", roles.group), ("query", roles.query)):
        if name is not None:
            column = out[role] = canonical(name, batch[name], statistics.time_kind if role == "time" else "category")
            absent = ~np.isfinite(column) if role == "time" else np.asarray(pc.equal(column, ""))
            if (absent & ~np.isnan(labels)).any():
                raise InputError(f"Column {shown(name)}, set as columns.{role}, has missing values. Fill them in.")
    others = [name for name in ("label", "weight", "time", "group", "query") if name in out]
    if roles.id and roles.query:  # An id, such as a document's, may come again in another query.
        out["id"] = pc.binary_join_element_wise(out["id"], out["query"], pa.scalar(" in query ", pa.large_string()))
    hashed = [out["id"]] if roles.id else [*values, *(out[name] for name in others)]
    out["identity"] = salted(hash_rows(hashed, [0] if roles.id else name_seeds([*roles.inputs, *others])), seed)
    if roles.query:
        out["query"] = salted(hash_rows([out["query"]], [0]), seed).view(np.int64)  # Spark has no unsigned integers.
        _refuse_long_queries(out["query"], roles.query)
    if roles.exposure or roles.offset:
        out["offset"] = _offsets(statistics, values, labels)
    if roles.teacher:
        out["teacher"] = teacher_scores(roles.teacher, batch[roles.teacher], statistics.target.task)
    out |= {name: batch[CARRIED + name] for name in roles.carried if CARRIED + name in batch.schema.names}
    return pa.table(out).filter(pa.array(~np.isnan(labels)))


def refuse_repeated_ids(table: pa.Table, name: str) -> None:
    counted = pc.value_counts(table["id"])
    for repeated in counted.filter(pc.greater(counted.field("counts"), 1)).field("values")[:1].to_pylist():
        raise InputError(
            f"Column {shown(name)}, set as columns.id, repeats the id {shown(repeated)}. "
            "Remove the repeats or, if several rows belong to one entity, set it as columns.group."
        )


def _by_query(table: pa.Table, values: np.ndarray) -> np.ndarray:
    """Each row takes the greatest value in its query, if there are queries, so that they share a split and a block."""
    if "query" not in table.column_names:
        return values
    numbers = np.unique(table["query"].to_numpy(), return_inverse=True)[1]
    greatest = np.full(numbers.max() + 1, values.min())
    np.maximum.at(greatest, numbers, values)
    return np.asarray(greatest[numbers])


@dataclass(frozen=True)
class Splitter:
    statistics: TableStatistics
    settings: Settings
    folder: str
    buckets: int
    # These positions, between 0 and 1, are where the training rows end and where the validation rows end.
    shares: tuple[float, float]
    # A split by time ranks each row in this sorted sample of times.
    times: np.ndarray
    is_test: bool

    def tables(self, files: Files, piece: Piece) -> Iterator[pa.Table]:
        for batch in read_roles(files, piece, self.statistics.roles, carried=True):
            yield stacked(canonical_table(batch, self.statistics, self.settings.seed), self.statistics.columns)

    def assign(self, bucket: int, table: pa.Table) -> tuple[list[Shard], bool]:
        """Write one bucket. Also says whether copies of one row crowd it."""
        identity = table["identity"].to_numpy()
        order, ordinal = np.argsort(identity, kind="stable"), np.empty(len(identity), np.int64)
        # Copies of a row would share a split and a bag if they shared a key, so each takes its ordinal too.
        ordinal[order] = np.arange(len(identity)) - np.searchsorted(identity[order], identity[order])
        if self.statistics.roles.id:
            refuse_repeated_ids(table, self.statistics.roles.id)
        if query := self.statistics.roles.query:
            _refuse_long_queries(table["query"].to_numpy(), query)
        keys = salted(identity, ordinal)
        split, block = self._place(table, keys, bucket)
        named = "label", "weight", "teacher", "offset", "query", *self.statistics.roles.carried
        kept = table.select([name for name in table.column_names if name in named or name[0] == "x"])
        kept = kept.add_column(0, "key", [keys]).add_column(1, "block", [block]).add_column(2, "split", [split])
        return self.write(bucket, kept), bool(ordinal.max() > 0.002 * len(keys))

    def _place(self, table: pa.Table, keys: np.ndarray, bucket: int) -> tuple[np.ndarray, np.ndarray]:
        roles, folds = self.statistics.roles, self.settings.features.folds
        if roles.group:
            keys = salted(hash_rows([table["group"].combine_chunks()], [0]), self.settings.seed)
        if roles.query:
            keys = _by_query(table, keys) if roles.group else table["query"].to_numpy().view(np.uint64)
        position, block = uniform(keys, _SPLIT), (uniform(keys, _BLOCK) * folds).astype(np.int8)
        if self.is_test:
            return np.full(len(keys), 2, np.int8), block
        if roles.time:
            # Rows of one instant share a position, so they share a split and a block.
            position = np.searchsorted(self.times, _by_query(table, table["time"].to_numpy())) / (len(self.times) + 1)
            block = np.minimum(position / self.shares[0] * folds, folds - 1).astype(np.int8)
        elif self.settings.split.stratify and not (roles.group or roles.query):
            position = self._spread_evenly(position, table["label"].to_numpy(), bucket)
        return np.searchsorted(self.shares, position, side="right").astype(np.int8), block

    def _spread_evenly(self, position: np.ndarray, labels: np.ndarray, bucket: int) -> np.ndarray:
        """Space each class's positions evenly, so that each split gets its share of it, to within a row a bucket."""
        target = self.statistics.target
        classes = labels.astype(np.int64) if self.statistics.labels else np.zeros(len(labels), np.int64)
        order, sizes = np.lexsort((position, classes)), np.bincount(classes)
        rank = np.empty(len(order))
        rank[order] = np.arange(len(order)) - (sizes.cumsum() - sizes)[classes[order]]
        spread = (rank + (bucket + 0.5) / self.buckets) / sizes[classes]
        totals = np.zeros(len(target.classes) if self.statistics.labels else 0)
        for text, rows in self.statistics.labels.items():
            totals[target.index(text)] += rows
        spread[np.isin(classes, np.flatnonzero(totals < _FEWEST_TO_HOLD_OUT))] = 0
        validates = (spread >= self.shares[0]) & (spread < self.shares[1])
        if self.buckets == 1 and not validates.any() and sizes.max() > 2:
            # In a tiny table every class's share can round to nothing, so the largest class gives a row.
            spread[np.flatnonzero((classes == sizes.argmax()) & (rank == 0))] = self.shares[0]
        return np.asarray(spread)

    def write(self, bucket: int, table: pa.Table) -> list[Shard]:
        order = [(name, "ascending") for name in ("split", "query", "key") if name in table.column_names]
        table, written = table.sort_by(order), []
        sizes = np.bincount(table["split"].to_numpy(), minlength=len(SPLITS))
        for split, size, stop in zip(SPLITS, sizes.tolist(), sizes.cumsum(), strict=True):
            if size:
                written.append(Shard(split, bucket, size))
                part = unstacked(table.slice(stop - size, size), self.statistics.columns)
                shards.write_table(written[-1].path(self.folder), part)
        return written


def _scattered(column: str, table: pa.Table) -> np.ndarray:
    return salted(table[column].to_numpy().view(np.uint64), _BUCKET)


def write_shards(
    engine: Engine,
    files: Files,
    rows: int,
    statistics: TableStatistics,
    settings: Settings,
    folder: str,
    test_share: float | None,
) -> list[Shard]:
    """`test_share` is None for a table that is all test rows."""
    columns = len(statistics.columns)
    cells = int(_SHARD_CELLS * min(max(columns / _WIDE_COLUMNS, 1), _MOST_WIDENING))
    most = min(131_072, max(16, cells // (columns + sum(statistics.roles.carried.values()) // 8)))
    buckets = max(math.ceil(rows / most), min(8, 2 * (rows // 50_000)), 1)
    held = test_share or 0.0
    shares = (1 - settings.split.validation - held, 1 - held)
    pieces = files.pieces()

    def sample_times(piece: Piece) -> np.ndarray:
        tables = [canonical_table(batch, statistics, 0) for batch in read_roles(files, piece, statistics.roles)]
        kept = [t["time"].to_numpy()[uniform(t["identity"].to_numpy(), 0) < _TIME_SAMPLE / rows] for t in tables]
        return np.concatenate([np.empty(0), *kept])

    by_time = statistics.roles.time and test_share is not None
    times = np.sort(np.concatenate(engine.map(sample_times, pieces))) if by_time else np.empty(0)
    splitter = Splitter(statistics, settings, folder, buckets, shares, times, test_share is None)
    shuffle = Shuffle(engine, buckets, most, f"{folder}/_between")
    place = partial(_scattered, "query" if statistics.roles.query else "identity")
    results = shuffle.run(pieces, partial(splitter.tables, files), place, splitter.assign)
    written = [shard for bucket, _ in results.values() for shard in bucket]
    if buckets > 1 and not statistics.roles.query and any(crowded for _, crowded in results.values()):
        # Copies met in one bucket to be numbered. Left there, they would make shards unlike each other.
        mixed = shuffle.run(
            written,
            lambda shard: [stacked(shards.read_table(shard.path(folder)), statistics.columns)],
            partial(_scattered, "key"),
            lambda bucket, table: splitter.write(buckets + bucket, table),
        )
        for shard in written:
            storage.remove(shard.path(folder))
        written = [shard for bucket in mixed.values() for shard in bucket]
    return sorted(written)
