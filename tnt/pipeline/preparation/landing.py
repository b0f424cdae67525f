"""Reading the input once into Parquet, so that later passes can share it out however it was stored or computed."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa

from tnt import settings
from tnt.data import frames, writers
from tnt.data.files import BATCH_ROWS, Files, Piece
from tnt.data.listing import data_files
from tnt.errors import caught_warnings, warn_of
from tnt.features.values import (
    bind_each,
    blank_missing,
    declared_kind,
    is_interval,
    plain,
    to_categories,
)
from tnt.pipeline.preparation.roles import Roles, column_names
from tnt.runtime import storage
from tnt.runtime.engine import Engine
from tnt.runtime.run import Run


def land_batches(folder: str, config: settings.Input, number: int, batches: Iterable[pa.RecordBatch]) -> None:
    def storable(batch: pa.RecordBatch) -> pa.RecordBatch:
        # Parquet remembers that a column was declared categorical only if its values are text.
        columns = [
            to_categories(name, plain(column)).cast(pa.string()).dictionary_encode()
            if pa.types.is_dictionary(column.type) or is_interval(column.type)
            else column
            for name, column in zip(batch.schema.names, batch.columns, strict=True)
        ]
        return blank_missing(pa.record_batch(columns, batch.schema.names), config.missing)

    writers.write_parquet(writers.part_path(folder, number), map(storable, batches))


def land(engine: Engine, data: Any, roles: Roles, folder: str, config: settings.Input) -> Files:
    if isinstance(data, Files) and data.format == "parquet":
        return data
    storage.remove(folder)
    names = bind_each(roles.used, column_names(data))
    images = names[:1] if roles.image else []

    def land_piece(job: tuple[int, Piece]) -> list[str]:
        with caught_warnings() as caught:
            land_batches(folder, config, job[0], data.read(job[1], names))
        return caught

    if isinstance(data, Files):
        warn_of(text for texts in engine.map(land_piece, [*enumerate(data.cut_for(engine).pieces())]) for text in texts)
    elif frames.is_spark(data):
        from tnt.spark.frames import each_partition

        each_partition(data, names, partial(land_batches, folder, config), unchecked=images)
    else:
        table = frames.to_table(data, names)
        for each in table.drop_columns(images).schema:
            declared_kind(each.name, each.type)
        land_batches(folder, config, 0, table.to_batches(BATCH_ROWS))
    return Files(folder, data_files(folder), "parquet", config)


def land_tables(run: Run, given: dict[str, Any], roles: Roles) -> list[Files]:
    """`given` has the user's tables by their splits."""
    return [
        land(run.engine, table, roles, f"{run.work}/input/{name}", run.settings.input) for name, table in given.items()
    ]
