"""The rows that pair terms are found on: samples of the table, with their codes and the trees' scores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tnt.pairs.rows import ScoredRows
from tnt.pipeline.preparation.encode import Encoded
from tnt.plan import PairSearch
from tnt.runtime import shards
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.student.trees import ScaledTrees
from tnt.tasks import Task
from tnt.tasks.context import in_context
from tnt.terms.codes import column_codes


class Samples(NamedTuple):
    """Random samples, as shards cut short. The fitted rows are the first of the counted ones."""

    counted: list[Shard]
    fitted: list[Shard]
    validation: list[Shard]

    @classmethod
    def of(cls, encoded: Encoded, plan: PairSearch) -> "Samples":
        return cls(
            shards.heads(encoded.split("train"), plan.counted_rows),
            shards.heads(encoded.split("train"), plan.fitted_rows),
            shards.heads(encoded.split("validation"), plan.fitted_rows),
        )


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
    run: Run, encoded: Encoded, trees: ScaledTrees, edges: dict[int, np.ndarray], samples: Samples, folder: str
) -> None:
    shared, labels, work = Shared.write(f"{folder}/_trees.safetensors", trees), encoded.labels, run.work
    # A student that follows another model's scores takes its pairs from those too.
    alpha = run.plan.students[0].config.alpha if run.settings.columns.teacher else 0

    def write(shard: Shard) -> None:
        encoding, trees = encoded.encoding.get(), shared.get()
        table, rows = encoding.read(shard)
        weights, truth = labels.of(table)
        stored = shards.sample(work, [shard], [*trees.reads, *(["soft"] if alpha else ())], shard.rows)
        if alpha:
            truth = alpha * labels.target.task.predictions(stored["soft"]) + (1 - alpha) * truth
        # A list or a text is coded by its sum, which must not hold a training row's own label.
        coded = rows._replace(numbers=encoding.as_trained(shard, table, rows)[1].numbers) if encoding.bags else rows
        columns = {str(column): column_codes(encoding.encoder, coded, column, own) for column, own in edges.items()}
        scores, context = trees.scores(stored).astype(float), encoded.context_of(table, rows)
        about = {"score": in_context(scores, weights, context), "label": truth, "weight": weights}
        about["offset"] = in_context(np.zeros_like(scores), weights, context)
        shards.write(shard.path(folder), columns | about | {"block": table["block"].to_numpy()})

    run.engine.map(write, samples.counted + samples.validation)
