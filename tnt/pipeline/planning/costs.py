"""How long the work takes that cannot stop half-way, estimated from the machine's speed and the table's size.

A budget that is too small even for that work is refused as early as that can be known.
"""

import math
import time
from functools import cache
from typing import Any

import numpy as np

from tnt.data import frames
from tnt.data.files import Files
from tnt.errors import InputError
from tnt.kernels.compiled import threads
from tnt.pipeline.planning.facts import Machine, TableShape
from tnt.runtime import storage
from tnt.runtime.clock import Clock
from tnt.runtime.engine import local_slots
from tnt.runtime.run import Run

# These are seconds on a core that takes _PROBE_SECONDS over the probe of `slowness`.
_PROBE_SECONDS = 0.0075
_START, _SPARK_START = 1.5, 12.0
_READ_A_CELL, _PARSE_A_CELL, _PREPARE_A_CELL, _SPARK_PREPARE = 2.5e-7, 3e-7, 9e-7, 10.0
_PREPARE_A_BAG_BYTE = 2.5e-7
_SMALLEST_MODEL, _SPARK_JOB, _REPORT = 1.5, 1.0, 2.5
_EVALUATE_A_CELL, _FOREST_A_CELL = 5e-7, 7e-7
_WORKERS_START, _SPARK_WORKERS_START = 3.0, 10.0
_NETWORK_EPOCH_A_CELL, _TEACHER_LEAST = 6e-7, 8.0
_BYTES_A_CELL = 5


@cache
def slowness() -> float:
    """How many times as long as the reference core this one takes, at the moment, over a mix of NumPy's work."""
    values, seconds = np.random.default_rng(0).random(20_000), []
    for _ in range(12):
        started = time.perf_counter()
        for _ in range(20):
            np.sort(np.cumsum(np.exp(values))[(values * len(values)).astype(np.int64)])
        seconds.append(time.perf_counter() - started)
    return min(seconds) / _PROBE_SECONDS


def cells_of(data: Any, columns: int) -> tuple[int, bool]:
    """About how many a table has, as far as that is known without reading it, and whether they are text to parse."""
    if isinstance(data, Files) and data.format == "parquet":
        return data.row_count() * columns, False
    if isinstance(data, Files):
        sizes = (storage.size(path) * (3 if path.endswith((".gz", ".bz2", ".zst")) else 1) for path in data.paths)
        return sum(sizes) // _BYTES_A_CELL, True
    if data is None or isinstance(data, str) or frames.is_spark(data):
        return 0, False
    return len(next(iter(data.values())) if isinstance(data, dict) else data) * columns, False


def _refuse_below(clock: Clock, seconds: float, tolerance: float = 0.0) -> None:
    assert clock.budget is not None
    if seconds > clock.budget + tolerance:
        raise InputError(
            f"Setting time_budget is too small for any model of this table. The least that would do here is about "
            f"{math.ceil(1.4 * seconds)} seconds. Raise it, or train on fewer rows."
        )


def _after_reading(cells: int, on_spark: bool, slots: int) -> float:
    return slowness() * (cells * _PREPARE_A_CELL / slots + _SMALLEST_MODEL + on_spark * _SPARK_PREPARE)


def check_before_reading(clock: Clock, tables: list[Any], columns: int, on_spark: bool, is_cluster: bool) -> None:
    """A cluster's size is not known yet, so there only the cost of starting counts."""
    if clock.budget is None:
        return
    sizes, slots = (
        [] if is_cluster else [cells_of(each, columns) for each in tables],
        threads() if on_spark else local_slots(),
    )
    reading = sum(cells * (_READ_A_CELL + is_text * _PARSE_A_CELL) for cells, is_text in sizes) / slots
    rest = _after_reading(sum(cells for cells, _ in sizes), on_spark, slots)
    _refuse_below(clock, slowness() * (_START + on_spark * _SPARK_START + reading) + rest)


def check_after_reading(run: Run, cells: int, bag_bytes: int) -> None:
    """Now that work has been done, a run is given up only if it would clearly be late."""
    if run.clock.budget is not None:
        rest = _after_reading(cells, run.engine.is_distributed, run.engine.slots)
        # Words are found in Python, where the threads of one process must take turns.
        rest += slowness() * bag_bytes * _PREPARE_A_BAG_BYTE / (run.engine.slots if run.engine.is_distributed else 1)
        _refuse_below(run.clock, run.clock.elapsed + rest, 0.1 * run.clock.budget + 5)


def bag_deadlines(run: Run, bags: int) -> list[float]:
    """List and text columns have half of the time that is left, in as many turns as the tasks must take."""
    slots, now, seconds = run.engine.slots, time.time(), run.clock.left / 2
    return [now + seconds * (number // slots + 1) / math.ceil(bags / slots) for number in range(bags)]


def _job(machine: Machine) -> float:
    return _SPARK_JOB if machine.is_distributed else 0.0


def _cells_of_a_row(table: TableShape) -> float:
    return table.features * math.sqrt(table.outputs)


def starting_workers(machine: Machine) -> float:
    """What it costs to load torch, and on Spark to start the workers."""
    return machine.slowness * (_SPARK_WORKERS_START if machine.is_distributed else _WORKERS_START)


def forest(table: TableShape, machine: Machine, trees: int) -> float:
    cells = table.train_rows * _cells_of_a_row(table)
    return machine.slowness * (cells * _FOREST_A_CELL * trees / 80 / machine.slots + 3 * _job(machine))


def teacher(table: TableShape, machine: Machine) -> float:
    """A teacher is worth its time only if it gets a few epochs, and the student after it a few more."""
    epochs = 8 * table.train_rows * _cells_of_a_row(table) * _NETWORK_EPOCH_A_CELL
    return 2 * starting_workers(machine) + machine.slowness * (_TEACHER_LEAST + 6 * _job(machine) + epochs)


def publishing(table: TableShape, machine: Machine) -> float:
    """Measuring the model and saving it."""
    cells = (table.validation_rows + table.test_rows) * _cells_of_a_row(table)
    return machine.slowness * (cells * _EVALUATE_A_CELL / machine.slots + 2 * _job(machine) + _SMALLEST_MODEL / 2)


def report(machine: Machine) -> float:
    return machine.slowness * _REPORT
