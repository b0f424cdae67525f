"""Recommending on Spark, with no cross join and no row on the driver.

The rows are dealt into a few buckets for each slot. Every bucket also gets all candidates, and the pairs to leave out
for its own rows. A task holds those two, and streams the rows past them.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions, types
from pyspark.sql.pandas.types import from_arrow_type

from tnt.model.model import Model
from tnt.model.recommending import Recommender
from tnt.model.scorer import ForTasks
from tnt.spark.engine import SparkEngine
from tnt.spark.frames import positional

_BUCKETS_A_SLOT = 3
_CANDIDATES, _EXCLUDED, _ROWS = _TABLES = range(3)  # In the order in which a task needs them.


def recommend(
    model: Model,
    rows: DataFrame,
    candidates: DataFrame,
    k: int = 10,
    exclude: DataFrame | None = None,
    reasons: int = 0,
    prefix: str = "",
) -> DataFrame:
    """As `Model.recommend`. The candidates must fit in a task's memory. Equal ones go by the order of their columns."""
    names = rows.columns, candidates.columns, None if exclude is None else exclude.columns
    return recommended(model, Recommender.of(model.parts, names, k, reasons, prefix=prefix), rows, candidates, exclude)


def _bucket(cells: list[Column], buckets: int) -> Column:
    return functions.pmod(functions.xxhash64(functions.lit(0), *cells), functions.lit(buckets))


def _placed(table: int, source: DataFrame, bucket: Column) -> DataFrame:
    own = (source[name].alias(f"t{table}{name}") for name in source.columns)
    return source.select(bucket.cast("int").alias("bucket"), functions.lit(table).alias("table"), *own)


def _runs(batches: Iterable[pa.RecordBatch], names: list[list[str]]) -> Iterator[tuple[int, int, pa.Table]]:
    """Each stretch of rows with one bucket and one table, and with only the columns of that table."""
    for batch in filter(len, batches):
        places = batch["bucket"].to_numpy() * len(_TABLES) + batch["table"].to_numpy()
        for start, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(places)) + 1).tolist(), len(places)]):
            bucket, table = divmod(int(places[start]), len(_TABLES))
            columns = [batch[f"t{table}c{i}"][start:stop] for i in range(len(names[table]))]
            yield bucket, table, pa.table(columns, names[table])


def recommended(
    model: Model, recommender: Recommender, rows: DataFrame, candidates: DataFrame, exclude: DataFrame | None
) -> DataFrame:
    of_rows, of_candidates, sent = recommender.rows, recommender.candidates, ForTasks(model)
    names = [of_candidates.names, [*of_rows.keys, *of_candidates.keys], of_rows.names]
    own, theirs = (
        positional(frame, side.names, set(side.names) - {*side.inputs.values(), *side.keys.values()})
        for frame, side in ((rows, of_rows), (candidates, of_candidates))
    )
    buckets = _BUCKETS_A_SLOT * SparkEngine(rows.sparkSession).slots
    keys = [own.schema[of_rows.names.index(name)] for name in of_rows.keys.values()] or _simple(own)
    tables = [
        _placed(_ROWS, own, _bucket([own[key.name] for key in keys], buckets)),
        _placed(
            _CANDIDATES,
            theirs.withColumn("copy", functions.explode(functions.expr(f"sequence(0, {buckets - 1})"))),
            functions.col("copy"),
        ).drop(f"t{_CANDIDATES}copy"),
    ]
    if exclude is not None:
        # Equal values have equal hashes only if they have one type.
        cells = [functions.expr(f"try_cast(c{i} AS {key.dataType.simpleString()})") for i, key in enumerate(keys)]
        tables.append(_placed(_EXCLUDED, positional(exclude, names[_EXCLUDED]), _bucket(cells, buckets)))
    together = functools.reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), tables)
    order = "bucket", "table", *(f"t{_CANDIDATES}{each.name}" for each in _simple(theirs))

    added = recommender.added(model.parts)
    kinds = [each.dataType for each in (*own.schema, *theirs.schema)] + [from_arrow_type(each.type) for each in added]
    schema = types.StructType([types.StructField(f"o{i}", kind) for i, kind in enumerate(kinds)])

    def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for _, of_bucket in itertools.groupby(_runs(batches, names), lambda run: run[0]):
            held: dict[int, pa.Table] = {}
            for table, runs in itertools.groupby(of_bucket, lambda run: run[1]):
                pieces = (run[2] for run in runs)
                if table != _ROWS:
                    held[table] = pa.concat_tables(pieces).combine_chunks()
                elif _CANDIDATES in held:
                    for chosen in recommender(sent.model.parts, pieces, held[_CANDIDATES], held.get(_EXCLUDED)):
                        sides = chosen.batch.take(chosen.rows), held[_CANDIDATES].take(chosen.candidates)
                        columns = [column for each in (*sides, chosen.outputs) for column in each.columns]
                        yield from pa.table(columns, schema.names).to_batches()

    found = together.repartition(buckets, "bucket").sortWithinPartitions(*order).mapInArrow(task, schema)
    return found.toDF(*of_rows.names, *of_candidates.names, *added.names)


def _simple(frame: DataFrame) -> list[types.StructField]:
    """The columns that Spark can surely hash and sort."""
    return [each for each in frame.schema if isinstance(each.dataType, types.AtomicType)]
