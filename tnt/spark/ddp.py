"""Starting torch.distributed workers in Spark's tasks."""

import json
import pickle
import socket
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa
from pyspark import BarrierTaskContext, TaskContext, cloudpickle
from pyspark.sql import SparkSession

from tnt import settings
from tnt.errors import ClusterError, InputError
from tnt.runtime import network, own_process, storage
from tnt.runtime.rendezvous import Rendezvous, TooFewWorkersError
from tnt.spark.cluster import Tasks, allocates_dynamically, is_one_machine, setting
from tnt.spark.frames import RESULTS, as_batches, collect

if TYPE_CHECKING:
    from tnt.runtime.devices import AllGather
    from tnt.runtime.process_group import ProcessGroup

Result = TypeVar("Result")


def _by_barrier(value: Any) -> list[Any]:
    return [json.loads(text) for text in BarrierTaskContext.get().allGather(json.dumps(value))]


@dataclass(frozen=True)
class _Team:
    job: Callable[["ProcessGroup"], Any]
    training: settings.Training
    meeting: str
    has_barrier: bool
    driver: str
    owns_host: bool

    def _train(self, rank: int, granted: list[str] | None, hosts: list[str], all_gather: "AllGather") -> Any:
        from tnt.runtime import devices
        from tnt.runtime.process_group import ProcessGroup, ddp_group

        size = self.training.workers
        if size == 1:
            return self.job(ProcessGroup(device=devices.choose(self.training.device, granted)))
        address = network.address_toward([*hosts, self.driver, *([] if hosts else all_gather(socket.gethostname()))])
        device = devices.choose(self.training.device, granted, rank, all_gather, size)
        with ddp_group(rank, size, address, all_gather, self.training.timeout_seconds, device) as group:
            return self.job(group)

    def _work(self, task: TaskContext) -> Any:
        from tnt.runtime import devices

        rank, size = task.partitionId(), self.training.workers
        if size > 1 and not self.has_barrier and task.attemptNumber():
            raise ConnectionError("A worker was lost, and cannot rejoin the others. All must start again.")
        granted = getattr(task.resources().get("gpu"), "addresses", None if self.owns_host else [])
        others = BarrierTaskContext.get().getTaskInfos() if self.has_barrier else []
        train = partial(self._train, rank, granted, [each.address.rpartition(":")[0] for each in others])
        by_files = Rendezvous(self.meeting, rank, size, self.training.timeout_seconds)
        if devices.uses_gpu(self.training.device, granted, size):
            return own_process.call(cloudpickle.dumps(partial(train, by_files)))
        return train(_by_barrier if self.has_barrier else by_files)

    def results(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, bytes]]:
        for _ in batches:
            pass
        task = TaskContext.get()
        assert task is not None
        try:
            result = self._work(task)
        except (InputError, OSError) as error:
            if self.training.workers == 1:
                raise
            # Only a failed task makes Spark end the others, which may be waiting for this one. They can fail first,
            # so a refusal is also left where the driver will look.
            if isinstance(error, InputError):
                storage.write_json(f"{self.meeting}/refusal.json", [isinstance(error, TooFewWorkersError), str(error)])
            raise RuntimeError(f"{type(error).__name__}: {error}") from None
        yield task.partitionId(), pickle.dumps(result)


def run(
    spark: SparkSession, tasks: Tasks, job: Callable[["ProcessGroup"], Result], training: settings.Training, folder: str
) -> list[Result]:
    """Spark refuses a barrier stage under dynamic allocation. Plain tasks then wait for each other in `folder`."""
    size, meeting = training.workers, f"{folder}/_meeting-{uuid.uuid4().hex}"
    has_barrier = size > 1 and not allocates_dynamically(spark)
    team = _Team(job, training, meeting, has_barrier, setting(spark, "spark.driver.host", ""), is_one_machine(spark))
    workers = tasks.map(
        spark.range(0, size, 1, size), lambda rows: as_batches(team.results(rows)), RESULTS, has_barrier
    )
    try:
        return list(collect(workers).values())
    except ClusterError:
        if not storage.exists(refusal := f"{meeting}/refusal.json"):
            raise
        are_too_few, text = storage.read_json(refusal)
        raise (TooFewWorkersError if are_too_few else InputError)(text) from None
    finally:
        storage.remove(meeting)
