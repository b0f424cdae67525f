"""The rows that pair terms are found on: samples of the table, with their codes and the trees' scores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tnt import settings
from tnt.model.fitted_trees import FittedTrees
from tnt.pairs.rows import ScoredRows
from tnt.pipeline.preparation.encode import Encoded
from tnt.runtime import shards
from tnt.runtime.clock import Clock
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.tasks import Task
from tnt.tasks.context import in_context
from tnt.terms.codes import column_codes

# Pairs are counted on this many rows, and screened and weighed on that many. Both are divided among the outputs.
_COUNTED_ROWS, _FITTED_ROWS = 4_000_000, 200_000
_ROWS_A_SECOND = 25_000  # Under a budget, pairs get no more rows than this for each second that is left.


class Samples(NamedTuple):
    """Random samples, as shards cut short. The fitted rows are the first of the counted ones."""

    counted: list[Shard]
    fitted: list[Shard]
    validation: list[Shard]
    deadline: float  # No pair is begun after it.

    @classmethod
    def of(cls, encoded: Encoded, clock: Clock) -> "Samples":
        most, outputs = _ROWS_A_SECOND * clock.left, encoded.labels.target.outputs
        sizes = ("train", _COUNTED_ROWS), ("train", _FITTED_ROWS), ("validation", _FITTED_ROWS)
        counted, fitted, validation = (
            shards.heads(encoded.split(split), int(min(rows, most)) // outputs) for split, rows in sizes
        )
        return cls(counted, fitted, validation, clock.deadline(0.7))


@dataclass(frozen=True)
class Store:
    """The rows with their codes and the trees' scores, which tasks write once and then read by column."""

    folder: str
    task: Task
    is_ordered: bool
    prior: np.ndarray | None = None  # If given, training rows have this score in place of the trees'.

    def read(self, parts: list[Shard], columns: list[int]) -> ScoredRows:
        names = ["score", "offset", "label", "weight", "block", *map(str, columns)]
        found = shards.concatenate(
            [shards.take(shards.read_file(shard.path(self.folder), names), slice(shard.rows)) for shard in parts]
        )
        if self.prior is not None and parts[0].split == "train":
            found["score"] = self.prior + found["offset"]
        codes = {column: found[str(column)] for column in columns}
        scores, offsets, labels, weights, blocks = (found[name] for name in names[:5])
        return ScoredRows(self.task, codes, scores, labels, weights, blocks, self.is_ordered, offsets)


def write_rows(
    run: Run,
    encoded: Encoded,
    trees: FittedTrees,
    config: settings.Student,
    edges: dict[int, np.ndarray],
    parts: list[Shard],
    folder: str,
) -> None:
    shared, labels, work = Shared.write(f"{folder}/_trees.safetensors", trees), encoded.labels, run.work
    # A student that follows another model's scores takes its pairs from those too.
    alpha = config.alpha if run.settings.columns.teacher else 0

    def write(shard: Shard) -> None:
        encoding = encoded.encoding.get()
        table, rows = encoding.read(shard)
        weights, truth = labels.of(table)
        if alpha:
            soft = shards.read(work, shard, ["soft"])["soft"][: shard.rows]
            truth = alpha * labels.target.task.predictions(soft) + (1 - alpha) * truth
        scores = shared.get().scores_as_trained(*encoding.as_trained(shard, table, rows), rows)
        columns = {str(column): column_codes(encoding.encoder, rows, column, own) for column, own in edges.items()}
        context = encoded.context_of(table, rows)
        about = {"score": in_context(labels.standard(scores), weights, context), "label": truth, "weight": weights}
        about["offset"] = in_context(np.zeros((len(weights), 1)), weights, context)
        about["offset"] = np.broadcast_to(about["offset"], about["score"].shape)
        shards.write(shard.path(folder), columns | about | {"block": table["block"].to_numpy()})

    run.engine.map(write, parts)
