"""Rows and gates in the user's own words: raw column names, raw units."""

import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.features.columns import Column
from tnt.features.encoder import Encoder, Feature, Rows
from tnt.features.values import canonical
from tnt.features.vocabulary import FIRST_VALUE, MISSING, UNSEEN

_MOST_LISTED = 4


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def amount(value: float) -> str:
    return f"{value:+,.0f}" if abs(value) >= 1000 else f"{value:+.3g}"


def instant(seconds: float) -> str:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=round(min(max(seconds, -6e10), 2.5e11)))
    return f"{moment:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")


def value_text(column: Column, value: float) -> str:
    text = instant(value) if column.kind == "date" else f"{value:.10g}"
    return f"{text} (special code)" if value in column.special else text


def cells(encoder: Encoder, table: pa.Table, rows: Rows, column: int, chosen: np.ndarray) -> np.ndarray:
    """Phrases such as `age = 52` or `income is missing`, for one column in the chosen rows."""
    about, position = encoder.columns[column], encoder.position[column]
    if about.kind == "category":
        coded = pc.dictionary_encode(canonical(about.name, table[about.name].take(chosen), "category"))
        values, index = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        slots = np.empty(len(values), np.int64)
        slots[index] = rows.slots[position, chosen] - encoder.vocabulary.starts[position]
        texts = [
            None if slot == MISSING else f"{value} (unseen in training)" if slot == UNSEEN else value
            for value, slot in zip(values, slots, strict=True)
        ]
    else:
        values, index = np.unique(rows.numbers[position, chosen], return_inverse=True)
        texts = [None if math.isnan(value) else value_text(about, value) for value in values.tolist()]
    return np.array(
        [f"{about.name} is missing" if text is None else f"{about.name} = {text}" for text in texts], object
    )[index]


def _listed(encoder: Encoder, feature: Feature, threshold: float, right: bool) -> str | None:
    """A gate on a category's encoding as the values that it singles out, if those are few."""
    position = encoder.position[feature.column]
    first, stop = encoder.vocabulary.starts[position : position + 2]
    taken = (encoder.encodings[first:stop, feature.part].astype(float) > threshold) == right
    is_fewer = 2 * taken.sum() <= len(taken)
    slots = np.flatnonzero(taken == is_fewer).tolist()
    if not 0 < len(slots) <= _MOST_LISTED:
        return None
    values, apart = encoder.vocabulary.values(position), {MISSING: "missing", UNSEEN: "unseen"}
    names = [f"'{values[slot - FIRST_VALUE]}'" for slot in slots if slot not in apart]
    names += [word for slot, word in apart.items() if slot in slots]
    return f"is {' or '.join(names)}" if is_fewer else f"is not {' nor '.join(names)}"


def feature_name(encoder: Encoder, means: list[str], feature: int) -> str:
    about = encoder.features[feature]
    column = encoder.columns[about.column]
    if about.kind in ("missing", "special"):
        return f"{column.name} is {'missing' if about.kind == 'missing' else f'{column.special[about.part]:g}'}"
    what = means[about.part - 1] if about.kind == "mean" else about.kind
    return column.name if about.kind == "value" else f"{what} of {column.name}"


def condition(encoder: Encoder, means: list[str], feature: int, threshold: float, right: bool) -> str:
    """One side of a gate. `means` says what each mean encoding is a mean of."""
    about = encoder.features[feature]
    column, sign = encoder.columns[about.column], ">" if right else "≤"
    if about.kind == "value":
        return f"{column.name} {sign} {instant(threshold) if column.kind == 'date' else number(threshold)}"
    if about.kind in ("missing", "special"):
        what = "missing" if about.kind == "missing" else f"the code {column.special[about.part]:g}"
        return f"{column.name} is {'' if right else 'not '}{what}"
    if column.kind == "category" and (listed := _listed(encoder, about, threshold, right)):
        return f"{column.name} {listed}"
    if about.kind == "count":
        return f"{column.name} has a value seen {sign} {number(math.expm1(min(max(threshold, 0), 40)))} times"
    if about.kind == "mean":
        return f"{column.name} has a value with {means[about.part - 1]} {sign} {number(threshold)}"
    return f"{about.kind} of {column.name} {sign} {threshold:.1f}"
