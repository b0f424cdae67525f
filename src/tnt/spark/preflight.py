"""Checks that take seconds, for faults that would otherwise show after the forest, or as a hang."""

import importlib.util
import uuid
from collections.abc import Callable
from typing import Any

from pyspark.sql import SparkSession

from tnt import settings, storage
from tnt.errors import InputError


def is_classic(spark: SparkSession) -> bool:
    return not type(spark).__module__.startswith("pyspark.sql.connect")


def setting(spark: SparkSession, name: str, default: str) -> str:
    try:
        return spark.conf.get(name, default) or default
    except Exception:  # serverless Spark refuses to show most of its settings
        return default


def slots(spark: SparkSession) -> int:
    """A range gets one partition for each core, which is the one way to count them that Connect has too."""
    cores = spark.range(100_000).selectExpr("max(spark_partition_id()) + 1").collect()[0][0]
    return max(1, int(cores) // int(setting(spark, "spark.task.cpus", "1")))


def check(spark: SparkSession, run_tasks: Callable[..., list[Any]], training: settings.Training, work: str) -> None:
    if training.backend == "horovod":
        if importlib.util.find_spec("horovod") is None:
            raise InputError(
                "Setting training.backend is horovod, which is not installed. "
                "Run scripts/setup in a checkout of TNT to build it, or set training.backend=ddp."
            )
        if not is_classic(spark):
            raise InputError("Horovod needs a SparkContext, which Spark Connect lacks. Set training.backend=ddp.")
    if training.workers > 1:
        if training.backend == "ddp" and setting(spark, "spark.dynamicAllocation.enabled", "false").lower() == "true":
            raise InputError(
                "Spark cannot start workers together under dynamic allocation. "
                "Set spark.dynamicAllocation.enabled=false, or training.workers=1."
            )
        if training.workers > (available := slots(spark)):
            raise InputError(
                f"Setting training.workers is {training.workers}, but Spark can run only {available} task(s) at once. "
                "Lower it or spark.task.cpus, or give Spark more cores."
            )
    _check_executors(run_tasks, work)


def _check_executors(run_tasks: Callable[..., list[Any]], work: str) -> None:
    path, token = f"{work}/_preflight", uuid.uuid4().hex.encode()
    storage.write(path, token)
    try:
        if not all(run_tasks(lambda _: storage.exists(path) and storage.read(path) == token, range(2))):
            raise InputError(f"Executors cannot read {work}. Put --out on storage that every node shares.")
    finally:
        storage.remove(path)
