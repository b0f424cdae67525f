"""Growing trees one after another as the first stage, on the forest's histograms."""

import pickle
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tnt import settings
from tnt.features.categories import fixed
from tnt.forest import histograms, sampling
from tnt.forest.distributed import Reader, fits_one_task, grow_by_level
from tnt.forest.forest import Forest
from tnt.forest.growth import Growth
from tnt.forest.in_memory import Binned, grow_tree
from tnt.model.voting import Voting
from tnt.pipeline.embed import embed
from tnt.pipeline.forest import voting, with_bins_in_use
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.prepare import Prepared
from tnt.runtime import shards, storage
from tnt.runtime.engine import Engine, deal
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Arrays, Shard
from tnt.zoo.boosting.ensembles import AdaBoost, Cascade, Ensemble, Newton

_COLUMNS = ["key", "bins", "label", "weight"]


@dataclass(frozen=True)
class _Turn(Reader):
    """The rows as one tree of the ensemble sees them."""

    ensemble: Ensemble
    folder: str
    tree: int = 0

    def rows(self, parts: list[Shard]) -> tuple[Arrays, np.ndarray]:
        """The rows with coarse bins, and their state before this tree."""
        rows = shards.concatenate([shards.read(self.work, shard, _COLUMNS) for shard in parts])
        rows |= {"key": rows["key"].astype(np.uint64), "bins": histograms.recode(rows["bins"], self.merged)}
        if self.tree:
            return rows, shards.read_file(parts[0].path(f"{self.folder}/{self.tree - 1}"))["state"]
        return rows, np.tile(self.ensemble.start, (len(rows["key"]), 1))

    def binned(self, rows: Arrays, state: np.ndarray) -> Binned:
        terms = fixed(rows["weight"].astype(float)[:, None] * self.ensemble.statistics(self.tree, rows["label"], state))
        bag = sampling.bag_of(rows["key"], self.tree)[:, None] if self.ensemble.config.bootstrap else 1
        return Binned(rows["key"], rows["bins"], terms * bag)

    def one(self, shard: Shard) -> Binned:
        return self.binned(*self.rows([shard]))

    def advanced(self, growth: Growth, rows: Arrays, state: np.ndarray) -> np.ndarray:
        steps = histograms.steps_of(growth.routes, growth.config.bins)
        leaves = histograms.leaves_of(steps, growth.depth, rows["bins"])[:, 0]
        return self.ensemble.advanced(growth, leaves, rows["label"], state)

    def write_state(self, growth: Growth, shard: Shard) -> None:
        shards.write(shard.path(f"{self.folder}/{self.tree}"), {"state": self.advanced(growth, *self.rows([shard]))})

    def goes_on(self, grown: list[Growth]) -> bool:
        return not grown or (len(grown) < self.ensemble.most_trees and not self.ensemble.is_last(grown[-1]))


def _in_one_task(first: _Turn, start: Growth, train: list[Shard]) -> list[Growth]:
    rows, state = first.rows(train)
    grown: list[Growth] = []
    while first.goes_on(grown):
        turn, growth = replace(first, tree=len(grown)), start.of_tree(len(grown))
        grow_tree(growth, turn.binned(rows, state))
        state = turn.advanced(growth, rows, state)
        grown.append(growth)
    return grown


def _across_tasks(engine: Engine, first: _Turn, start: Growth, train: list[Shard], update: Update) -> list[Growth]:
    """A job for each level of each tree, and one more a tree to move the rows' state on."""
    folder, count = first.folder, first.ensemble.most_trees
    checkpoint, shares = f"{folder}/_grown.pickle", deal(train, engine.slots)
    grown: list[Growth] = pickle.loads(storage.read(checkpoint)) if storage.exists(checkpoint) else []
    while first.goes_on(grown):
        turn = replace(first, tree=(tree := len(grown)))
        update(tree / count, f"tree {tree + 1} of {count}")
        grown.append(grow_by_level(engine, turn, shares, start.of_tree(tree), f"{folder}/{tree}", lambda *_: None))
        engine.map(partial(turn.write_state, grown[-1]), train)
        Shared.write(checkpoint, grown)
        storage.remove(f"{folder}/{tree - 1}")
    return grown


def grow(
    run: Run, encoded: Encoded, kind: type[Ensemble], config: settings.Forest, folder: str, update: Update
) -> Forest:
    labels, train, rows = encoded.labels, encoded.split("train"), encoded.rows("train")
    config = with_bins_in_use(config, encoded)
    merged, edges = encoded.bins.coarsen(config.bins)
    ensemble = kind(labels.target.task, config, labels.mean, rows)
    first = _Turn(run.work, False, merged, False, ensemble, folder)
    start = Growth(replace(config, trees=1, bootstrap=False), run.settings.seed, len(merged), *ensemble.shape)
    if fits_one_task(start, rows, 3 * (len(labels.mean) + 2)):
        (grown,) = run.engine.map(partial(_in_one_task, first, start), [train])
    else:
        grown = _across_tasks(run.engine, first, start, train, update)
    return ensemble.forest(grown, edges)


def _train(kind: type[Ensemble], run: Run, prepared: Prepared, config: settings.Forest, embeds: bool) -> Voting:
    encoded = prepared.encoded
    forest = run.stage("forest", (config, kind.__name__), partial(grow, run, encoded, kind, config))
    if embeds:
        run.stage("embed", None, lambda folder, _: embed(run, encoded, forest, config, folder))
    return voting(forest, encoded.labels, holds_scores=kind is not Cascade)


gradient_boosting = partial(_train, Newton)
adaboost = partial(_train, AdaBoost)
cascading_trees = partial(_train, Cascade)
