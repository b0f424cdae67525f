"""Distillation: soft trees learn from a teacher. A new student, a small table's refit and an update all come here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tnt.forest.forest import Forest
from tnt.pipeline import workers
from tnt.pipeline.boosting import Constraints
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.synthetic import add_synthetic_rows
from tnt.pipeline.teacher import TrainedTeacher
from tnt.pipeline.tuning import Fit, Tuner, greedy_start
from tnt.plan import Distillation
from tnt.runtime.clock import share_until
from tnt.runtime.progress import Update
from tnt.runtime.run import Run
from tnt.student.trees import ScaledTrees

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup


def distil(
    run: Run,
    encoded: Encoded,
    plans: Sequence[Distillation],
    teacher: TrainedTeacher | None,
    forest: Forest | None,
    constraints: Constraints,
    folder: str,
    update: Update,
    earlier: ScaledTrees | None = None,
) -> list[Fit]:
    """A student for each plan, which goes on from any `earlier` trees. They share one job on the workers."""
    starts, tuners = [], []
    for number, plan in enumerate(plans):
        rows = encoded
        if teacher and plan.synthetic_rows:
            rows = add_synthetic_rows(run, encoded, plan, teacher.blend, forest, f"{folder}/rows")
        if teacher and teacher.trees and len(plan.shapes) > 1:  # The teacher's own trees have tried every shape.
            plan = replace(plan, shapes=(plan.shapes[teacher.trees.shape],))
        update(0, "greedy start")
        deadline = share_until(run.plan.timetable.deadline("start"), 1 / (len(plans) - number))
        starts.append(greedy_start(run, rows, plan, constraints, deadline, earlier)._replace(greedy=()))
        if plan.tuning:
            tuners.append(Tuner.of(run, rows, plan, starts[-1], constraints.signs, folder, "tuning"))

    def job(process_group: "ProcessGroup") -> list[Fit]:
        tuned = [tuner.tune(process_group, number, len(tuners)) for number, tuner in enumerate(tuners)]
        return tuned if process_group.rank == 0 else []

    if not tuners:
        return starts
    return workers.run_job(run, job, folder, update, local_steps=tuners[0].trainer.descent.local_steps)
