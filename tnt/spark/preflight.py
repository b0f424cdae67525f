"""Checks that take seconds, for faults that would otherwise show after the forest, or as a hang."""

import importlib.util
import uuid
from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import SparkSession

from tnt import settings
from tnt.errors import ClusterError, InputError, StoreError
from tnt.runtime import storage
from tnt.runtime.run import code_digest
from tnt.spark.cluster import Tasks, allocates_dynamically, is_classic, most_slots
from tnt.spark.faults import deadline, explained

_SHIP_IT = "Point spark.pyspark.python at an environment like the driver's, or ship one: see docs/cluster.md."


def check(spark: SparkSession, tasks: Tasks, training: settings.Training, work: str, networks: bool) -> None:
    horovod = networks and training.backend == "horovod"
    if horovod and importlib.util.find_spec("horovod") is None:
        raise InputError(
            "Setting training.backend is horovod, which is not installed. "
            "Run scripts/setup in a checkout of TNT to build it, or set training.backend=ddp."
        )
    if horovod and not is_classic(spark):
        raise InputError("Horovod needs a SparkContext, which Spark Connect lacks. Set training.backend=ddp.")
    needed = [*["torch"] * networks, *["horovod"] * horovod, *[training.reader] * networks]
    idle = InputError(
        f"Spark ran no task within {training.start_seconds:g} s. Check that the cluster can grant "
        "spark.executor.cores, spark.executor.memory and any GPUs, or raise training.start_seconds."
    )
    with deadline(spark, training.start_seconds, idle):
        spark.range(1).collect()
    if networks and training.workers > 1:
        _require_slots(spark, tasks, training)
    slow = InputError("The executors' Python did not answer within training.timeout_seconds. " + _SHIP_IT)
    with deadline(spark, training.timeout_seconds, slow):
        _check_executors(spark, tasks, work, needed, training.device if networks else "cpu")


def _require_slots(spark: SparkSession, tasks: Tasks, training: settings.Training) -> None:
    workers = training.workers
    if allocates_dynamically(spark):  # The executors come only once the workers' tasks are waiting for them.
        slots, fix = most_slots(spark), "raise spark.dynamicAllocation.maxExecutors"
    else:
        slots = tasks.wait_for_slots(workers, training.start_seconds / 8)
        fix = "add executors and raise training.start_seconds"
    if slots < workers:
        raise InputError(
            f"Setting training.workers is {workers}, but Spark can run only {slots} task(s) at once. Lower it, "
            f"spark.task.cpus or spark.task.resource.gpu.amount, or {fix}."
        )


def _check_executors(spark: SparkSession, tasks: Tasks, work: str, modules: list[str], device: str) -> None:
    path, token, digest = f"{work}/_preflight", uuid.uuid4().hex.encode(), code_digest()
    unshared = f"The executors' Python cannot read {work}. Put --out on storage that every node shares."

    # It is sent by value and names nothing of TNT's, so that it can run where TNT is missing.
    def faults() -> Iterator[str]:
        try:
            if importlib.import_module("tnt.runtime.run").code_digest() != digest:
                yield f"The executors have another build of TNT than the driver. {_SHIP_IT}"
        except ImportError as error:
            yield f"The executors cannot import TNT ({error}). {_SHIP_IT}"
        yield from (f"The executors lack {name}. {_SHIP_IT}" for name in modules if not importlib.util.find_spec(name))
        try:
            if importlib.import_module("tnt.runtime.storage").read(path) != token:
                yield unshared
        except (OSError, ValueError):
            yield unshared
        context, files = TaskContext.get(), importlib.import_module("tnt.runtime.storage")
        try:
            files.write(own := f"{path}-{uuid.uuid4().hex}", token)
            files.remove(own)
        except (OSError, ValueError) as error:
            yield f"The executors cannot write to {work} ({error}). Give their user that right, or change --out."
        is_granted = context is not None and "gpu" in context.resources()
        needs_gpu = device == "cuda" or (device == "auto" and is_granted)
        if needs_gpu and (reason := importlib.import_module("tnt.runtime.devices").why_no_gpu()):
            asker = "Setting training.device is cuda" if device == "cuda" else "Spark gives each task a GPU"
            yield (
                f"{asker}, but the executors can use no GPU: {reason}. "
                "Give them a GPU and a CUDA build of torch, or set training.device=cpu."
            )

    def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for _ in batches:
            yield pa.record_batch([pa.array([next(faults(), "")])], ["fault"])

    count = max(1, tasks.slots())
    storage.write(path, token)
    try:
        with explained():
            found = tasks.map(spark.range(0, count, 1, count), task, "fault string").collect()
    except StoreError:
        raise
    except ClusterError as error:
        raise InputError(f"The executors cannot run Python with Arrow. {error} {_SHIP_IT}") from error
    finally:
        storage.remove(path)
    if fault := max(row["fault"] for row in found):
        raise InputError(fault)
