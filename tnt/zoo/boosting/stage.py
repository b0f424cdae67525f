"""Growing trees one after another as the first stage, in one task or on several workers."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tnt import settings
from tnt.boosting.greedy import Tree, leaves_of
from tnt.boosting.greedy_splits import Limits
from tnt.boosting.grower import Grower
from tnt.features.bins import MISSING_BIN
from tnt.features.categories import FIXED_POINT
from tnt.features.hashing import mix
from tnt.forest import histograms, sampling
from tnt.forest.forest import Forest
from tnt.forest.impurity import REGULARISED, Rule
from tnt.kernels.compiled import in_threads, kernel, spans
from tnt.model.voting import Voting
from tnt.pipeline import workers
from tnt.pipeline.embed import embed
from tnt.pipeline.forest import voting
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.prepare import Prepared
from tnt.runtime import shards, storage, work_files
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.zoo.boosting.ensembles import AdaBoost, Cascade, Ensemble, Newton

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup

_BLOCK_CELLS = 32_768  # A thread takes this many rows times outputs at a time.


@kernel
def _write_terms(terms: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, weights: np.ndarray) -> None:
    """Share the outputs out among a round's trees, as `terms` (turns, n, gradients then Hessians).

    Rounded to a fixed point, they add up exactly. So the trees do not depend on how the rows are shared out.
    """
    turns, own = len(terms), terms.shape[2] // 2
    for turn in range(turns):
        for row in range(np.uint64(len(weights))):
            for k in range(own):
                output, scale = turn + k * turns, weights[row] * FIXED_POINT
                hessian = hessians[row, min(output, hessians.shape[1] - 1)]
                terms[turn, row, k] = np.rint(gradients[row, output] * scale) / FIXED_POINT
                terms[turn, row, own + k] = np.rint(hessian * scale) / FIXED_POINT


@dataclass(frozen=True)
class _Job:
    work: str
    folder: str
    ensemble: Ensemble
    train: list[Shard]
    merged: np.ndarray  # (features, 256) The coarse bin of each fine one.
    seed: int
    checkpoint_seconds: float

    def _drawn(self) -> int:
        features, share = len(self.merged), self.ensemble.config.feature_share
        return max(1, round(features * share if share else features**0.5))

    def _limits(self) -> Limits:
        config, features = self.ensemble.config, len(self.merged)
        rule, outputs = Rule.of(config), len(self.ensemble.mean) // self.ensemble.turns
        return Limits(
            depth=config.deepest,
            l2=rule.l2 if rule.criterion == REGULARISED else 0.0,
            min_hessian=rule.min_rows * outputs,
            max_columns=features,
            column=np.arange(features),
            monotone=np.zeros(features, np.int8),
            min_gain=rule.min_gain,
            criterion=rule.criterion,
            fair_ties=rule.fair_ties,
            drawn_a_node=self._drawn() if config.draw_features == "node" and self._drawn() < features else 0,
        )

    def _features(self, number: int) -> np.ndarray:
        if self.ensemble.config.draw_features == "node":
            return np.arange(len(self.merged))
        return sampling.draw_features(self.seed, np.array([number]), np.zeros(1, int), len(self.merged), self._drawn())[
            0
        ]

    def __call__(self, process_group: "ProcessGroup | None" = None) -> list[Tree]:
        rank, size = (process_group.rank, process_group.size) if process_group else (0, 1)
        ensemble, config, checkpoint = self.ensemble, self.ensemble.config, f"{self.folder}/_trees.safetensors"
        rows = shards.sample(self.work, self.train[rank::size], ["key", "bins", "label", "weight"], ensemble.rows)
        bins, labels, keys = (
            histograms.recode(rows.pop("bins"), self.merged),
            rows["label"],
            rows["key"].view(np.uint64),
        )
        sizes = self.merged[:, MISSING_BIN - 1].astype(np.int64) + 1
        grower = Grower(bins, sizes, self._limits(), process_group.sum_arrays if process_group and size > 1 else None)
        state, turns = np.tile(ensemble.start, (len(bins), 1)), ensemble.turns
        terms = np.empty((turns, len(bins), 2 * labels.shape[1] // turns))
        blocks = [slice(*span) for span in spans(len(bins), max(_BLOCK_CELLS // labels.shape[1], 1024))]
        # After a fault, the rows' state comes back by going through the trees that were saved.
        saved: list[Tree] = work_files.read(checkpoint) if storage.exists(checkpoint) else []

        def move_on(last_round: list[Tree], block: slice) -> None:
            for turn, tree in enumerate(last_round):
                ensemble.advance(tree, turn, leaves_of(tree, bins[block]), labels[block], state[block])
            _write_terms(terms[:, block], *ensemble.terms(labels[block], state[block]), rows["weight"][block])

        def grown(number: int) -> Tree:
            own, chosen = terms[number % turns], np.arange(len(bins), dtype=np.uint32)
            if config.bootstrap:
                times = sampling.bag_of(keys, number)
                own, chosen = own * times[:, None], chosen[times > 0]
            return grower.grow(own, chosen, self._features(number), int(mix(self.seed, number)))

        trees, saved_at = list[Tree](), time.monotonic()
        while not trees or (len(trees) < config.trees * turns and not ensemble.is_last(trees[-1])):
            in_threads(partial(move_on, trees[-turns:]), blocks)
            numbers = range(len(trees), len(trees) + turns)
            trees += saved[numbers.start : numbers.stop] or map(grown, numbers)
            if rank == 0 and len(trees) > len(saved) and time.monotonic() - saved_at >= self.checkpoint_seconds:
                Shared.write(checkpoint, trees)
                saved_at = time.monotonic()
        return trees if rank == 0 else []


def grow(
    run: Run, encoded: Encoded, kind: type[Ensemble], config: settings.Forest, folder: str, update: Update
) -> Forest:
    """There are as many workers as it takes to keep each within `forest.rows_mb`, as far as the cluster has slots."""
    labels, train, training = encoded.labels, encoded.split("train"), run.settings.training
    merged, edges = encoded.bins.coarsen(config.bins)
    merged[:, MISSING_BIN] = MISSING_BIN
    ensemble = kind(labels.target.task, config, labels.mean, encoded.rows("train"))
    job = _Job(run.work, folder, ensemble, train, merged, run.settings.seed, training.checkpoint_seconds)
    # A row has its bins twice, a key, a weight, its places in a tree, and a label, a state and terms for each output.
    megabytes = ensemble.rows * (2 * len(merged) + 24 + 44 * len(labels.mean)) / 2**20
    count = min(math.ceil(megabytes / max(config.rows_mb, 1e-9)), run.engine.slots, len(train))
    if count == 1 or not run.engine.is_distributed:
        return ensemble.forest(run.engine.map(job, [None])[0], edges)
    # Only a pipeline with a network has had its back end checked, and DDP needs nothing beyond torch.
    training = replace(training, backend="ddp", device="cpu", workers=count)
    return ensemble.forest(workers.run_job(run, job, folder, update, training), edges)


def _train(kind: type[Ensemble], run: Run, prepared: Prepared, config: settings.Forest, embeds: bool) -> Voting:
    encoded = prepared.encoded
    forest = run.stage("forest", (config, kind.__name__), partial(grow, run, encoded, kind, config))
    if embeds:
        run.stage("embed", None, lambda folder, _: embed(run, encoded, forest, config, folder))
    return voting(forest, encoded.labels, holds_scores=kind is not Cascade)


gradient_boosting = partial(_train, Newton)
adaboost = partial(_train, AdaBoost)
cascading_trees = partial(_train, Cascade)
