"""Growing the forest across the cluster, and writing each row's leaves."""

import itertools
import math
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tnt import settings
from tnt.features.bins import MISSING_BIN
from tnt.forest import histograms, sampling, splits
from tnt.forest.forest import MOST_NODES, Forest, packed_leaves
from tnt.forest.growth import Growth, Level
from tnt.forest.in_memory import Binned, grow_tree
from tnt.forest.splits import Splits
from tnt.kernels.compiled import spans
from tnt.pipeline.preparation.encode import Encoded
from tnt.runtime import shards, storage
from tnt.runtime.engine import Engine, deal
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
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

    def produce(self, hand: list[Shard]) -> Iterator[tuple[int, bytes]]:
        level, steps = self.level, histograms.steps_of(self.level.routes, self.shape[1])
        for first, stop in spans(len(level.trees), self.per_fill):
            sums = np.zeros((stop - first, *self.shape[:2], 1 if self.reader.packed else self.shape[2]), np.int64)
            nodes = level.trees[first:stop], level.nodes[first:stop], level.drawn[first:stop]
            for shard in hand:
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


def by_level(
    engine: Engine, reader: Feed, hands: list[list[Shard]], growth: Growth, folder: str, update: Update
) -> Growth:
    """Each task sums its share of the rows for every tree: one job a level, for a table of any size."""
    checkpoint = f"{folder}/_growth.pickle"
    if storage.exists(checkpoint):
        growth = pickle.loads(storage.read(checkpoint))
    config, shape = growth.config, growth.histogram_shape
    node_bytes, budget = 8 * math.prod(shape), config.memory_mb * 2**20
    per_message = max(1, min(_MESSAGE_BYTES, budget) // node_bytes)
    per_fill = per_message * max(1, budget // (per_message * node_bytes))
    while not growth.done:
        update(growth.depth / config.deepest, f"level {growth.depth + 1} of {config.deepest}")
        job = _Pass(reader, growth.level(), shape, per_message, per_fill)
        messages = len(spans(len(job.level.trees), per_message))
        chosen = engine.reduce_by_key(job.produce, hands, job.consume, messages)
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


def _by_tree(engine: Engine, reader: Feed, train: list[Shard], growth: Growth) -> Growth:
    trees = each_tree(engine, reader, train, growth, lambda _, levels: levels)
    while not growth.done:
        growth.apply(splits.joined(levels[growth.depth] for levels in trees if growth.depth < len(levels)))
    return growth


def fits_one_task(growth: Growth, rows: int, statistics: int) -> bool:
    config = growth.config
    row_bytes = growth.features + 14 + 16 * statistics  # with its key, and its copy in a bag
    # One tree's widest level, with the one above where it is kept. Deep trees rarely open a node for every ten rows.
    nodes = min(2**config.deepest, MOST_NODES // 2, max(rows // 10, 512))
    level_bytes = 8 * math.prod(growth.histogram_shape) * nodes
    return bool(rows * row_bytes <= config.rows_mb * 2**20 and level_bytes <= config.memory_mb * 2**20)


def with_bins_in_use(config: settings.Forest, encoded: Encoded) -> settings.Forest:
    """The same trees from smaller histograms, where every feature has few values."""
    return replace(config, bins=min(config.bins, max(int(encoded.bins.sizes.max()) + 1, 3)))


def grow(
    engine: Engine, work: str, encoded: Encoded, config: settings.Forest, seed: int, folder: str, update: Update
) -> Forest:
    """The forest is the same, bit for bit, whether it is grown by tree or by level."""
    labels, squares = encoded.labels, encoded.labels.target.task == "regression"
    train, rows = encoded.split("train"), encoded.rows("train")
    config = with_bins_in_use(config, encoded)
    merged, edges = encoded.bins.coarsen(config.bins)
    statistics = 1 + labels.target.outputs + squares
    growth = Growth(config, seed, len(merged), labels.target.outputs, statistics)
    # Every task sends a whole level's histograms, so more tasks than slots would only add traffic.
    hands = deal(train, engine.slots)
    packable = labels.target.task == "binary" and not labels.weighted
    by_tree = fits_one_task(growth, rows, 1 if packable else statistics)
    most = rows if by_tree else max(sum(shard.rows for shard in hand) for hand in hands)
    reader = Reader(work, packable and most < histograms.PACKED_ROWS, merged, squares)
    if by_tree:
        return _by_tree(engine, reader, train, growth).finish(edges)
    return by_level(engine, reader, hands, growth, folder, update).finish(edges)


def embed(run: Run, encoded: Encoded, forest: Forest, config: settings.Forest, folder: str) -> None:
    steps = histograms.steps_of(forest.routes(encoded.bins.edges), MISSING_BIN + 1)
    shared, work = Shared.write(f"{folder}/_forest.pickle", (forest, steps)), run.work

    def write(shard: Shard) -> None:
        (trees, steps), rows = shared.get(), shards.read(work, shard, ["key", "bins"])
        keys, leaves = rows["key"].astype(np.uint64), histograms.leaves_of(steps, config.deepest, rows["bins"])
        # Without bagging every tree has seen every training row, and there is none to prefer.
        bagged = shard.split == "train" and config.bootstrap
        usable = sampling.bags(keys, len(steps)) == 0 if bagged else leaves >= 0
        write_leaves(folder, shard, rows["key"], trees, leaves, usable)

    run.engine.map(write, encoded.shards)


def write_leaves(
    folder: str, shard: Shard, keys: np.ndarray, forest: Forest, leaves: np.ndarray, usable: np.ndarray
) -> None:
    shards.write(shard.path(folder), {"key": keys, "out_of_bag": usable} | forest.embedding(leaves, usable))
    shards.write(shard.path(f"{folder}/_packed"), {"held_out": packed_leaves(leaves, usable)})
