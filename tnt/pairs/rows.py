"""The rows that pair terms are fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tnt.tasks import Task


@dataclass(frozen=True)
class ScoredRows:
    """Rows with the scores that the trees gave them. Labels, scores and weights are in training's own units."""

    task: Task
    codes: dict[int, np.ndarray]  # (n,) for each column.
    scores: np.ndarray  # (n, outputs)
    labels: np.ndarray  # (n, outputs)
    weights: np.ndarray  # (n,)
    blocks: np.ndarray  # (n,) Each training row's fold or, if `is_ordered`, its stretch of time.
    is_ordered: bool
    offsets: np.ndarray | float = 0.0  # (n, outputs) The part of the scores that is not the trees'.

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def residuals(self) -> np.ndarray:
        """What the trees leave unexplained (n, outputs), times the weights."""
        return np.asarray(-self.weights[:, None] * self.task.gradients(self.task.predictions(self.scores), self.labels))

    @cached_property
    def hessians(self) -> np.ndarray:
        return self.task.hessians(self.task.predictions(self.scores), self.weights[:, None])

    @property
    def losses(self) -> np.ndarray:
        return np.asarray(self.weights * self.task.losses(self.scores, self.labels))

    def _may_see(self, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        """A row never sees its own block, and so never its own label. With an order in time it sees only the past."""
        return np.asarray(other < own if self.is_ordered else other != own)

    def folds(self, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each block: which of the first `count` rows are in it, and a mask of all the rows that they may see."""
        for block in np.unique(self.blocks[:count]):
            yield np.flatnonzero(self.blocks[:count] == block), self._may_see(block, self.blocks)

    def seen_by(self, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each block: which of all the rows are in it, and a mask of the first `count` rows that may see them."""
        for block in np.unique(self.blocks):
            yield np.flatnonzero(self.blocks == block), self._may_see(self.blocks[:count], block)
