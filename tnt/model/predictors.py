"""The part of a model that gives scores. Each pipeline saves its last stage as one."""

from typing import NamedTuple, Protocol

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.forest.forest import Cascading, Forest
from tnt.kernels.compiled import spans
from tnt.model.soft_trees import SoftTrees
from tnt.tasks import links
from tnt.zoo.imported.forest import Imported
from tnt.zoo.oblique.predictor import HardObliqueTrees, ObliqueTrees


class Predictor(Protocol):
    def scores(self, encoder: Encoder, rows: Rows, signal: np.ndarray | None = None) -> np.ndarray:
        """Logits or values (n, outputs), in the user's units."""

    def shifted(self, by: float) -> "Predictor":
        """With that added to every score."""


class Voting(NamedTuple):
    """A first stage on its own. `task` links its trees' mean to a score; a boosted one needs no link."""

    forest: Forest
    task: str
    shift: float = 0.0

    def scores(self, encoder: Encoder, rows: Rows, signal: np.ndarray | None = None) -> np.ndarray:
        value = self.forest.value
        means = np.empty((rows.numbers.shape[1], value.shape[2]))
        for at in (slice(*span) for span in spans(len(means), 8192)):
            means[at] = self.forest.answers(self.forest.reached(encoder, rows.take(at)))
        return links.raw_scores(self.task, means) + self.shift

    def shifted(self, by: float) -> "Voting":
        return self._replace(shift=self.shift + by)


def describe(predictor: Predictor) -> str:
    def trees(count: int, kind: str) -> str:
        return f"{count:,} {kind} tree{'s' * (count != 1)}"

    if isinstance(predictor, SoftTrees | ObliqueTrees):
        count, leaves, _ = predictor.leaves.shape
        kinds: dict[type, str] = {SoftTrees: "soft", ObliqueTrees: "oblique soft", HardObliqueTrees: "oblique"}
        return f"{trees(count, kinds[type(predictor)])} of {leaves} leaves"
    if isinstance(predictor, Voting):
        kind = {Cascading: "cascading", Imported: "imported"}.get(type(predictor.forest), "hard")
        return trees(len(predictor.forest.value), kind)
    return str(predictor)
