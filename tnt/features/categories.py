"""Count and mean-label (CTR) encodings, from integer sums kept by (value, block)."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.features import fading
from tnt.features.vocabulary import UNSEEN

# Weights average 1 and labels have unit scale, so sums in these units stay in int64 up to 10^12 rows.
FIXED_POINT = 2**20
_FREQUENT = 10
_PRIOR_ROWS_RANGE = 1, 200


def fixed(values: np.ndarray) -> np.ndarray:
    """Integers add up to the same total in any order, which floats do not."""
    return np.asarray(np.rint(values * FIXED_POINT), np.int64)


def row_sums(weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's share of a sum, (n, 2 + outputs): one row, its weight, and its weighted labels."""
    return np.column_stack([np.ones(len(weights), np.int64), fixed(weights), fixed(weights[:, None] * labels)])


def sum_by_value(table: pa.Table) -> pa.Table:
    """Add up every other column by (value, block)."""
    sums = [name for name in table.column_names if name not in ("value", "block")]
    coded = table["value"].combine_chunks().dictionary_encode()  # Arrow groups large strings three times as slowly
    groups = table.append_column("code", [coded.indices]).group_by(["code", "block"], use_threads=False)
    summed = groups.aggregate([(name, "sum") for name in sums])
    values = coded.dictionary.cast(pa.large_string()).take(summed["code"])
    columns = values, summed["block"], *(summed[f"{name}_sum"] for name in sums)
    return pa.table(list(columns), ["value", "block", *sums])


def least_count(values_by_count: dict[int, int], budget: int, floor: int) -> int:
    """The smallest count at which all values that frequent fit the budget. Ties go together, so none is favoured."""
    kept = 0
    for count in sorted(values_by_count, reverse=True):
        kept += values_by_count[count]
        if kept > budget:
            return max(count + 1, floor)
    return floor


@dataclass
class Encodings:
    """One column's values, most frequent first. A table's last axis is (log(1 + count), mean of each output)."""

    values: pa.Array
    counts: np.ndarray  # (slots,)
    scoring: np.ndarray  # (slots, width), from all training rows
    training: np.ndarray  # (slots, blocks, width), for a training row of that block
    # `prior_rows` are mixed into a mean, and `pull` is the share of the way to the average that a row's mean moves.
    # Each block of time weighs `fading` beside the next, which leaves the rows a mean `weight` in the means.
    shrinkage: dict[str, float]

    def including(self, wanted: list[str]) -> "Encodings":
        """With a slot for each of those values. A new one is encoded as an unseen value is."""
        given = pa.array(wanted, self.values.type)
        new = given.filter(pc.invert(pc.is_in(given, self.values)))
        slots = np.concatenate([np.arange(len(self.counts)), np.full(len(new), UNSEEN)])
        return Encodings(
            pa.concat_arrays([self.values, new]),
            self.counts[slots],
            self.scoring[slots],
            self.training[slots],
            self.shrinkage,
        )


def james_stein_rows(own: np.ndarray, prior: np.ndarray, are_shares: bool) -> np.ndarray:
    """How many average rows to mix into each mean: the variance within values over that between them.

    `own` is (slots, ..., 2 + outputs) sums, and `prior` (..., outputs) the mean label. Labels that are no shares of a
    class have been scaled to a variance of one. The variances are estimated as in a one-way analysis of variance.
    """
    rows, weights = own[..., :1], own[..., 1:2] / FIXED_POINT
    total = prior * (1 - prior) if are_shares else np.ones_like(prior)
    with np.errstate(invalid="ignore", divide="ignore"):
        scatter = np.nansum(rows * (own[..., 2:] / FIXED_POINT / weights - prior) ** 2, axis=0)
        values = (weights > 0).sum(axis=0)
        between = (scatter - (values - 1) * total) / (rows.sum(axis=0) - values)
        found = np.where(between > 0, (total - between) / between, np.inf)
    return np.asarray(np.clip(found, *_PRIOR_ROWS_RANGE))


def encode(
    sums: pa.Table, totals: np.ndarray, prior_rows: float | str, min_count: int, ordered: bool, are_shares: bool
) -> Encodings:
    """Turn one column's sums into encodings. `totals` (blocks, 2 + outputs) covers all training rows.

    A training row never sees its own block: it gets the other blocks or, if `ordered`, the earlier ones.
    """
    named = sums.filter(pc.not_equal(sums["value"], ""))
    ranked = named.group_by("value", use_threads=False).aggregate([("s0", "sum")])
    values = ranked.sort_by([("s0_sum", "descending"), ("value", "ascending")])["value"].combine_chunks()
    slots = pc.add(pc.index_in(sums["value"], values), 2).fill_null(0).to_numpy()
    cells = np.zeros((len(values) + 2, *totals.shape), np.int64)
    for i in range(totals.shape[1]):
        cells[slots, sums["block"].to_numpy(), i] = sums[f"s{i}"].to_numpy()

    def visible(by_block: np.ndarray) -> np.ndarray:
        return (by_block.cumsum(axis=-2) if ordered else by_block.sum(axis=-2, keepdims=True)) - by_block

    def rows_to_mix(own: np.ndarray, prior: np.ndarray) -> np.ndarray:
        return (
            james_stein_rows(own, prior, are_shares) if isinstance(prior_rows, str) else np.full_like(prior, prior_rows)
        )

    def table(counts: np.ndarray, own: np.ndarray, overall: np.ndarray) -> np.ndarray:
        # Nothing precedes the first block of time, so its means are missing.
        with np.errstate(invalid="ignore"):
            prior = overall[..., 2:] / overall[..., 1:2]
        mixed_in = rows_to_mix(own, prior)
        means = (own[..., 2:] / FIXED_POINT + mixed_in * prior) / (own[..., 1:2] / FIXED_POINT + mixed_in)
        return np.concatenate([np.log1p(counts)[..., None], means], axis=-1).astype(np.float32)

    def faded(by_block: np.ndarray, factor: float) -> tuple[np.ndarray, np.ndarray]:
        """The sums that scoring sees, and those that each block does. The counts of rows never fade."""
        found = by_block.sum(axis=-2), visible(by_block)
        if factor < 1:
            sums = fading.earlier_sums(by_block[..., 1:], factor).round()
            found[0][..., 1:], found[1][..., 1:] = sums[..., -1, :], sums[..., :-1, :]
        return found

    factor, mean = 1.0, totals[:, 2:].sum(axis=0) / totals[:, 1].sum()
    if ordered:
        typical_rows = float(rows_to_mix(cells.sum(axis=1), mean).mean())
        variances = mean * (1 - mean) if are_shares else np.ones_like(mean)
        factor = fading.chosen(cells[..., 1:] / FIXED_POINT, totals[:, 1:] / FIXED_POINT, typical_rows, variances)
    (whole, seen), (all_rows, overall) = faded(cells, factor), faded(totals, factor)
    counts = whole[:, 0]
    # A row does not count itself, since a new row would not. But gates can tell frequent values apart by their counts,
    # and one less would then be another value's, so those keep the count that scoring will see.
    other_rows = np.where(counts >= _FREQUENT, counts, np.maximum(counts - 1, 0))
    others = seen[..., 0] if ordered else np.repeat(other_rows[:, None], len(totals), axis=1)
    # A new row whose value had so few other rows would find it unseen, so a training row does too.
    known = others >= min_count
    known[0] = True
    # The earlier rows are fewer, so their counts are scaled up to what scoring will see.
    if ordered:
        others = others * (totals[:, 0].sum() / np.maximum(overall[:, 0], 1))
    training = table(others * known, seen * known[..., None], overall)
    mixed_in = float(rows_to_mix(whole, all_rows[2:] / all_rows[1]).mean())
    pull = float(counts @ (mixed_in / (whole[:, 1] / FIXED_POINT + mixed_in)) / max(counts.sum(), 1))
    weight = float(all_rows[1] / FIXED_POINT / all_rows[0])
    shrinkage = {"prior_rows": mixed_in, "pull": pull, "fading": factor, "weight": weight}
    return Encodings(values, counts, table(counts, whole, all_rows), training, shrinkage)
