"""Sending a model's large arrays to Spark's executors as files, which all Python workers of one executor map together.

An array inside a task's function would be held twice by each worker: once pickled, and once in use.
"""

import hashlib
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from pyspark import SparkFiles
from pyspark.sql import SparkSession

from tnt.spark.cluster import is_classic

LEAST_BYTES = 2**23  # A file stays with the executors until the application ends, so small arrays go with the task.


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    """The driver serves the files from here to executors that come later, so it lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="tnt-model-")


def _mapped(name: str) -> np.ndarray:
    """Copy-on-write pages are shared as long as nothing writes, and spare the kernels a second, read-only version."""
    return np.asarray(np.load(SparkFiles.get(name), mmap_mode="c"))


class _Shipped:
    """It unpickles as the array."""

    def __init__(self, spark: SparkSession, array: np.ndarray) -> None:
        shape = "x".join(map(str, array.shape))
        self._name = f"tnt-{hashlib.sha256(array.data).hexdigest()[:32]}-{array.dtype}-{shape}.npy"
        if not (path := Path(_folder().name, self._name)).exists():
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
                np.save(draft, array)
            Path(draft.name).replace(path)
        spark.sparkContext.addFile(str(path))

    def __reduce__(self) -> tuple[object, ...]:
        return _mapped, (self._name,)


def shipped(arrays: dict[str, np.ndarray]) -> dict[str, object]:
    """What unpickles as these arrays in a task. Spark Connect has no SparkContext, so there they stay as they are."""
    large = [name for name, array in arrays.items() if array.nbytes >= LEAST_BYTES]
    if not large or not is_classic(spark := SparkSession.active()):
        return dict(arrays)
    return {**arrays, **{name: _Shipped(spark, arrays[name]) for name in large}}
