"""The table that a command on a saved model reads: files, which are streamed in this process, or one of Spark's."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tnt import api, settings
from tnt.cli.tables import file_rows, open_files, scoring_settings
from tnt.errors import InputError
from tnt.features.columns import Column
from tnt.features.values import bind_each, canonical
from tnt.model.file_rows import FileRows
from tnt.model.model import Model
from tnt.model.monitoring import Finish, Watch

_SAMPLE_ROWS = 200_000


def _in_order(groups: dict[Any, Any]) -> dict[Any, Any]:
    """A missing value comes last. Text, which is all that CSV has, goes by its numbers if it holds only those."""
    if not groups:
        raise InputError("The data has no rows.")
    values = [value for value in groups if value is not None]
    try:
        values = sorted(values, key=float)
    except (TypeError, ValueError):
        values = sorted(values)
    return {value: groups[value] for value in (*values, None) if value in groups}


class InFiles:
    def __init__(self, model: Model, data: str, format: str | None, config: settings.Settings) -> None:
        self._model, self._rows = model, file_rows(model, files := open_files(model, data, format, config))
        self.name, self.config = files.root.rpartition("/")[2], config.input
        self.names = list(dict.fromkeys([*files.schema.names, *self._rows.stored_names]))

    def groups(self, watch: Watch, finish: Finish, most: int) -> dict[Any, Any]:
        rows = dataclasses.replace(self._rows.also(watch.columns), keep=(watch.by,) if watch.by else ())
        found = watch.sums(self._model.parts, rows, most)
        return _in_order({value: finish(self._model.parts, found.pop(value)) for value in list(found)})

    def ends(self, column: str) -> tuple[float, float]:
        rows, low, high = FileRows(self._rows.files, [Column(column, "number")], [column], ()), math.inf, -math.inf
        for batch in rows:
            values = pa.array(canonical(column, batch[column], "number"), from_pandas=True).drop_null().to_numpy()
            low, high = values.min(initial=low), values.max(initial=high)
        return low, high

    def in_memory(self, columns: list[Column]) -> pa.Table:
        """The model's columns, and these."""
        return self._rows.also(columns).whole()

    def example(self, row: int) -> pa.Table:
        """The raw rows whose last example is the one that this row belongs to."""
        preprocessor, seen = self._model.parts.preprocessor, 0
        # Rows are counted as `tnt score` writes them.
        for batch in preprocessor.independent(dataclasses.replace(self._rows, empty_rows=not preprocessor.spans_rows)):
            if seen <= row < seen + len(batch):
                if preprocessor.featurizer and preprocessor.spans_rows:
                    return batch.take(preprocessor.featurizer.history(batch, row - seen))
                return batch.slice(row - seen, 1)
            seen += len(batch)
        raise InputError(f"--row {row} is out of range: the data has {seen:,} rows, counted from 0.")


class OnSpark:
    """The same, for a Spark frame."""

    def __init__(self, model: Model, data: str, frame: Any, config: settings.Settings) -> None:
        self._model, self._frame = model, frame
        self.name, self.names, self.config = data.rpartition("/")[2], frame.columns, config.input

    def groups(self, watch: Watch, finish: Finish, most: int) -> dict[Any, Any]:
        from tnt.spark.monitoring import collected

        return _in_order(collected(self._model, watch, self._frame, finish, most))

    def ends(self, column: str) -> tuple[float, float]:
        from tnt.spark.frames import positional

        ends = (f"coalesce({end}(nanvl(try_cast(c0 AS double), NULL)), 0)" for end in ("min", "max"))
        low, high = positional(self._frame, [column]).selectExpr(*ends).first() or (0, 0)
        return low, high

    def _head(self, frame: Any, columns: list[Column], rows: int) -> pa.Table | None:
        from tnt.spark.frames import head

        names = list(dict.fromkeys(bind_each([*self._model.columns, *(each.name for each in columns)], self.names)))
        batches = head(frame, names, rows)
        return pa.Table.from_batches(batches) if batches else None

    def in_memory(self, columns: list[Column]) -> pa.Table:
        """A sample, so that the driver's memory does not grow with the table."""
        share = min(_SAMPLE_ROWS / max(self._frame.count(), 1), 1.0)
        if (table := self._head(self._frame.sample(share, 0), columns, 2 * _SAMPLE_ROWS)) is None:
            raise InputError("The data has no rows.")
        return table

    def example(self, row: int) -> pa.Table:
        if self._model.parts.featurizer:
            raise InputError("One row of sequences or images is explained from files. Give those, or use --out.")
        if row < 0 or (table := self._head(self._frame.offset(row), [], 1)) is None:
            raise InputError(f"--row {row} is out of range: the data has {self._frame.count():,} rows, counted from 0.")
        return table


@dataclasses.dataclass(frozen=True)
class Data:
    """What a command was told of its table."""

    path: str
    format: str | None
    given: dict[str, Any]
    master: str | None = None

    @contextlib.contextmanager
    def opened(self, model: Model) -> Iterator[InFiles | OnSpark]:
        config = scoring_settings(model, self.given)
        if api.needs_spark(self.format):
            with api.spark_session(self.master, None) as spark:
                yield OnSpark(model, self.path, api.open_table(self.path, self.format, config, spark), config)
        elif self.master:
            raise InputError("This command reads files in its own process. --master needs --format table, or a source.")
        else:
            yield InFiles(model, self.path, self.format, config)
