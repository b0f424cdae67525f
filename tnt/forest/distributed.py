"""Growing a forest on an engine: a level at a time across all tasks, or whole trees in each task."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tnt.forest import histograms, splits
from tnt.forest.forest import MOST_NODES
from tnt.forest.growth import Growth, Level
from tnt.forest.in_memory import Binned, grow_tree
from tnt.forest.splits import Splits
from tnt.kernels.compiled import spans
from tnt.runtime import shards, storage, work_files
from tnt.runtime.engine import Engine, deal
from tnt.runtime.progress import Update
from tnt.runtime.run import Shared
from tnt.runtime.shards import Shard

Kept = TypeVar("Kept")
_MESSAGE_BYTES = 2 * 2**20


@dataclass(frozen=True)
class Feed:
    """Gives tasks the rows that trees grow on."""

    work: str
    packed: bool

    def one(self, shard: Shard) -> Binned:
        raise NotImplementedError

    def all(self, train: list[Shard]) -> Binned:
        """Filled in place, since joining the shards would hold the rows twice. A row may give several examples."""
        parts = map(self.one, train)
        first = next(parts)
        stops = np.cumsum([shard.rows for shard in train]) * (len(first.keys) // train[0].rows)
        joined = Binned(*(np.empty((stops[-1], *array.shape[1:]), array.dtype) for array in first))
        for stop, part in zip(stops, itertools.chain([first], parts), strict=True):
            for array, values in zip(joined, part, strict=True):
                array[stop - len(values) : stop] = values
        return joined


@dataclass(frozen=True)
class Reader(Feed):
    merged: np.ndarray
    squares: bool

    def one(self, shard: Shard) -> Binned:
        rows = shards.read(self.work, shard, ["key", "bins", "label", "weight"])
        statistics = histograms.row_statistics(rows["weight"].astype(float), rows["label"], self.squares)
        statistics = histograms.packed(statistics) if self.packed else statistics
        return Binned(rows["key"].astype(np.uint64), histograms.recode(rows["bins"], self.merged), statistics)


@dataclass(frozen=True)
class _Pass:
    """One level's work. Histograms travel in messages of `per_message` open nodes, each summed by one task."""

    reader: Feed
    level: Level
    shape: tuple[int, int, int]  # one node's histogram
    per_message: int
    per_fill: int

    def produce(self, share: list[Shard]) -> Iterator[tuple[int, bytes]]:
        level, steps = self.level, histograms.steps_of(self.level.routes, self.shape[1])
        for first, stop in spans(len(level.trees), self.per_fill):
            sums = np.zeros((stop - first, *self.shape[:2], 1 if self.reader.packed else self.shape[2]), np.int64)
            nodes = level.trees[first:stop], level.nodes[first:stop], level.drawn[first:stop]
            for shard in share:
                histograms.fill(sums, *nodes, steps, level.depth, level.bagging, *self.reader.one(shard))
            for begin, end in spans(stop - first, self.per_message):
                yield (
                    (first + begin) // self.per_message,
                    pa.compress(sums[begin:end].data.cast("B"), "lz4", asbytes=True),
                )

    def consume(self, key: int, messages: Iterator[bytes]) -> Splits:
        first, packed = key * self.per_message, self.reader.packed
        sums = np.zeros((min(self.per_message, len(self.level.trees) - first), *self.shape), np.int64)
        for message in messages:
            part = np.frombuffer(pa.decompress(message, sums.nbytes // (1 + packed), "lz4"), np.int64)
            sums += (histograms.unpacked(part) if packed else part).reshape(sums.shape)
        return self.level.choose(sums, first)


def grow_by_level(
    engine: Engine, reader: Feed, shares: list[list[Shard]], growth: Growth, folder: str, update: Update
) -> Growth:
    """Each task sums its share of the rows for every tree: one job a level, for a table of any size."""
    checkpoint = f"{folder}/_growth.safetensors"
    if storage.exists(checkpoint):
        growth = work_files.read(checkpoint)
    config, shape = growth.config, growth.histogram_shape
    node_bytes, budget = 8 * math.prod(shape), config.memory_mb * 2**20
    per_message = max(1, min(_MESSAGE_BYTES, budget) // node_bytes)
    per_fill = per_message * max(1, budget // (per_message * node_bytes))
    while not growth.done:
        update(growth.depth / config.deepest, f"level {growth.depth + 1} of {config.deepest}")
        job = _Pass(reader, growth.level(), shape, per_message, per_fill)
        messages = len(spans(len(job.level.trees), per_message))
        # The cluster may have grown. Shares are never joined, since packed sums hold only so many rows.
        each = math.ceil(engine.slots / len(shares))
        parts = [part for share in shares for part in deal(share, each)]
        chosen = engine.reduce_by_key(job.produce, parts, job.consume, messages)
        growth.apply(splits.joined(chosen[key] for key in range(messages)))
        Shared.write(checkpoint, growth)
    return growth


def each_tree(
    engine: Engine, reader: Feed, train: list[Shard], growth: Growth, keep: Callable[[Growth, list[Splits]], Kept]
) -> list[Kept]:
    """Each task reads all the rows and grows its share of the trees: one job, and no shuffle."""

    def task(span: tuple[int, int]) -> list[Kept]:
        data = reader.all(train)
        return [keep(tree, grow_tree(tree, data)) for tree in map(growth.of_tree, range(*span))]

    count = growth.config.trees
    return [tree for part in engine.map(task, spans(count, math.ceil(count / engine.slots))) for tree in part]


def grow_by_tree(engine: Engine, reader: Feed, train: list[Shard], growth: Growth) -> Growth:
    trees = each_tree(engine, reader, train, growth, lambda _, levels: levels)
    while not growth.done:
        growth.apply(splits.joined(levels[growth.depth] for levels in trees if growth.depth < len(levels)))
    return growth


def fits_one_task(growth: Growth, rows: int, statistics: int) -> bool:
    config = growth.config
    # A row also has its key, and a copy in a bag.
    row_bytes = growth.features + 14 + 16 * statistics
    # One tree's widest level, with the one above where it is kept. Deep trees rarely open a node for every ten rows.
    nodes = min(2**config.deepest, MOST_NODES // 2, max(rows // 10, 512))
    level_bytes = 8 * math.prod(growth.histogram_shape) * nodes
    return bool(rows * row_bytes <= config.rows_mb * 2**20 and level_bytes <= config.memory_mb * 2**20)
