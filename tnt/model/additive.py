"""The default student: a bias plus a sum of terms."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tnt import registry
from tnt.explain.explainer import Explainer
from tnt.explain.paths import Path, strongest_paths
from tnt.features.encoder import Encoder, Rows
from tnt.forest.forest import Forest
from tnt.kernels.gates import GATE
from tnt.model.predictor import Predictor, Stored
from tnt.terms.base import Arrays, Term
from tnt.terms.trees import TreeEffects

if TYPE_CHECKING:
    from tnt.model.parts import Parts


@dataclass(frozen=True, eq=False)
class Additive(Predictor):
    part_type = "soft-trees"

    bias: np.ndarray  # (outputs,)
    terms: tuple[Term, ...]  # At most one of each kind. Training always gives amounts and trees.

    @cached_property
    def _bias_as_row(self) -> np.ndarray:
        return self.bias.astype(float)[None]

    def scores(self, encoder: Encoder, rows: Rows, signal: np.ndarray | None = None) -> np.ndarray:
        out = self._bias_as_row.repeat(rows.numbers.shape[1], 0)
        for term in self.terms:
            term.add_scores(encoder, rows, out)
        return out

    def shifted(self, by: float) -> Self:
        return replace(self, bias=self.bias + by)

    def describe(self) -> str:
        return " and ".join(filter(None, (term.describe() for term in self.terms)))

    def requires(self, encoder: Encoder) -> list[str]:
        return [name for term in self.terms for name in term.requires(encoder)]

    def stored(self) -> Stored:
        kinds = [term.kind for term in self.terms]
        part_type = "soft-trees-and-pairs" if "pairs" in kinds else "soft-trees"
        arrays = {name: array for term in self.terms for name, array in term.stored().items()}
        return {"type": part_type, "gate": GATE, "terms": kinds}, arrays | {"bias": self.bias}

    @classmethod
    def restored(cls, about: dict[str, Any], arrays: Arrays, forest: Forest | None) -> Self:
        kinds = (registry.load(registry.TERMS[kind]) for kind in about["terms"])
        return cls(arrays["bias"], tuple(kind.restored(arrays) for kind in kinds))

    def explainer(self, encoder: Encoder, background: Arrays) -> Explainer:
        return Explainer(self.bias, self.terms, encoder, background)

    def explainer_against(self, encoder: Encoder, rows: Rows, weights: np.ndarray) -> Explainer:
        return Explainer.against(self.bias, self.terms, encoder, rows, weights)

    @property
    def has_paths(self) -> bool:
        return True

    def paths(self, parts: "Parts", row: Rows, signal: np.ndarray | None, output: int, count: int) -> list[Path]:
        trees = next(each for each in parts.exact_explainer().effects if isinstance(each, TreeEffects))
        return strongest_paths(trees, parts.mean_names, row, output, count)
