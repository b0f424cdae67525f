"""An amount for each value of each category column."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.kernels.compiled import kernel
from tnt.terms.addends import Addend, Columns
from tnt.terms.base import Arrays, Effects, Term
from tnt.terms.expressions import Code, Expression, LookUp


@kernel
def _add_amounts(
    starts: np.ndarray, amounts: np.ndarray, slot_starts: np.ndarray, slots: np.ndarray, out: np.ndarray
) -> None:
    for c in range(len(slots)):
        first, stop = starts[c] - slot_starts[c], starts[c + 1]
        for k in range(out.shape[1]):
            for row in range(len(out)):
                at = first + slots[c, row]
                out[row, k] += amounts[at, k] if at < stop else 0.0


@kernel
def _add_differences(
    starts: np.ndarray,
    amounts: np.ndarray,
    means: np.ndarray,
    slot_starts: np.ndarray,
    columns: np.ndarray,
    slots: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` (n, columns, outputs) how each category's amount differs from the background's mean one."""
    for row in range(len(out)):
        for c, column in enumerate(columns):
            at = starts[c] + slots[c, row] - slot_starts[c]
            for k in range(out.shape[2]):
                out[row, column, k] += (amounts[at, k] if at < starts[c + 1] else 0.0) - means[c, k]


@dataclass(frozen=True, eq=False)
class Amounts(Term):
    """Category column c has amounts for its first `starts[c + 1] - starts[c]` slots. The others add nothing."""

    kind = "amounts"

    starts: np.ndarray  # (category columns + 1,)
    amounts: np.ndarray  # (starts[-1], outputs)

    def _look_ups(self, encoder: Encoder) -> dict[int, LookUp]:
        """By column, for those that have any amount."""
        tables = zip(encoder.categories, np.split(self.amounts, self.starts[1:]), strict=False)
        return {column: LookUp.by_position(Code(column), table) for column, table in tables if table.any()}

    def expressions(self, encoder: Encoder) -> list[Expression]:
        return list(self._look_ups(encoder).values())

    def describe(self) -> str:
        return ""  # They are tuned with the trees, and go unnamed beside them.

    def add_scores(self, encoder: Encoder, rows: Rows, out: np.ndarray) -> None:
        _add_amounts(self.starts, self.amounts, encoder.vocabulary.starts, rows.slots, out)

    def scaled(self, factor: float | np.ndarray) -> Self:
        return type(self)(self.starts, np.dot(self.amounts, factor))

    def without(self, encoder: Encoder, dropped: Collection[Columns]) -> Self:
        is_kept = np.array([(column,) not in dropped for column in encoder.categories], bool)
        return type(self)(self.starts, np.where(is_kept.repeat(np.diff(self.starts))[:, None], self.amounts, 0.0))

    def plus(self, position: int, added: np.ndarray) -> Self:
        """With `added` (all its slots, outputs) added to the amounts of one category column."""
        tables = np.split(self.amounts, self.starts[1:-1])
        tables[position] = added + np.pad(tables[position], [(0, len(added) - len(tables[position])), (0, 0)])
        return type(self)(np.cumsum([0, *map(len, tables)]), np.concatenate(tables))

    def background(self, encoder: Encoder, rows: Rows, weights: np.ndarray) -> Arrays:
        means = np.zeros((len(encoder.categories), self.amounts.shape[1]))
        for column, amounts in self._look_ups(encoder).items():
            means[encoder.position[column]] = np.average(amounts.values(encoder, rows), axis=0, weights=weights)
        return {"offset_means": means}

    def addends(self, encoder: Encoder, background: Arrays) -> list[Addend]:
        means, look_ups = background["offset_means"], self._look_ups(encoder)
        return [Addend(own, means[encoder.position[column]], {column: own}) for column, own in look_ups.items()]

    def effects(self, encoder: Encoder, background: Arrays) -> "AmountEffects":
        return AmountEffects(self, encoder, background)

    def requires(self, encoder: Encoder) -> list[str]:
        return []

    def stored(self) -> Arrays:
        return {"offset_starts": self.starts, "offsets": self.amounts}

    @classmethod
    def restored(cls, arrays: Arrays) -> Self:
        return cls(arrays["offset_starts"], arrays["offsets"])


class AmountEffects(Effects[Amounts]):
    @cached_property
    def _columns(self) -> np.ndarray:
        return np.array(self.encoder.categories, np.int64)

    def add_shapley(self, rows: Rows, out: np.ndarray) -> None:
        means, slot_starts = self.background["offset_means"], self.encoder.vocabulary.starts
        _add_differences(self.term.starts, self.term.amounts, means, slot_starts, self._columns, rows.slots, out)
