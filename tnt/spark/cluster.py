"""What can be learned of a cluster, with a SparkContext or without one."""

import math
import re
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from pyspark.resource import ResourceProfile, ResourceProfileBuilder, TaskResourceRequests
from pyspark.sql import DataFrame, SparkSession


def is_classic(spark: SparkSession) -> bool:
    return not type(spark).__module__.startswith("pyspark.sql.connect")


def setting(spark: SparkSession, name: str, default: str) -> str:
    try:
        return spark.conf.get(name, default) or default
    # Serverless Spark refuses to show most of its settings.
    except Exception:
        return default


def is_one_machine(spark: SparkSession) -> bool:
    """Whether the tasks run beside the driver, as on a laptop or a single node of Databricks."""
    return bool(re.fullmatch(r"local(\[.*\])?", setting(spark, "spark.master", "")))


def allocates_dynamically(spark: SparkSession) -> bool:
    return setting(spark, "spark.dynamicAllocation.enabled", "false").lower() == "true"


def _slots_of_executor(spark: SparkSession, cores: int) -> int:
    slots = cores // int(setting(spark, "spark.task.cpus", "1"))
    if gpus := float(setting(spark, "spark.task.resource.gpu.amount", "0")):
        slots = min(slots, int(float(setting(spark, "spark.executor.resource.gpu.amount", "1")) / gpus))
    return slots


def most_slots(spark: SparkSession) -> float:
    """How far dynamic allocation may grow. It is infinite unless the settings say."""
    executors = setting(spark, "spark.dynamicAllocation.maxExecutors", "")
    cores = setting(spark, "spark.executor.cores", "")
    return int(executors) * _slots_of_executor(spark, int(cores)) if executors and cores else math.inf


class Tasks:
    """Tasks of one kind, which take `gpus` each where Spark lets a stage say so, and else what all tasks take."""

    def __init__(self, spark: SparkSession, gpus: int | None = None) -> None:
        self._spark, self._gpus = spark, gpus

    @cached_property
    def _profile(self) -> ResourceProfile | None:
        spark = self._spark
        # Under dynamic allocation, each profile would get executors of its own. DataFrames take one from Spark 4 on.
        is_possible = is_classic(spark) and not (is_one_machine(spark) or allocates_dynamically(spark))
        has_gpus = float(setting(spark, "spark.executor.resource.gpu.amount", "0"))
        if self._gpus is None or not (is_possible and has_gpus) or spark.version.startswith("3."):
            return None
        requests = TaskResourceRequests().cpus(int(setting(spark, "spark.task.cpus", "1")))
        return ResourceProfileBuilder().require(requests.resource("gpu", self._gpus) if self._gpus else requests).build

    def map(self, frame: DataFrame, function: Callable[..., Any], schema: str, barrier: bool = False) -> DataFrame:
        return frame.mapInArrow(function, schema, barrier, *filter(None, [self._profile]))

    def slots(self) -> int:
        """How many can run at once on the executors that there are now. Over Spark Connect, this takes a job."""
        spark = self._spark
        if is_classic(spark):
            # The count that Spark itself holds a barrier stage against.
            context: Any = spark.sparkContext._jsc.sc()
            profiles = context.resourceProfileManager()
            profile = self._profile._java_resource_profile if self._profile else profiles.defaultResourceProfile()
            profiles.addResourceProfile(profile)  # Spark does this too, but only once a stage uses it.
            return int(context.maxNumConcurrentTasks(profile))
        # A range gets one partition for each core.
        cores = int(spark.range(100_000).selectExpr("spark_partition_id() p").selectExpr("max(p) + 1").collect()[0][0])
        each = int(setting(spark, "spark.executor.cores", str(cores)))
        return _slots_of_executor(spark, each) * max(1, cores // each)

    def wait_for_slots(self, wanted: int, patience: float) -> int:
        """The slots that there are in the end. More executors may be coming, and each arrival renews the wait."""
        first_seen: dict[int, float] = {}
        while (slots := self.slots()) < wanted and not is_one_machine(self._spark):
            if time.monotonic() - first_seen.setdefault(slots, time.monotonic()) > patience:
                break
            time.sleep(1)
        return slots
