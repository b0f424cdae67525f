"""How TNT compiles its kernels and spreads them over threads."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


def _can_write(folder: Path) -> bool:
    return os.access(existing := next(filter(os.path.exists, (folder, *folder.parents))), os.W_OK) and existing.is_dir()


# numba keeps compiled kernels in one of these, and fails if it can write to none. Each process then compiles its own.
_CACHES = (
    numba.config.CACHE_DIR,
    Path(__file__).parent / "__pycache__",
    Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "numba"),
)
_CACHE = any(_can_write(Path(folder).absolute()) for folder in _CACHES if folder)


def kernel(function: Function) -> Function:
    """Strict IEEE arithmetic: a value does not depend on its place in a vector, or on the processor."""
    return cast(Function, numba.njit(cache=_CACHE, nogil=True, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """For small functions of vectors, which must stay in registers."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def fast_kernel(function: Function) -> Function:
    """May reorder sums, which lets them vectorise. NaN keeps its meaning, since it marks missing values."""
    flags = {"reassoc", "contract", "nsz", "arcp"}
    return cast(Function, numba.njit(cache=_CACHE, nogil=True, error_model="numpy", fastmath=flags)(function))


def threads() -> int:
    """The usable cores, or fewer where OMP_NUM_THREADS asks, as Spark does for each task."""
    # OpenMP takes a list, with one number for each level of nesting. It ignores a value that it cannot read.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(outermost) if outermost.isdecimal() else 0) or int(numba.config.NUMBA_NUM_THREADS)


@cache
def _pool(process: int, size: int) -> tuple[ThreadPoolExecutor, set[int]]:
    """The threads, and the ids of those that are at work."""
    # Keyed by process, since a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(size), set()


def in_threads(function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """Map over threads. Unlike numba's own parallel loops, this is safe to call from any threads, even its own."""
    items = list(items)
    if len(items) <= 1 or threads() == 1:
        return [function(item) for item in items]
    pool, busy = _pool(os.getpid(), threads())

    def work(item: Any) -> Result:
        busy.add(threading.get_ident())
        try:
            return function(item)
        finally:
            busy.remove(threading.get_ident())

    if threading.get_ident() not in busy:
        return list(pool.map(work, items))
    # Cancelled work stays in the pool's queue, with the arrays that it refers to, until some thread is free to drop it.
    if len(busy) == threads():
        return [function(item) for item in items]
    # The pool's other threads may soon be waiting too, so this one takes back whatever none of them has begun.
    futures = [pool.submit(work, item) for item in items]
    own = {i: function(items[i]) for i in reversed(range(len(items))) if futures[i].cancel()}
    return [own[i] if i in own else future.result() for i, future in enumerate(futures)]


def spans(size: int, step: int) -> list[tuple[int, int]]:
    return [(start, min(start + step, size)) for start in range(0, size, step)]
