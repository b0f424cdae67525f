"""A table in one file or a folder of them."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tnt import settings, storage
from tnt.errors import InputError, shown
from tnt.features.values import is_text, plain
from tnt.sources import delimited
from tnt.sources.spelling import date_rewrites

_ENDINGS = {
    **dict.fromkeys(("csv", "tsv", "txt", "tab"), "csv"),
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("json", "jsonl", "ndjson"), "json"),
    "orc": "orc",
}
FORMATS = ("csv", "criteo", "parquet", "json", "orc", "images")
BATCH_ROWS = 32_768
_PIECE_CELLS = 8_000_000


def normal_format(name: str | None) -> str | None:
    return _ENDINGS.get(name.lower(), name) if name else None


def check_names(names: list[str]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(f"Column {shown(name)} appears {times} times in the data. Rename all but one.")


def is_index(name: str) -> bool:
    """Whether this is what pandas or R make of a row index when they save a table."""
    return bool(re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name))


def blank_missing(batch: Any, markers: tuple[str, ...]) -> Any:
    """Apply the setting input.missing to the text columns of an Arrow batch or table."""
    if not markers:
        return batch
    listed = pa.array(markers, pa.large_string())

    def blanked(column: Any) -> Any:
        values = plain(column)
        if not is_text(values.type):
            return column
        values = pc.if_else(pc.is_in(pc.utf8_trim_whitespace(values), listed), None, values)
        return values.cast(pa.string()).dictionary_encode() if pa.types.is_dictionary(column.type) else values

    return type(batch).from_arrays([*map(blanked, batch.columns)], batch.schema.names)


def data_files(root: str) -> list[str]:
    """Spark and Hive mark files that hold no rows with a leading _ or dot."""
    return [each for each in storage.files(root) if not re.search(r"/[_.][^/=]*(/|$)", each[len(root) :])]


class Piece(NamedTuple):
    """What one task reads."""

    path: str
    row_groups: list[int] | None = None  # or, in a folder of images, which files


@dataclass(frozen=True)
class Files:
    root: str
    paths: list[str]
    format: str
    config: settings.Input

    @classmethod
    def find(cls, path: str, format: str | None, config: settings.Input) -> "Files":
        root = storage.absolute(path)
        if not storage.exists(root):
            raise InputError(f"There is no file or folder {path}. For a catalog table, add --format table.")
        if storage.exists(f"{root}/_delta_log") and storage.files(root) != [root]:
            raise InputError(f"{path} is a Delta table, whose files include deleted rows. Add --format delta.")
        paths = data_files(root)
        if not paths:
            raise InputError(f"The folder {path} holds no data files.")
        ending = re.sub(r"\.(gz|bz2|zst)$", "", paths[0].lower()).rpartition(".")[2]
        format = normal_format(format) or _ENDINGS.get(ending)
        if format not in FORMATS:
            raise InputError(f"Cannot tell the format of {path}. Give --format, one of {', '.join(FORMATS)}.")
        return cls(root, paths, format, config)

    @contextlib.contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, LookupError):
            raise InputError(
                f"{path} is not {self.config.encoding} text. Set input.encoding, for example to cp1252 or utf-16."
            ) from None
        except (pa.ArrowException, OSError) as error:
            rule = " It needs one object a line, and one type for each key." * (self.format == "json")
            raise InputError(
                f"Cannot read {path} as {self.format}; is it damaged or cut short?{rule} {str(error)[:200]}"
            ) from None

    def _layout(self, path: str) -> delimited.Layout:
        return delimited.CRITEO if self.format == "criteo" else delimited.find_layout(path, self.config)

    def _partition(self, path: str) -> dict[str, str | None]:
        """The columns that Hive-style folder names stand for."""
        pairs = re.findall(r"/([^/=]+)=([^/]*)(?=/)", path[len(self.root) :])
        return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}

    @cached_property
    def _first(self) -> tuple[list[pa.Field], list[str]]:
        path = self.paths[0]
        with self._reading(path):
            if self.format in ("csv", "criteo"):
                layout = self._layout(path)
                return [pa.field(name, pa.large_string()) for name in layout.names], layout.notes
            if self.format == "parquet":
                with storage.open_file(path) as stream:
                    return list(pq.ParquetFile(stream, coerce_int96_timestamp_unit="us").schema_arrow), []
            return list(self._whole(path).schema), []

    @cached_property
    def schema(self) -> pa.Schema:
        fields = [each for each in self._first[0] if each.name]
        check_names([each.name for each in fields])
        folders = [name for name in self._partition(self.paths[0]) if name not in {each.name for each in fields}]
        return pa.schema(fields + [pa.field(name, pa.large_string()) for name in folders])

    @property
    def notes(self) -> list[str]:
        return self._first[1]

    def pieces(self) -> list[Piece]:
        if self.format != "parquet":
            return [Piece(path) for path in self.paths]
        pieces = []
        for path in self.paths:
            with self._reading(path), storage.open_file(path) as stream:
                metadata = pq.read_metadata(stream)
            groups: list[int] = []
            for group in range(metadata.num_row_groups):
                groups.append(group)
                cells = sum(metadata.row_group(each).num_rows for each in groups) * metadata.num_columns
                if cells >= _PIECE_CELLS / 2 or group == metadata.num_row_groups - 1:
                    pieces.append(Piece(path, groups))
                    groups = []
        return pieces

    def _whole(self, path: str) -> pa.Table:
        # JSON's types, and even its columns, are known only once the whole file has been seen.
        from pyarrow import json, orc

        with (delimited.open_stream if self.format == "json" else storage.open_file)(path) as stream:
            return json.read_json(stream) if self.format == "json" else orc.read_table(stream)

    def _stored(self, piece: Piece, wanted: list[str]) -> Iterator[pa.RecordBatch]:
        def require(names: list[str]) -> None:
            for name in set(wanted) - set(names):
                raise InputError(f"Column {shown(name)} is in {self.paths[0]}, but not in {piece.path}.")

        if self.format in ("csv", "criteo"):
            layout = self._layout(piece.path)
            require(layout.names)
            yield from delimited.read(piece.path, layout, self.config, wanted)
        elif self.format == "parquet":
            with storage.open_file(piece.path) as stream:
                # Pre-buffering would hold every row group that is asked for.
                file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", buffer_size=2**16, pre_buffer=False)
                require(file.schema_arrow.names)
                yield from file.iter_batches(BATCH_ROWS, piece.row_groups, wanted, use_threads=False)
        else:
            table = self._whole(piece.path)
            require(table.column_names)
            # JSON has no type for dates, so they come as text, in any spelling.
            texts = [name for name in wanted if self.format == "json" and is_text(table[name].type)]
            dates = date_rewrites({name: table[name].drop_null()[:5000].to_pylist() for name in texts}, self.config)
            for batch in table.select(wanted).to_batches(BATCH_ROWS):
                yield pa.record_batch(
                    [dates[name](batch[name]) if name in dates else batch[name] for name in wanted], wanted
                )

    def read(self, piece: Piece, names: list[str]) -> Iterator[pa.RecordBatch]:
        folders = self._partition(piece.path)
        with self._reading(piece.path):
            for batch in self._stored(piece, [name for name in names if name not in folders]):
                columns = [
                    pa.repeat(pa.scalar(folders[name], pa.large_string()), len(batch))
                    if name in folders
                    else batch[name]
                    for name in names
                ]
                if len(batch):
                    yield blank_missing(pa.record_batch(columns, names), self.config.missing)

    def batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Every row, in order."""
        for path in self.paths:
            yield from self.read(Piece(path), names)
