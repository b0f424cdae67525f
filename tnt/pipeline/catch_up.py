"""The last stage before publishing: learning from the rows that were held out to measure the model.

With an order in time those are the newest rows, which say most about tomorrow's. In an update they would be lost for
good. Catching up is an update on them. All of them go into the counts, means and amounts. The trees are tuned on most
of them, and the rest say when to stop.
"""

import dataclasses
from functools import partial
from typing import NamedTuple

import numpy as np

from tnt.features.hashing import uniform
from tnt.model.fitted_trees import taken_apart
from tnt.model.model import Model
from tnt.model.predictor import Predictor, Stored
from tnt.pipeline import forgetting, publish, recipe
from tnt.pipeline.pairs import FittedPairs
from tnt.pipeline.planning.observing import plan_run
from tnt.pipeline.preparation import encode
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.prepare import Prepared
from tnt.pipeline.student import SAVED
from tnt.pipeline.warm import merging
from tnt.pipeline.warm.earlier import Earlier
from tnt.runtime import shards
from tnt.runtime.progress import Reporter, Update
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.terms.pairs import PairTerms

_STOPPING_SHARE, _MOST_STOPPING_ROWS = 0.2, 30_000
_STOPS, _BLOCK = 11, 12  # salts


class CaughtUp(NamedTuple):
    model: Model
    prepared: Prepared  # The run's own rows, with that model's encoder.
    teacher: Stored | None


def _as_training_rows(source: str, folder: str, folds: int, share: float, job: tuple[int, Shard]) -> list[Shard]:
    """Write a shard again as two, in random blocks. The one with an odd number has that share of the rows."""
    number, shard = job
    table, written = shards.read_table(shard.path(source)), []
    unit = next(name for name in ("group", "query", "key") if name in table.column_names)
    keys = table[unit].to_numpy().view(np.uint64)
    blocks = (uniform(keys, _BLOCK) * folds).astype(np.int8)
    table = table.set_column(table.column_names.index("block"), "block", [blocks])
    for stops in (False, True):
        if len(part := table.filter((uniform(keys, _STOPS) < share) == stops)):
            written.append(Shard("train", 2 * number + stops, len(part)))
            shards.write_table(written[-1].path(folder), part)
    return written


def _with_pairs(student: Predictor, pairs: PairTerms) -> Predictor:
    trees, others = taken_apart(student)
    return trees.additive(*(pairs if isinstance(term, PairTerms) else term for term in others))


def _updated(
    run: Run, prepared: Prepared, earlier: Earlier, recounted: PairTerms | None, folder: str, _: Update
) -> tuple[Predictor, Encoded, Stored | None]:
    # The rows have one place in time, after all others, so each may see every other block of them.
    settings = dataclasses.replace(run.settings, columns=dataclasses.replace(run.settings.columns, time=None))
    inner = Run(run.engine, settings, folder, Reporter(quiet=True), run.confirm_lock, clock=run.clock)
    rows, split = prepared.held_out, f"{folder}/split"
    share = min(_STOPPING_SHARE, _MOST_STOPPING_ROWS / sum(shard.rows for shard in rows))
    write = partial(_as_training_rows, f"{run.work}/split", split, settings.features.folds, share)
    written = [shard for parts in run.engine.map(write, list(enumerate(rows))) for shard in parts]
    fit = partial(encode.fit_and_encode, inner, prepared.statistics, written, {}, earlier, split)
    encoded = dataclasses.replace(inner.stage("encode", None, fit), stopping=[s for s in written if s.number % 2])
    newest = dataclasses.replace(prepared, encoded=encoded, earlier=earlier)
    plan_run(inner, newest, has_recounted_pairs=bool(recounted))
    trained = recipe.learn(inner, newest)
    student, encoder = recipe.predictors(inner, newest, trained)[SAVED], encoded.encoding.get().encoder
    if recounted:
        maps = merging.slot_maps(earlier.model.parts.encoder, encoder)
        student = _with_pairs(student, merging.moved_pairs(recounted, encoder, maps))
    return (
        student,
        forgetting.without_needless_values(inner, newest, None).encoded,
        recipe.network_to_keep(inner, newest, trained),
    )


def catch_up(
    run: Run, prepared: Prepared, measured: Model, teacher: Stored | None, pairs: FittedPairs | None
) -> CaughtUp:
    """Tables of pairs that could be counted again on all rows need no update.

    The trees are then tuned beside the tables of the training rows, which do not hold the new rows' own labels.
    """
    encoding, about = prepared.encoded.encoding.get(), measured.parts.summary
    start, recounted = measured, pairs.caught_up if pairs else None
    if pairs and recounted:
        start = Model(dataclasses.replace(start.parts, predictor=_with_pairs(start.parts.predictor, pairs.terms)))
    earlier = Earlier.of_this_run(start, run.settings, encoding.shrinkage, teacher)
    update = partial(_updated, run, prepared, earlier, recounted)
    predictor, encoded, teacher = run.stage("catch_up", earlier.version, update)
    # The plots and the reference for drift still come from the rows of the whole run.
    encoding = dataclasses.replace(encoding, encoder=encoded.encoding.get().encoder)
    shared = Shared.write(f"{run.work}/catch_up/_encoding.safetensors", encoding)
    prepared = dataclasses.replace(prepared, encoded=dataclasses.replace(prepared.encoded, encoding=shared))
    model = publish.assemble(run, prepared, measured.parts.forest, predictor)
    model.parts.summary["training"]["rows"] += sum(shard.rows for shard in prepared.held_out)
    # No row is new to this model any more, so only the measured one can say how often a value is unseen.
    for own, before in zip(model.parts.summary["columns"], about["columns"], strict=True):
        own |= {"unseen": before["unseen"]} if "unseen" in before else {}
    return CaughtUp(model, prepared, teacher)
