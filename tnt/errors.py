"""What TNT raises at users. The command line turns each into one message and an exit code."""

import contextlib
import importlib.util
import re
import threading
import warnings
from collections.abc import Iterable, Iterator

# All threads share the handling of warnings. The first that catches them takes it over, and the last gives it back.
_CATCHING, _catcher, _caught = threading.Lock(), contextlib.ExitStack(), dict[int, list[str]]()
SHARED_ROWS = 10  # A report, a record or a warning names a value only if this many rows share it.
DISK_FULL = "The disk is full. Free some space and run the command again; finished stages are kept."


class InputError(ValueError):
    """Bad data or settings. The message names the cause and the fix."""


class GateError(RuntimeError):
    """The new model missed a quality gate and was not published."""


class ClusterError(RuntimeError):
    """Spark, or a worker on it, failed. A rerun continues from the last checkpoint."""


class StoreError(ClusterError):
    """A store kept failing. Nothing is known to be wrong with the files or the settings."""


class InputWarning(UserWarning):
    """The data was read, but perhaps not as its owner meant."""


def _note(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    if category is InputWarning:
        _caught.get(threading.get_ident(), []).append(str(message))


@contextlib.contextmanager
def caught_warnings() -> Iterator[list[str]]:
    """Gives a list that ends up with the texts of this thread's InputWarnings, which a task can hand to the driver."""
    texts: list[str] = []
    with _CATCHING:
        if not _caught:
            _catcher.enter_context(warnings.catch_warnings())
            warnings.simplefilter("default", InputWarning)
            warnings.showwarning = _note
        _caught[threading.get_ident()] = texts
    try:
        yield texts
    finally:
        with _CATCHING:
            del _caught[threading.get_ident()]
            if not _caught:
                _catcher.close()


def warn_of(texts: Iterable[str]) -> None:
    """Each different warning once. Of a great many, which differ in the file that they name, the first will do."""
    for text in list(dict.fromkeys(texts))[:20]:
        warnings.warn(text, InputWarning, stacklevel=2)


def shown(value: object) -> str:
    """A user's value as a message quotes it: short, so that a table does not leak into a log."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def masked(text: str) -> str:
    """The shape of a cell, for a message that is kept: 9 for each digit, and x for each letter."""
    return shown(re.sub(r"\d", "9", re.sub(r"[^\W\d]", "x", text)))


def printable(text: str) -> str:
    """Users' text without the control codes that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def require(extra: str, purpose: str, *modules: str) -> None:
    """Say which extra to install, before any work is done."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"{purpose} needs {module}, which comes with the '{extra}' extra of tnt-spark. "
                f'In a checkout of TNT, run: pip install ".[{extra}]"'
            )
