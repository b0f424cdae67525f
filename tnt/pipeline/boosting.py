"""Greedy boosting as the stages use it, on the driver or on the workers."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tnt.boosting.coarse import CoarseBins
from tnt.boosting.greedy_splits import Limits
from tnt.boosting.grower import AllReduce, Grower
from tnt.boosting.rounds import Boosted, Sample, boost
from tnt.kernels.compiled import in_threads, threads
from tnt.pipeline import workers
from tnt.pipeline.preparation.encode import Encoded
from tnt.plan import BoostedRows, BoostingParams
from tnt.runtime import shards, storage
from tnt.runtime.clock import share_until
from tnt.runtime.run import Run
from tnt.runtime.shards import Arrays, Shard
from tnt.student.trees import ScaledTrees
from tnt.tasks import Task
from tnt.tasks.context import CONTEXT, in_context

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup

_TIMED_ROWS, _TREES_AT_USUAL_RATE = 50_000, 300
Pairs = tuple[tuple[int, int], ...]  # Of columns, by their positions.


class Constraints(NamedTuple):
    """What the user asks of a student's trees."""

    max_columns: int | None
    signs: np.ndarray  # (features,) The direction of each monotone one.
    pairs: Pairs = ()  # If there are any, no other two columns may meet.

    @classmethod
    def none(cls, encoded: Encoded) -> "Constraints":
        return cls(None, np.zeros(len(encoded.bins.sizes), np.int8))

    def within(self, pairs: Pairs) -> "Constraints":
        """With these pairs alone, even if there are none."""
        return self._replace(pairs=pairs) if pairs else self._replace(max_columns=1)


def as_sample(rows: Arrays) -> Sample:
    return Sample(rows["bins"], rows["label"], rows["weight"], {name: rows[name] for name in CONTEXT if name in rows})


@dataclass(frozen=True)
class Booster:
    """Grows trees on a table's rows. It goes to the workers if the driver cannot hold those."""

    work: str
    encoded: Encoded
    seed: int
    rows: BoostedRows
    constraints: Constraints
    alpha: float = 0.0  # The teacher's share in the labels.
    earlier: ScaledTrees | None = None  # The new trees fit what these leave unexplained.
    deadline: float = math.inf
    # If given, the trees fit the teacher's own predictions under this task's loss.
    task_for_teacher: Task | None = None
    hidden: tuple[int, ...] = ()  # No tree splits on these features.

    def read(self, parts: list[Shard], columns: tuple[str, ...], alpha: float = 0.0) -> Arrays:
        """Rows with these columns and all that a loss needs. The earlier trees' scores are part of their offsets."""
        task, kept = self.encoded.labels.target.task, [*columns, "label", "weight", *self.encoded.labels.context]
        # A mix of quantiles and labels would have other quantiles, so there the labels stay, and only tuning is taught.
        is_taught = bool(alpha) and (task.predicts_mean or task.has_queries or self.task_for_teacher)
        wanted = {*kept, *(["soft"] if is_taught else ()), *(self.earlier.reads if self.earlier else ())}

        def of_shard(shard: Shard) -> Arrays:
            rows = shards.read_head(self.work, shard, wanted)
            found = {name: rows[name] for name in kept}
            if is_taught:
                predicted = task.predictions(in_context(rows["soft"], rows["weight"], rows))
                found["label"] = alpha * predicted + (1 - alpha) * rows["label"]
            if self.earlier:
                found["offset"] = self.earlier.scores(rows) + rows.get("offset", 0)
            return found

        return shards.concatenate([of_shard(shard) for shard in parts])

    def validation(self, columns: tuple[str, ...], most: int) -> Arrays:
        return self.read(shards.heads(self.encoded.split("validation"), min(most, self.rows.validation)), columns)

    def _grow(
        self,
        params: BoostingParams,
        train: Sample,
        validation: Sample,
        deadline: float = math.inf,
        all_reduce: AllReduce | None = None,
    ) -> Boosted:
        encoded, (max_columns, signs, pairs) = self.encoded, self.constraints
        limits = Limits(
            params.depth,
            float(params.l2),
            float(params.min_hessian),
            max_columns or 2**params.depth,
            encoded.encoding.get().encoder.feature_columns,
            signs,
            np.array(pairs, np.int64).reshape(-1, 2),
        )
        coarse = CoarseBins.merging(encoded.bins) if self.rows.merges_bins else None
        if coarse:
            train, validation = coarse.of(train), coarse.of(validation)
        grower = Grower(train.bins, (coarse or encoded.bins).sizes, limits, all_reduce)
        trees = boost(
            self.task_for_teacher or encoded.labels.target.task, grower, train, validation, params, self.seed, deadline
        )
        return coarse.on_fine_bins(trees) if coarse else trees

    def _rate_until(self, deadline: float, params: BoostingParams, train: Sample) -> float:
        """A longer step, if a few timed trees show that only few will fit before the deadline."""
        few, fewer = (train.part(slice(rows)) for rows in (_TIMED_ROWS, 100))
        self._grow(replace(params, most_trees=1), few, fewer)  # This loads the kernels.
        started = time.time()
        self._grow(replace(params, most_trees=3), few, fewer)
        seconds_a_tree = (time.time() - started) / 3 * min(len(train.bins), params.window_rows) / len(few.bins)
        trees = max((deadline - time.time()) / seconds_a_tree, 1)
        return float(max(min(params.rate * (_TREES_AT_USUAL_RATE / trees) ** 0.7, 0.6), params.rate))

    def _grow_here(
        self, shapes: tuple[BoostingParams, ...], parts: list[Shard], process_group: "ProcessGroup | None" = None
    ) -> list[Boosted]:
        """On the driver or, with a process group, as one of the workers."""
        rank, size = (process_group.rank, process_group.size) if process_group else (0, 1)
        all_reduce = process_group.sum_arrays if process_group and size > 1 else None
        train = as_sample(self.read(parts[rank::size], ("bins",), self.alpha))
        train.bins[:, list(self.hidden)] = 0
        held, at_once = as_sample(self.validation(("bins",), self.rows.validation)), size == 1 and threads() > 1

        def grown(number: int) -> Boosted:
            params = shapes[number]
            deadline = self.deadline if at_once else share_until(self.deadline, 1 / (len(shapes) - number))
            if deadline < math.inf:
                rate = self._rate_until(deadline, params, train)
                # Each worker has timed its own trees, but all must take the same steps.
                params = replace(params, rate=float(all_reduce(np.array([rate]))[0]) / size if all_reduce else rate)
            return self._grow(params, train, held, deadline, all_reduce)

        found = in_threads(grown, range(len(shapes))) if at_once else [grown(number) for number in range(len(shapes))]
        return found if rank == 0 else []

    def grow(self, run: Run, shapes: tuple[BoostingParams, ...]) -> list[Boosted]:
        """Trees of each shape."""
        parts = shards.heads(self.encoded.split("train"), self.rows.train)
        if not self.rows.are_on_workers:
            return self._grow_here(shapes, parts)
        folder, training = f"{run.work}/boosting", run.settings.training
        training = replace(training, workers=min(training.workers, len(parts)))
        grown = workers.run_job(run, partial(self._grow_here, shapes, parts), folder, lambda *_: None, training)
        storage.remove(folder)
        return grown
