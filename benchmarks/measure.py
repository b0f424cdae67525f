"""Timing, memory and printing, shared by the benchmarks. Run them one at a time, on an idle machine."""

import contextlib
import subprocess
import time

import psutil


def timed(function):
    """(seconds, result)."""
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def best_seconds(function, repeats=5):
    return min(timed(function)[0] for _ in range(repeats))


def run_command(*command, every=0.5, **options):
    """(seconds, peak bytes) of a command with all its children. Pages that they share count once."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), **options)
    while True:
        total = 0
        with contextlib.suppress(psutil.Error):
            for each in (process, *process.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    total += each.memory_full_info().pss
        peak = max(peak, total)
        with contextlib.suppress(psutil.TimeoutExpired):
            if code := process.wait(every):
                raise subprocess.CalledProcessError(code, command)
            return time.perf_counter() - started, peak


def print_row(*cells, heading=False):
    """One line of a Markdown table, at once, since the next may take minutes."""
    print("\n" * heading + "| " + " | ".join(map(str, cells)) + " |", flush=True)
    if heading:
        print("|" + "---|" * len(cells))
