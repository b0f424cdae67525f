"""Cutting a column into the few bands of a points table."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from tnt.explain import phrases
from tnt.explain.perturbation import probes
from tnt.features.columns import Column
from tnt.features.encoder import Encoder, Rows
from tnt.features.projections import Projection
from tnt.features.vocabulary import FIRST_VALUE, UNSEEN
from tnt.terms.codes import number_row

MOST_BANDS, MOST_VALUES = 10, 100


class Bands(NamedTuple):
    """A number's bands lie between its edges, and are closed on the right. Its special codes follow, and then missing.
    A category's are its first slots: missing, any other value, and then the most frequent values.
    Those of a list, text or vector column are of its first sum, which is never missing."""

    column: int
    edges: np.ndarray
    names: list[str]

    def of_values(self, encoder: Encoder, values: np.ndarray) -> np.ndarray:
        """The band of each number, or of each slot counted from the column's first."""
        about = encoder.columns[self.column]
        if about.kind == "category":
            return np.where(values < len(self.names), values, UNSEEN).astype(np.int64)
        found = np.searchsorted(self.edges, values)
        for i, code in enumerate(about.special, len(self.edges) + 1):
            found[values == code] = i
        return np.where(np.isnan(values), len(self.names) - 1, found)

    def of_rows(self, encoder: Encoder, rows: Rows) -> np.ndarray:
        if encoder.columns[self.column].kind != "category":
            return self.of_values(encoder, rows.numbers[number_row(encoder, self.column)])
        position = encoder.position[self.column]
        return self.of_values(encoder, rows.slots[position] - encoder.vocabulary.starts[position])


class BandSample(NamedTuple):
    """Values that stand for a column's training rows. The first `ordinary` of them are numbers in their order."""

    values: np.ndarray
    weights: np.ndarray
    ordinary: int


def sample_of(encoder: Encoder, column: int, seen: dict[str, Any]) -> BandSample:
    """`seen` is the column's entry in the model's summary."""
    about = encoder.columns[column]
    if about.kind == "category":
        count = FIRST_VALUE + min(len(encoder.vocabulary.values(encoder.position[column])), MOST_VALUES)
        return BandSample(np.arange(count), np.pad(seen["shares"], (0, count))[:count] + 1e-4, 0)
    seen, apart = (seen["sum"], []) if about.is_bag else (seen, [*about.special, np.nan])
    grid = np.array(seen["grid"] or [0.0])
    values = np.interp(np.arange(4 * len(grid) - 3) / 4, np.arange(len(grid)), grid)
    values = np.setdiff1d(values if (grid % 1).any() else values.round(), about.special) if len(grid) > 20 else grid
    places = np.searchsorted(seen["edges"], values)
    weights = np.array(seen["shares"])[places] / np.bincount(places)[places] + 1e-6
    return BandSample(np.append(values, apart), np.append(weights, np.full(len(apart), 1e-4)), len(values))


def typical_rows(encoder: Encoder, summary: dict[str, Any], values: dict[int, np.ndarray]) -> Rows:
    """Rows with these values of samples. Beside its sum, a cell has a typical size, and a vector its mean entries."""
    rows = probes(encoder, values)
    for column in values.keys() & encoder.bag_of.keys():
        size, _, *entries = encoder.number_rows[column]
        rows.numbers[size] = np.median(summary["columns"][column]["grid"])
        if isinstance(bag := encoder.bag_of[column], Projection):
            rows.numbers[entries] = bag.centers[:, None]
    return rows


def _round_between(about: Column, low: float, high: float) -> float:
    """The roundest number from `low` up to `high`, which is not included. For a date, that is a whole day."""
    units = (86400, 1) if about.kind == "date" else ()
    for digits in range(-math.ceil(math.log10(max(abs(low), abs(high)))), 18) if not units else ():
        if low <= (edge := round(math.ceil(low * 10.0**digits) / 10.0**digits, digits)) < high:
            return edge + 0.0
    return next((edge for unit in units if (edge := float(math.ceil(low / unit) * unit)) < high), low)


def cut(encoder: Encoder, column: int, sample: BandSample, points: np.ndarray) -> Bands:
    """`points` (values, any) is what the model gives each of the sample's values, alone and in its pairs."""
    about = encoder.columns[column]
    if about.kind == "category":
        known = encoder.vocabulary.values(encoder.position[column])[: len(sample.values) - FIRST_VALUE]
        return Bands(column, np.empty(0), ["missing", "any other value", *(f"is {each}" for each in known.to_pylist())])
    # Neighbours are merged, those first whose merging loses least, until few are left and all differ by a point.
    starts, means, weights = list(range(sample.ordinary)), points[: sample.ordinary], sample.weights[: sample.ordinary]
    while len(starts) > 1:
        gaps = np.square(np.diff(means, axis=0)).sum(axis=1)
        losses = gaps * weights[1:] * weights[:-1] / (weights[1:] + weights[:-1])
        i = int(losses.argmin() if len(starts) > MOST_BANDS else gaps.argmin())
        if len(starts) <= MOST_BANDS and gaps[i] >= 1:
            break
        merged = np.average(means[i : i + 2], axis=0, weights=weights[i : i + 2])
        means = np.vstack([means[:i], merged, means[i + 2 :]])
        weights = np.concatenate([weights[:i], [weights[i : i + 2].sum()], weights[i + 2 :]])
        del starts[i + 1]
    edges = [_round_between(about, *sample.values[start - 1 : start + 1].tolist()) for start in starts[1:]]
    texts = [phrases.instant(edge) if about.kind == "date" else repr(edge).removesuffix(".0") for edge in edges]
    names = [
        " and ".join([*[f"above {low}"] * bool(low), *[f"up to {high}"] * bool(high)]) or "any value"
        for low, high in itertools.pairwise(["", *texts, ""])
    ]
    if about.is_bag:
        return Bands(column, np.array(edges), [f"sum {name}" for name in names])
    return Bands(column, np.array(edges), [*names, *(f"the code {code:.10g}" for code in about.special), "missing"])
