"""An amount for each value of each category column."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.kernels.compiled import kernel
from tnt.terms.base import Arrays, Term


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


@dataclass(frozen=True, eq=False)
class Amounts(Term):
    """Category column c has amounts for its first `starts[c + 1] - starts[c]` slots. The others add nothing."""

    kind = "amounts"

    starts: np.ndarray  # (category columns + 1,)
    amounts: np.ndarray  # (starts[-1], outputs)

    def add_scores(self, encoder: Encoder, rows: Rows, out: np.ndarray) -> None:
        _add_amounts(self.starts, self.amounts, encoder.vocabulary.starts, rows.slots, out)

    def describe(self) -> str:
        return ""

    def requires(self, encoder: Encoder) -> list[str]:
        return []

    def stored(self) -> Arrays:
        return {"offset_starts": self.starts, "offsets": self.amounts}

    @classmethod
    def restored(cls, arrays: Arrays) -> Self:
        return cls(arrays["offset_starts"], arrays["offsets"])
