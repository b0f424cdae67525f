"""A table in one file or a folder of them."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from tnt import settings
from tnt.data import delimited, json_lines, listing
from tnt.errors import InputError, shown
from tnt.features.values import blank_missing, tidy
from tnt.runtime import storage

BATCH_ROWS = 32_768
_BATCH_CELLS = 4_000_000
_FEWEST_BATCH_ROWS = 1024  # With fewer, each column's own cost would outweigh that of its cells.
_FILES_AT_ONCE = 16  # Reading a footer is mostly waiting for the store.
_PIECE_CELLS = 4_000_000


def check_names(names: list[str]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(f"Column {shown(name)} appears {times} times in the data. Rename all but one.")


def _loosely(name: str) -> str:
    return tidy(name).casefold()


def is_index(name: str) -> bool:
    """Whether this is what pandas or R make of a row index when they save a table."""
    return bool(re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name))


def batch_rows(columns: int) -> int:
    return min(BATCH_ROWS, max(_BATCH_CELLS // max(columns, 1) + 1, _FEWEST_BATCH_ROWS))


def respell(batch: pa.RecordBatch, respellings: Mapping[str, Callable[[pa.Array], pa.Array]]) -> pa.RecordBatch:
    named = zip(batch.schema.names, batch.columns, strict=True)
    columns = [respellings[name](cells) if name in respellings else cells for name, cells in named]
    return pa.record_batch(columns, batch.schema.names)


class Piece(NamedTuple):
    """What one task reads."""

    path: str
    # In a folder of images, these are the numbers of its files.
    row_groups: list[int] | None = None


@dataclass(frozen=True)
class Files:
    root: str
    paths: list[str]
    format: str
    config: settings.Input
    listing_notes: tuple[str, ...] = ()
    # For the text columns of a training table: what rewrites each to plain numbers or ISO dates.
    respellings: Mapping[str, Callable[[pa.Array], pa.Array]] = field(default_factory=dict)
    # It takes every file to find the columns. Kept here, they go along to each copy and each task.
    found: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def find(cls, path: str, format: str | None, config: settings.Input) -> "Files":
        found = listing.find(path, format)
        return cls(storage.absolute(path), found.paths, found.format, config, tuple(found.notes))

    @property
    def is_delimited(self) -> bool:
        return self.format in ("csv", "criteo")

    @contextlib.contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, LookupError):
            raise InputError(
                f"{path} is not {self.config.encoding} text. Set input.encoding, for example to cp1252 or utf-16."
            ) from None
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"Cannot read {path} as {self.format}; is it damaged or cut short? {str(error)[:200]}"
            ) from None

    def _layout(self, path: str) -> delimited.Layout:
        with self._reading(path):
            return delimited.CRITEO if self.format == "criteo" else delimited.find_layout(path, self.config)

    def has_semicolons(self, path: str) -> bool:
        """Where semicolons separate the cells, commas usually mark the decimals."""
        return self.is_delimited and self._layout(path).separator == ";"

    def _partition(self, path: str) -> dict[str, str | None]:
        """The columns that Hive-style folder names stand for."""
        pairs = re.findall(r"/([^/=]+)=([^/]*)(?=/)", path[len(self.root) :])
        return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}

    def _fields(self, path: str) -> list[pa.Field]:
        if self.is_delimited:
            return [pa.field(name, pa.large_string()) for name in self._layout(path).names]
        with self._reading(path):
            if self.format == "json":
                return list(json_lines.schema(path, self.config.encoding))
            with storage.open_file(path) as stream:
                if self.format == "parquet":
                    return list(pq.ParquetFile(stream, coerce_int96_timestamp_unit="us").schema_arrow)
                from pyarrow import orc

                return list(orc.ORCFile(stream).schema)

    def _all_fields(self) -> list[pa.Field]:
        """Each column as the first file that has it spells it, with the first type that any file gives it."""
        fields: dict[str, pa.Field] = {}
        spellings, files_with = dict[str, str](), Counter[str]()
        with ThreadPoolExecutor(1 if self.format == "json" else _FILES_AT_ONCE) as pool:
            for own in pool.map(self._fields, self.paths):
                check_names(names := [each.name for each in own if each.name])
                present = set(names)
                for each in (each for each in own if each.name):
                    name = spellings.setdefault(_loosely(each.name), each.name)
                    # Two spellings in one file are two columns.
                    name = each.name if name in present or each.name in fields else name
                    files_with[name] += 1
                    if name not in fields or pa.types.is_null(fields[name].type):
                        fields[name] = each.with_name(name)
        self.found["partial"] = {name for name, count in files_with.items() if count < len(self.paths)}
        return list(fields.values())

    @property
    def schema(self) -> pa.Schema:
        """The columns of all files, and then those of the folder names."""
        if "schema" not in self.found:
            fields = self._all_fields()
            folders = [name for name in self._partition(self.paths[0]) if name not in {each.name for each in fields}]
            self.found["schema"] = pa.schema(fields + [pa.field(name, pa.large_string()) for name in folders])
        return self.found["schema"]

    def is_untyped(self, name: str) -> bool:
        """Whether a column is text only because the place where it is stored has no other type."""
        return self.is_delimited or name in self._partition(self.paths[0])

    @property
    def notes(self) -> list[str]:
        notes = [*self.listing_notes, *(self._layout(self.paths[0]).notes if self.is_delimited else ())]
        # JSON writers leave out the keys of missing values, so there it is no news.
        partial = [name for name in self.schema.names if name in self.found.get("partial", ())]
        if partial and self.format in ("parquet", "orc"):
            notes.append(f"Columns that only some files have are missing in the others: {shown(partial)}.")
        return notes

    def pieces(self) -> list[Piece]:
        """The table in order, cut up for tasks to share."""
        if self.paths:
            _ = self.schema  # Found here once, and not again by every task.
        if self.format != "parquet":
            return self.whole_files()
        pieces = []
        for path in self.paths:
            with self._reading(path), storage.open_file(path) as stream:
                metadata = pq.read_metadata(stream)
            groups: list[int] = []
            for group in range(metadata.num_row_groups):
                groups.append(group)
                cells = sum(metadata.row_group(each).num_rows for each in groups) * metadata.num_columns
                if cells >= _PIECE_CELLS or group == metadata.num_row_groups - 1:
                    pieces.append(Piece(path, groups))
                    groups = []
        return pieces

    def row_count(self) -> int:
        """Of Parquet files, from their footers."""
        total = 0
        for path in self.paths:
            with self._reading(path), storage.open_file(path) as stream:
                total += pq.read_metadata(stream).num_rows
        return total

    def whole_files(self) -> list[Piece]:
        return [Piece(path) for path in self.paths]

    def _spellings(self, wanted: list[str], names: list[str]) -> dict[str, str]:
        """What a file with these names calls each of the wanted columns that it has."""
        own, known = set(names), set(self.schema.names)
        others = {_loosely(name): name for name in names if name not in known}
        found = {name: name if name in own else others.get(_loosely(name)) for name in wanted}
        return {name: stored for name, stored in found.items() if stored is not None}

    def _stored(self, piece: Piece, wanted: list[str], empty_rows: bool) -> Iterator[pa.RecordBatch]:
        """A column that the file lacks is missing in its rows. In CSV that is more likely a slip, and is refused."""
        rows = batch_rows(len(wanted))
        tables: Iterable[pa.Table | pa.RecordBatch]
        with contextlib.ExitStack() as stack:
            if self.is_delimited:
                layout = self._layout(piece.path)
                own = self._spellings(wanted, layout.names)
                for name in (name for name in wanted if name not in own):
                    raise InputError(
                        f"Column {shown(name)} is in other files, but not in {piece.path}. Add it, or ignore it."
                    )
                tables = delimited.read(piece.path, layout, [*own.values()], empty_rows)
            elif self.format == "json":
                fields = {each.name: each for each in (self._fields(piece.path) if self.paths[1:] else self.schema)}
                own = self._spellings(wanted, [*fields])
                asked = [fields[name] for name in own.values()] or [pa.field(wanted[0], pa.null())]
                tables = json_lines.read(piece.path, self.config.encoding, asked)
            elif self.format == "parquet":
                stream = stack.enter_context(storage.open_file(piece.path))
                # Pre-buffering would hold every row group that is asked for.
                file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", buffer_size=2**16, pre_buffer=False)
                own = self._spellings(wanted, file.schema_arrow.names)
                names = [*own.values()] or file.schema_arrow.names[:1]
                tables = file.iter_batches(rows, piece.row_groups, names, use_threads=False)
            else:
                from pyarrow import orc

                stripes = orc.ORCFile(stack.enter_context(storage.open_file(piece.path)))
                own = self._spellings(wanted, stripes.schema.names)
                names = [*own.values()] or stripes.schema.names[:1]
                tables = (stripes.read_stripe(stripe, names) for stripe in range(stripes.nstripes))
            for table in tables:
                columns = [table[own[name]] if name in own else self._missing(name, len(table)) for name in wanted]
                yield from pa.table(columns, wanted).to_batches(rows)

    def _missing(self, name: str, rows: int) -> pa.Array:
        # Each JSON file has types of its own, and its missing values take no side.
        return pa.nulls(rows, pa.null() if self.format == "json" else self.schema.field(name).type)

    def place_of(self, row: int) -> str:
        """Where a row is, for a message. Rows are counted from 0 over all files."""
        for path in self.paths if self.is_delimited else ():
            size = sum(map(len, self.cells(Piece(path), self.schema.names[:1])))
            if row < size:
                return f"Line {delimited.line_of_row(path, self._layout(path), row)} of {path}"
            row -= size
        return f"Row {row + 1:,} of {self.root}"

    def cells(self, piece: Piece, names: list[str], empty_rows: bool = False) -> Iterator[pa.RecordBatch]:
        """The named columns exactly as they are stored. `empty_rows` asks for a CSV's rows with no cell filled."""
        folders = self._partition(piece.path)
        # Some column must be read, if only to count the rows.
        stored = [name for name in names if name not in folders] or self.schema.names[:1]
        with self._reading(piece.path):
            for batch in filter(len, self._stored(piece, stored, empty_rows)):
                constants = {name: pa.scalar(value, pa.large_string()) for name, value in folders.items()}
                columns = [pa.repeat(constants[name], len(batch)) if name in folders else batch[name] for name in names]
                yield pa.record_batch(columns, names)

    def read(self, piece: Piece, names: list[str]) -> Iterator[pa.RecordBatch]:
        """The named columns, after input.missing and any respellings."""
        for batch in self.cells(piece, names):
            yield respell(blank_missing(batch, self.config.missing), self.respellings)

    def batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Every row, in order."""
        for piece in self.whole_files():
            yield from self.read(piece, names)
