"""The forest stage: growing the James-Stein forest, or any other whose trees do not depend on each other."""

from dataclasses import replace
from functools import partial

from tnt import settings, tasks
from tnt.forest import histograms
from tnt.forest.distributed import Reader, fits_one_task, grow_by_level, grow_by_tree
from tnt.forest.forest import Forest
from tnt.forest.growth import Growth
from tnt.model.voting import Voting
from tnt.pipeline.embed import embed
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.preparation.labels import Labels
from tnt.pipeline.prepare import Prepared
from tnt.runtime import storage
from tnt.runtime.engine import Engine, deal
from tnt.runtime.progress import Update
from tnt.runtime.run import Run


def with_bins_in_use(config: settings.Forest, encoded: Encoded) -> settings.Forest:
    """The same trees from smaller histograms, where every feature has few values."""
    return replace(config, bins=min(config.bins, max(int(encoded.bins.sizes.max()) + 1, 3)))


def grow(
    engine: Engine, work: str, encoded: Encoded, config: settings.Forest, seed: int, folder: str, update: Update
) -> Forest:
    """The forest is the same, bit for bit, whether it is grown by tree or by level."""
    labels, squares = encoded.labels, not encoded.labels.target.task.has_classes
    train, rows = encoded.split("train"), encoded.rows("train")
    config = with_bins_in_use(config, encoded)
    merged, edges = encoded.bins.coarsen(config.bins)
    statistics = 1 + labels.target.outputs + squares
    growth = Growth(config, seed, len(merged), labels.target.outputs, statistics)
    # Every task sends a whole level's histograms, so more tasks than slots would only add traffic.
    shares = deal(train, engine.slots)
    packable = labels.target.task.has_positive_class and not labels.weighted
    by_tree = fits_one_task(growth, rows, 1 if packable else statistics)
    most = rows if by_tree else max(sum(shard.rows for shard in share) for share in shares)
    reader = Reader(work, packable and most < histograms.PACKED_ROWS, merged, squares)
    if by_tree:
        growth = grow_by_tree(engine, reader, train, growth)
    else:
        growth = grow_by_level(engine, reader, shares, growth, folder, update)
    forest = growth.finish(edges)
    if config.shrinkage == "james-stein":
        storage.write_json(f"{folder}/_pull.json", growth.mean_pull())
    return forest


def recorded_pull(run: Run) -> float | None:
    """How far James-Stein shrinkage moved the leaves. None for a pipeline that has none."""
    path = f"{run.work}/forest/_pull.json"
    return float(storage.read_json(path)) if run.settings.models.first and storage.exists(path) else None


def train(run: Run, prepared: Prepared, config: settings.Forest, embeds: bool) -> Voting:
    encoded = prepared.encoded
    forest = run.stage("forest", config, partial(grow, run.engine, run.work, encoded, config, run.settings.seed))
    if embeds:
        run.stage("embed", None, lambda folder, _: embed(run, encoded, forest, config, folder))
    return voting(forest, encoded.labels, holds_scores=False)


def voting(forest: Forest, labels: Labels, holds_scores: bool) -> Voting:
    """A grown forest as a predictor in the user's units. Boosted trees hold scores, and others hold predictions."""
    forest = replace(forest, value=forest.value * labels.scale + labels.center)
    return Voting(forest, tasks.REGRESSION if holds_scores else labels.target.task)
