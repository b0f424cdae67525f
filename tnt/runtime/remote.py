"""Requests to a store, which now and then fails one, and answers each only after tens of milliseconds."""

import errno
import io
import random
import re
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

import pyarrow as pa

from tnt.errors import StoreError

Answer = TypeVar("Answer")
PATIENCE_SECONDS = 30.0
FILES_AT_ONCE = 128  # In one process.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 8.0
# So many bytes arrive in about the time that one more request would take.
_WORTH_A_REQUEST = 2**20
# Arrow raises OSError for nearly all that a store says. These are the answers that asking again would not change.
_FINAL_CODES = errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.ENOSPC
_FINAL_WORDS = re.compile(
    r"ACCESS_DENIED|PERMISSION_DENIED|UNAUTHENTICATED|NO_SUCH_(KEY|BUCKET)|NOT_FOUND|SIGNATURE_|[Cc]redential"
    r"|INVALID_(ACCESS|ARGUMENT|OBJECT)|(HTTP status|Azure Error: \[\w*\]) (3\d\d|40[0-7])"
    r"|[Nn]ot a (regular file|directory)|Bucket +not found|Unable to load|Prior attempt to load"
)


class RefusedError(OSError):
    """The store answered, and its answer is no."""


def retried(path: str, request: Callable[[], Answer]) -> Answer:
    """`request` must be harmless to repeat. The clients under Arrow repeat only some requests, and not for long."""
    limit, pause = time.monotonic() + PATIENCE_SECONDS, _FIRST_PAUSE
    while True:
        try:
            return request()
        except OSError as error:
            if error.errno in _FINAL_CODES:
                raise
            if _FINAL_WORDS.search(re.sub(r"'[^']*'", "", str(error))):  # What is in quotes is a user's name.
                raise RefusedError(str(error)) from None
            if time.monotonic() > limit:
                raise StoreError(
                    f"The store that holds {path} has failed for {PATIENCE_SECONDS:g} s. Run the command again once "
                    f"it answers; finished stages are kept. {' '.join(str(error).split())[:300]}"
                ) from None
        # Tasks that failed together must not all come back together.
        time.sleep(random.SystemRandom().uniform(pause / 2, pause))
        pause = min(2 * pause, _LONGEST_PAUSE)


class RemoteFile(io.RawIOBase):
    """Each request is retried by itself. So an error from the parser that reads this is one of the file's content."""

    def __init__(self, path: str, open_file: Callable[[], pa.NativeFile]) -> None:
        self._path, self._file = path, retried(path, open_file)
        self.size, self._position = int(retried(path, self._file.size)), 0
        self._held: list[tuple[int, bytes]] = []  # The bytes of the last requests, and where each starts.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def _request(self, start: int, stop: int) -> bytes:
        count = min(stop, self.size) - start

        def whole() -> bytes:
            # Arrow takes a reply that breaks off for a short one.
            if len(content := self._file.read_at(count, start)) < count:
                raise OSError(f"Only {len(content):,} of {count:,} bytes arrived.")
            return bytes(content)

        return retried(self._path, whole)

    def _from_held(self, start: int, stop: int) -> bytes | None:
        for first, content in self._held:
            if first <= start and stop <= first + len(content):
                return content[start - first : stop - first]
        return None

    def fetch(self, spans: Iterable[tuple[int, int]]) -> None:
        """Get these (start, stop) bytes in few requests, for the reads that follow. Earlier ones are dropped."""
        joined: list[list[int]] = []
        for start, stop in sorted(spans):
            if joined and start - joined[-1][1] <= _WORTH_A_REQUEST:
                joined[-1][1] = max(joined[-1][1], stop)
            else:
                joined.append([start, stop])
        self._held = [(start, self._from_held(start, stop) or self._request(start, stop)) for start, stop in joined]

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self.size if size is None or size < 0 else min(start + size, self.size)
        if stop <= start:
            return b""
        if (content := self._from_held(start, stop)) is None:
            self._held = [(start, self._request(start, max(stop, start + _WORTH_A_REQUEST)))]
            content = self._held[0][1][: stop - start]
        self._position = stop
        return content

    def close(self) -> None:
        self._held = []
        super().close()
