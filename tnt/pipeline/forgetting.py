"""Taking the values of columns that do not help out of a trained model.

E-mail addresses or names would be saved with the model and its exports, each with its rows' mean label. Where that buys
nothing, they go. A value that a good share of all rows have describes nobody, and stays for plots and drift.
"""

import dataclasses
from functools import partial

import numpy as np

from tnt.errors import SHARED_ROWS
from tnt.features import bags
from tnt.features.encoder import Encoder
from tnt.features.vocabulary import FIRST_VALUE
from tnt.model.predictor import Predictor
from tnt.pairs.fitting import is_clearly_lower
from tnt.pipeline.preparation.canonical import inputs
from tnt.pipeline.preparation.encode import Encoded, signal_of
from tnt.pipeline.prepare import Prepared
from tnt.pipeline.warm import merging
from tnt.runtime import shards
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.tasks.context import in_context

_COMMON_SHARE = 0.01
# Every two rows with one value meet twice in the test, so this is about three standard errors.
_LEAST_Z = 4.0
_TRAINING_ROWS, _VALIDATION_ROWS, _SCORED_CELLS = 200_000, 50_000, 20_000_000


def _kept_anyway(prepared: Prepared) -> dict[int, int]:
    """For each column that has other values too, how many of its first ones stay.

    An update has too few rows to judge what its model knew, and so keeps that.
    """
    encoded, earlier = prepared.encoded, prepared.earlier and prepared.earlier.model.parts.encoder
    encoding = encoded.encoding.get()
    encoder, rows, kept = encoding.encoder, encoded.rows("train"), dict[int, int]()
    maps = merging.slot_maps(earlier, encoder) if earlier else None
    for position, column in enumerate(encoder.categories):
        known = int(maps[position].max()) + 1 - FIRST_VALUE if maps else 0
        count = max(encoder.values_with(position, max(SHARED_ROWS, _COMMON_SHARE * rows)), known)
        kept |= {column: count} if count < len(encoder.vocabulary.values(position)) else {}
    for bag in encoder.bags:
        name = f"x{bag.column}"
        cells = shards.read_table(encoded.split("train")[0].path(encoding.rows_folder), [name])[name][:10_000]
        counts = np.bincount(bags.find(bag.vocabulary, cells.combine_chunks()).ids)
        common = int(np.cumprod(counts >= max(SHARED_ROWS, _COMMON_SHARE * len(cells))).sum())
        count = max(common, len(earlier.bag_of[bag.column].items) if earlier else 0)
        kept |= {bag.column: count} if count < len(bag.items) else {}
    return kept


def _agreement(encoded: Encoded, kept: dict[int, int], shard: Shard) -> np.ndarray:
    """(columns, 2): how the label follows each column's out-of-fold encoding, as a sum and its variance.

    Only the rows whose value might be forgotten count, and copies count once.
    """
    encoding = encoded.encoding.get()
    table, rows = encoding.read(shard)
    encoder, trained = encoding.as_trained(shard, table, rows)
    weights, labels = encoded.labels.of(table)
    is_first, blocks, found = table["ordinal"].to_numpy() == 0, table["block"].to_numpy(), []
    for column, count in kept.items():
        position = encoder.position[column]
        if bag := encoder.bag_of.get(column):
            chosen, known, outputs = is_first, trained.numbers[encoder.number_rows[column][1:]].T, bag.outputs
        else:
            chosen = is_first & (rows.slots[position] >= encoder.vocabulary.starts[position] + FIRST_VALUE + count)
            known, outputs = encoder.encodings[trained.slots[position], 1:], encoded.labels.encoded
        both = np.nan_to_num(
            np.hstack([known, encoded.labels.target.task.averaged(labels[:, list(outputs)])])[chosen].astype(float)
        )
        for block in np.unique(blocks[chosen]):  # Each block has a mean of its own, which says nothing of a value.
            both[blocks[chosen] == block] -= both[blocks[chosen] == block].mean(axis=0)
        products = weights[chosen] * np.multiply(*np.split(both, 2, axis=1)).sum(axis=1)
        found.append((products.sum(), products @ products))
    return np.array(found)


def _needless(encoded: Encoded, predictor: Predictor, doubtful: dict[int, int]) -> dict[int, int]:
    """Those of the columns that validation rows can do without. One may help only together with another."""
    encoding, labels = encoded.encoding.get(), encoded.labels
    size = min(_VALIDATION_ROWS, _SCORED_CELLS // len(encoding.encoder.columns) // len(doubtful) + 200)
    table, _ = encoding.read(shards.heads(encoded.split("validation"), size)[0])
    (weights, truth), values = labels.of(table), inputs(table, len(encoding.encoder.columns))

    def losses(encoder: Encoder) -> np.ndarray:
        scores = labels.standard(predictor.scores(encoder, encoder.rows(values), signal_of(table)))
        return np.asarray(
            weights * labels.target.task.losses(in_context(scores, weights, labels.context_of(table)), truth)
        )

    with_all, gone = losses(encoding.encoder), dict[int, int]()
    for trial in [doubtful, *({column: count} for column, count in doubtful.items() if len(doubtful) > 1)]:
        if gone != doubtful and not is_clearly_lower(with_all, losses(encoding.encoder.first_values(gone | trial))):
            gone |= trial
    return gone


def without_needless_values(run: Run, prepared: Prepared, predictor: Predictor | None) -> Prepared:
    """With the encoder that is to be measured and saved. `predictor` must not have seen the validation rows.

    A column helps if its values foretell the labels of other training rows, or if validation rows clearly need them.
    Where there are no unseen rows to ask, `predictor` is None.
    """
    encoded = prepared.encoded
    # An imported forest names values itself, and must find them.
    if run.settings.forest.source or not (kept := _kept_anyway(prepared)):
        return prepared
    by_shard = run.engine.map(partial(_agreement, encoded, kept), shards.heads(encoded.split("train"), _TRAINING_ROWS))
    doubtful = {
        column: kept[column]
        for column, (total, variance) in zip(kept, np.sum(by_shard, axis=0), strict=True)
        if total <= _LEAST_Z * np.sqrt(variance)
    }
    if not (gone := _needless(encoded, predictor, doubtful) if doubtful and predictor else doubtful):
        return prepared
    encoding = encoded.encoding.get()
    names = [encoding.encoder.names[column] for column in gone]
    run.reporter.say(f"The model keeps no rare values of these columns, where they do not help: {', '.join(names)}.")
    shared = Shared.write(
        f"{run.work}/encode/_saved_encoding.safetensors",
        dataclasses.replace(encoding, encoder=encoding.encoder.first_values(gone)),
    )
    return dataclasses.replace(prepared, encoded=dataclasses.replace(encoded, encoding=shared))
