"""Explaining and watching a model on a Spark frame. Each gives a frame, and no row goes to the driver."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, types
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type

from tnt.features.values import bind
from tnt.model.model import Model
from tnt.model.monitoring import Finish, Groups, Sums, Watch
from tnt.model.parts import Parts
from tnt.model.scorer import ForTasks, Scorer
from tnt.spark.faults import explained
from tnt.spark.frames import positional
from tnt.spark.scoring import scored

# A group's sums take up to 2 MB from each task. They all meet in one Arrow batch, which holds 2 GB.
_MOST_TASKS = 500
_BINARY = pa.schema([("value", pa.binary())])


def explain(model: Model, frame: DataFrame, prefix: str = "") -> DataFrame:
    """`frame` with `base` and a `contribution_COLUMN` for each input, which add up to the score before its link.

    With several classes or quantiles there is a set of these for each, whose names end in `_CLASS`.
    """
    return scored(Scorer.of(model, frame.columns, frame.columns, 0, prefix=prefix, explains=True), frame)


def evaluate(model: Model, frame: DataFrame, by: str | None = None) -> DataFrame:
    """The metrics as one row, or as one for each value of `by`. Rows without a label are counted as `unlabelled`."""
    return _table(model, Watch.of(model, frame.columns, by, measures=True), frame)


def drift(model: Model, frame: DataFrame, by: str | None = None) -> DataFrame:
    """How far the score and each column have moved from training, as PSI: one row, or one for each value of `by`."""
    return _table(model, Watch.of(model, frame.columns, by, drifts=True), frame)


def _table(model: Model, watch: Watch, frame: DataFrame) -> DataFrame:
    schema = watch.schema(model.parts)
    found = _by_group(model, watch, frame, watch.row, schema)
    return (
        found.orderBy(found["key"].asc_nulls_last()).toDF(watch.by, *schema.names)
        if watch.by
        else (found.drop("key").toDF(*schema.names))
    )


def collected(model: Model, watch: Watch, frame: DataFrame, finish: Finish, most: int) -> dict[Any, Any]:
    """What `finish` makes of each of a few groups, on the driver."""
    found = _by_group(model, watch, frame, lambda *group: {"value": pickle.dumps(finish(*group))}, _BINARY)
    with explained():
        rows = found.limit(most + 1).collect()
    watch.check_count(len(rows), most)
    return {key: pickle.loads(value) for key, value in rows}


def _by_group(
    model: Model, watch: Watch, frame: DataFrame, row_of: Callable[[Parts, Sums], dict[str, Any]], schema: pa.Schema
) -> DataFrame:
    """Each group's `key`, and its row with numbered columns. Each task sums up its rows, and only sums are shuffled."""
    sent, preprocessor = ForTasks(model), model.parts.preprocessor
    reads = watch.reads(model.parts, frame.columns)
    source = positional(frame, reads, unchecked=reads[:1] if preprocessor.image_column else ())
    # The rows of one sequence, or of one query, must meet in one task.
    if preprocessor.spans_rows:
        source = source.repartition("c0")
    elif "query" in watch.truth:
        source = source.repartition(f"c{reads.index(bind(watch.truth['query'].name, reads))}")
    key = types.StructField("key", source.schema[reads.index(watch.by)].dataType if watch.by else types.ByteType())
    key_type = to_arrow_type(key.dataType)

    def summed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        parts = sent.model.parts
        for value, sums in watch.sums(parts, (pa.record_batch(batch.columns, reads) for batch in batches)).items():
            watch.shrink(parts, sums)
            yield pa.record_batch([pa.array([value], key_type), pa.array([pickle.dumps(sums)])], ["key", "sums"])

    def finished(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        parts, groups = sent.model.parts, Groups()
        for batch in batches:
            for value, content in zip(batch["key"].to_pylist(), batch["sums"], strict=True):
                groups.setdefault(value, Sums()).add(pickle.loads(content.as_py()))
                watch.shrink(parts, groups[value])
        values = list(groups)
        rows = pa.RecordBatch.from_pylist([row_of(parts, groups.pop(value)) for value in values], schema)
        yield pa.record_batch([pa.array(values, key_type), *rows.columns], result.names)

    added = [types.StructField(f"o{i}", from_arrow_type(each.type)) for i, each in enumerate(schema)]
    result, between = (
        types.StructType([key, *added]),
        types.StructType([key, types.StructField("sums", types.BinaryType())]),
    )
    return source.coalesce(_MOST_TASKS).mapInArrow(summed, between).repartition("key").mapInArrow(finished, result)
