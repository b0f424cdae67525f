"""A small table's second teacher: several kinds of model, each trained on several folds of all its non-test rows.

One validation split of a small table is too few rows to choose by. Here each fold's model stops by its own held-out
rows, the folds are averaged, and the kinds are blended by their scores on rows that they never saw.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tnt import settings
from tnt.boosting.rounds import Recipe
from tnt.features.swapping import draw_sources, swapped
from tnt.kernels.compiled import in_threads
from tnt.model.voting import Voting
from tnt.pipeline import boosting, tuning, workers
from tnt.pipeline.embed import binned_leaves
from tnt.pipeline.preparation.encode import Encoded
from tnt.runtime import shards
from tnt.runtime.shards import Arrays
from tnt.tasks import Task

if TYPE_CHECKING:
    from tnt.teacher.blueprint import Blueprint
    from tnt.training.learner import Learner

Scores = dict[str, np.ndarray]  # (rows, outputs) for each kind of model.
_COLUMNS = "features", "bins", "fields", "label", "weight", "block"
_NETWORK_STEPS = 2000  # At most.
_BLEND_ROUNDS = 30
_SWAPPED_SHARE = 0.2


class Table(NamedTuple):
    real: Arrays  # The training rows and then the validation rows.
    made_up: Arrays  # These have no label yet.
    forest: Scores  # Of the real rows, out of bag, and then of the made-up ones. Empty without a bagged forest.


@dataclass(frozen=True)
class Folds:
    """Goes to tasks. A row's fold is its block modulo `modulus`, so rows of one group share a fold."""

    work: str
    encoded: Encoded
    seed: int
    count: int
    modulus: int
    made_up_rows: int
    blueprint: "Blueprint"
    forest: Voting | None
    softened: Recipe | None  # The trees of this recipe are also softened and tuned. None is for networks alone.

    def table(self) -> Table:
        """Every task makes the same one."""
        encoded, encoding, labels = self.encoded, self.encoded.encoding.get(), self.encoded.labels
        parts = encoded.split("train") + encoded.split("validation")
        columns = [*_COLUMNS, *["forest"] * bool(self.forest), *["items"] * bool(encoding.bags)]
        real = shards.concatenate([shards.read(self.work, shard, columns) for shard in parts])

        size = encoded.rows("train"), len(encoding.encoder.columns)
        bases, sources = draw_sources(*size, self.made_up_rows, _SWAPPED_SHARE, self.seed)
        made_up = swapped(encoding.encoder, real, sources) | {"weight": real["weight"][bases]}
        if not self.forest:
            return Table(real, made_up, {})
        means = self.forest.forest.answers(binned_leaves(self.forest.forest, encoded.bins, made_up["bins"]))
        theirs = self.forest.task.scores((means - labels.center) / labels.scale)
        return Table(real, made_up, {"forest": np.concatenate([self.forest.task.scores(real.pop("forest")), theirs])})

    def held_out(self, real: Arrays, fold: int) -> np.ndarray:
        return np.asarray(real["block"] % self.modulus == fold)

    def scores(self, fold: int) -> Scores | None:
        """Of the real rows and then the made-up ones. None if the fold leaves either side with too little."""
        from tnt.student.softening import soften
        from tnt.training.in_memory import fit_here, scores_of

        encoded, task, config = self.encoded, self.encoded.labels.target.task, self.blueprint.config
        real, made_up, _ = replace(self, forest=None).table()
        train, held = (shards.take(real, side) for side in (~self.held_out(real, fold), self.held_out(real, fold)))
        if not (train["weight"].any() and held["weight"].any()):
            return None
        everything, seed = shards.concatenate([{name: real[name] for name in made_up}, made_up]), (self.seed, fold)

        def trained(build: Callable[[], "Learner"], name: str, steps: int) -> np.ndarray:
            rows = len(train["weight"])
            batch_size = config.batch_size or 2 * workers.default_batch_size(rows)
            epochs = config.epochs or workers.default_epochs(rows, batch_size, steps)
            return scores_of(fit_here(build, train, held, name, batch_size, epochs, seed), everything)

        found = {"network": trained(self.blueprint.build_teacher, "teacher", _NETWORK_STEPS)}
        if self.softened is None:
            return found
        recipes = boosting.recipes(encoded)
        grow = partial(boosting.grow, self.seed + fold, encoded, boosting.as_sample(train), boosting.as_sample(held))
        grown = in_threads(grow, recipes)
        found |= {
            f"trees of depth {a.depth}": b.scores(everything["bins"]) for a, b in zip(recipes, grown, strict=True)
        }
        start = soften(task, grown[recipes.index(self.softened)], encoded.bins, held)
        plan = tuning.Plan(settings.Student(alpha=0), start, tuning.no_signs(encoded))
        return found | {"soft trees": trained(partial(plan.build, encoded), "student", plan.steps // 3)}

    def blend(self, table: Table, by_fold: dict[int, Scores]) -> tuple[np.ndarray, dict[str, float]]:
        """The teacher's scores for the real and the made-up rows, and each kind's share in them."""
        rows = {fold: np.flatnonzero(self.held_out(table.real, fold)) for fold in by_fold}
        order, kinds = np.concatenate(list(rows.values())), next(iter(by_fold.values()))
        means = {kind: np.mean([each[kind] for each in by_fold.values()], axis=0) for kind in kinds} | table.forest
        unseen = [
            np.concatenate([(table.forest | by_fold[fold])[kind][own] for fold, own in rows.items()]) for kind in means
        ]
        held = shards.take(table.real, order)
        found = blend_shares(self.encoded.labels.target.task, np.array(unseen), held["label"], held["weight"])
        blended = np.tensordot(found, np.array(list(means.values())), 1).astype(np.float32)
        return blended, dict(zip(means, found.tolist(), strict=True))


def blend_shares(task: Task, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Shares for models' `scores` (models, n, outputs), after "Ensemble Selection from Libraries of Models".

    Each starts with one vote, so that none is dropped by chance. Each round gives one more to the most helpful.
    """
    votes = np.ones(len(scores))
    for _ in range(_BLEND_ROUNDS):
        total = np.tensordot(votes, scores, 1)
        votes[np.argmin([weights @ task.losses((total + each) / (votes.sum() + 1), labels) for each in scores])] += 1
    return np.asarray(votes / votes.sum())
