"""The rows that pair terms and vectors are found on, with their codes and the trees' scores."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tnt.factors.star import Star
from tnt.features.vocabulary import UNSEEN
from tnt.pairs.rows import ScoredRows, Sources
from tnt.pipeline import configuration
from tnt.pipeline.preparation.encode import Encoded
from tnt.runtime import shards
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Arrays, Shard
from tnt.student.trees import ScaledTrees
from tnt.tasks import Task
from tnt.tasks.context import in_context
from tnt.terms.codes import BY_VALUE, EDGES, MISSING_CODE, column_codes, number_feature
from tnt.terms.pairs import PairTerm

ROWS_AT_ONCE = 1_000_000  # Of a shuffle.
_ABOUT = "score", "label", "weight", "block", "offset", "factored"


def column_of(source: int) -> int:
    return max(source, ~source)


def sources_of(term: PairTerm) -> Sources:
    return (~term.columns[0],) if len(term.columns) == 1 else term.columns


@dataclass(frozen=True)
class Store:
    """The rows with their codes and the trees' scores, which tasks write once and then read by column."""

    folder: str
    task: Task
    is_ordered: bool
    blocks: int  # How many the training rows have.
    prior: np.ndarray  # (outputs,) The score that suits the training rows best without any input.

    @classmethod
    def of(cls, run: Run, encoded: Encoded, folder: str) -> "Store":
        given, labels = run.settings, encoded.labels
        return cls(folder, labels.target.task, given.columns.time is not None, given.features.folds, labels.prior)

    def rows(self, arrays: Arrays, columns: Sequence[int]) -> ScoredRows:
        codes = {column: arrays[str(column)] for column in columns}
        scores, labels, weights, blocks, offsets, factored = (arrays[name] for name in _ABOUT)
        return ScoredRows(self.task, codes, scores, labels, weights, blocks, offsets, factored)

    def read(self, parts: list[Shard], columns: Sequence[int]) -> ScoredRows:
        names = [*_ABOUT, *map(str, columns)]
        found = shards.concatenate(
            [shards.take(shards.read_file(shard.path(self.folder), names), slice(shard.rows)) for shard in parts]
        )
        return self.rows(found, columns)

    def read_without_trees(self, parts: list[Shard], columns: Sequence[int]) -> ScoredRows:
        """The rows have the prior in place of the scores of the trees and the vectors."""
        rows = self.read(parts, columns)
        return replace(rows, scores=self.prior + rows.offsets - rows.factored)

    def table(self, shard: Shard, columns: Sequence[int]) -> pa.Table:
        """For a shuffle. Each row also has its `shard` and `row`, and a `chance` from 0 to 1 by which it is sampled.

        Only a training shard keeps its number. Any other gets a negative one.
        """
        table = shards.read_table(shard.path(self.folder), [*_ABOUT, *map(str, columns)])
        rows = np.arange(len(table), dtype=np.int32)
        number = np.full_like(rows, shard.number if shard.split == "train" else -1 - shard.number)
        # A shard's rows are in the order of their hashes, so its first ones are a random sample.
        chances = (rows / len(rows)).astype(np.float32)
        return table.append_column("shard", [number]).append_column("row", [rows]).append_column("chance", [chances])


def in_order(table: pa.Table, *names: str) -> pa.Table:
    """Shuffled rows in an order that does not depend on how they came: by these columns, and then by their places."""
    return table.sort_by([(name, "ascending") for name in (*names, "shard", "row")])


def as_arrays(table: pa.Table) -> Arrays:
    return {name: shards.to_numpy(table[name]) for name in table.column_names}


def usable_columns(run: Run, encoded: Encoded) -> list[int]:
    """A pair's effect follows no order, so it could undo that of a monotone column."""
    columns = encoded.encoding.get().encoder.columns
    monotone = configuration.monotone_columns(run.settings.student, columns, encoded.labels.target)
    return [i for i, each in enumerate(columns) if each.role == "input" and i not in monotone]


def edges_of(encoded: Encoded, columns: list[int]) -> dict[int, np.ndarray]:
    """A number's edges are those of its bins, merged until few are left. A category has none."""
    encoder, merged = encoded.encoding.get().encoder, encoded.bins.coarsen(EDGES + 2)[1]
    by_feature = dict(zip(encoder.features, merged[:, :EDGES], strict=True))
    edges = {column: by_feature.get(number_feature(encoder, column), np.full(EDGES, np.inf)) for column in columns}
    for term in earlier.each() if (earlier := encoded.earlier_pairs()) else ():
        edges |= {source: own for source, own in zip(sources_of(term), term.edges, strict=True) if source in edges}
    return edges


def whole_numbers(encoded: Encoded, columns: list[int], plain: Collection[str]) -> dict[int, np.ndarray]:
    """The sources, with their edges, of the numbers that might be categories as well: whole, and of many values.

    `plain` names the columns that the user wants read only as numbers.
    """
    encoding, found = encoded.encoding.get(), dict[int, np.ndarray]()
    only = [i for i in columns if encoding.encoder.columns[i].kind == "number"]
    numbers = encoding.read(shards.heads(encoded.split("train"), 20_000)[0], only)[1].numbers
    for i in only:
        if encoding.encoder.names[i] not in plain:
            values = numbers[encoding.encoder.position[i]]
            values = np.unique(values[np.isfinite(values)])
            found |= {~i: BY_VALUE} if len(values) > EDGES and not (values % 1).any() else {}
    return found


def code_counts(encoded: Encoded, column: int) -> np.ndarray:
    """About how many training rows have each of a column's codes."""
    encoder, rows = encoded.encoding.get().encoder, encoded.rows("train")
    if column not in encoder.categories:
        return np.full(MISSING_CODE + 1, rows / MISSING_CODE)
    starts = encoder.vocabulary.starts[encoder.position[column] :]
    counts = np.expm1(encoder.encodings[starts[0] : starts[1], 0].astype(float))
    counts[UNSEEN] = max(rows - counts.sum(), 0)
    return np.asarray(counts)


def write_rows(
    run: Run,
    encoded: Encoded,
    trees: ScaledTrees,
    edges: dict[int, np.ndarray],
    parts: list[Shard],
    folder: str,
    left_out: Star | None = None,
) -> None:
    """If a star is `left_out`, its scores are taken from the rows' offsets."""
    shared, labels, work = Shared.write(f"{folder}/_trees.safetensors", (trees, left_out)), encoded.labels, run.work
    # A student that follows another model's scores takes its pairs from those too.
    alpha, task = run.plan.students[0].config.alpha if run.settings.columns.teacher else 0, labels.target.task

    is_new = not run.settings.warm_start and encoded.stopping is None

    def write(shard: Shard) -> None:
        encoding, (trees, star) = encoded.encoding.get(), shared.get()
        table, rows = encoding.read(shard, only=set(map(column_of, edges)))
        weights, truth = labels.of(table)
        stored = shards.read_head(work, shard, [*trees.reads, *labels.context])
        if alpha:
            given = labels.standard(task.scores(table["teacher"].to_numpy()[:, None]))
            truth = alpha * task.predictions(given) + (1 - alpha) * truth
        # A list or a text is coded by its sum, which must not hold a training row's own label.
        coded = rows._replace(numbers=encoding.as_trained(shard, table, rows)[1].numbers) if encoding.bags else rows
        codes = {source: column_codes(encoding.encoder, coded, column_of(source), own) for source, own in edges.items()}
        if star:
            stored["offset"] = stored["offset"] - star.scores(codes)
        scores = trees.scores(stored).astype(float)
        about = {"score": in_context(scores, weights, stored), "label": truth, "weight": weights}
        about |= {"offset": in_context(np.zeros_like(scores), weights, stored), "block": table["block"].to_numpy()}
        # In an update, the offsets hold the earlier model's terms, whose factors are settled.
        factored = encoded.fixed_scores(work, shard)[: len(table)] if encoded.factors and is_new else 0 * scores
        about["factored"] = in_context(factored, weights, {"query": stored["query"]} if task.has_queries else {})
        shards.write(shard.path(folder), {str(column): own for column, own in codes.items()} | about)

    run.engine.map(write, parts)
