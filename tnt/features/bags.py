"""A list or text column as numbers: how many items a cell has, and the sum of their amounts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tnt.features import items
from tnt.features.hashing import text_buffers, text_from
from tnt.features.vocabulary import FIRST_VALUE, Vocabulary


class Found(NamedTuple):
    """The known items of some cells."""

    sizes: np.ndarray  # (n,) How many items each cell has, known or not.
    rows: np.ndarray  # The cell that each known item is in. They rise.
    ids: np.ndarray  # Its position in the vocabulary.

    def shares(self, power: float) -> np.ndarray:
        """What each item's amount is multiplied by."""
        return np.asarray(self.sizes[self.rows] ** -float(power))


def find(vocabulary: Vocabulary, cells: pa.Array) -> Found:
    rows, texts = items.split(cells)
    slots = np.empty(len(rows), np.int32)
    vocabulary.find(0, texts, slots)
    is_known = slots >= FIRST_VALUE
    return Found(np.bincount(rows, minlength=len(cells)), rows[is_known], slots[is_known] - FIRST_VALUE)


@dataclass(frozen=True)
class Bag:
    """A cell's sum is that of its known items' amounts, divided by the number of all its items to the `power`."""

    column: int
    items: pa.Array  # The most frequent come first.
    amounts: np.ndarray  # (items, sums) float32
    power: float
    outputs: tuple[int, ...]  # The model's output that each sum was fitted for.
    names: tuple[str, ...]  # That output's class in words, or nothing if it is the only one.
    shared: int  # So many of the first items were in enough rows for a report to name them.

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.of([self.items])

    @property
    def width(self) -> int:
        """How many numbers follow a cell's size."""
        return len(self.outputs)

    def first(self, count: int) -> "Bag":
        """With no other items than the first."""
        return replace(self, items=self.items[:count], amounts=self.amounts[:count], shared=min(self.shared, count))

    def numbers(self, cells: pa.Array, amounts: np.ndarray | None = None) -> np.ndarray:
        """(1 + sums, n): each cell's size and then its sums, by these amounts or else the bag's own."""
        found = find(self.vocabulary, cells)
        terms = (self.amounts if amounts is None else amounts)[found.ids] * found.shares(self.power)[:, None]
        return np.array([found.sizes, *(np.bincount(found.rows, each, len(cells)) for each in terms.T)], float)

    def strongest(self, cells: pa.Array, signs: np.ndarray, outputs: np.ndarray, count: int) -> list[list[str]]:
        """For each cell, up to `count` items whose amounts for that output have that sign, the largest first."""
        found, chosen = find(self.vocabulary, cells), [list[str]() for _ in range(len(cells))]
        sums = np.array([self.outputs.index(each) if each in self.outputs else 0 for each in outputs.tolist()], int)
        pushes = self.amounts[found.ids, sums[found.rows]] * signs[found.rows]
        order = np.lexsort((-pushes, found.rows))
        order = order[(np.arange(len(order)) - np.searchsorted(found.rows, found.rows) < count) & (pushes[order] > 0)]
        for row, item in zip(found.rows[order].tolist(), self.items.take(found.ids[order]).to_pylist(), strict=True):
            chosen[row].append(item)
        return chosen

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        offsets, text = text_buffers(self.items)
        about = {"column": self.column, "power": self.power, "outputs": self.outputs, "names": self.names}
        return about | {"shared": self.shared}, {
            "text_offsets": offsets,
            "text": text[: offsets[-1]],
            "amounts": self.amounts,
        }

    @classmethod
    def restored(cls, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Bag":
        known = text_from(arrays["text_offsets"], arrays["text"])
        names, shared = tuple(about["names"]), about.get("shared", len(known))
        return cls(about["column"], known, arrays["amounts"], about["power"], tuple(about["outputs"]), names, shared)
