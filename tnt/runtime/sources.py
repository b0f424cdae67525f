"""Reading files without waiting for a store once for each column, or once for each small file."""

import bisect
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tnt.runtime import storage
from tnt.runtime.remote import FILES_AT_ONCE

_SMALL_BYTES = 2**20  # A larger file takes longer to work through than to ask for.
_KEPT_BEHIND = 8  # Threads that share a folder's files are not all at the same one.


class Source(NamedTuple):
    """A file to read, with its content if that is at hand already."""

    path: str
    content: bytes | None = None

    def open(self) -> pa.NativeFile:
        return storage.open_file(self.path) if self.content is None else pa.BufferReader(self.content)


class ParquetSource(pq.ParquetFile):
    """Arrow's own `pre_buffer` asks again after each gap of 8 kB, and so once for each column of a wide table."""

    def __init__(self, source: Source, **options: Any) -> None:
        is_here = source.content is not None or storage.is_local(source.path)
        self._remote = None if is_here else storage.open_remote(source.path)
        self._stream = source.open() if self._remote is None else pa.PythonFile(self._remote, "r")
        super().__init__(self._stream, pre_buffer=False, **options)

    def __exit__(self, *_: Any) -> None:
        self._stream.close()

    def fetch(self, names: Iterable[str], row_groups: Iterable[int] | None = None) -> None:
        """From a store, get these columns at once. They stay in memory, compressed, until the next call."""
        if self._remote is None:
            return
        footer, spans = self.metadata, []
        # A dot starts the name of a nested field. Where it is part of a column's name, too much may be fetched.
        wanted = {name.partition(".")[0] for name in names}
        columns = [i for i in range(footer.num_columns) if self.schema.column(i).path.partition(".")[0] in wanted]
        for group in map(footer.row_group, range(footer.num_row_groups) if row_groups is None else row_groups):
            for chunk in map(group.column, columns) if group.num_rows else ():
                start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
                spans.append((start, start + chunk.total_compressed_size))
        self._remote.fetch(spans)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork has none of its parent's threads."""
    return ThreadPoolExecutor(FILES_AT_ONCE, "tnt-read-ahead")


def _if_small(path: str) -> bytes | None:
    with storage.open_remote(path) as file:
        return file.read() if file.size <= _SMALL_BYTES else None


class ReadAhead:
    """Gets a store's next small files while one is being read.

    It looks ahead by as many files as have been read, so a task that has only a few gets few that it does not need.
    """

    def __init__(self) -> None:
        self._lock, self._read = threading.Lock(), 0
        self._coming: dict[int, Future[bytes | None]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadAhead, ()

    def source(self, path: str, paths: list[str]) -> Source:
        """`paths` are sorted, and are read in that order."""
        if storage.is_local(path):
            return Source(path)
        at = bisect.bisect_left(paths, path)
        with self._lock:
            self._read = min(self._read + 1, FILES_AT_ONCE)
            near = range(at - _KEPT_BEHIND, at + FILES_AT_ONCE + _KEPT_BEHIND)
            self._coming = {i: each for i, each in self._coming.items() if i in near}
            for i in range(at + 1, min(at + 1 + self._read, len(paths))):
                if i not in self._coming:
                    self._coming[i] = _pool(os.getpid()).submit(_if_small, paths[i])
            own = self._coming.get(at)
        return Source(path, own.result() if own else None)
