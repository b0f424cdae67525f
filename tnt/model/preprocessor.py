"""From raw rows, in whatever form a caller has them, to rows for the kernels."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from tnt import settings
from tnt.data import frames
from tnt.data.datasets import Dataset, Featurizer
from tnt.errors import InputWarning, shown
from tnt.features.columns import Column
from tnt.features.encoder import Encoder, Rows
from tnt.features.spelling.applying import Speller
from tnt.features.values import blank_missing, loose_spelling, plain, to_categories
from tnt.features.vocabulary import UNSEEN
from tnt.model.single_row import RowReader

_NO_SETTINGS = settings.Input()
# A column with more values than this holds ids, whose letter case is no typing slip.
_FEW_VALUES = 1000


class Preprocessor:
    """Scoring, explaining, drift and reports all read their rows through this, by the readings that training saved."""

    def __init__(self, encoder: Encoder, missing: tuple[str, ...], featurizer: Featurizer | None) -> None:
        self.encoder, self.missing, self.featurizer = encoder, missing, featurizer
        self.lists = {column.name for column in encoder.columns if column.kind in ("list", "vector")}
        self._categories = [encoder.names[i] for i in encoder.categories]
        self._row_reader = None if featurizer or encoder.bags else RowReader(encoder, missing, self._warn_of_slips)
        self._unseen = encoder.vocabulary.starts[:-1] + UNSEEN
        vocabularies = map(encoder.vocabulary.values, range(len(self._categories)))
        self._spellings = [
            {loose_spelling(value): value for value in values.to_pylist()} if len(values) <= _FEW_VALUES else {}
            for values in vocabularies
        ]

    @property
    def columns(self) -> list[Column]:
        """The raw input columns."""
        return self.featurizer.raw if self.featurizer else self.encoder.columns

    @property
    def names(self) -> list[str]:
        return (self.featurizer or self.encoder).names

    @property
    def spans_rows(self) -> bool:
        return self.featurizer is not None and self.featurizer.spans_rows

    @property
    def image_column(self) -> str | None:
        return self.featurizer.image_column if self.featurizer else None

    def _parsed(self, table: pa.Table, columns: list[Column], config: settings.Input = _NO_SETTINGS) -> pa.Table:
        """The table with its missing cells blanked, and with the text of numbers and dates parsed."""
        return Speller(columns, config)(blank_missing(table, (*self.missing, *config.missing)))

    def dataset(self, frame: Any, config: settings.Input = _NO_SETTINGS) -> Dataset:
        table = self._parsed(frames.to_table(frame, self.names, self.lists), self.columns, config)
        return self.featurizer.dataset(table) if self.featurizer else Dataset(table)

    def blank(self) -> Dataset:
        """One example with every value missing, but for an exposure or an offset."""
        signal = np.zeros((1, self.featurizer.signal_bytes), np.uint8) if self.featurizer else None
        cells = {column.name: [None if column.role == "input" else 1.0] for column in self.encoder.columns}
        return Dataset(pa.table(cells), signal)

    def independent(self, batches: Iterable[Any]) -> Iterable[Any]:
        """Arrow batches that can each be read alone. A sequence may span any of them, so for those they become one."""
        if not self.spans_rows:
            return batches
        tables = [pa.table(batch.columns, batch.schema.names) for batch in batches]
        return [pa.concat_tables(tables, promote_options="permissive")] if tables else []

    def inputs(self, frame: Any) -> tuple[Rows, np.ndarray | None]:
        """The rows, and their signal."""
        if self._row_reader and (quick := self._row_reader(frame)):
            return quick[1], None
        dataset = self.dataset(frame)
        return self.table_rows(dataset.table), dataset.signal

    def rows(self, frame: Any) -> Rows:
        return self.inputs(frame)[0]

    def partial(self, frame: Any, names: list[str], config: settings.Input = _NO_SETTINGS) -> tuple[pa.Table, Rows]:
        """Parsed cells and rows of which only some of the encoder's columns matter. Only those need be in the frame."""
        table = frames.to_table(frame, names or frames.column_names(frame)[:1], self.lists)
        only = [self.encoder.names.index(name) for name in names]
        table = self._parsed(table, [self.encoder.columns[i] for i in only], config)
        return table, self.table_rows(table, only)

    def partial_rows(self, frame: Any, names: list[str]) -> Rows:
        return self.partial(frame, names)[1]

    def table_rows(self, table: pa.Table, only: list[int] | None = None) -> Rows:
        rows = self.encoder.read(table, only)
        for position, name in enumerate(self._categories):
            unseen = np.flatnonzero(rows.slots[position] == self._unseen[position]) if self._spellings[position] else ()
            if len(unseen):
                values = to_categories(name, plain(table[name].take(unseen))).unique()[:_FEW_VALUES]
                self._warn_of_slips(position, values.to_pylist())
        return rows

    def _warn_of_slips(self, position: int, unseen: list[str]) -> None:
        for value in unseen if self._spellings[position] else ():
            if known := self._spellings[position].get(loose_spelling(value)):
                warnings.warn(
                    f"Column {shown(self._categories[position])} has {shown(value)}, which scores as unseen. "
                    f"Training knew it as {shown(known)}.",
                    InputWarning,
                    stacklevel=6,
                )
                return

    def one_row(self, row: Any) -> tuple[dict[str, str], Rows] | None:
        """The canonical text of a dict's categories, and its row. None for anything but one dict of plain values."""
        quick = self._row_reader(row) if self._row_reader else None
        return quick and (dict(zip(self._categories, map(str.strip, quick[0]), strict=True)), quick[1])
