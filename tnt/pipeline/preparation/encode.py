"""Fitting vocabularies, encodings and bins on training rows, and writing every shard's features."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tnt.features import categories
from tnt.features.bins import Bins
from tnt.features.columns import Column
from tnt.features.encoder import Encoder, Rows, possible_features
from tnt.features.vocabulary import FIRST_VALUE, Vocabulary
from tnt.pipeline.planning import costs, rules, sizes
from tnt.pipeline.preparation.bags import FittedBag, fit_bag
from tnt.pipeline.preparation.canonical import input_of, inputs
from tnt.pipeline.preparation.labels import Labels, fit_labels
from tnt.pipeline.preparation.statistics import TableStatistics
from tnt.pipeline.preparation.vocabularies import fit_categories
from tnt.pipeline.warm.earlier import Earlier
from tnt.plan import Limit
from tnt.runtime import shards, storage
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.terms.factors import Factors
from tnt.terms.pairs import PairTerms

_SAMPLE_CELLS = 8_000_000
_BYTES_OF_A_WORD = 12


@dataclass(frozen=True)
class Encoding:
    """All that turns a shard of rows into features."""

    rows_folder: str
    encoder: Encoder
    # (slots * blocks, 1 + means): `encoder.encodings` as a training row may see them. Only tasks load it.
    out_of_fold: Shared[np.ndarray]
    shrinkage: dict[str, dict[str, float]]  # Of each category column's means, for the record.
    bags: list[FittedBag]

    def read(self, shard: Shard, only: Collection[int] | None = None) -> tuple[pa.Table, Rows]:
        """The shard's rows, with its categories as dictionary arrays, and the same rows ready for the kernels.

        With `only`, the other inputs are not read, and count as missing. Lists and text are always read.
        """
        encoder, columns = self.encoder, range(len(self.encoder.columns))
        wanted = set(columns if only is None else (*only, *encoder.bag_of))
        coded = [f"x{i}" for i in encoder.categories if i in wanted]
        others = {f"x{i}" for i in columns if i not in wanted}
        table = shards.read_table(shard.path(self.rows_folder), coded=coded, without=others).slice(0, shard.rows)
        if not others:
            return table, encoder.rows(inputs(table, len(columns)))
        return table, encoder.some_rows(len(table), {i: input_of(table, i) for i in sorted(wanted)})

    def as_trained(self, shard: Shard, table: pa.Table, rows: Rows) -> tuple[Encoder, Rows]:
        """An encoder and rows that give the features as training sees them: out of fold, for a training row."""
        if shard.split == "train" and self.bags:
            rows = Rows(rows.numbers.copy(), rows.slots)
            for each in self.bags:
                cells = table[f"x{each.bag.column}"].combine_chunks()
                rows.numbers[self.encoder.number_rows[each.bag.column]] = each.training_numbers(
                    cells, table["block"].to_numpy()
                )
        if shard.split != "train" or not len(rows.slots):
            return self.encoder, rows
        out_of_fold = self.out_of_fold.get()
        blocks = len(out_of_fold) // len(self.encoder.encodings)
        cells = (rows.slots * blocks + table["block"].to_numpy()).astype(np.int32)
        return dataclasses.replace(self.encoder, encodings=out_of_fold), Rows(rows.numbers, cells)

    def features(self, shard: Shard, table: pa.Table, rows: Rows) -> np.ndarray:
        encoder, rows = self.as_trained(shard, table, rows)
        return encoder.transform(rows)

    @property
    def item_starts(self) -> list[int]:
        """Where each bag's rows start in the teacher's table of items, and then its size. Row 0 is for padding."""
        return np.cumsum([1, *(each.embedded for each in self.bags)]).tolist()

    def items(self, table: pa.Table) -> np.ndarray:
        """(n, bags * width) ids in that table."""
        width, bags = max(each.pooled for each in self.bags), zip(self.bags, self.item_starts, strict=False)
        return np.hstack(
            [each.ids(table[f"x{each.bag.column}"].combine_chunks(), first, width) for each, first in bags]
        )


@dataclass(frozen=True)
class Encoded:
    shards: list[Shard]
    labels: Labels
    encoding: Shared[Encoding]
    bins: Bins
    # Category column c numbers its frequent values from field_starts[c] on.
    field_starts: np.ndarray
    vocabulary_bytes: float = 0.0  # In the saved model.
    limits: tuple[Limit, ...] = ()  # Those that have bound so far.
    # The terms stage sets these three, and the rows' offsets hold the scores of the first two.
    fixed_pairs: Shared[PairTerms] | None = None  # In an update: the model's pair terms, for the merged vocabulary.
    factors: Shared[Factors] | None = None
    recounted_factors: Shared[Factors] | None = None  # The same, after they have learned from the validation rows too.
    # In catching up: the training shards that count in the encodings, and then serve as validation rows, out of fold.
    stopping: list[Shard] | None = None

    def earlier_pairs(self) -> PairTerms | None:
        return self.fixed_pairs.get() if self.fixed_pairs else None

    def factored_pairs(self) -> set[tuple[int, ...]]:
        """The pairs of columns that have vectors."""
        return self.factors.get().pairs if self.factors else set()

    def fixed_scores(self, work: str, shard: Shard) -> np.ndarray:
        """What the terms stage has added to a shard's offsets, in training's units."""
        if not (self.fixed_pairs or self.factors):
            return np.zeros((1, 1), np.float32)
        table = shards.read_table(shard.path(f"{work}/split"), self.labels.columns)
        return np.asarray(
            shards.read(work, shard, ["offset"])["offset"] - self.labels.context_of(table).get("offset", 0)
        )

    def with_offsets(self) -> "Encoded":
        """Every loss then adds the offsets that the terms stage has written."""
        context = tuple(dict.fromkeys(("offset", *self.labels.context)))
        return dataclasses.replace(self, labels=dataclasses.replace(self.labels, context=context))

    def split(self, name: str) -> list[Shard]:
        if self.stopping is None or name == "test":
            return [shard for shard in self.shards if shard.split == name]
        # Of very few rows, one side may have got none.
        return [shard for shard in self.shards if (shard in self.stopping) == (name == "validation")] or self.shards

    def rows(self, name: str) -> int:
        return sum(shard.rows for shard in self.split(name))


def signal_of(table: pa.Table) -> np.ndarray | None:
    """The sequences or images of a shard's rows, if they have any."""
    return shards.to_numpy(table["signal"]) if "signal" in table.column_names else None


def _join(
    columns: list[Column],
    labels: Labels,
    by_column: list[Shared[categories.Encodings]],
    bags: list[FittedBag],
    least: int,
    rows_folder: str,
    folder: str,
) -> tuple[Encoding, np.ndarray]:
    """Every possible feature's encoding, and `field_starts` for values seen at least `least` times."""
    fitted, width = [each.read() for each in by_column], 1 + len(labels.encoded)

    # float32 would round away the differences between means that lie far from zero, such as those of timestamps.
    dtype = np.float64 if abs(labels.center) > 1000 * labels.scale else np.float32

    def joined(tables: list[np.ndarray]) -> np.ndarray:
        table = np.concatenate([np.empty((0, width), dtype), *(each.reshape(-1, width) for each in tables)])
        table[:, 1:] = table[:, 1:] * labels.scale + labels.center
        return table

    vocabulary = Vocabulary.of([each.values for each in fitted])
    own_bags = tuple(each.bag for each in bags)
    features = possible_features(columns, len(labels.encoded), own_bags)
    encoder = Encoder(columns, features, vocabulary, joined([each.scoring for each in fitted]), own_bags)
    out_of_fold = Shared.write(f"{folder}/_out_of_fold.safetensors", joined([each.training for each in fitted]))
    frequent = [int((each.counts[FIRST_VALUE:] >= least).sum()) for each in fitted]
    shrinkage = {encoder.names[i]: each.shrinkage for i, each in zip(encoder.categories, fitted, strict=True)}
    field_starts = np.cumsum([0, *(FIRST_VALUE + size for size in frequent)])
    return Encoding(rows_folder, encoder, out_of_fold, shrinkage, bags), field_starts


def _fit_bins(
    encoding: Encoding, train: list[Shard], folder: str, earlier: Earlier | None
) -> tuple[Shared[Encoding], Bins]:
    """An update keeps its model's features, and the bins that a kept teacher reads."""
    if earlier:
        rows_a_count = (earlier.fading * earlier.rows + sum(shard.rows for shard in train)) / earlier.count_rows
        as_before = dataclasses.replace(
            encoding.encoder, features=earlier.model.parts.encoder.features, rows_a_count=rows_a_count
        )
        encoding = dataclasses.replace(encoding, encoder=as_before)
    features = encoding.encoder.features
    heads = shards.heads(train, min(200_000, _SAMPLE_CELLS // len(features)))
    sample = np.hstack([encoding.features(shard, *encoding.read(shard)) for shard in heads])
    # A derived feature that never varies only wastes the forest's draws.
    kept = [
        i
        for i, f in enumerate(features)
        if earlier or f.kind in ("value", "special", "mean", "sum") or _varies(sample[i])
    ]
    encoder = dataclasses.replace(encoding.encoder, features=[features[i] for i in kept])
    shared = Shared.write(f"{folder}/_encoding.safetensors", dataclasses.replace(encoding, encoder=encoder))
    if earlier and earlier.teacher:
        return shared, Bins(
            **{field.name: earlier.teacher[1][f"bins.{field.name}"] for field in dataclasses.fields(Bins)}
        )
    return shared, Bins.fit(sample[kept])


def fit_and_encode(
    run: Run,
    statistics: TableStatistics,
    written: list[Shard],
    known: dict[str, list[str]],
    earlier: Earlier | None,
    rows_folder: str,
    folder: str,
    update: Update,
) -> Encoded:
    """`known` has values that the vocabulary must hold, by column."""
    train = [shard for shard in written if shard.split == "train"]
    labels = fit_labels(run, statistics.target, train, rows_folder, earlier)
    shared = Shared.write(f"{folder}/_earlier.safetensors", earlier) if earlier else None
    columns = {i: known.get(each.name, []) for i, each in enumerate(statistics.columns) if each.kind == "category"}
    update(0.1, "counting categories")
    rows = sum(shard.rows for shard in train) + (int(earlier.fading * earlier.rows) if earlier else 0)
    bytes_of = partial(sizes.value_bytes, means=len(labels.encoded), outputs=labels.target.outputs)
    # Each list or text column may take an even share of the vocabulary, and categories have all that is left.
    bag_columns = [i for i, each in enumerate(statistics.columns) if each.is_bag]
    share = sizes.most_values(run.settings, rows, bytes_of(_BYTES_OF_A_WORD)) // max(len(bag_columns) + len(columns), 1)
    deadlines = costs.bag_deadlines(run, len(bag_columns))
    jobs = [
        (column, statistics.columns[column], deadline) for column, deadline in zip(bag_columns, deadlines, strict=True)
    ]
    bags = run.engine.map(partial(fit_bag, run.settings, labels, train, rows_folder, share, shared), jobs)
    items = sum(len(each.bag.items) for each in bags)

    def budget(text_bytes: float) -> int:
        return sizes.most_values(run.settings, rows, bytes_of(text_bytes)) - items

    counts = f"{folder}/counts"
    fitted, limits = (
        fit_categories(run, columns, budget, labels, train, rows_folder, counts, shared) if columns else ([], ())
    )
    least = rules.fewest_embedded_rows(run.settings, rows)

    def finish(columns: list[Column]) -> Encoded:
        encoding, field_starts = _join(columns, labels, fitted, bags, least, rows_folder, folder)
        model = shared.get() if shared else None
        text = encoding.encoder.vocabulary.text
        size = text.nbytes + len(text) * (bytes_of(0) - 8) + items * bytes_of(_BYTES_OF_A_WORD)
        return Encoded(written, labels, *_fit_bins(encoding, train, folder, model), field_starts, size, limits)

    update(0.5, "finding bins")
    # This runs in a task, to keep the largest tables off the driver.
    (encoded,) = run.engine.map(finish, [statistics.columns])
    storage.remove(f"{folder}/counts")

    update(0.7, "writing features")
    run.engine.map(lambda shard: _write(encoded, shard, folder), written)
    return encoded


def _varies(values: np.ndarray) -> bool:
    return bool(np.fmax.reduce(values) > np.fmin.reduce(values))


def _write(encoded: Encoded, shard: Shard, folder: str) -> None:
    encoding = encoded.encoding.get()
    table, rows = encoding.read(shard)
    features = encoding.features(shard, table, rows)
    weights, labels = encoded.labels.of(table)
    columns = {
        "key": table["key"].to_numpy().view(np.int64),  # Spark has no unsigned integers
        "label": labels.astype(np.float32),
        "weight": weights.astype(np.float32),
        "features": encoded.bins.scale(features),
        "bins": encoded.bins.assign(features),
        "fields": encoding.encoder.fields(rows, encoded.field_starts),
    }
    columns |= {"items": encoding.items(table)} if encoding.bags else {}
    columns |= {
        name: shards.to_numpy(table[name]) for name in ("signal", "moment", "query") if name in table.column_names
    }
    shards.write(shard.path(folder), columns)
