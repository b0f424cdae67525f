"""The default student, where pair terms were found to help: soft trees, plus those terms."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tnt.explain.paths import Path
from tnt.features.encoder import Encoder, Rows
from tnt.forest.forest import Forest
from tnt.model.predictor import Predictor, Stored
from tnt.model.soft_trees import SoftTrees
from tnt.pairs.terms import PairTerms

if TYPE_CHECKING:
    from tnt.model.parts import Parts


@dataclass(frozen=True)
class PairedTrees(Predictor):
    part_type = "soft-trees-and-pairs"
    requires = ("pairs",)

    trees: SoftTrees
    pairs: PairTerms

    def scores(self, encoder: Encoder, rows: Rows, signal: np.ndarray | None = None) -> np.ndarray:
        scores = self.trees.scores(encoder, rows)
        self.pairs.add_scores(encoder, rows, scores)
        return scores

    def shifted(self, by: float) -> Self:
        return replace(self, trees=self.trees.shifted(by))

    def describe(self) -> str:
        count = len(self.pairs.columns)
        return f"{self.trees.describe()} and {count} pair {'term' if count == 1 else 'terms'}"

    def stored(self) -> Stored:
        about, arrays = self.trees.stored()
        return about, arrays | {f"pairs.{name}": array for name, array in self.pairs._asdict().items()}

    @classmethod
    def restored(cls, about: dict[str, Any], arrays: dict[str, np.ndarray], forest: Forest | None) -> Self:
        trees = SoftTrees(*(arrays[name] for name in SoftTrees._fields))
        return cls(trees, PairTerms(*(arrays[f"pairs.{name}"] for name in PairTerms._fields)))

    @property
    def explainable(self) -> tuple[SoftTrees, PairTerms]:
        return self.trees, self.pairs

    @property
    def has_paths(self) -> bool:
        return True

    def paths(self, parts: "Parts", row: Rows, signal: np.ndarray | None, output: int, count: int) -> list[Path]:
        return self.trees.paths(parts, row, signal, output, count)
