"""How workers that were not started together find each other: through files in the shared work folder."""

import time
from typing import Any

from tnt.errors import InputError
from tnt.runtime import storage

_POLL_SECONDS = 0.2


class TooFewWorkersError(InputError):
    """Some workers never started. A job may go on with those that the cluster has room for."""


class Rendezvous:
    """An all-gather of small values that are fit for JSON. `folder` must be new."""

    def __init__(self, folder: str, rank: int, size: int, timeout: float) -> None:
        self._folder, self._rank, self._size, self._timeout, self._round = folder, rank, size, timeout, 0

    def __call__(self, value: Any) -> list[Any]:
        self._round += 1
        paths = [f"{self._folder}/{self._round}-{rank}.json" for rank in range(self._size)]
        storage.write_json(paths[self._rank], value)
        missing, limit = paths, time.monotonic() + self._timeout
        while missing := [path for path in missing if not storage.exists(path)]:
            if time.monotonic() > limit:
                raise TooFewWorkersError(
                    f"Only {self._size - len(missing)} of {self._size} workers started within {self._timeout:g} s. "
                    "Lower training.workers, or raise spark.dynamicAllocation.maxExecutors or training.timeout_seconds."
                )
            time.sleep(_POLL_SECONDS)
        return [storage.read_json(path) for path in paths]
