"""The few things that the pipeline asks of a cluster, and the engine that does them in this process."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from tnt import settings
from tnt.errors import InputError
from tnt.kernels.compiled import threads

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup

Item = TypeVar("Item")
Result = TypeVar("Result")
# Before a job, after it has lost a worker, and while it runs on fewer workers than are wanted.
Occasion = Literal["start", "loss", "watch"]


class Engine(Protocol):
    """A task may run twice, so it must write the same files each time. An InputError in one reaches the caller.

    Tasks may share a process, so one that changes global state must hold a lock meanwhile.
    """

    is_distributed: bool  # Whether each of its jobs has a cost of its own.

    @property
    def slots(self) -> int:
        """How many tasks to cut a job into, if each further one has a cost. It may change between jobs."""

    def check(self, training: settings.Training, work: str, networks: bool) -> None:
        """Refuse now what would fail or hang later. `networks` says whether this application will train any."""

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]: ...

    def reduce_by_key(
        self,
        produce: Callable[[Item], Iterable[tuple[int, bytes]]],
        items: Sequence[Item],
        consume: Callable[[int, Iterator[bytes]], Result],
        keys: int,
    ) -> dict[int, Result]:
        """Hand `consume` all that was produced for each key below `keys`, in no fixed order."""

    def count_workers(self, training: settings.Training, occasion: Occasion) -> int:
        """How many of `training.workers` there is room for, and at least one."""

    def run_workers(
        self, job: Callable[["ProcessGroup"], Result], training: settings.Training, folder: str, local_steps: int = 1
    ) -> list[Result]:
        """Run a job on all workers at once; results are in rank order. They may meet through files in `folder`.

        `local_steps` says how many steps they will take between exchanges.
        """


def local_slots() -> int:
    """Each holds a shard in memory, and past a few they would mostly wait for the GIL."""
    return min(threads(), 4)


class LocalEngine:
    """For tables that fit in memory. Its tasks run in `slots` threads, since Arrow and the kernels free the GIL."""

    is_distributed = False

    def __init__(self, slots: int = 1) -> None:
        self.slots = slots

    def check(self, training: settings.Training, work: str, networks: bool) -> None:
        if networks and (training.backend == "horovod" or training.workers > 1):
            raise InputError(
                "The local engine trains in one process. Use --engine spark, "
                "or set training.backend=ddp and training.workers=1."
            )
        if networks and training.device == "cuda":
            from tnt.runtime.devices import require_gpu

            require_gpu("here")

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if min(self.slots, len(items)) <= 1:
            return [function(item) for item in items]
        # After an error, leaving the pool waits for the tasks that have begun, so that none writes later on.
        with ThreadPoolExecutor(self.slots) as pool:
            return list(pool.map(function, items))

    def reduce_by_key(
        self,
        produce: Callable[[Item], Iterable[tuple[int, bytes]]],
        items: Sequence[Item],
        consume: Callable[[int, Iterator[bytes]], Result],
        keys: int,
    ) -> dict[int, Result]:
        groups = defaultdict(list)
        for key, value in itertools.chain.from_iterable(self.map(lambda item: list(produce(item)), items)):
            groups[key].append(value)
        found = sorted(groups)
        return dict(zip(found, self.map(lambda key: consume(key, iter(groups.pop(key))), found), strict=True))

    def count_workers(self, training: settings.Training, occasion: Occasion) -> int:
        return training.workers

    def run_workers(
        self, job: Callable[["ProcessGroup"], Result], training: settings.Training, folder: str, local_steps: int = 1
    ) -> list[Result]:
        from tnt.runtime import devices
        from tnt.runtime.process_group import ProcessGroup

        device = devices.choose(training.device, None)
        with devices.own_torch_state(device):
            return [job(ProcessGroup(device=device))]


def deal(items: Sequence[Any], shares: int) -> list[list[Any]]:
    """Share items out among at most `shares` tasks."""
    return [list(items[first::shares]) for first in range(min(shares, len(items)))]
