"""Other spellings of a known category.

A code that training knew as `01` is `1` once pandas or a spreadsheet has handled it. A cell that is not in the
vocabulary is therefore matched by what it stands for. It takes a slot only if exactly one value stands for the same.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.features.spelling import dates, numbers
from tnt.features.vocabulary import FIRST_VALUE, UNSEEN, Vocabulary

_MOST_SPELLED_VALUES = 10_000
_DIGITS = re.compile(r"\+?(-?)0*([0-9]+?)(?:\.([0-9]*?)0*)?")
_INTERVAL = re.compile(r"([(\[])(\S+), (\S+)([)\]])")
_ZERO_TIME = re.compile(r"[T ]00:00:00(\.0*)?$|\.0+$")
_SPELLED = {mark: re.compile(numbers.pattern(mark)) for mark in numbers.OTHER_MARK}
# Cells that `shortest` may change, and cells that it may give. Testing for these first keeps most cells out of Python.
_PADDED = r"^(\+[0-9]|-?0[0-9]|-?[0-9]+\.[0-9]*0$|(?i:true|false)$|[(\[].*[)\]]$)"
_SHORT_OR_PADDED = r"^([+-]?[0-9]+(\.[0-9]*)?|(?i:true|false)|[(\[].*[)\]])$"
_ANY_BUT_WHOLE = r"^0|[^0-9]"


def shortest(value: str) -> str:
    """The spelling that a parser would give back: without padding zeros, and with booleans in lower case."""
    if digits := _DIGITS.fullmatch(value):
        return f"{digits[1]}{digits[2]}.{digits[3] or ''}".removesuffix(".")
    if interval := _INTERVAL.fullmatch(value):
        return f"{interval[1]}{shortest(interval[2])}, {shortest(interval[3])}{interval[4]}"
    return value.lower() if value.lower() in ("true", "false") else value


def _numbers_or_dates(value: str) -> set[str]:
    """The number that a cell stands for, if it is not ambiguous, or every date that it may stand for."""
    if _DIGITS.fullmatch(value):  # A plain number is taken at its word.
        return {shortest(value)}
    found = set()
    for mark, pattern in _SPELLED.items():
        if pattern.match(value) and not set(value) & set(numbers.CURRENCIES):
            digits = re.sub(f"[{numbers.OTHER_MARK[mark]}{numbers.GAPS}()]|-$", "", value).replace(",", ".")
            sign = "-" if value[-1] in "-)" else ""
            found.add(shortest(sign + digits.replace(numbers.MINUS, "-")))
    if found:
        return found if len(found) == 1 else set()
    moments = [moment.iso(dates.POSIX_LAST_YEAR) for moment in dates.meanings(value).values()]
    moments += [value.replace(" ", "T")] if re.match(r"\d{4}-\d\d-\d\d[T ]", value) else []
    return {_ZERO_TIME.sub("", moment) for moment in moments}


class Aliases:
    """For one category column. Its tables are built when a cell first needs them."""

    def __init__(self, vocabulary: Vocabulary, column: int) -> None:
        self._vocabulary, self._column = vocabulary, column
        self._values = vocabulary.values(column)
        self._start = int(vocabulary.starts[column])

    @cached_property
    def _is_spelled(self) -> bool:
        """Whether all values are numbers or dates. Only then is `1,5` the value `1.5`, or `4.1.2023` a date."""
        return len(self._values) <= _MOST_SPELLED_VALUES and all(_numbers_or_dates(v.as_py()) for v in self._values)

    def _meanings(self, value: str) -> set[str]:
        return _numbers_or_dates(value) if self._is_spelled else {shortest(value)}

    @cached_property
    def _slots(self) -> dict[str, list[int]]:
        """The slots of the values that are not spelled as what they stand for, by what that is."""
        is_odd = pc.match_substring_regex(self._values, _ANY_BUT_WHOLE if self._is_spelled else _PADDED)
        found = defaultdict(list)
        for i, value in zip(np.flatnonzero(is_odd).tolist(), self._values.filter(is_odd).to_pylist(), strict=True):
            for meaning in self._meanings(value) - {value}:
                found[meaning].append(self._start + FIRST_VALUE + i)
        return dict(found)

    @cached_property
    def _worth_trying(self) -> str:
        if self._is_spelled:
            return "." if self._slots else _ANY_BUT_WHOLE
        return _SHORT_OR_PADDED if self._slots else _PADDED

    @cached_property
    def _is_worth_trying(self) -> Callable[[str], object]:
        return re.compile(self._worth_trying).search

    def slot(self, value: str) -> int:
        """The slot for a cell that is not in the vocabulary, which is the unseen one unless it is an alias."""
        unseen = self._start + UNSEEN
        found: set[int] = set()
        for meaning in self._meanings(value) if self._is_worth_trying(value) else ():
            exact = self._vocabulary.slot(self._column, meaning)
            found.update(self._slots.get(meaning, ()) if exact == unseen else [exact])
        return found.pop() if len(found) == 1 else unseen

    def resolve(self, text: pa.Array, slots: np.ndarray) -> None:
        """Correct `slots`, the result of looking `text` up, in place."""
        rows = np.flatnonzero(slots == self._start + UNSEEN)
        if not len(rows):
            return
        rows = rows[np.asarray(pc.match_substring_regex(text.take(rows), self._worth_trying), bool)]
        coded = text.take(rows).dictionary_encode()
        slots[rows] = np.array([*map(self.slot, coded.dictionary.to_pylist())], np.int32)[coded.indices.to_numpy()]

    def listed(self) -> dict[str, int]:
        """The shortest spelling of each value that has another, with its slot counted from the column's start."""
        unseen = self._start + UNSEEN
        new = [meaning for meaning in self._slots if self._vocabulary.slot(self._column, meaning) == unseen]
        return {meaning: self._slots[meaning][0] - self._start for meaning in new if len(self._slots[meaning]) == 1}
