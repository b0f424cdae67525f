"""A table in one file or a folder of them."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from tnt import settings
from tnt.data import csv_spans, delimited, json_lines, listing
from tnt.errors import InputError, StoreError, shown
from tnt.features.values import blank_missing, loose_name
from tnt.runtime import storage
from tnt.runtime.engine import Engine
from tnt.runtime.remote import FILES_AT_ONCE, RefusedError
from tnt.runtime.sources import ParquetSource, ReadAhead, Source

BATCH_ROWS = 32_768
_BATCH_CELLS = 4_000_000
_FEWEST_BATCH_ROWS = 1024  # With fewer, each column's own cost would outweigh that of its cells.
_PIECE_CELLS = 4_000_000


def check_names(names: list[str]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(f"Column {shown(name)} appears {times} times in the data. Rename all but one.")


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
    span: delimited.Span | None = None


class Contents(NamedTuple):
    """What one file, or a folder of them, tells of itself before its rows are read."""

    schema: pa.Schema
    pieces: list[Piece]
    rows: int = 0  # Only Parquet tells.
    partial: frozenset[str] = frozenset()  # The columns that some of the files lack.


def _parquet_contents(path: str, file: pq.ParquetFile) -> Contents:
    footer, pieces, groups, cells = file.metadata, [], [], 0
    for group in range(footer.num_row_groups):
        groups.append(group)
        cells += footer.row_group(group).num_rows * footer.num_columns
        if cells >= _PIECE_CELLS or group == footer.num_row_groups - 1:
            pieces.append(Piece(path, groups))
            groups, cells = [], 0
    return Contents(file.schema_arrow, pieces, footer.num_rows)


def _parquet_batches(file: ParquetSource, piece: Piece, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    for part in _parquet_contents(piece.path, file).pieces if piece.row_groups is None else [piece]:
        file.fetch(names, part.row_groups)
        yield from file.iter_batches(rows, part.row_groups, names, use_threads=False)


def _joined(files: Iterable[Contents]) -> Contents:
    """Each column is spelled as in the first file that has it, and has the first type that any file gives it."""
    fields: dict[str, pa.Field] = {}
    spellings, files_with, pieces, rows = dict[str, str](), Counter[str](), [], []
    for file in files:
        named = [each for each in file.schema if each.name]
        check_names([each.name for each in named])
        present = {each.name for each in named}
        for each in named:
            name = spellings.setdefault(loose_name(each.name), each.name)
            # Two spellings in one file are two columns.
            name = each.name if name in present or each.name in fields else name
            files_with[name] += 1
            if name not in fields or pa.types.is_null(fields[name].type):
                fields[name] = each.with_name(name)
        pieces += file.pieces
        rows.append(file.rows)
    partial = frozenset(name for name, count in files_with.items() if count < len(rows))
    return Contents(pa.schema(fields.values()), pieces, sum(rows), partial)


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
    found: list[Contents] = field(default_factory=list, compare=False, repr=False)
    ahead: ReadAhead = field(default_factory=ReadAhead, compare=False, repr=False)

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
        except (FileNotFoundError, PermissionError, RefusedError) as error:
            raise InputError(f"Cannot read {path}: {str(error)[:300]}") from None
        except (pa.ArrowException, OSError) as error:
            # A parser's errors have no number, and a disk's do. The parser of ORC keeps only the text of a store's.
            if getattr(error, "errno", None) or "The store that holds" in str(error):
                raise StoreError(f"Reading {path} failed. Run the command again. {str(error)[:300]}") from None
            raise InputError(
                f"Cannot read {path} as {self.format}; is it damaged or cut short? {str(error)[:200]}"
            ) from None

    def _layout(self, source: Source) -> delimited.Layout:
        with self._reading(source.path):
            return delimited.CRITEO if self.format == "criteo" else delimited.find_layout(source, self.config)

    def has_semicolons(self, path: str) -> bool:
        """Where semicolons separate the cells, commas usually mark the decimals."""
        return self.is_delimited and self._layout(self._source(path)).separator == ";"

    def _source(self, path: str) -> Source:
        with self._reading(path):
            return self.ahead.source(path, self.paths)

    def _partition(self, path: str) -> dict[str, str | None]:
        """The columns that Hive-style folder names stand for."""
        pairs = re.findall(r"/([^/=]+)=([^/]*)(?=/)", path[len(self.root) :])
        return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}

    def _own(self, source: Source) -> Contents:
        whole = [Piece(source.path)]
        if self.is_delimited:
            return Contents(pa.schema([(name, pa.large_string()) for name in self._layout(source).names]), whole)
        with self._reading(source.path):
            if self.format == "json":
                return Contents(json_lines.schema(source, self.config.encoding), whole)
            if self.format == "parquet":
                with ParquetSource(source, coerce_int96_timestamp_unit="us") as file:
                    return _parquet_contents(source.path, file)
            from pyarrow import orc

            with source.open() as stream:
                return Contents(orc.ORCFile(stream).schema, whole)

    @property
    def _contents(self) -> Contents:
        if not self.found:
            if self.format == "json":  # Python parses it, one file at a time.
                files = _joined(map(self._own, map(self._source, self.paths)))
            else:
                # The first lines of a wide text file take far more room than a footer.
                with ThreadPoolExecutor(FILES_AT_ONCE // (4 if self.is_delimited else 1)) as pool:
                    files = _joined(pool.map(self._own, map(Source, self.paths)))
            folders = [name for path in self.paths[:1] for name in self._partition(path)]
            added = [pa.field(name, pa.large_string()) for name in folders if name not in files.schema.names]
            self.found.append(files._replace(schema=pa.schema([*files.schema, *added])))
        return self.found[0]

    @property
    def schema(self) -> pa.Schema:
        """The columns of all files, and then those of the folder names."""
        return self._contents.schema

    def is_untyped(self, name: str) -> bool:
        """Whether a column is text only because the place where it is stored has no other type."""
        return self.is_delimited or name in self._partition(self.paths[0])

    @property
    def notes(self) -> list[str]:
        notes = [*self.listing_notes, *(self._layout(Source(self.paths[0])).notes if self.is_delimited else ())]
        # JSON writers leave out the keys of missing values, so there it is no news.
        partial = [name for name in self.schema.names if name in self._contents.partial]
        if partial and self.format in ("parquet", "orc"):
            notes.append(f"Columns that only some files have are missing in the others: {shown(partial)}.")
        return notes

    def pieces(self) -> list[Piece]:
        """The table in order, cut up for tasks to share."""
        return self._contents.pieces

    def cut_for(self, engine: Engine) -> "Files":
        """The same table, in which a text file that is more than one slot's share has several pieces."""
        if not self.is_delimited or engine.slots == 1:
            return self
        sizes, pieces = storage.sizes(self.root), []
        share = sum(sizes[path] for path in self.paths) / engine.slots
        for path in self.paths:
            spans = csv_spans.cut(engine, path, sizes[path], self._layout(Source(path))) if sizes[path] > share else []
            pieces += [Piece(path, span=span) for span in spans] or [Piece(path)]
        return replace(self, found=[self._contents._replace(pieces=pieces)])

    def row_count(self) -> int:
        """Of Parquet files, from their footers."""
        return self._contents.rows

    def whole_files(self) -> list[Piece]:
        return [Piece(path) for path in self.paths]

    def _spellings(self, wanted: list[str], names: list[str]) -> dict[str, str]:
        """What a file with these names calls each of the wanted columns that it has."""
        own, known = set(names), set(self.schema.names)
        others = {loose_name(name): name for name in names if name not in known}
        found = {name: name if name in own else others.get(loose_name(name)) for name in wanted}
        return {name: stored for name, stored in found.items() if stored is not None}

    def _stored(self, piece: Piece, wanted: list[str], empty_rows: bool) -> Iterator[pa.RecordBatch]:
        """A column that the file lacks is missing in its rows. In CSV that is more likely a slip, and is refused."""
        rows, source = batch_rows(len(wanted)), self._source(piece.path)
        tables: Iterable[pa.Table | pa.RecordBatch]
        with contextlib.ExitStack() as stack:
            if self.is_delimited:
                layout = self._layout(source)
                own = self._spellings(wanted, layout.names)
                for name in (name for name in wanted if name not in own):
                    raise InputError(
                        f"Column {shown(name)} is in other files, but not in {piece.path}. Add it, or ignore it."
                    )
                tables = delimited.read(source, layout, [*own.values()], empty_rows, piece.span)
            elif self.format == "json":
                fields = {each.name: each for each in (self._own(source) if self.paths[1:] else self).schema}
                own = self._spellings(wanted, [*fields])
                asked = [fields[name] for name in own.values()] or [pa.field(wanted[0], pa.null())]
                tables = json_lines.read(source, self.config.encoding, asked)
            elif self.format == "parquet":
                file = stack.enter_context(ParquetSource(source, coerce_int96_timestamp_unit="us", buffer_size=2**16))
                own = self._spellings(wanted, file.schema_arrow.names)
                names = [*own.values()] or file.schema_arrow.names[:1]
                tables = _parquet_batches(file, piece, names, rows)
            else:
                from pyarrow import orc

                stripes = orc.ORCFile(stack.enter_context(source.open()))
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
                return f"Line {delimited.line_of_row(path, self._layout(Source(path)), row)} of {path}"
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
