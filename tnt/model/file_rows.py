"""The rows of users' files, as a saved model reads them."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from tnt.data.files import Files, Piece
from tnt.errors import InputError
from tnt.features.columns import Column
from tnt.features.spelling.applying import Speller
from tnt.features.values import bind, blank_missing, count_true

KEPT = "tnt kept:"  # This starts the name of a column that is copied to the output, which may also be an input.
_INTEGER = r"^(0|-?[1-9][0-9]{0,18}|)$"


def as_stored(batch: pa.Table | pa.RecordBatch, name: str) -> pa.Array | pa.ChunkedArray:
    """Rows from files come with their inputs parsed, and with untouched copies of the kept columns."""
    return batch[KEPT + name if KEPT + name in batch.schema.names else name]


@dataclass(frozen=True)
class FileRows:
    """Gives batches of `columns`, with numbers and dates parsed, followed by untouched copies of the `keep` columns."""

    files: Files
    columns: list[Column]
    stored_names: list[str]  # What the files call each of `columns`.
    missing: tuple[str, ...]  # The texts that meant missing in training.
    empty_rows: bool = False
    keep: tuple[str, ...] = ()
    integers: frozenset[str] = frozenset()  # The kept columns of text that are written out as integers.

    @property
    def kept_schema(self) -> pa.Schema:
        stored = self.files.schema
        return pa.schema([(name, pa.int64()) if name in self.integers else stored.field(name) for name in self.keep])

    def _inputs(self, batch: pa.RecordBatch, names: list[str]) -> pa.Table:
        stored = {column.name: name for column, name in zip(self.columns, self.stored_names, strict=True)}
        table = pa.table([batch[stored[name]] for name in names], names)
        return blank_missing(table, (*self.missing, *self.files.config.missing))

    def read(self, piece: Piece) -> Iterator[pa.Table]:
        def read_again(names: list[str]) -> Iterator[pa.Table]:
            whole_file = self.files.cells(Piece(piece.path), wanted)
            return (self._inputs(batch, names) for batch in whole_file)

        wanted = list(dict.fromkeys([*self.stored_names, *self.keep]))
        speller = Speller(self.columns, self.files.config, self.files.has_semicolons(piece.path), read_again)
        for batch in self.files.cells(piece, wanted, self.empty_rows):
            table = speller(self._inputs(batch, [column.name for column in self.columns]))
            for name in self.keep:
                cells = _as_integers(batch[name]) if name in self.integers else batch[name]
                table = table.append_column(KEPT + name, cells)
            yield table

    def __iter__(self) -> Iterator[pa.Table]:
        for piece in self.files.whole_files():
            yield from self.read(piece)

    def also(self, columns: list[Column]) -> "FileRows":
        """With more columns, such as the label. One that is read already stays as it is."""
        own = {column.name for column in self.columns}
        extra = {column.name: column for column in columns if column.name not in own}
        stored = [bind(name, self.files.schema.names) for name in extra]
        return dataclasses.replace(
            self, columns=[*self.columns, *extra.values()], stored_names=[*self.stored_names, *stored]
        )

    def whole(self) -> pa.Table:
        if not (tables := list(self)):
            raise InputError("The data has no rows.")
        return pa.concat_tables(tables, promote_options="permissive")

    def integer_columns(self, piece: Piece) -> frozenset[str]:
        """The kept columns that are text only for want of types, and that int64 gives back letter for letter."""
        names = [name for name in self.keep if self.files.is_untyped(name)]
        found = set(names)
        for batch in self.files.cells(piece, names) if names else ():
            found = {name for name in found if _are_integers(batch[name])}
            if not found:
                break
        return frozenset(found)

    def with_integers(self, by_piece: list[frozenset[str]]) -> "FileRows":
        return dataclasses.replace(self, integers=frozenset.intersection(*by_piece) if by_piece else frozenset())


def _as_integers(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(text, ""), None, text).cast(pa.int64())


def _are_integers(text: pa.Array) -> bool:
    if count_true(pc.invert(pc.match_substring_regex(text, _INTEGER))):
        return False
    try:
        _as_integers(text)
    except pa.ArrowInvalid:  # Some numbers of 19 digits are too large.
        return False
    return True
