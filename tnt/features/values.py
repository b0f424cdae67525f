"""The one rule for types: how any Arrow column becomes numbers, dates or category text.

Canonical columns are float64 with NaN for missing (numbers; dates, as seconds since 1970 in UTC), or large_string
with "" for missing (categories; lists and text, as their items joined by `items.SEPARATOR`; vectors, as in `vectors`).
"""

import contextlib
import re
import unicodedata
from collections import Counter, defaultdict
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.errors import InputError, shown
from tnt.features import items, spark_vectors, vectors
from tnt.features.hashing import text_buffers
from tnt.kernels.compiled import kernel

Kind = Literal["number", "date", "category", "list", "text", "vector"]
Canonical: TypeAlias = np.ndarray | pa.Array

# Missing only among numbers and dates: as categories, NA is a country code and None an answer.
MISSING_MARKERS = ("", "na", "n/a", "nan", "nat", "null", "none", "?", "-", ".", "#n/a", "<na>", "\\n")
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
DATE = r"^\d{4}-\d\d-\d\d([t ]\d\d:\d\d(:\d\d(\.\d+)?)?(z|[+-]\d\d(:?\d\d)?)?)?$"
_ZONED = r":\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)$"
_WHOLE = re.compile(r"^(-?[0-9]+)\.0+$")
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One chunk without dictionary encoding, with text of every layout, and pandas' intervals, as large_string."""
    if spark_vectors.is_spark_vector(column.type):
        return spark_vectors.as_lists(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
    if pa.types.is_dictionary(column.type) and is_interval(column.type.value_type):
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        return _interval_names(column.dictionary).take(column.indices)
    if is_interval(column.type):
        return _interval_names(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if is_text(column.type):
        column = column.cast(pa.large_string())
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def is_interval(dtype: pa.DataType) -> bool:
    return getattr(dtype, "extension_name", None) == "pandas.interval"


def _interval_names(intervals: pa.Array) -> pa.Array:
    """As pandas prints them, such as `(18, 25]`."""
    left, right = (to_categories("", end) for end in intervals.storage.flatten())
    opening = "[" if intervals.type.closed in ("left", "both") else "("
    closing = "]" if intervals.type.closed in ("right", "both") else ")"
    opening, comma, closing, nothing = (pa.scalar(mark, left.type) for mark in (opening, ", ", closing, ""))
    names = pc.binary_join_element_wise(opening, left, comma, right, closing, nothing)
    return pc.if_else(pc.equal(left, ""), None, names)


def is_text(dtype: pa.DataType) -> bool:
    # Types are compared by name, since Arrow 14 has no string_view.
    return str(dtype) in ("string", "large_string", "string_view", "null")


def is_list(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_list(dtype) or pa.types.is_large_list(dtype) or pa.types.is_fixed_size_list(dtype))


def _single_kind(name: str, dtype: pa.DataType) -> Kind | None:
    """`declared_kind`, for a column that must have one value in a cell."""
    if (kind := declared_kind(name, dtype)) in ("list", "vector"):
        raise InputError(f"Column {shown(name)} must hold one value in a cell, but has lists. Take one of their items.")
    return kind


def declared_kind(name: str, dtype: pa.DataType) -> Kind | None:
    """The kind that a type settles, or None for text, whose values decide.

    Lists of integers are vectors too if all have one length, which only the whole table can show.
    """
    types = pa.types
    if types.is_dictionary(dtype):
        declared_kind(name, dtype.value_type)
        return "category"
    if is_interval(dtype):
        return "category"
    if is_text(dtype):
        return None
    if types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype) or types.is_boolean(dtype):
        return "number"
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return "date"
    if spark_vectors.is_spark_vector(dtype):
        return "vector"
    if is_list(dtype):
        item = dtype.value_type.value_type if types.is_dictionary(dtype.value_type) else dtype.value_type
        if is_text(item) or types.is_integer(item):
            return "list"
        if types.is_floating(item):
            return "vector"
    raise InputError(
        f"Column {shown(name)} has type {str(dtype)[:60]}, which TNT cannot read. "
        "Expand it into number, text or date columns, or list it in columns.ignore."
    )


def folded(text: pa.Array) -> pa.Array:
    """Trimmed lower-case text, null where it is a marker for missing, for testing against NUMBER and DATE."""
    text = pc.ascii_lower(pc.utf8_trim_whitespace(text))
    return pc.if_else(pc.is_in(text, pa.array(MISSING_MARKERS, text.type)), None, text)


def count_true(mask: pa.Array) -> int:
    """The array's own `true_count` can crash Arrow 14."""
    return int(pc.sum(mask).as_py() or 0)


def filled_cells(text: pa.Array) -> pa.Array:
    """The different cells of a column, trimmed, without those that mean a missing number or date."""
    cells = pc.utf8_trim_whitespace(text.unique())
    return cells.filter(folded(cells).is_valid())


def blank_missing(batch: Any, markers: tuple[str, ...]) -> Any:
    """Apply the setting input.missing to the text columns of an Arrow batch or table."""
    if not markers:
        return batch
    listed = pa.array(markers, pa.large_string())

    def blanked(column: Any) -> Any:
        values = plain(column)
        if not is_text(values.type):
            return column
        values = pc.if_else(pc.is_in(pc.utf8_trim_whitespace(values), listed), None, values)
        return values.cast(pa.string()).dictionary_encode() if pa.types.is_dictionary(column.type) else values

    return type(batch).from_arrays([*map(blanked, batch.columns)], batch.schema.names)


def _require(name: str, text: pa.Array, pattern: str, what: str, fix: str = "Correct that value") -> None:
    bad = text.filter(pc.invert(pc.match_substring_regex(text, pattern)))
    if len(bad):
        raise InputError(
            f"Column {shown(name)} must hold {what}, but has {shown(bad[0].as_py())}. "
            f"{fix}, or list it in input.missing."
        )


def to_numbers(name: str, column: pa.Array) -> np.ndarray:
    """Booleans count as 0 and 1."""
    if _single_kind(name, column.type) == "date":
        raise InputError(f"Column {shown(name)} must hold numbers, but has dates.")
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.large_string())  # Arrow's direct cast can be off by one bit
    if is_text(column.type):
        column = _parsed_numbers(name, column)
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _parsed_numbers(name: str, text: pa.Array) -> pa.Array:
    with contextlib.suppress(pa.ArrowInvalid):
        return _cast_untidied(text, pa.float64())
    text = folded(text)
    text = pc.if_else(pc.equal(text, "true"), "1", pc.if_else(pc.equal(text, "false"), "0", text))
    _require(name, text, NUMBER, "numbers")
    return text.cast(pa.float64())


def _cast_untidied(text: pa.Array, dtype: pa.DataType) -> pa.Array:
    """Most columns need no tidying, which costs several times as much as the cast."""
    text = pc.if_else(pc.equal(pc.binary_length(text), 0), None, text)
    text[:64].cast(dtype)  # A cast that fails is slow too, so a few cells go ahead of the rest.
    return text.cast(dtype)


def to_timestamps(name: str, text: pa.Array) -> pa.Array:
    """ISO 8601 text as times in UTC."""
    with contextlib.suppress(pa.ArrowInvalid):
        return _cast_untidied(text, pa.timestamp("us"))
    text = folded(text)
    _require(name, text, DATE, "dates like 2024-01-31", "Set input.date_format, correct that value")
    text = pc.replace_substring_regex(pc.ascii_upper(text), r"(\.\d{6})\d+", r"\1")
    zoned = pc.match_substring_regex(text, _ZONED)
    try:
        return pc.coalesce(
            pc.if_else(zoned, text, None).cast(pa.timestamp("us", "UTC")).cast(pa.timestamp("us")),
            pc.if_else(zoned, None, text).cast(pa.timestamp("us")),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"Column {shown(name)} has a date that does not exist. {error}") from None


def to_seconds(name: str, column: pa.Array) -> np.ndarray:
    """A time without a zone is read as UTC, so the machine's own zone never matters."""
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if _single_kind(name, column.type) == "number":
        raise InputError(f"Column {shown(name)} must hold dates, but has numbers. Write them like 2024-01-31.")
    if is_text(column.type):
        column = to_timestamps(name, column)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    whole, part = np.divmod(column.cast(pa.int64()).fill_null(0).to_numpy(), _TICKS[column.type.unit])
    seconds = whole + part / _TICKS[column.type.unit]
    return np.where(column.is_null().to_numpy(zero_copy_only=False), np.nan, seconds)


def tidy(value: str) -> str:
    """One category value in canonical form: trimmed, accents composed, and 1.0 as 1."""
    value = value.strip()
    if not value.isascii():
        value = unicodedata.normalize("NFC", value)
    return _WHOLE.sub(r"\1", value) if "." in value else value


@kernel
def _may_be_untidy(offsets: np.ndarray, data: np.ndarray) -> bool:
    """Whether `tidy` could change any cell. Arrow's search for a regular expression takes 11 times as long."""
    for row in range(len(offsets) - 1):
        first, last = offsets[row], offsets[row + 1] - 1
        if last >= first and (data[first] <= 32 or data[last] <= 32):
            return True
    found = False
    for i in range(offsets[0], offsets[-1]):
        found |= (data[i] >= 128) | (data[i] == 46)
    return found


def to_categories(name: str, column: pa.Array) -> pa.Array:
    """Integers stay exact, whatever their size."""
    _single_kind(name, column.type)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
        digits = pc.if_else(whole, column, None).cast(pa.int64(), safe=False)
        column = pc.coalesce(digits.cast(pa.large_string()), column.cast(pa.large_string()))
    text = column.cast(pa.large_string())
    if text.null_count:
        text = text.fill_null("")
    if _may_be_untidy(*text_buffers(text)):
        coded = text.dictionary_encode()
        text = pa.array(map(tidy, coded.dictionary.to_pylist()), pa.large_string()).take(coded.indices)
    return text


def _flattened(name: str, column: pa.Array, kinds: tuple[Kind, ...], of_what: str) -> tuple[pa.Array, np.ndarray]:
    """The entries of a column of lists, end to end, and how many each row has. A missing cell has none."""
    if declared_kind(name, column.type) not in kinds:
        raise InputError(
            f"Column {shown(name)} must hold lists of {of_what}, but has {str(column.type)[:60]}. "
            "Give it as lists, in Parquet, JSON or a frame."
        )
    sizes = pc.list_value_length(column).fill_null(0).to_numpy()
    items.check_size(name, sizes.max())
    return plain(column.flatten()), sizes


def to_items(name: str, column: pa.Array) -> pa.Array:
    """An item is read as a category is. A missing cell is an empty list."""
    if column.null_count == len(column):
        return pa.repeat(pa.scalar("", pa.large_string()), len(column))
    entries, sizes = _flattened(name, column, ("list",), "text or integers")
    return items.joined(to_categories(name, entries), sizes)


def to_vectors(name: str, column: pa.Array) -> pa.Array:
    if column.null_count == len(column):
        return to_items(name, column)
    entries, sizes = _flattened(name, column, ("list", "vector"), "numbers")
    return vectors.joined(to_numbers(name, entries), sizes)


def to_words(name: str, column: pa.Array) -> pa.Array:
    coded = to_categories(name, column).dictionary_encode()
    cells = [items.joined_words(name, text) for text in coded.dictionary.to_pylist()]
    return pa.array(cells, pa.large_string()).take(coded.indices)


_READERS = {
    "number": to_numbers,
    "date": to_seconds,
    "category": to_categories,
    "list": to_items,
    "text": to_words,
    "vector": to_vectors,
}


def canonical(name: str, column: pa.Array | pa.ChunkedArray, kind: Kind) -> Canonical:
    return _READERS[kind](name, plain(column))


def loose_name(name: str) -> str:
    """Two names of columns may stand for each other if this is equal for them."""
    return tidy(name).casefold()


def bind_all(wanted: list[str], names: list[str]) -> list[str]:
    """As `bind_each`, but one column of the data never stands for two, such as `age` and `Age`."""
    bound = bind_each(wanted, names)
    meant: dict[str, str] = {}
    for name, found in zip(wanted, bound, strict=True):
        if meant.setdefault(found, name) != name:
            raise InputError(
                f"Columns {shown(meant[found])} and {shown(name)} are both needed, but the data has only "
                f"{shown(found)}. Add the other."
            )
    return bound


def bind(wanted: str, names: list[str], role: str = "Column") -> str:
    """The name in `names` that is meant: itself, or else the only one that differs by case and padding alone."""
    return bind_each([wanted], names, role)[0]


def bind_each(wanted: list[str], names: list[str], role: str = "Column") -> list[str]:
    """`bind` for each wanted column, in a time that grows with the sum of the two lists' lengths, not their product."""
    times, alike, bound = Counter(names), defaultdict(list), []
    for name in names if any(each not in times for each in wanted) else ():
        alike[loose_name(name)].append(name)
    for name in wanted:
        matches = [name] * times[name] or alike[loose_name(name)]
        if len(matches) > 1:
            raise InputError(f"{role} {shown(name)} appears {len(matches)} times in the data. Rename all but one.")
        if not matches:
            listed = ", ".join(map(shown, names[:12])) + (", ..." if len(names) > 12 else "")
            raise InputError(f"{role} {shown(name)} is not in the data, whose columns are {listed}.")
        bound.append(matches[0])
    return bound


_TYPED_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")


def loose_spelling(value: str) -> str:
    """What is left of a category without its letter case, letter width, typographer's marks and final full stop."""
    return unicodedata.normalize("NFKC", value).casefold().translate(_TYPED_MARKS).rstrip(".")
