"""The two steps that train soft trees, for the student and the teacher's blend: a greedy start, and joint tuning."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tnt import settings
from tnt.boosting.rounds import Boosted
from tnt.pairs.fitting import is_clearly_lower
from tnt.pipeline import workers
from tnt.pipeline.boosting import Booster, Constraints, as_sample
from tnt.pipeline.preparation.encode import Encoded
from tnt.plan import Distillation
from tnt.runtime.clock import share_until
from tnt.runtime.run import Run
from tnt.student import softening
from tnt.student.trees import ScaledTrees

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup

_GATES_AT_FULL_STEPS = 12_000  # A step costs in proportion to the gates, so more of them get fewer steps.
_SOFTENING_SHARE = 0.25  # Of the start's time.


class Fit(NamedTuple):
    trees: ScaledTrees
    curve: workers.Curve
    shape: int = 0  # The place among the plan's shapes of the one that validation rows chose.
    greedy: tuple[ScaledTrees, ...] = ()  # The trees of each shape that was tried, as they were grown.


def _validation_losses(booster: Booster, grown: list[Boosted]) -> list[np.ndarray]:
    """Each row's loss with the booster's earlier trees alone, and then with each of these as well."""
    task, held = booster.encoded.labels.target.task, as_sample(booster.validation(("bins",), booster.rows.validation))
    scores = np.zeros_like(held.labels), *(each.scores(held.bins) for each in grown)
    return [held.weights * task.losses(held.in_context(each), held.labels) for each in scores]


def greedy_start(
    run: Run,
    encoded: Encoded,
    plan: Distillation,
    constraints: Constraints,
    deadline: float,
    earlier: ScaledTrees | None = None,
) -> Fit:
    """The best of the plan's shapes of boosted tree, softened for tuning. They follow `earlier` trees, if they help."""
    if earlier and not plan.shapes:
        return Fit(earlier, [])
    grown_by = share_until(deadline, 1 - _SOFTENING_SHARE) if plan.tuning else deadline
    task, rows = encoded.labels.target.task, run.plan.boosted_rows
    booster = Booster(run.work, encoded, run.settings.seed, rows, constraints, plan.config.alpha, earlier, grown_by)
    if plan.synthetic_rows and not task.predicts_mean:  # The trees fit each of the teacher's quantiles by its median.
        task = task.with_parameters({"levels": [0.5] * encoded.labels.target.outputs})
        booster = replace(booster, alpha=1.0, task_for_teacher=task)
    grown = booster.grow(run, plan.shapes)
    best = 0
    if earlier or len(grown) > 1:
        without, *losses = _validation_losses(booster, grown)
        # Two more levels make a tree four times as slow to score, and sixteen times to explain. So a tie will not do.
        for other in range(1, len(grown)):
            is_deeper = plan.shapes[other].depth > plan.shapes[best].depth
            best = other if is_clearly_lower(losses[other], losses[best], least_z=float(is_deeper)) else best
        if earlier and not is_clearly_lower(losses[best], without):
            return Fit(earlier, [])
    greedy = tuple(softening.sharp(each, encoded.bins) for each in grown)
    trees = greedy[best]
    if plan.tuning:
        held = booster.validation(("features",), softening.ROWS)
        trees = softening.soften(task, trees, held, deadline)
    curve = [{"epoch": 0.0, "loss": grown[best].validation_loss}]
    return Fit(earlier.followed_by(trees) if earlier else trees, curve, best, greedy)


@dataclass(frozen=True)
class Tuner:
    """Goes to the workers, and tunes one sum of trees there."""

    trainer: workers.Trainer
    encoded: Encoded
    config: settings.Student
    start: Fit
    signs: np.ndarray  # (features,) The direction of each monotone one.

    @classmethod
    def of(
        cls, run: Run, encoded: Encoded, plan: Distillation, start: Fit, signs: np.ndarray, folder: str, step: str
    ) -> "Tuner":
        assert plan.tuning
        share = min(_GATES_AT_FULL_STEPS / start.trees.feature.size, 1)
        trainer = workers.trainer(run, encoded, folder, "student", plan.tuning, step, share)
        return cls(trainer, encoded, plan.config, start, signs)

    def tune(self, process_group: "ProcessGroup", number: int, count: int) -> Fit:
        """It is learner `number` of the `count` that this job trains."""
        from tnt.student.dgbdt import DGBDT

        task, field_starts = self.encoded.labels.target.task, self.encoded.field_starts
        build = partial(DGBDT, task, self.start.trees, field_starts, self.signs, self.config)
        student, curve = self.trainer.fit(process_group, build, self.config.kind, number, count)
        return self.start._replace(trees=student.trees(), curve=curve)
