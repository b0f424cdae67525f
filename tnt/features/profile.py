"""Deciding a text column's kind from counts that add up over any pieces of the table."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.errors import SHARED_ROWS, InputError, masked, shown
from tnt.features.values import DATE, NUMBER, Kind, folded, to_categories

_EXAMPLES = 25
# 12 kg, $5 or 7%, in a column that could not be read as numbers.
WITH_UNIT = r"^([$€£¥]\s?-?\d[\d.,]*|-?\d[\d.,]*(\s?[%$€£¥]|\s[^\d\s]{1,6}|kg|km|cm|mm|ms|k|m))$"


class DistinctCells(NamedTuple):
    """The different cells of a text column, which are usually far fewer than its rows."""

    cells: pa.Array
    values: pa.Array  # As `folded` gives them, so two may be equal.
    counts: pa.Array
    is_number: pa.Array
    places: pa.Array  # For each row, the place of its cell among these.

    @classmethod
    def of(cls, text: pa.Array) -> "DistinctCells":
        coded = text.dictionary_encode("encode")
        values, counts = folded(coded.dictionary), pa.array(np.bincount(coded.indices.to_numpy()))
        return cls(coded.dictionary, values, counts, pc.match_substring_regex(values, NUMBER), coded.indices)

    def as_categories(self, name: str) -> pa.Array:
        """The rows in canonical form, as a dictionary array."""
        return pa.DictionaryArray.from_arrays(self.places, to_categories(name, self.cells), safe=False)

    def rows(self, mask: pa.Array) -> int:
        return int(pc.sum(self.counts.filter(mask)).as_py() or 0)


@dataclass
class TextProfile:
    present: int = 0
    numbers: int = 0
    dates: int = 0
    booleans: int = 0
    padded: int = 0  # 007 and 19-digit ids, which a float would damage
    with_unit: int = 0
    # The first few distinct values in sort order: the same however the table is cut.
    parsed: set[str] = field(default_factory=set)
    others: set[str] = field(default_factory=set)

    def add(self, distinct: DistinctCells) -> None:
        values, is_number, rows = distinct.values, distinct.is_number, distinct.rows

        def first(mask: pa.Array, so_far: set[str]) -> set[str]:
            if len(so_far) == _EXAMPLES:  # Then only a value before the last of them can matter.
                mask = pc.and_(mask, pc.less(values, pa.scalar(max(so_far), values.type)))
            chosen = values.filter(mask).unique()
            return set(chosen.take(pc.bottom_k_unstable(chosen, _EXAMPLES)).to_pylist()) if len(chosen) else set()

        is_date = pc.match_substring_regex(values, DATE)
        is_parsed = pc.or_(is_number, is_date)
        self.merge(
            TextProfile(
                present=rows(values.is_valid()),
                numbers=rows(is_number),
                dates=rows(is_date),
                booleans=rows(pc.is_in(values, pa.array(["true", "false"], values.type))),
                padded=rows(pc.match_substring_regex(values, r"^(0\d+|\d{17,})$")),
                with_unit=rows(pc.match_substring_regex(values, WITH_UNIT)),
                parsed=first(is_parsed, self.parsed),
                others=first(pc.invert(is_parsed), self.others),
            )
        )

    def merge(self, other: "TextProfile") -> None:
        for name, value in vars(other).items():
            mine = getattr(self, name)
            setattr(self, name, set(sorted(mine | value)[:_EXAMPLES]) if isinstance(mine, set) else mine + value)

    def decide(self, name: str) -> tuple[Kind, str | None]:
        """The column's kind, and a warning if its owner may have expected another."""
        if self.present in (self.numbers, self.booleans):
            return ("category" if self.padded else "number"), None
        if self.present == self.dates:
            return "date", None
        what, parsed = ("numbers", self.numbers) if self.numbers > self.dates else ("dates", self.dates)
        example = shown(min(self.others or self.parsed))
        if parsed >= 0.9 * self.present and len(self.others) <= 3 and len(self.parsed) >= _EXAMPLES:
            raise InputError(
                f"Column {shown(name)} holds {what}, except in {self.present - parsed:,} rows, such as {example}. "
                "Correct them, list such values in input.missing, or list the column in columns.categorical."
            )
        is_shared = len(self.others) == 1 and self.present - parsed >= SHARED_ROWS
        kept = example if is_shared else f"cells like {masked(min(self.others or self.parsed))}"
        if parsed > 0.5 * self.present:
            return "category", f"Column {shown(name)} is mostly {what}, but is read as categories because of {kept}."
        if self.with_unit and self.with_unit + self.numbers > 0.5 * self.present:
            return "category", (
                f"Column {shown(name)} has units in its cells, but several of them or few values, so it "
                "is read as categories. To have it read as numbers, convert them to one unit and remove it."
            )
        return "category", None
