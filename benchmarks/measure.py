"""Timing, memory and printing, shared by the benchmarks. Run them one at a time, on an idle machine."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil


def timed(function):
    """(seconds, result)."""
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def best_seconds(function, repeats=5):
    return min(timed(function)[0] for _ in range(repeats))


@contextlib.contextmanager
def on_one_core():
    """Holds for this thread, and for those that it starts."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


class Usage(NamedTuple):
    """Peaks are in bytes."""

    seconds: float
    memory: int  # of all processes; pages that they share count once
    own_memory: int  # of the command's own process
    disk: int  # beyond what was in use before, on the temporary folder's disk
    task_memory: int  # of the largest Python process that it started


def _peak(process):
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def run_command(*command, every=0.5, **options):
    started, before = time.perf_counter(), shutil.disk_usage(tempfile.gettempdir()).used
    process, memory, own, disk = psutil.Popen(list(map(str, command)), **options), 0, 0, 0
    task = 0
    while True:
        total = 0
        with contextlib.suppress(psutil.Error, OSError):
            own = max(own, _peak(process))
            for each in (process, *process.children(recursive=True)):
                with contextlib.suppress(psutil.Error, OSError):
                    total += each.memory_full_info().pss
                    task = max(task, _peak(each)) if each != process and "python" in each.name() else task
        memory, disk = max(memory, total), max(disk, shutil.disk_usage(tempfile.gettempdir()).used - before)
        with contextlib.suppress(psutil.TimeoutExpired):
            if code := process.wait(every):
                raise subprocess.CalledProcessError(code, command)
            return Usage(time.perf_counter() - started, memory, own, disk, task)


def print_row(*cells, heading=False):
    """One line of a Markdown table, at once, since the next may take minutes."""
    print("\n" * heading + "| " + " | ".join(map(str, cells)) + " |", flush=True)
    if heading:
        print("|" + "---|" * len(cells))
