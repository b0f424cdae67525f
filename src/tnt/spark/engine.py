"""The engine's verbs as DataFrame calls, which classic Spark and Spark Connect both have."""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from tnt import settings
from tnt.errors import InputError
from tnt.spark import preflight, workers
from tnt.spark.frames import FAILED, RESULTS, as_batches, collect
from tnt.spark.session import log_path

if TYPE_CHECKING:
    from tnt.training.team import Team

Item = TypeVar("Item")
Result = TypeVar("Result")
_TASKS_PER_SLOT = 4  # enough to even out slow tasks; each one more costs a start-up


class SparkEngine:
    def __init__(self, spark: SparkSession, log_folder: str | None = None) -> None:
        self.spark, self._log = spark, log_path(log_folder)

    @cached_property
    def slots(self) -> int:
        return preflight.slots(self.spark)

    def check(self, training: settings.Training, work: str) -> None:
        preflight.check(self.spark, self.map, training, work)

    def _each(self, produce: Callable[[int], Iterable[tuple[int, bytes]]], count: int) -> DataFrame:
        def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            numbers = [number for batch in batches for number in batch["id"].to_pylist()]
            return as_batches(pair for number in numbers for pair in produce(number))

        return self.spark.range(0, count, 1, min(count, _TASKS_PER_SLOT * self.slots)).mapInArrow(task, RESULTS)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if not items:
            return []
        return list(collect(self._each(lambda i: [(i, pickle.dumps(function(items[i])))], len(items))).values())

    def reduce_by_key(
        self,
        produce: Callable[[Item], Iterable[tuple[int, bytes]]],
        items: Sequence[Item],
        consume: Callable[[int, Iterator[bytes]], Result],
        keys: int,
    ) -> dict[int, Result]:
        def values(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, bytes]]:
            for batch in batches:
                for key, value in zip(batch["key"].to_pylist(), batch["value"], strict=True):
                    yield key, value.as_py()

        def reduce(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, bytes]]:
            for key, group in itertools.groupby(values(batches), lambda pair: pair[0]):
                received = (value for _, value in group)
                if key == FAILED:
                    raise InputError(next(received).decode())
                yield key, pickle.dumps(consume(key, received))

        produced = self._each(lambda i: produce(items[i]), len(items))
        grouped = produced.repartition(min(keys, self.slots), "key").sortWithinPartitions("key")
        return collect(grouped.mapInArrow(lambda batches: as_batches(reduce(batches)), RESULTS))

    def run_workers(self, job: Callable[["Team"], Result], training: settings.Training) -> list[Result]:
        if training.backend == "horovod":
            return workers.run_horovod(self.spark, job, training, self._log)
        return workers.run_ddp(self.spark, job, training)
