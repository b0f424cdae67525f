"""The further folds of a small table's teacher.

One validation split of a small table is too few rows to choose by, and too many to do without. So the teacher is
trained several times. Its first fold holds out the validation rows, as on any table. Each of the others holds out some
blocks of the training rows, and learns from the validation rows in their place.
"""

import time
from dataclasses import replace

import numpy as np

from tnt import settings
from tnt.pipeline.preparation.encode import Encoded
from tnt.plan import TrainingPlan
from tnt.runtime import shards
from tnt.runtime.engine import LocalEngine
from tnt.runtime.progress import Reporter
from tnt.runtime.run import Run
from tnt.runtime.shards import Shard


def run_in_a_task(given: settings.Settings, plan: TrainingPlan, work: str, fold: int, steps: tuple[str, ...]) -> Run:
    """A run that trains one fold on this task's CPU. `steps` are those of the timetable that a fold takes."""
    training = settings.Training(device="cpu", mixed_precision=False)
    given = replace(given, training=training, seed=given.seed + fold)
    timetable = plan.timetable.part(steps, time.time(), plan.timetable.deadline("folds"))
    plan = replace(plan, timetable=timetable, boosted_rows=replace(plan.boosted_rows, are_on_workers=False))
    return Run(LocalEngine(), given, work, Reporter(quiet=True), planned=plan)


def rows_of(run: Run, encoded: Encoded, fold: int, columns: set[str], folder: str) -> Encoded | None:
    """The table as a fold from 1 on splits it, or None if that leaves either side without weight.

    The rows of one group share a block, and so stay together.
    """
    assert run.plan.teacher
    columns = {"features", "bins", "fields", "label", "weight", *encoded.labels.context, *columns}
    parts = encoded.split("train") + encoded.split("validation")
    rows = shards.concatenate([shards.read(run.work, shard, [*columns, "block"]) for shard in parts])
    is_held = rows.pop("block") % run.plan.teacher.fold_modulus == fold - 1
    is_held[encoded.rows("train") :] = False
    written = []
    for split, side in (("train", ~is_held), ("validation", is_held)):
        if not rows["weight"][side].any():
            return None
        written.append(Shard(split, 0, int(np.sum(side)), folder))
        shards.write(written[-1].path(folder), shards.take(rows, side))
    return replace(encoded, shards=written)
