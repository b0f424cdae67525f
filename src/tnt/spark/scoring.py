"""Scoring a Spark frame."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, types
from pyspark.sql.pandas.types import from_arrow_type

from tnt.model.model import Model
from tnt.model.scorer import Scorer
from tnt.spark.frames import positional


def score(model: Model, frame: DataFrame, reasons: int = 0) -> DataFrame:
    """`frame` with the columns that `tnt score` writes. Spark sends the model to each executor once."""
    names = frame.columns
    scorer = Scorer.of(model, names, names, reasons, model._reasons)
    source = positional(frame, names, unchecked=set(names) - set(scorer.reads[: len(model.columns)]))
    added = scorer.added
    fields = [types.StructField(f"o{i}", from_arrow_type(field.type)) for i, field in enumerate(added)]
    schema = types.StructType([*source.schema.fields, *fields])

    def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield from scorer(batch.rename_columns(names)).rename_columns(schema.names).to_batches()

    return source.mapInArrow(task, schema).toDF(*names, *added.names)
