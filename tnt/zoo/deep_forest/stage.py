"""Growing a deep forest across the cluster: the scanners' forests, and then levels until validation rows say stop."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tnt import settings
from tnt.data.datasets import Featurizer
from tnt.errors import InputError
from tnt.features.bins import Bins
from tnt.features.hashing import salted
from tnt.forest import histograms
from tnt.forest.distributed import Feed, each_tree, fits_one_task, grow_by_level
from tnt.forest.growth import Growth
from tnt.forest.in_memory import Binned
from tnt.kernels.compiled import spans
from tnt.pipeline.forest import with_bins_in_use
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.prepare import Prepared
from tnt.runtime import shards, storage
from tnt.runtime.engine import deal
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Arrays, Shard
from tnt.zoo.deep_forest.predictor import DeepForest, Pair, Scanner, mixed
from tnt.zoo.deep_forest.votes import Votes
from tnt.zoo.images.pixels import Pixels
from tnt.zoo.sequences.windows import Sequences

_FOLDS = 5
_WINDOWS = 100_000  # that a scanner's forests grow on, unless there are more rows than that
_SAMPLE_CELLS = 2_000_000
_LEAST_GAIN = 0.02  # of the validation rows' squared error, for a level to be kept
_RANDOM_SHARES = 0.0, 0.25, 0.5  # where most features are noise, completely random trees only blur the answer
_PLACE = 4  # a salt


@dataclass(frozen=True)
class _OutOfFold(Feed):
    """Keys are folds here. They come from Prepare's blocks, which keep a group's rows together."""

    folds: int
    squares: bool

    def own_folds(self, shard: Shard) -> np.ndarray:
        if shard.split != "train":
            return np.full(shard.rows, -1)
        return np.asarray(shards.read(self.work, shard, ["block"])["block"].astype(np.int64) % self.folds)

    def labelled(self, shard: Shard, bins: np.ndarray) -> Binned:
        rows, each = shards.read(self.work, shard, ["label", "weight"]), len(bins) // shard.rows
        statistics = histograms.row_statistics(rows["weight"].astype(float), rows["label"], self.squares)
        return Binned(self.own_folds(shard).astype(np.uint64).repeat(each), bins, statistics.repeat(each, axis=0))


@dataclass(frozen=True)
class _Windows(_OutOfFold):
    scanner: Scanner
    size: tuple[int, int]
    each: int

    def one(self, shard: Shard) -> Binned:
        rows, count = shards.read(self.work, shard, ["key", "signal"]), len(self.scanner.corners(self.size))
        firsts = (salted(rows["key"].astype(np.uint64), _PLACE) % np.uint64(count)).astype(np.int64)
        places = (firsts[:, None] + np.arange(self.each) * count // self.each) % count
        blocks = (slice(*span) for span in spans(shard.rows, self.scanner.rows_at_once))
        return self.labelled(
            shard, np.vstack([self.scanner.windows(rows["signal"][at], self.size, places[at]) for at in blocks])
        )


@dataclass(frozen=True)
class _Level(_OutOfFold):
    folder: str
    number: int

    def inputs(self, shard: Shard) -> np.ndarray:
        parts = ["base", *([f"vectors-{self.number - 1}"] if self.number else [])]
        return np.hstack([shards.read_file(shard.path(f"{self.folder}/{part}"))["bins"] for part in parts])

    def one(self, shard: Shard) -> Binned:
        return self.labelled(shard, self.inputs(shard))

    def write(self, empty: DeepForest, pair: Shared[Pair], shard: Shard) -> np.ndarray:
        """Write the shard's class vectors. For validation rows, gives the squared error of the levels so far under
        each of `_RANDOM_SHARES`."""
        vectors = empty.vectors(pair.get(), self.inputs(shard), self.own_folds(shard))
        shards.write(shard.path(f"{self.folder}/vectors-{self.number}"), {"bins": empty.binned(vectors, shard.rows)})
        if shard.split != "validation":
            return np.zeros(len(_RANDOM_SHARES))
        if self.number:
            vectors += shards.read_file(shard.path(f"{self.folder}/sums-{self.number - 1}"))["sum"].reshape(
                vectors.shape
            )
        shards.write(shard.path(f"{self.folder}/sums-{self.number}"), {"sum": vectors.reshape(shard.rows, -1)})
        rows = shards.read(self.work, shard, ["label", "weight"])
        errors = (mixed(vectors, share) / (self.number + 1) - rows["label"] for share in _RANDOM_SHARES)
        return np.array([rows["weight"] @ np.square(each).sum(axis=1) for each in errors])


def _plan_scanner(run: Run, encoded: Encoded, featurizer: Featurizer, bins: int) -> Scanner:
    is_sequence = isinstance(featurizer, Sequences)
    if isinstance(featurizer, Sequences):
        shape = [featurizer.steps, 1, len(featurizer.channels)]
    else:
        assert isinstance(featurizer, Pixels)
        shape = [featurizer.size, featurizer.size, 3]
    dtype, rows = "float32" if is_sequence else "uint8", max(20, _SAMPLE_CELLS // int(np.prod(shape)))
    signal = shards.sample(run.work, encoded.split("train"), ["signal"], rows)["signal"]
    sample = signal.view(dtype).reshape(-1, shape[2]).T.astype(float)
    channels = np.arange(1 if (sample == sample[0]).all() else len(sample))  # a grey image has three equal ones
    return Scanner(shape, dtype, channels, Bins.fit(sample[channels]).coarsen(bins)[1])


def _grow_pair(
    run: Run, encoded: Encoded, feed: _OutOfFold, config: settings.Forest, shape: tuple[int, int], folder: str
) -> Shared[Pair]:
    """On examples of that `shape` in all. A pair that an interrupted run finished is kept."""
    if storage.exists(done := f"{folder}/_done.json"):
        return Shared(*storage.read_json(done))
    outputs, train, pair = encoded.labels.target.outputs, encoded.split("train"), []
    for i, own in enumerate((config, replace(config, criterion="random"))):
        seed = int(
            np.random.SeedSequence([run.settings.seed, i, *folder.rpartition("/")[2].encode()]).generate_state(1)[0]
        )
        growth = Growth(own, seed, shape[1], outputs, 1 + outputs + feed.squares, feed.folds)
        if fits_one_task(growth, shape[0], growth.sums.shape[2]):
            trees = each_tree(run.engine, feed, train, growth, lambda tree, _: Votes.of(tree, 0))
        else:
            growth = grow_by_level(
                run.engine, feed, deal(train, run.engine.slots), growth, f"{folder}/{i}", lambda *_: None
            )
            trees = [Votes.of(growth, tree) for tree in range(config.trees)]
        pair.append(Votes.joined(trees))
    shared = Shared.write(f"{folder}/_pair.safetensors", pair)
    storage.write_json(done, [shared.path, shared.digest])
    return shared


def grow(
    run: Run, encoded: Encoded, config: settings.Forest, featurizer: Featurizer | None, folder: str, update: Update
) -> DeepForest:
    labels, work, rows = encoded.labels, run.work, encoded.rows("train")
    folds, squares = min(_FOLDS, config.trees, run.settings.features.folds), not labels.target.task.has_classes
    # Class vectors and windows are binned too, and need only a few bins.
    if "forest.bins" not in run.settings.given:
        config = replace(config, bins=32 if featurizer else max(with_bins_in_use(config, encoded).bins, 16))
    merged, edges = encoded.bins.coarsen(config.bins)
    scanner = _plan_scanner(run, encoded, featurizer, config.bins) if featurizer else None
    empty = DeepForest(labels.target.task, labels.center, labels.scale, folds, edges, scanner)
    # A window says little about its label, so these trees are fewer and stop early.
    coarser, scans = replace(config, trees=max(config.trees // 2, folds), min_leaf_rows=max(config.fewest_rows, 30)), []
    for i, size in enumerate(scanner.sizes if scanner else ()):
        assert scanner
        update(0, f"scanning with windows of {size[0]} x {size[1]}")
        each = min(max(_WINDOWS // rows, 1), len(scanner.corners(size)))
        windows, cells = (
            _Windows(work, False, folds, squares, scanner, size, each),
            size[0] * size[1] * len(scanner.channels),
        )
        scans.append(_grow_pair(run, encoded, windows, coarser, (rows * each, cells), f"{folder}/scan-{i}"))

    def write_base(shard: Shard) -> int:
        found: Arrays = shards.read(work, shard, ["bins", *["signal"] * bool(scanner)])
        own_folds = _OutOfFold(work, False, folds, squares).own_folds(shard)
        scanning = replace(empty, scans=[pair.get() for pair in scans])
        base = scanning.base(histograms.recode(found["bins"], merged), found.get("signal"), own_folds)
        shards.write(shard.path(f"{folder}/base"), {"bins": base})
        return int(base.shape[1])

    seen = [*encoded.split("train"), *encoded.split("validation")]
    width, least, levels = run.engine.map(write_base, seen)[0], np.inf, []
    for number in range(config.levels):
        update(number / config.levels, f"level {number + 1}")
        feed, features = (
            _Level(work, False, folds, squares, folder, number),
            width + 2 * labels.target.outputs * bool(number),
        )
        pair = _grow_pair(run, encoded, feed, config, (rows, features), f"{folder}/level-{number}")
        errors = np.sum(run.engine.map(partial(feed.write, empty, pair), seen), axis=0)
        if errors.min() >= (1 - _LEAST_GAIN) * least:
            break
        least, empty = errors.min(), replace(empty, random_share=_RANDOM_SHARES[errors.argmin()])
        levels.append(pair)
    return replace(empty, scans=[pair.read() for pair in scans], levels=[pair.read() for pair in levels])


def check(given: settings.Settings) -> None:
    if given.forest.trees < 2:
        raise InputError(
            "Setting forest.trees must be at least 2 for a deep forest, whose trees leave out a fold each."
        )


def train(run: Run, prepared: Prepared, config: settings.Forest, embeds: bool) -> DeepForest:
    depends_on = config, DeepForest.part_type, "forest.bins" in run.settings.given
    return run.stage("forest", depends_on, partial(grow, run, prepared.encoded, config, prepared.featurizer))
