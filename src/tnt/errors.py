"""What TNT raises at users. The command line turns each into one message and an exit code."""

import importlib.util

DISK_FULL = "The disk is full. Free some space and run the command again; finished stages are kept."


class InputError(ValueError):
    """Bad data or settings. The message names the cause and the fix."""


class GateError(RuntimeError):
    """The new model missed a quality gate and was not published."""


class ClusterError(RuntimeError):
    """Spark, or a worker on it, failed. A rerun continues from the last checkpoint."""


class InputWarning(UserWarning):
    """The data was read, but perhaps not as its owner meant."""


def shown(value: object) -> str:
    """A user's value as a message quotes it: short, so that a table does not leak into a log."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def require(extra: str, purpose: str, *modules: str) -> None:
    """Say which extra to install, before any work is done."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"{purpose} needs {module}, which comes with the '{extra}' extra of tnt-spark. "
                f'In a checkout of TNT, run: pip install ".[{extra}]"'
            )
