"""The part of a model that gives scores. Each pipeline saves its last stage as one."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from tnt.features.encoder import Encoder, Rows
from tnt.forest.forest import Forest

if TYPE_CHECKING:
    from tnt.explain.explainer import Explainer
    from tnt.explain.paths import Path
    from tnt.model.parts import Parts

Stored = tuple[dict[str, Any], dict[str, np.ndarray]]  # JSON, and arrays by name.


class Predictor:
    """A subclass defines the first five methods. It then says which explanations it can give, and defines those.

    `signal` is each row's sequence or image as bytes (rows, bytes), for a model that reads one.
    """

    __slots__ = ()
    part_type: ClassVar[str]  # Its key in `registry.PARTS`.
    packages: ClassVar[tuple[str, ...]] = ()  # What scoring needs beyond TNT's own requirements.

    def scores(self, encoder: Encoder, rows: Rows, signal: np.ndarray | None = None) -> np.ndarray:
        """Logits or values (rows, outputs), in the user's units."""
        raise NotImplementedError

    def shifted(self, by: float) -> Self:
        """The same predictor with that added to every score."""
        raise NotImplementedError

    def describe(self) -> str:
        """The words that complete "This model is"."""
        raise NotImplementedError

    def stored(self) -> Stored:
        raise NotImplementedError

    @classmethod
    def restored(cls, about: dict[str, Any], arrays: dict[str, np.ndarray], forest: Forest | None) -> Self:
        """The inverse of `stored`. `forest` is the model's first stage, which is saved by itself."""
        raise NotImplementedError

    @property
    def reads_signal(self) -> bool:
        """If so, no column can be changed on its own, and there is no importance or dependence by column."""
        return False

    def requires(self, encoder: Encoder) -> list[str]:
        """Its entries in the saved model's list of what a reader must understand."""
        return []

    def explainer_against(self, encoder: Encoder, rows: Rows, weights: np.ndarray) -> "Explainer | None":
        """What gives its exact Shapley values against these rows. Only an additive model has one."""
        return None

    def explainer(self, encoder: Encoder, background: dict[str, np.ndarray]) -> "Explainer | None":
        """The same, from the `background` of an earlier one."""
        return None

    @property
    def has_paths(self) -> bool:
        return False

    def paths(self, parts: "Parts", row: Rows, signal: np.ndarray | None, output: int, count: int) -> list["Path"]:
        """The conditions that one row meets in each of the `count` trees that moved this output most."""
        raise NotImplementedError

    @property
    def class_merges(self) -> np.ndarray | None:
        """A hierarchy of the classes, as the two children (classes - 1, 2) of each node above them."""
        return None

    @property
    def has_activation_maps(self) -> bool:
        return False

    def activation_maps(self, parts: "Parts", table: pa.Table, of_teacher: bool) -> np.ndarray:
        """(rows, height, width), for a table of raw images."""
        raise NotImplementedError


def count_trees(count: int, kind: str) -> str:
    return f"{count:,} {kind} tree" if count == 1 else f"{count:,} {kind} trees"
