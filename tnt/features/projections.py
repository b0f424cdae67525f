"""A vector column as numbers: a weighted sum of its entries that foretells the label, and the entries themselves."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tnt.features import vectors
from tnt.features.bags import Bag


@dataclass(frozen=True)
class Projection(Bag):
    """A bag without items, whose `amounts` (length, sums) weigh the entries.

    Gates on single entries follow a smooth direction poorly, which is what the sums are for.
    """

    name: str  # The column's, for messages.
    centers: np.ndarray  # (length,) These are taken off the entries before a sum, and stand in for missing ones.

    @property
    def width(self) -> int:
        return len(self.outputs) + len(self.centers)

    def first(self, count: int) -> Bag:
        return self

    def numbers(self, cells: pa.Array, amounts: np.ndarray | None = None) -> np.ndarray:
        """(1 + sums + length, n): how many entries each cell has, its sums, and its entries."""
        values = vectors.matrix(self.name, cells, len(self.centers))
        # Unlike a matrix product, this adds in one order however many rows there are.
        sums = np.einsum(
            "ne,es->sn",
            np.nan_to_num(values - self.centers),
            (self.amounts if amounts is None else amounts).astype(float),
        )
        return np.vstack([(~np.isnan(values)).sum(axis=1), sums, values.T])

    def strongest(self, cells: pa.Array, signs: np.ndarray, outputs: np.ndarray, count: int) -> list[list[str]]:
        return [[] for _ in range(len(cells))]

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        about, arrays = super().stored()
        return about | {"name": self.name}, arrays | {"centers": self.centers}

    @classmethod
    def restored(cls, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> Bag:
        return cls(**vars(Bag.restored(about, arrays)), name=about["name"], centers=arrays["centers"])
