"""Fitting a run into `time_budget`.

Boosting, training and the search for pairs all stop at deadlines. What cannot stop half-way is planned here: its cost
is estimated from this machine's measured speed and the table's size, and what buys least is left out first.
"""

import math
import time
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tnt.data import frames
from tnt.data.files import Files
from tnt.errors import InputError
from tnt.kernels.compiled import threads
from tnt.pipeline.preparation.encode import Encoded
from tnt.runtime import storage
from tnt.runtime.clock import Clock
from tnt.runtime.engine import local_slots
from tnt.runtime.run import Run
from tnt.settings import resolve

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


def _cells(data: Any, columns: int) -> tuple[int, bool]:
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
        [] if is_cluster else [_cells(each, columns) for each in tables],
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


def workers_start(run: Run) -> float:
    """What it costs to load torch, and on Spark to start the workers."""
    return slowness() * (_SPARK_WORKERS_START if run.engine.is_distributed else _WORKERS_START)


def plan(run: Run, encoded: Encoded, set_aside: float) -> None:
    """Change the run's settings so that its stages fit the time that is left, less the seconds `set_aside`."""
    clock, settings, changes = run.clock, run.settings, dict[str, Any]()
    if clock.budget is None:
        return
    width, slots, job = len(encoded.bins.sizes), run.engine.slots, run.engine.is_distributed * _SPARK_JOB
    cells = encoded.rows("train") * width * encoded.labels.target.outputs**0.5
    held_out = cells * (encoded.rows("validation") + encoded.rows("test")) / encoded.rows("train")
    clock.reserved = set_aside + slowness() * (held_out * _EVALUATE_A_CELL / slots + 2 * job + _SMALLEST_MODEL / 2)
    if settings.report and "report" not in settings.given and clock.left < 4 * _REPORT * slowness():
        changes["report"] = False
        clock.left_out.append("the report, which `tnt report` can still write")
    elif settings.report:
        clock.reserved += _REPORT * slowness()

    if settings.warm_start:  # An update has only steps that stop at a deadline.
        run.settings = resolve(settings.as_given(), changes)
        return
    # A teacher is worth its time only if it gets a few epochs, and the student after it a few more.
    teacher = 2 * workers_start(run) + slowness() * (_TEACHER_LEAST + 6 * job + 8 * cells * _NETWORK_EPOCH_A_CELL)
    forest = slowness() * (cells * _FOREST_A_CELL * settings.forest.trees / 80 / slots + 3 * job)
    first, network, student = settings.models
    if first and clock.left < 2 * teacher + 6 * forest:
        first = None
        clock.left_out.append("the forest")
    if network and clock.left < teacher:
        network = None
        clock.left_out.append("the teacher")
    elif network and clock.left < 2.5 * teacher and "teacher.members" not in settings.given:
        changes["teacher.members"] = 1
        clock.left_out.append("the teacher's second network")
    pipeline = settings.models._replace(first=first, teacher=network, student=student)
    run.settings = replace(resolve(settings.as_given(), changes), pipeline=str(pipeline))


def announce(run: Run) -> None:
    if run.clock.budget is not None:
        left_out = "; ".join(run.clock.left_out) or "nothing"
        run.reporter.say(
            f"To keep within time_budget={run.clock.budget:g}, TNT left out: {left_out}.", left_out=run.clock.left_out
        )
