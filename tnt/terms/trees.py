"""Soft trees as a term."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.soft_trees import scoring
from tnt.soft_trees.scoring import SoftTrees
from tnt.terms.base import Arrays, Term


@dataclass(frozen=True, eq=False)
class TreeSum(Term):
    kind = "trees"

    trees: SoftTrees

    def add_scores(self, encoder: Encoder, rows: Rows, out: np.ndarray) -> None:
        scoring.add_scores(self.trees, encoder, rows, out)

    def describe(self) -> str:
        count, leaves = self.trees.leaves.shape[:2]
        return f"{count:,} soft {'tree' if count == 1 else 'trees'} of {leaves} leaves"

    def requires(self, encoder: Encoder) -> list[str]:
        return []

    def stored(self) -> Arrays:
        return self.trees._asdict()

    @classmethod
    def restored(cls, arrays: Arrays) -> Self:
        return cls(SoftTrees._make(arrays[name] for name in SoftTrees._fields))
