"""Spark's failures as one message, and its endless waits as errors."""

import contextlib
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from py4j.protocol import Py4JError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession

from tnt.errors import DISK_FULL, ClusterError, InputError, StoreError
from tnt.spark.cluster import is_classic


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Spark's own error, with its pages of stack, stays attached as the cause."""
    try:
        yield
    except AnalysisException:
        raise
    except (Py4JError, PySparkException) as error:
        text = str(error)
        if refusal := re.search(r"tnt\.errors\.InputError: (.*)", text):
            raise InputError(refusal[1]) from error
        if fault := re.search(r"\bStoreError: (.*)", text):
            raise StoreError(fault[1]) from error
        if "No space left on device" in text:
            raise InputError(f"{DISK_FULL} Check spark.local.dir too.") from error
        # The last error in a Python task's traceback or, if there is none, the first of the JVM's.
        python = re.findall(r"^\s*((?:\w+\.)*\w*Error: .*)", text, re.MULTILINE)
        java = re.findall(r"Exception\)?:? (.*)", text)
        raise ClusterError(f"A Spark job failed: {(python[::-1] or java or [text])[0][:400]}") from error


@contextlib.contextmanager
def deadline(
    spark: SparkSession, seconds: float, error: Exception, stalled: Callable[[], bool] = lambda: True
) -> Iterator[None]:
    """Cancel this thread's jobs and raise `error`, once `stalled` has held for `seconds` on end."""
    tag, finished, expired = f"tnt-{uuid.uuid4().hex}", threading.Event(), threading.Event()
    if is_classic(spark):
        context = spark.sparkContext
        add, remove, cancel = context.addJobTag, context.removeJobTag, context.cancelJobsWithTag
    else:
        add, remove, cancel = spark.addTag, spark.removeTag, spark.interruptTag  # type: ignore[assignment]

    def watch() -> None:
        since = time.monotonic()
        while not finished.wait(min(seconds / 4, 5)):
            if not stalled():
                since = time.monotonic()
            elif time.monotonic() - since >= seconds:
                expired.set()
                cancel(tag)

    add(tag)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except Exception:
        if expired.is_set():
            raise error from None
        raise
    finally:
        finished.set()
        remove(tag)
