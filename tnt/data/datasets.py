"""Sequences and images become examples: a row of ordinary columns for the trees, and a signal for the network."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from tnt.errors import InputError
from tnt.features.columns import Column

Result = TypeVar("Result")


class Dataset(NamedTuple):
    """One row for each example to be scored."""

    table: pa.Table  # The columns that the encoder reads.
    signal: np.ndarray | None = None  # (examples, bytes) uint8: a sequence or an image, for a network.
    sources: np.ndarray | None = None  # The raw row that each example stands for. None if each is its own.


class Featurizer:
    """Makes examples of raw rows that are no plain table, in training and in a saved model alike."""

    part_type: ClassVar[str]  # Its key in `registry.PARTS`.
    packages: ClassVar[tuple[str, ...]] = ()  # What it needs beyond TNT's own requirements.
    # Whether an example is made of several rows, which must then be read together. If so, the last three methods apply.
    spans_rows: ClassVar[bool] = False

    @property
    def raw(self) -> list[Column]:
        """The columns that it reads."""
        raise NotImplementedError

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.raw]

    @property
    def columns(self) -> list[Column]:
        """The columns of its examples."""
        raise NotImplementedError

    @property
    def signal_bytes(self) -> int:
        raise NotImplementedError

    def dataset(self, table: pa.Table) -> Dataset:
        raise NotImplementedError

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        raise NotImplementedError

    @classmethod
    def restored(cls, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        raise NotImplementedError

    @property
    def image_column(self) -> str | None:
        return None

    def thumbnail(self, contents: list[bytes]) -> bytes:
        """The mean of some cells of the image column as a small JPEG, for the report."""
        raise NotImplementedError

    @property
    def key_columns(self) -> list[str]:
        """The raw columns that tell its examples apart. They go into the output, whose order is not the input's."""
        return []

    @property
    def merges_rows(self) -> bool:
        """Whether there are fewer examples than rows."""
        return False

    def require_keys(self, table: pa.Table) -> None:
        """Refuse a row that belongs to no example."""
        raise NotImplementedError

    def places(self, table: pa.Table) -> np.ndarray:
        """A hash for each row, which is equal for rows that must be read together."""
        raise NotImplementedError

    def history(self, table: pa.Table, row: int) -> np.ndarray:
        """The positions of the rows whose last example is the one that this row belongs to."""
        raise NotImplementedError


class RowError(InputError):
    """About one row of a batch, whose place in its table only the caller knows."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)

    def __str__(self) -> str:
        return f"Row {self.args[0]:,} (counted from 0) {self.args[1]}"


def numbered(function: Callable[[Any], Result], batches: Iterable[Any], first: int = 0) -> Iterator[Result]:
    """`map`, with the rows in errors counted across the batches."""
    for batch in batches:
        try:
            yield function(batch)
        except RowError as error:
            raise RowError(first + error.args[0], error.args[1]) from None
        first += len(batch)
