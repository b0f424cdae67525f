"""Reading one dict of plain values without Arrow, whose set-up costs more than scoring the row.

Whatever is not plain is left to the reader of tables, so the two cannot disagree.
"""

import contextlib
import math
import operator
import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.features.values import tidy
from tnt.features.vocabulary import UNSEEN, find_joined

_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?Z?)?")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
_NUMBER_TYPES = frozenset([float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32])
_TEXT_TYPES = frozenset([str])


class _NotPlainError(Exception):
    pass


def _seconds(value: Any) -> float | None:
    """A date or a time of whole seconds, as seconds since 1970."""
    if type(value) is str and _PLAIN_TIME.fullmatch(value):
        with contextlib.suppress(ValueError):
            value = datetime.fromisoformat(value)
    if type(value) is date:
        value = datetime(value.year, value.month, value.day)
    if isinstance(value, datetime) and value.microsecond == getattr(value, "nanosecond", 0) == 0:
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    if value is not None:
        raise _NotPlainError
    return None


def _text(value: Any, missing: frozenset[str]) -> str:
    """Only text is ever a marker for missing, so a number that is spelled like one cannot go on as text."""
    if type(value) is int and (text := str(value)) not in missing:
        return text
    if value is None or (type(value) is float and math.isnan(value)):
        return ""
    raise _NotPlainError


def _getter(names: list[str]) -> Callable[[dict[str, Any]], Sequence[Any]]:
    """`itemgetter` gives a tuple only for two names or more."""
    return operator.itemgetter(*names) if len(names) > 1 else lambda row: [row[name] for name in names]


class RowReader:
    def __init__(self, encoder: Encoder, missing: tuple[str, ...], warn: Callable[[int, list[str]], None]) -> None:
        """`warn` is told of each unseen value, with its column's position among the categories."""
        self._encoder, self._missing, self._warn = encoder, frozenset(("", *missing)), warn
        columns, self._tokens = [encoder.columns[i] for i in encoder.numbers], frozenset(missing)
        self._numbers_of = _getter([column.name for column in columns])
        self._values_of = _getter([encoder.names[i] for i in encoder.categories])
        self._dates = [i for i, column in enumerate(columns) if column.kind == "date"]
        # Where a comma is the decimal mark, a point may set thousands apart.
        self._has_commas = [column.reading.decimal == "," for column in columns]
        self._rounded_codes = {
            i: (column.rounded_codes(), column.rounded_codes(is_float32=True))
            for i, column in enumerate(columns)
            if column.special
        }
        self._always_looks_closer = bool(self._dates or self._rounded_codes)
        self._index, self._unseen = encoder.vocabulary.index, (encoder.vocabulary.starts[:-1] + UNSEEN).tolist()

    def __call__(self, row: Any) -> tuple[Sequence[str], Rows] | None:
        """The text of its categories, canonical but for spaces around it, and its row.

        It is None for anything but a dict that has a plain value for every column.
        """
        if type(row) is not dict:
            return None
        try:
            numbers, texts = self._numbers_of(row), self._values_of(row)
            if self._always_looks_closer or not _NUMBER_TYPES.issuperset(map(type, numbers)):
                numbers = self._numbers(list(numbers))
            if not (_TEXT_TYPES.issuperset(map(type, texts)) and self._tokens.isdisjoint(texts)):
                texts = self._texts(texts)
        except (KeyError, _NotPlainError):
            return None
        rows = Rows(np.array(numbers, np.float64).reshape(-1, 1), np.empty((len(texts), 1), np.int32))
        if (unseen := self._found(texts, rows.slots)) < 0:
            return None
        return self._tidied(list(texts), rows.slots) if unseen else texts, rows

    def _texts(self, values: Sequence[Any]) -> list[str]:
        texts = [value if type(value) is str else _text(value, self._missing) for value in values]
        return ["" if text in self._tokens else text for text in texts] if self._tokens else texts

    def _parsed(self, text: Any, has_commas: bool) -> float | None:
        if type(text) is str and text in self._missing:
            return None
        if type(text) is not str or not _PLAIN_NUMBER.fullmatch(text) or (has_commas and "." in text):
            raise _NotPlainError
        return float(text)

    def _numbers(self, numbers: list[Any]) -> Sequence[Any]:
        for i in self._dates:
            numbers[i] = None if type(numbers[i]) is str and numbers[i] in self._missing else _seconds(numbers[i])
        if not _NUMBER_TYPES.issuperset(map(type, numbers)):
            cells = zip(numbers, self._has_commas, strict=True)
            numbers = [each if type(each) in _NUMBER_TYPES else self._parsed(each, commas) for each, commas in cells]
        for i, by_type in self._rounded_codes.items():
            if numbers[i] is not None:
                numbers[i] = by_type[type(numbers[i]) is np.float32].get(float(numbers[i]), numbers[i])
        return numbers

    def _found(self, texts: Sequence[str], slots: np.ndarray) -> int:
        return find_joined(*self._index, "\0".join(texts).encode(), slots)

    def _tidied(self, texts: list[str], slots: np.ndarray) -> list[str]:
        """Known values are canonical already, so only the others are tidied. Their slots are corrected in place."""
        for i, slot in enumerate(slots.ravel().tolist()):
            if slot != self._unseen[i]:
                continue
            given, texts[i] = texts[i], "" if texts[i].strip() in self._missing else tidy(texts[i])
            found = slot if texts[i] == given else self._encoder.vocabulary.slot(i, texts[i])
            found = self._encoder.aliases[i].slot(texts[i]) if found == slot else found
            if found == slot:
                self._warn(i, [texts[i]])
            else:
                slots[i, 0] = found
        return texts
