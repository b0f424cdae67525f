"""Tuning soft trees on the workers: the student, and the trees in the teacher's blend."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tnt import settings
from tnt.boosting.rounds import Boosted
from tnt.features.encoder import LARGEST
from tnt.model.fitted_trees import FittedTrees
from tnt.pipeline import workers
from tnt.pipeline.preparation.encode import Encoded

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup
    from tnt.student.dgbdt import DGBDT
    from tnt.student.softening import Start

# Tuning takes about this many steps by default, unless two epochs take more.
STEPS = 2000
_GATES_AT_FULL_STEPS = 12_000  # A step costs in proportion to the gates, so more of them get fewer steps.


class Plan(NamedTuple):
    config: settings.Student
    start: "Start"
    signs: np.ndarray  # (features,) The direction of each monotone one.

    @property
    def steps(self) -> int:
        return int(STEPS * min(_GATES_AT_FULL_STEPS / self.start.feature.size, 1))

    def build(self, encoded: Encoded) -> "DGBDT":
        from tnt.student.dgbdt import DGBDT

        task = encoded.labels.target.task
        return DGBDT(task, self.start, encoded.bins, encoded.field_starts, self.signs, self.config)


def no_signs(encoded: Encoded) -> np.ndarray:
    return np.zeros(len(encoded.bins.sizes), np.int8)


def in_users_units(student: "DGBDT", encoded: Encoded) -> FittedTrees:
    return FittedTrees(**student.arrays(*encoded.labels.score_units))


def untuned(trees: Boosted, encoded: Encoded) -> tuple[FittedTrees, workers.Curve]:
    """Greedy trees as they are, with gates that are as good as hard. This needs neither torch nor the workers."""
    gates, (center, scale) = (trees.feature, trees.last_left), encoded.labels.score_units
    student = FittedTrees(
        feature=trees.feature,
        threshold=np.minimum(encoded.bins.edges[gates], 2 * LARGEST),
        sharpness=100 / encoded.bins.widths[gates],
        missing_right=trees.missing_right,
        leaves=scale * trees.leaves.astype(float),
        bias=scale * trees.bias + center,
        offset_starts=encoded.field_starts,
        offsets=np.zeros((encoded.field_starts[-1], len(trees.bias))),
    )
    return student, [{"epoch": 0.0, "loss": trees.validation_loss}]


def tune(
    trainer: workers.Trainer, encoded: Encoded, plans: list[Plan], process_group: "ProcessGroup", after: int = 0
) -> list[tuple[FittedTrees, workers.Curve]]:
    """`after` is how many learners the stage has trained before these. Only rank 0 gives its result."""
    trained, count = [], after + len(plans)
    for number, plan in enumerate(plans, after):
        student, curve = trainer.fit(process_group, partial(plan.build, encoded), plan.config.kind, number, count)
        trained.append((in_users_units(student, encoded), curve))
    return trained if process_group.rank == 0 else []
