"""A first stage as the saved model."""

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tnt.explain.paths import Path, hard_paths
from tnt.features.encoder import Encoder, Rows
from tnt.forest.forest import Forest
from tnt.kernels.compiled import spans
from tnt.model.predictor import Predictor, Stored, count_trees
from tnt.tasks import TASKS, Task

if TYPE_CHECKING:
    from tnt.model.parts import Parts


class _Fields(NamedTuple):
    forest: Forest
    # The trees' mean is a prediction of this task. Boosted trees hold scores, and so have regression here.
    task: Task
    shift: float = 0.0


class Voting(_Fields, Predictor):
    __slots__ = ()
    part_type = "voting"

    def scores(self, encoder: Encoder, rows: Rows, signal: np.ndarray | None = None) -> np.ndarray:
        means = np.empty((rows.numbers.shape[1], self.forest.value.shape[2]))
        for start, stop in spans(len(means), 8192):
            means[start:stop] = self.forest.answers(self.forest.reached(encoder, rows.take(slice(start, stop))))
        return self.task.scores(means) + self.shift

    def shifted(self, by: float) -> Self:
        return self._replace(shift=self.shift + by)

    def describe(self) -> str:
        return count_trees(len(self.forest.value), self.forest.adjective)

    def stored(self) -> Stored:
        return {"task": str(self.task), "shift": self.shift}, {}

    @classmethod
    def restored(cls, about: dict[str, Any], arrays: dict[str, np.ndarray], forest: Forest | None) -> Self:
        assert forest is not None
        return cls(forest, TASKS[about["task"]], about["shift"])

    @property
    def has_paths(self) -> bool:
        return True

    def paths(self, parts: "Parts", row: Rows, signal: np.ndarray | None, output: int, count: int) -> list[Path]:
        return hard_paths(self.forest, parts.encoder, parts.mean_names, row, output, count)
