"""Growing the forest across the cluster, one pass a level, and writing each row's leaves."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tnt import settings, shards, storage
from tnt.compiled import spans
from tnt.shards import Shard
from tnt.stages.encode import Encoded
from tnt.stages.engine import Engine, deal
from tnt.stages.progress import Update
from tnt.stages.run import Run, Shared
from tnt.trees import histograms, sampling
from tnt.trees.forest import Forest
from tnt.trees.growth import Growth, Level
from tnt.trees.splits import Pulls, Splits, choose

_MESSAGE_BYTES = 2 * 2**20


@dataclass(frozen=True)
class _Pass:
    """One level's work. Histograms travel in messages of `per_message` open nodes, each summed by one task."""

    work: str
    config: settings.Forest
    level: Level
    merged: np.ndarray
    squares: bool
    packed: bool
    shape: tuple[int, int, int]  # one node's histogram
    per_message: int
    per_fill: int

    def produce(self, hand: list[Shard]) -> Iterator[tuple[int, bytes]]:
        level = self.level
        for first, stop in spans(len(level.trees), self.per_fill):
            sums = np.zeros((stop - first, *self.shape[:2], 1 if self.packed else self.shape[2]), np.int64)
            nodes = level.trees[first:stop], level.nodes[first:stop], level.drawn[first:stop]
            for shard in hand:
                rows = shards.read(self.work, shard, ["key", "bins", "label", "weight"])
                statistics = histograms.row_statistics(rows["weight"].astype(float), rows["label"], self.squares)
                statistics = histograms.packed(statistics) if self.packed else statistics
                keys, bins = rows["key"].astype(np.uint64), histograms.recode(rows["bins"], self.merged)
                histograms.fill(sums, *nodes, level.routes, level.depth, self.config.bootstrap, keys, bins, statistics)
            for begin, end in spans(stop - first, self.per_message):
                yield (
                    (first + begin) // self.per_message,
                    pa.compress(sums[begin:end].data.cast("B"), "lz4", asbytes=True),
                )

    def consume(self, key: int, messages: Iterator[bytes]) -> Splits:
        mine = slice(key * self.per_message, (key + 1) * self.per_message)
        drawn, config = self.level.drawn[mine], self.config
        sums = np.zeros((len(drawn), *self.shape), np.int64)
        for message in messages:
            part = np.frombuffer(pa.decompress(message, sums.nbytes // (1 + self.packed), "lz4"), np.int64)
            sums += (histograms.unpacked(part) if self.packed else part).reshape(sums.shape)
        strength = 0.0 if config.shrinkage == "none" else float(config.strength)
        pulls = Pulls(*(part[mine] for part in self.level.pulls))
        return choose(sums, drawn, pulls, config.shrinkage == "parent", strength, float(config.min_leaf_rows))


def grow(
    engine: Engine, work: str, encoded: Encoded, config: settings.Forest, seed: int, folder: str, update: Update
) -> Forest:
    labels, squares = encoded.labels, encoded.labels.target.task == "regression"
    merged, edges = encoded.bins.coarsen(config.bins)
    statistics = 1 + labels.target.outputs + squares
    checkpoint = f"{folder}/_growth.pickle"
    if storage.exists(checkpoint):
        growth = pickle.loads(storage.read(checkpoint))
    else:
        growth = Growth(config, seed, len(merged), labels.target.outputs, statistics)
    shape = (growth.drawn, config.bins, statistics)
    node_bytes, budget = 8 * int(np.prod(shape)), config.memory_mb * 2**20
    per_message = max(1, min(_MESSAGE_BYTES, budget) // node_bytes)
    per_fill = per_message * max(1, budget // (per_message * node_bytes))
    # Every task sends a whole level's histograms, so more tasks than slots would only add traffic.
    hands = deal(encoded.split("train"), engine.slots)
    most = max(sum(shard.rows for shard in hand) for hand in hands)
    packed = labels.target.task == "binary" and not labels.weighted and most < histograms.PACKED_ROWS
    while not growth.done:
        update(growth.depth / config.depth, f"level {growth.depth + 1} of {config.depth}")
        job = _Pass(work, config, growth.level(), merged, squares, packed, shape, per_message, per_fill)
        messages = len(spans(len(job.level.trees), per_message))
        chosen = engine.reduce_by_key(job.produce, hands, job.consume, messages)
        growth.apply(Splits(*map(np.concatenate, zip(*(chosen[key] for key in range(messages)), strict=True))))
        Shared.write(checkpoint, growth)
    return growth.finish(edges)


def embed(run: Run, encoded: Encoded, forest: Forest, folder: str) -> None:
    shared, bootstrap = Shared.write(f"{folder}/_forest.pickle", forest), run.settings.forest.bootstrap

    def write(shard: Shard) -> None:
        encoding, trees = encoded.encoding.get(), shared.get()
        table, rows = encoding.read(shard)
        keys, leaves = table["key"].to_numpy(), trees.leaves(encoding.features(shard, table, rows))
        # Without bagging every tree has seen every training row, and there is none to prefer.
        usable = sampling.bags(keys, leaves.shape[1]) == 0 if shard.split == "train" and bootstrap else leaves >= 0
        shards.write(
            shard.path(folder), {"key": keys.view(np.int64), "out_of_bag": usable} | trees.embedding(leaves, usable)
        )

    run.engine.map(write, encoded.shards)
