"""The exposure and offset columns as a term.

Every pipeline's score gets these added, so they are no part of a predictor and are not saved as one. They are a term so
that they are explained and exported as the others are.
"""

from dataclasses import dataclass

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.terms.addends import Addend
from tnt.terms.base import Arrays, Term
from tnt.terms.expressions import Expression, Offset


@dataclass(frozen=True, eq=False)
class Offsets(Term):
    kind = "offsets"

    columns: list[int]

    def expressions(self, encoder: Encoder) -> list[Expression]:
        return [Offset(column) for column in self.columns]

    def describe(self) -> str:
        return "the exposure or offset"

    def background(self, encoder: Encoder, rows: Rows, weights: np.ndarray) -> Arrays:
        # An exposure of zero has no logarithm, so such rows have no part in its mean.
        added = np.array([encoder.offsets(rows, column) for column in self.columns])
        counted = weights * np.isfinite(added)
        totals = (np.where(counted, added, 0) * counted).sum(axis=1)
        return {"added_means": totals / (counted.sum(axis=1) + 1e-300)}

    def addends(self, encoder: Encoder, background: Arrays) -> list[Addend]:
        means = zip(self.columns, background["added_means"][:, None], strict=True)
        return [Addend(Offset(column), mean, {column: Offset(column)}) for column, mean in means]
