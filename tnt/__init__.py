"""TNT: a forest and a network teach a small tree model, which explains each of its predictions exactly.

model = tnt.train(frame, label="y", out="run")
tnt.load("run").predict(frame)
"""

import importlib
from typing import TYPE_CHECKING, Any

from tnt.errors import ClusterError, GateError, InputError, InputWarning

if TYPE_CHECKING:
    from tnt.api import compare, distill, load, train
    from tnt.backtesting.replay import backtest
    from tnt.model.model import Model

__version__ = "0.1.0"
__all__ = [
    "ClusterError",
    "GateError",
    "InputError",
    "InputWarning",
    "Model",
    "backtest",
    "compare",
    "distill",
    "load",
    "train",
]
_HOMES = {"Model": "tnt.model.model", "backtest": "tnt.backtesting.replay"}
_HOMES |= dict.fromkeys(("compare", "distill", "load", "train"), "tnt.api")


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `tnt --help` does not wait for numba.
    if name not in _HOMES:
        raise AttributeError(f"module 'tnt' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
