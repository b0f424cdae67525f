"""The two ways to read some columns of a shard's file. Both give the same arrays."""

import warnings

import numpy as np

from tnt.runtime import shards, storage
from tnt.runtime.shards import Arrays, FileReader


def _by_petastorm(path: str, columns: list[str]) -> Arrays:
    url = f"file://{path}" if storage.is_local(path) else path
    # Petastorm warns of its own use of Arrow, and of our column called `fields`.
    with warnings.catch_warnings(action="ignore"):
        from petastorm import make_batch_reader

        # A shard's files are joined by position, so rows must come in order; `WorkerRows` shuffles them afterwards.
        fields = [rf"^{name}({shards.APART}\d+)?$" for name in columns]
        with make_batch_reader(url, fields, reader_pool_type="dummy", shuffle_row_groups=False) as reader:
            arrays = shards.rejoined(shards.concatenate([group._asdict() for group in reader]))
    return {
        name: np.frombuffer(b"".join(values), np.uint8).reshape(len(values), -1) if values.dtype == object else values
        for name, values in arrays.items()
    }


READERS: dict[str, FileReader] = {"pyarrow": shards.read_file, "petastorm": _by_petastorm}
