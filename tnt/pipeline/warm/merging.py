"""Merging a model's counts and means with those of new rows, and moving what it knows to the merged vocabulary."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.features import categories
from tnt.features.categories import Encodings, fixed
from tnt.features.encoder import Encoder
from tnt.features.vocabulary import FIRST_VALUE, MISSING, UNSEEN
from tnt.pipeline.preparation.labels import Labels
from tnt.pipeline.warm.earlier import Earlier
from tnt.terms.codes import cell_codes, cell_keys, have_room
from tnt.terms.pairs import PairTerms, merged


def earlier_counts(earlier: Earlier, position: int) -> np.ndarray:
    """The rows (slots,) behind each value of one of the model's category columns, before this update's fading."""
    encoder = earlier.model.parts.encoder
    logs = encoder.encodings[slice(*encoder.vocabulary.starts[position : position + 2]), 0].astype(float)
    return np.asarray(np.expm1(logs) * earlier.rows / earlier.count_rows)


def with_earlier_sums(
    earlier: Earlier, position: int, labels: Labels, sums: pa.Table, totals: np.ndarray
) -> tuple[pa.Table, np.ndarray]:
    """One category column's sums by value and block, and their totals, with the model's own rows as a first block.

    A model holds each value's count and its mean, into which average rows were mixed. The sums follow from those.
    """
    encoder = earlier.model.parts.encoder
    slots = slice(*encoder.vocabulary.starts[position : position + 2])
    encodings, about = (
        encoder.encodings[slots].astype(float),
        earlier.shrinkage[encoder.names[encoder.categories[position]]],
    )
    counts, prior_rows, weight = earlier_counts(earlier, position)[:, None], about["prior_rows"], about["weight"]
    means = (encodings[:, 1:] - labels.center) / labels.scale
    label_sums = means * (weight * counts + prior_rows) - prior_rows * means[UNSEEN]
    faded = earlier.fading * np.hstack([weight * counts, label_sums])
    own = np.column_stack([np.rint(earlier.fading * counts[:, 0]).astype(np.int64), fixed(faded)])
    columns = {"value": encoder.vocabulary.text[slots], "block": np.zeros(len(own), np.int8)}
    old = pa.table(columns | {f"s{i}": column for i, column in enumerate(own.T)}).filter(own[:, 0] > 0)
    new = sums.select(old.column_names).set_column(1, "block", pc.add(sums["block"], 1)).cast(old.schema)
    rows = earlier.fading * earlier.rows
    first_block = [round(rows), *fixed(weight * rows * np.append(1, means[UNSEEN]))]
    return pa.concat_tables([old, new]), np.vstack([first_block, totals])


def within_budget(sums: pa.Table, budget: int, floor: int) -> tuple[pa.Table, int]:
    """The sums of the most frequent values, and the least count among them."""
    counts = sums.group_by("value", use_threads=False).aggregate([("s0", "sum")])
    by_count = dict(zip(*np.unique(counts["s0_sum"].to_numpy(), return_counts=True), strict=True))
    least = categories.least_count(by_count, budget, floor)
    kept = counts.filter((pc.field("s0_sum") >= least) | (pc.field("value") == ""))["value"]
    return sums.filter(pc.is_in(sums["value"], kept.combine_chunks())), least


def as_gates_know_them(earlier: Earlier, encodings: Encodings, new_rows: int) -> Encodings:
    """Without the first block, and with counts for a table of the size that the gates were fitted to."""
    factor = earlier.count_rows / (earlier.fading * earlier.rows + new_rows)
    scoring, training = encodings.scoring.copy(), encodings.training[:, 1:].copy()
    for table in (scoring, training):
        table[..., 0] = np.log1p(np.expm1(table[..., 0]) * factor)
    return replace(encodings, scoring=scoring, training=training)


def slot_maps(old: Encoder, new: Encoder) -> list[np.ndarray]:
    """For each category column, the new slot of each old one, both counted from the column's first."""
    maps = []
    for position in range(len(old.categories)):
        found = np.empty(len(values := old.vocabulary.values(position)), np.int32)
        new.vocabulary.find(position, values, found)
        maps.append(np.append([MISSING, UNSEEN], found - new.vocabulary.starts[position]))
    return maps


def _moved(rows: np.ndarray, slots: np.ndarray, size: int) -> np.ndarray:
    """Rows for a column's first old slots, as `size` rows for its first new ones. A new value's row is zero."""
    # A table may have rows for values that the model has since forgotten.
    out, targets, rows = np.zeros((size, rows.shape[1]), rows.dtype), slots[: len(rows)], rows[: len(slots)]
    is_kept = (targets < size) & ((targets != UNSEEN) | (np.arange(len(targets)) < FIRST_VALUE))
    out[targets[is_kept]] = rows[is_kept]
    return out


def moved_table(table: np.ndarray, starts: np.ndarray, maps: list[np.ndarray], new_starts: np.ndarray) -> np.ndarray:
    """A table with a row for each frequent value of each column, such as offsets or embeddings."""
    parts = zip(np.split(table, starts[1:-1]), maps, np.diff(new_starts), strict=False)
    return np.concatenate([table[:0], *(_moved(rows, slots, size) for rows, slots, size in parts)])


def moved_pairs(pairs: PairTerms, encoder: Encoder, maps: list[np.ndarray]) -> PairTerms:
    terms = []
    for term in pairs.each():
        codes, vectors = cell_codes(term.keys, len(term.columns)), list(term.vectors)
        is_kept = np.ones(len(term.keys), bool)
        for side in (side for side, column in enumerate(term.columns) if column in encoder.categories):
            slots = maps[encoder.position[term.columns[side]]]
            moved = np.append(slots, UNSEEN)[np.minimum(codes[side], len(slots))]
            is_kept &= (moved != UNSEEN) | (codes[side] == UNSEEN)
            codes[side] = moved
            if len(term.vectors[0]):
                vectors[side] = _moved(vectors[side], slots, int(slots[: len(vectors[side])].max(initial=-1)) + 1)
        keys = cell_keys(codes)
        kept = np.flatnonzero(is_kept & have_room(keys, len(codes)))
        kept = kept[np.argsort(keys[kept])]
        terms.append(term._replace(keys=keys[kept], amounts=term.amounts[kept], vectors=tuple(vectors)))
    return PairTerms.joined(terms)


def added_pairs(earlier: PairTerms, new: PairTerms, most_cells: int) -> PairTerms:
    """Each earlier term, plus the new one on its columns. If that has too many cells, the smallest amounts go."""
    spare, terms = max(most_cells - len(earlier.keys), 0) // len(new.columns), []
    for before, term in zip(earlier.each(), merged([*earlier.each(), *new.each()]), strict=True):
        kept = np.sort(np.argsort(-np.abs(term.amounts).sum(axis=1), kind="stable")[: len(before.keys) + spare])
        terms.append(term._replace(keys=term.keys[kept], amounts=term.amounts[kept]))
    return PairTerms.joined(terms)
