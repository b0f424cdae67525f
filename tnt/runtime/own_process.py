"""Calling a function in a new process, which is the only way to give back all that it took of a GPU.

Spark keeps its Python workers for later tasks, and each would keep a CUDA context on every card that it has used.
`multiprocessing` would run the worker's main module again, and its child would outlive a worker that Spark kills.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from typing import Any

from tnt.errors import InputError


def call(pickled_function: bytes) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "function").write_bytes(pickled_function)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(
            [sys.executable, "-m", __name__, folder], stdin=subprocess.PIPE, env=environment
        ) as child:
            if code := child.wait():
                raise RuntimeError(f"A worker's process ended with code {code}. Its node may be short of memory.")
        result, error = pickle.loads(Path(folder, "outcome").read_bytes())
    if error:
        raise error
    return result


def _end_with_parent() -> None:
    os.read(0, 1)  # The parent writes nothing, so this returns only once it is gone.
    os._exit(1)


def _main(folder: str) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    outcome: tuple[Any, Exception | None]
    try:
        outcome = pickle.loads(Path(folder, "function").read_bytes())(), None
    except InputError as error:
        outcome = None, error
    except Exception as error:  # Not every error can be pickled.
        traceback.print_exc()
        outcome = None, RuntimeError(f"{type(error).__name__}: {error}")
    Path(folder, "outcome").write_bytes(pickle.dumps(outcome))
    sys.stdout.flush()
    os._exit(0)  # After a failure, NCCL's own clean-up would wait for the other workers.


if __name__ == "__main__":
    _main(sys.argv[1])
