"""From raw rows, in whatever form a caller has them, to rows for the kernels."""

import contextlib
import itertools
import math
import re
import warnings
from collections.abc import Iterable
from datetime import UTC, date, datetime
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
from tnt.features.values import blank_missing, loose_spelling, plain, tidy, to_categories
from tnt.features.vocabulary import UNSEEN, find_each

_NO_SETTINGS = settings.Input()
# A column with more values than this holds ids, whose letter case is no typing slip.
_FEW_VALUES = 1000
_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?Z?)?")
_NUMBER_TYPES = frozenset([float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32])


def _seconds(value: Any) -> float | str | None:
    """A date or a time of whole seconds as seconds since 1970. Anything else comes back as text, for the full rule."""
    if type(value) is str and _PLAIN_TIME.fullmatch(value):
        with contextlib.suppress(ValueError):
            value = datetime.fromisoformat(value)
    if type(value) is date:
        value = datetime(value.year, value.month, value.day)
    if isinstance(value, datetime) and value.microsecond == getattr(value, "nanosecond", 0) == 0:
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    return None if value is None else "unread"


class Preprocessor:
    """Scoring, explaining, drift and reports all read their rows through this, by the readings that training saved."""

    def __init__(self, encoder: Encoder, missing: tuple[str, ...], featurizer: Featurizer | None) -> None:
        self.encoder, self.missing, self.featurizer = encoder, missing, featurizer
        self._numbers = [encoder.columns[i] for i in encoder.numbers]
        self.lists = {column.name for column in encoder.columns if column.kind in ("list", "vector")}
        self._dates = [i for i, column in enumerate(self._numbers) if column.kind == "date"]
        self._rounded_codes = {
            i: (column.rounded_codes(), column.rounded_codes(is_float32=True))
            for i, column in enumerate(self._numbers)
            if column.special
        }
        self._categories = [encoder.names[i] for i in encoder.categories]
        self._positions = np.arange(len(self._categories))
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
        if quick := self.one_row(frame):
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
        for value in unseen:
            if known := self._spellings[position].get(loose_spelling(value)):
                warnings.warn(
                    f"Column {shown(self._categories[position])} has {shown(value)}, which scores as unseen. "
                    f"Training knew it as {shown(known)}.",
                    InputWarning,
                    stacklevel=6,
                )
                return

    def one_row(self, row: Any) -> tuple[dict[str, str], Rows] | None:
        """The canonical text of a dict's categories, and its row. None for anything but one dict of plain values.

        These skip Arrow, whose set-up costs more than scoring one row.
        """
        if type(row) is not dict or self.featurizer or self.encoder.bags:
            return None
        try:
            numbers, values = [row[column.name] for column in self._numbers], [row[name] for name in self._categories]
        except KeyError:
            return None
        for i in self._dates:
            numbers[i] = "unread" if type(numbers[i]) is str and numbers[i] in self.missing else _seconds(numbers[i])
        if not _NUMBER_TYPES.issuperset(map(type, numbers)):
            return None
        texts = []
        for value in values:
            if type(value) is str:
                texts.append("" if value.strip() in self.missing else tidy(value))
            elif type(value) is int:
                texts.append(str(value))
            elif value is None or (type(value) is float and math.isnan(value)):
                texts.append("")
            else:
                return None
        encoded = [text.encode() for text in texts]
        offsets = np.array([0, *itertools.accumulate(map(len, encoded))])
        offsets.flags.writeable = False
        slots = np.empty(len(texts), np.int32)
        find_each(
            self.encoder.vocabulary.index, self._positions, offsets, np.frombuffer(b"".join(encoded), np.uint8), slots
        )
        for position in (slots == self._unseen).nonzero()[0].tolist():
            slots[position] = self.encoder.aliases[position].slot(texts[position])
            if slots[position] == self._unseen[position]:
                self._warn_of_slips(position, [texts[position]])
        for i, by_type in self._rounded_codes.items():
            if numbers[i] is not None:
                rounded = by_type[type(numbers[i]) is np.float32]
                numbers[i] = rounded.get(float(numbers[i]), numbers[i])
        rows = Rows(np.array(numbers, np.float64).reshape(-1, 1), slots.reshape(-1, 1))
        return dict(zip(self._categories, texts, strict=True)), rows
