"""Counting category values across the cluster, and encoding those that the vocabulary has room for.

Each column's values are shared out among *counters* by their hash. No task holds more than one counter's values, or
than those of one column that are kept.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.features import categories
from tnt.features.hashing import hash_rows
from tnt.pipeline.preparation.labels import Labels
from tnt.pipeline.warm import merging
from tnt.pipeline.warm.earlier import Earlier
from tnt.plan import Limit
from tnt.runtime import shards
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.runtime.shuffle import Shuffle

_ROWS_PER_COUNTER = 2_000_000
_SUMS_AT_ONCE = 500_000


def fit_categories(
    run: Run,
    columns: dict[int, list[str]],
    most_values: Callable[[float], int],
    labels: Labels,
    train: list[Shard],
    rows_folder: str,
    folder: str,
    earlier: Shared[Earlier] | None,
) -> tuple[list[Shared[categories.Encodings]], tuple[Limit, ...]]:
    """Values are counted across the cluster. The most frequent are kept, and those that `columns` lists.

    `most_values` says how many there is room for, given the mean length of their text.
    """
    config, ordered = run.settings.features, run.settings.columns.time is not None
    counters = math.ceil(sum(shard.rows for shard in train) / _ROWS_PER_COUNTER)  # for each column

    def block_sums(shard: Shard, names: list[str]) -> tuple[pa.Table, np.ndarray]:
        table = shards.read_table(shard.path(rows_folder), ["block", *labels.columns, *names], coded=names)
        weights, matrix = labels.of(table)
        return table, categories.row_sums(weights, labels.target.task.averaged(matrix[:, list(labels.encoded)]))

    def totals_of(shard: Shard) -> np.ndarray:
        table, sums = block_sums(shard, [])
        return np.stack([sums[table["block"].to_numpy() == block].sum(axis=0) for block in range(config.folds)])

    def produce(shard: Shard) -> Iterator[pa.Table]:
        table, sums = block_sums(shard, [f"x{column}" for column in columns])
        named = {f"s{i}": pa.array(column) for i, column in enumerate(sums.T)}
        for position, column in enumerate(columns):
            summed = categories.sum_by_value(pa.table({"value": table[f"x{column}"], "block": table["block"], **named}))
            owner = hash_rows([summed["value"].combine_chunks()], [0]) % np.uint64(counters)
            yield summed.append_column("counter", [(position * counters + owner).astype(np.uint32)])

    def consume(key: int, table: pa.Table) -> tuple[Counter[int], int]:
        """How many of the counter's values have each count, and the bytes of those that have enough rows."""
        summed = categories.sum_by_value(table.drop_columns("counter"))
        coded = summed["value"].combine_chunks().dictionary_encode()
        counts = np.bincount(coded.indices.to_numpy(), summed["s0"].to_numpy()).astype(np.int64)
        shards.write_table(f"{folder}/{key}.parquet", summed.append_column("count", [counts[coded.indices.to_numpy()]]))
        text_bytes = pc.binary_length(coded.dictionary).to_numpy()[counts >= config.fewest_rows].sum()
        return Counter(dict(zip(*np.unique(counts, return_counts=True), strict=True))), int(text_bytes)

    totals = np.sum(run.engine.map(totals_of, train), axis=0)
    shuffle = Shuffle(run.engine, len(columns) * counters, _SUMS_AT_ONCE, f"{folder}/_between")
    results = shuffle.run(train, produce, lambda table: table["counter"].to_numpy(), consume)
    by_count = {key: counter for key, (counter, _) in results.items()}
    # A column with few values leaves most of its counters empty, and those have no key.
    keys, keys_of, wanted_values = list(by_count), defaultdict(list), list(columns.values())
    for key in keys:
        keys_of[key // counters].append(key)
    counted = [sum(by_count[key].total() for key in keys_of[position]) for position in range(len(columns))]
    overall = sum(by_count.values(), Counter[int]())
    repeated = sum(values for count, values in overall.items() if count >= config.fewest_rows)
    budget = most_values(sum(text_bytes for _, text_bytes in results.values()) / max(repeated, 1))
    least = categories.least_count(overall, budget, config.fewest_rows)

    def rows_left_out(key: int) -> int:
        return sum(count * values for count, values in by_count[key].items() if config.fewest_rows <= count < least)

    share = max(sum(map(rows_left_out, own)) for own in keys_of.values()) / totals[:, 0].sum()
    setting = "features.vocabulary" if budget == config.vocabulary else "model_mb"
    what = f"Category values with under {least} rows count as unseen, since there is room for {max(budget, 0):,}."

    def merged(model: Earlier, position: int, sums: pa.Table) -> categories.Encodings:
        """Each column has a share of the budget in proportion to its earlier and its new values."""
        wanted = counted + np.diff(model.model.parts.encoder.vocabulary.starts)
        sums, all_totals = merging.with_earlier_sums(model, position, labels, sums, totals)
        sums, fewest = merging.within_budget(sums, int(budget * wanted[position] / wanted.sum()), config.fewest_rows)
        found = categories.encode(sums, all_totals, config.prior_rows, fewest, ordered, labels.target.task.has_classes)
        return merging.as_gates_know_them(model, found, int(totals[:, 0].sum()))

    def frequent(key: int) -> pa.Table:
        """A counter's sums for the values that may be kept. In an update, the model's own values are among them."""
        table = shards.read_table(f"{folder}/{key}.parquet")
        is_kept = (pc.field("count") >= least) | (pc.field("value") == "")
        if earlier:
            is_kept |= pc.field("value").isin(earlier.get().model.parts.encoder.vocabulary.values(key // counters))
        return table.filter(is_kept)

    if counters > 1:
        run.engine.map(lambda key: shards.write_table(f"{folder}/{key}-kept.parquet", frequent(key)), keys)

    def encode(position: int) -> Shared[categories.Encodings]:
        kept = pa.concat_tables(
            shards.read_table(f"{folder}/{key}-kept.parquet") if counters > 1 else frequent(key)
            for key in keys_of[position]
        )
        if earlier:
            return Shared.write(f"{folder}/{position}.safetensors", merged(earlier.get(), position, kept))
        encodings = categories.encode(kept, totals, config.prior_rows, least, ordered, labels.target.task.has_classes)
        wanted = wanted_values[position]
        return Shared.write(f"{folder}/{position}.safetensors", encodings.including(wanted) if wanted else encodings)

    return run.engine.map(encode, range(len(columns))), (Limit(what, setting, float(share)),) if share else ()
