"""Rows and gates in the user's own words: raw column names, raw units."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tnt.features.columns import Column
from tnt.features.encoder import LARGEST, Encoder, Feature, Rows
from tnt.features.values import plain, to_categories
from tnt.features.vocabulary import FIRST_VALUE, MISSING, UNSEEN

_MOST_LISTED, MOST_ITEMS = 4, 3
# Raw rows or, for a single row, the canonical text of each column that holds text.
Cells: TypeAlias = pa.Table | dict[str, str]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def amount(value: float) -> str:
    return f"{value:+,.0f}" if abs(value) >= 1000 else f"{value:+.3g}"


def instant(seconds: float) -> str:
    moment = datetime(1970, 1, 1) + timedelta(seconds=min(max(seconds, -6e10), 2.5e11))
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def value_text(column: Column, value: float) -> str:
    if column.kind == "date":
        return instant(round(value))
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e16 else f"{value:.10g}"


def _unit(column: Column) -> str:
    return {"text": "different words", "vector": "numbers"}.get(column.kind, "different items")


def _counted_items(
    encoder: Encoder, table: Cells, column: int, chosen: np.ndarray, sign: float, outputs: Any
) -> list[list[str]]:
    about = encoder.columns[column]
    if isinstance(table, dict):
        texts = pa.array([table[about.name]] * len(chosen), pa.large_string())
    else:
        texts = about.read(table[about.name].take(chosen))
    return encoder.bag_of[column].strongest(
        texts, np.full(len(chosen), sign), np.full(len(chosen), outputs), MOST_ITEMS
    )


def values(
    encoder: Encoder, table: Cells, rows: Rows, column: int, chosen: np.ndarray, sign: float = 1, outputs: Any = 0
) -> list[str | None]:
    """One column's cells in the chosen rows, as text. A missing one is None.

    Of a list or a text, these are the items that pushed each row's output most in the direction of `sign`.
    """
    about = encoder.columns[column]
    if about.is_bag:
        return [", ".join(items) or None for items in _counted_items(encoder, table, column, chosen, sign, outputs)]
    if about.kind != "category":
        numbers = rows.numbers[encoder.position[column], chosen].tolist()
        return [None if math.isnan(value) else value_text(about, value) for value in numbers]
    if isinstance(table, dict):
        return [table[about.name] or None] * len(chosen)
    return [text or None for text in to_categories(about.name, plain(table[about.name].take(chosen))).to_pylist()]


def cells(
    encoder: Encoder, table: Cells, rows: Rows, column: int, chosen: np.ndarray, sign: float = 1, outputs: Any = 0
) -> list[str]:
    """Phrases such as `age = 52` or `income is missing`, for one column in the chosen rows."""
    about, position = encoder.columns[column], encoder.position[column]
    if about.is_bag:
        counted = _counted_items(encoder, table, column, chosen, sign, outputs)
        return [
            f"{about.name} has " + (", ".join(f"'{each}'" for each in items) or f"{size:,.0f} {_unit(about)}")
            for items, size in zip(counted, rows.numbers[position, chosen], strict=True)
        ]
    if about.kind == "category":
        unseen = encoder.vocabulary.starts[position] + UNSEEN
        note, are_noted = " (unseen in training)", (rows.slots[position, chosen] == unseen).tolist()
    else:
        note, are_noted = " (special code)", [each in about.special for each in rows.numbers[position, chosen].tolist()]
    return [
        f"{about.name} is missing" if text is None else f"{about.name} = {text}{note * is_noted}"
        for text, is_noted in zip(values(encoder, table, rows, column, chosen), are_noted, strict=True)
    ]


def _parts_alike(rounded: float, threshold: float, beside: Sequence[float]) -> bool:
    return all((value > rounded) == (value > threshold) for value in beside)


def bound(threshold: float, beside: Sequence[float]) -> str:
    """A threshold with four digits, or as many more as it takes to leave each value of `beside` on its own side."""
    for more in range(14):
        text = f"{threshold:,.{more}f}" if abs(threshold) >= 1000 else f"{threshold:.{4 + more}g}"
        if _parts_alike(float(text.replace(",", "")), threshold, beside):
            break
    return text


def _date_bound(threshold: float, beside: Sequence[float]) -> str:
    seconds = math.floor(threshold), math.ceil(threshold)
    return instant(next((each for each in seconds if _parts_alike(each, threshold, beside)), threshold))


def _count_bound(threshold: float, beside: Sequence[float]) -> str:
    """The feature is log(1 + count) in float32, whose rounding may put a count on the other side of its gate."""
    times = math.floor(math.expm1(min(threshold, 40)))
    for value in beside:
        own = round(math.expm1(value))
        times = min(times, own - 1) if value > threshold else max(times, own)
    return f"{times:,}"


def _listed(encoder: Encoder, feature: Feature, threshold: float, right: bool) -> str | None:
    """A gate on a category's encoding as the values that it singles out, if those are few, and none of them rare."""
    position = encoder.position[feature.column]
    first, stop = encoder.vocabulary.starts[position : position + 2]
    taken = (encoder.encodings[first:stop, feature.part].astype(float) > threshold) == right
    is_fewer = 2 * taken.sum() <= len(taken)
    slots = np.flatnonzero(taken == is_fewer).tolist()
    if not 0 < len(slots) <= _MOST_LISTED or slots[-1] >= encoder.first_rare_slot(position):
        return None
    known, apart = encoder.vocabulary.values(position), {MISSING: "missing", UNSEEN: "unseen"}
    names = [f"'{known[slot - FIRST_VALUE]}'" for slot in slots if slot not in apart]
    names += [word for slot, word in apart.items() if slot in slots]
    return f"is {' or '.join(names)}" if is_fewer else f"is not {' nor '.join(names)}"


def feature_name(encoder: Encoder, means: list[str], feature: int) -> str:
    about = encoder.features[feature]
    column = encoder.columns[about.column]
    if about.kind in ("missing", "special"):
        return f"{column.name} is {'missing' if about.kind == 'missing' else f'{column.special[about.part]:g}'}"
    what = means[about.part - 1] if about.kind == "mean" else about.kind
    return column.name if about.kind == "value" else f"{what} of {column.name}"


def condition(
    encoder: Encoder, means: list[str], feature: int, threshold: float, right: bool, beside: Sequence[float]
) -> str:
    """One side of a gate. `means` says what each mean encoding is a mean of.

    `beside` has values of the feature. The words hold for each of them exactly when the gate's own test does.
    """
    about = encoder.features[feature]
    column, sign = encoder.columns[about.column], ">" if right else "≤"
    if threshold >= LARGEST:  # No value is larger, so such a gate parts only the missing ones from the rest.
        return f"{column.name} is {'' if right else 'not '}missing"
    if about.kind == "size":
        return f"{column.name} has {sign} {math.floor(threshold):,} {_unit(column)}"
    if about.kind == "sum":
        names = encoder.bag_of[about.column].names
        if about.part > len(names):  # A vector's entries follow its sums.
            return f"{column.name}[{about.part - len(names) - 1}] {sign} {bound(threshold, beside)}"
        name = names[about.part - 1]
        return f"{column.name} adds up to {sign} {bound(threshold, beside)}" + f" for '{name}'" * bool(name)
    if about.kind == "value":
        return f"{column.name} {sign} {(_date_bound if column.kind == 'date' else bound)(threshold, beside)}"
    if about.kind in ("missing", "special"):
        what = "missing" if about.kind == "missing" else f"the code {column.special[about.part]:.10g}"
        # Tuning can move such a gate so far that both of the flag's values lie on one side.
        is_set = beside[0] == 1 if len(beside) == 1 else right
        return f"{column.name} is {'' if is_set else 'not '}{what}"
    if column.kind == "category" and (listed := _listed(encoder, about, threshold, right)):
        return f"{column.name} {listed}"
    if about.kind == "count":
        return f"{column.name} has a value seen {sign} {_count_bound(threshold, beside)} times"
    if about.kind == "mean":
        return f"{column.name} has a value with {means[about.part - 1]} {sign} {bound(threshold, beside)}"
    return f"{about.kind} of {column.name} {sign} {math.floor(threshold)}"


def period(value: object) -> str:
    """A value that rows were grouped by. A time at midnight stands for its day."""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
    return "(missing)" if value is None else str(value).removesuffix(" 00:00:00")
