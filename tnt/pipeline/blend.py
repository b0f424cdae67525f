"""The trees that are blended with the teacher's networks.

They are a student without a teacher. So on validation rows, the teacher is never worse than that student.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tnt import settings
from tnt.boosting.rounds import Recipe
from tnt.model.fitted_trees import FittedTrees
from tnt.pipeline import boosting, tuning, workers
from tnt.pipeline.preparation.encode import Encoded
from tnt.runtime import shards
from tnt.runtime.run import Run
from tnt.runtime.shards import Shard


class Blended(NamedTuple):
    recipe: Recipe  # The shape of tree that suits the table.
    config: settings.Student
    trees: FittedTrees
    curve: workers.Curve

    def is_student(self, config: settings.Student) -> bool:
        """Whether a student with these settings would be trained alike. The others bear only on later steps."""
        later = {name: getattr(self.config, name) for name in ("pair_terms", "pair_cells", "refit", "undistilled")}
        return replace(config, **later) == self.config


def plan(run: Run, encoded: Encoded, teacher: settings.Teacher) -> tuple[Recipe, tuning.Plan, float]:
    """The best greedy trees' recipe, the plan to tune them, and their validation loss so far.

    They are tuned with the teacher's batches and epochs, where those are set.
    """
    from tnt.student.softening import soften

    recipe, trees = boosting.best(run, encoded, time_share=0.15)
    validation = boosting.draw(run, encoded, "validation", ["features"])
    config = settings.Student(
        alpha=0,
        gates="column",
        batch_size=teacher.batch_size,
        epochs=teacher.epochs,
        sample_rows=run.settings.student.sample_rows,
    )
    start = soften(encoded.labels.target.task, trees, encoded.bins, validation, run.clock.deadline(0.05))
    return recipe, tuning.Plan(config, start, tuning.no_signs(encoded)), trees.validation_loss


def tree_scores(encoded: Encoded, trees: FittedTrees, shard: Shard) -> np.ndarray:
    """In training's units, from the features as training sees them."""
    encoding, labels = encoded.encoding.get(), encoded.labels
    table, rows = encoding.read(shard)
    return labels.standard(trees.scores_as_trained(*encoding.as_trained(shard, table, rows), rows))


def network_scores(folder: str, shard: Shard) -> np.ndarray:
    return shards.read_file(shard.path(f"{folder}/network"))["score"][: shard.rows]


def network_share(run: Run, encoded: Encoded, trees: FittedTrees, folder: str) -> float:
    """The networks' share in the blend that has the least loss on validation rows."""
    held, task = boosting.as_sample(boosting.draw(run, encoded, "validation", [])), encoded.labels.target.task
    sampled = shards.heads(encoded.split("validation"), len(held.bins))
    networks = np.concatenate([network_scores(folder, shard) for shard in sampled])
    others = np.concatenate([tree_scores(encoded, trees, shard) for shard in sampled])

    def loss(share: float) -> float:
        return held.loss(task, share * networks + (1 - share) * others)

    return float(min(np.linspace(0, 1, 11), key=loss))
