"""The engine's verbs as DataFrame calls, which classic Spark and Spark Connect both have."""

import itertools
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from tnt import settings
from tnt.errors import ClusterError, InputError
from tnt.runtime.engine import Occasion
from tnt.spark import ddp, horovod, pieces, preflight
from tnt.spark.cluster import Tasks, allocates_dynamically, is_classic, most_slots
from tnt.spark.faults import deadline, explained
from tnt.spark.frames import FAILED, RESULTS, as_batches, collect
from tnt.spark.session import log_path

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup

Item = TypeVar("Item")
Result = TypeVar("Result")
# This many tasks a slot even out the slow ones. Each further task costs a start-up.
_TASKS_PER_SLOT = 4
# Dynamic allocation asks for executors only while tasks are waiting. Spark's own shuffles have this many.
_TASKS_TO_GROW_BY = 200
_SECONDS_TO_NOTICE = 2  # A worker's peers may fail before Spark has seen that its executor is gone.


class SparkEngine:
    is_distributed = True

    def __init__(self, spark: SparkSession, log_folder: str | None = None, patience: float = 600) -> None:
        self.spark, self._log, self._patience = spark, log_path(log_folder), patience
        self._counted, self._is_dynamic = 0, allocates_dynamically(spark)
        self._on_cpu, self._on_gpu = Tasks(spark, gpus=0), Tasks(spark, gpus=1)

    @property
    def slots(self) -> int:
        # Over Spark Connect, counting the slots takes a job, so it is repeated only if they are meant to change.
        if is_classic(self.spark) or self._is_dynamic or not self._counted:
            self._counted = max(1, self._on_cpu.slots())
        # Where the cluster can grow, half of the tasks wait, so that it doubles with each job that takes long.
        return int(max(min(2 * self._counted, most_slots(self.spark)), 1)) if self._is_dynamic else self._counted

    def _workers(self, training: settings.Training) -> Tasks:
        """Horovod makes its own tasks."""
        if training.backend == "horovod":
            return Tasks(self.spark)
        return self._on_cpu if training.device == "cpu" else self._on_gpu

    def check(self, training: settings.Training, work: str, networks: bool) -> None:
        preflight.check(self.spark, self._workers(training) if networks else self._on_cpu, training, work, networks)

    def _watched(self) -> AbstractContextManager[None]:
        """With no executor left, Spark would wait for one for ever."""
        lost = f"Spark has had no executors for {self._patience:g} s. Restore them, or raise training.timeout_seconds."
        spark, slots = self.spark, self._on_cpu.slots
        return deadline(spark, self._patience, ClusterError(lost), lambda: is_classic(spark) and not slots())

    def _most_tasks(self, per_slot: int) -> int:
        to_grow_by = min(_TASKS_TO_GROW_BY, per_slot * most_slots(self.spark)) if self._is_dynamic else 0
        return int(max(per_slot * self.slots, to_grow_by))

    def _each(self, batches_of: Callable[[list[int]], Iterator[pa.RecordBatch]], count: int, schema: str) -> DataFrame:
        """The numbers below `count` are shared out among tasks."""

        def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return batches_of([number for batch in batches for number in batch["id"].to_pylist()])

        numbers = self.spark.range(0, count, 1, min(count, self._most_tasks(_TASKS_PER_SLOT)))
        return self._on_cpu.map(numbers, task, schema)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if not items:
            return []

        def results(numbers: list[int]) -> Iterator[pa.RecordBatch]:
            return as_batches((i, pickle.dumps(function(items[i]))) for i in numbers)

        with self._watched():
            return list(collect(self._each(results, len(items), RESULTS)).values())

    def reduce_by_key(
        self,
        produce: Callable[[Item], Iterable[tuple[int, bytes]]],
        items: Sequence[Item],
        consume: Callable[[int, Iterator[bytes]], Result],
        keys: int,
    ) -> dict[int, Result]:
        piece_bytes = pieces.size_for(self.spark)

        def produced(numbers: list[int]) -> Iterator[pa.RecordBatch]:
            return pieces.cut(as_batches(pair for i in numbers for pair in produce(items[i])), piece_bytes)

        def reduce(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, bytes]]:
            for key, group in itertools.groupby(pieces.joined(batches), lambda pair: pair[0]):
                received = (value for _, value in group)
                if key == FAILED:
                    raise InputError(next(received).decode())
                yield key, pickle.dumps(consume(key, received))

        sent = self._each(produced, len(items), pieces.SCHEMA).repartition(min(keys, self._most_tasks(1)), "key")
        grouped = sent.sortWithinPartitions("key", "message", "piece")
        with self._watched():
            return collect(self._on_cpu.map(grouped, lambda batches: as_batches(reduce(batches)), RESULTS))

    def count_workers(self, training: settings.Training, occasion: Occasion) -> int:
        tasks, wanted = self._workers(training), training.workers
        if wanted == 1 or (occasion == "start" and self._is_dynamic):
            return wanted  # Under dynamic allocation, the waiting workers are what brings the executors.
        with self._watched(), explained():
            if occasion == "loss":
                time.sleep(_SECONDS_TO_NOTICE)
                tasks.wait_for_slots(wanted, training.start_seconds / 8)
            elif self._is_dynamic:
                # These tasks wait while the workers hold every slot, and so ask for the executors that are missing.
                self.spark.range(0, wanted, 1, max(wanted - tasks.slots(), 1)).collect()
            return max(min(tasks.slots(), wanted), 1)

    def run_workers(
        self, job: Callable[["ProcessGroup"], Result], training: settings.Training, folder: str, local_steps: int = 1
    ) -> list[Result]:
        if training.backend == "horovod":
            return horovod.run(self.spark, job, training, self._log, local_steps)
        with self._watched():
            return ddp.run(self.spark, self._workers(training), job, training, folder)
