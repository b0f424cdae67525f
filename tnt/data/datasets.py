"""Sequences and images become examples: a row of ordinary columns for the trees, and a signal for the network."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from tnt.errors import InputError
from tnt.features.columns import Column

Result = TypeVar("Result")


class Examples(NamedTuple):
    table: pa.Table
    signal: np.ndarray | None = None  # (n, bytes) uint8
    sources: np.ndarray | None = None  # the raw row that each stands for; None if each is its own


class Front(Protocol):
    """What makes examples of raw rows, in training and in a saved model alike."""

    @property
    def names(self) -> list[str]:
        """The raw columns that it reads."""

    @property
    def raw(self) -> list[Column]:
        """Those columns, with their kinds."""

    @property
    def signal_bytes(self) -> int: ...

    def examples(self, table: pa.Table) -> Examples: ...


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
