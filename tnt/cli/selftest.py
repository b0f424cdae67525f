"""`tnt selftest`: what an operator runs first. Each check prints a line, and the first to fail ends the command."""

import contextlib
import tempfile
import time
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tnt import api
from tnt.cli.demo import generated_clicks
from tnt.errors import ClusterError, InputError, require
from tnt.runtime import shards, storage
from tnt.runtime.engine import Engine, LocalEngine
from tnt.settings import Settings, resolve

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup

_ROWS = 40_000
_BRIEF = {"forest.trees": 16, "teacher.members": 1, "teacher.epochs": 3, "student.epochs": 2, "student.trees": 100}
_LEAST_AUC = 0.65  # The generated clicks allow about 0.74.
_FILE_BYTES, _SUMMED_NUMBERS = 2**24, 2**20


def _say(check: str, finding: str) -> None:
    print(f"ok  {check:<8} {finding}", flush=True)


def _check_storage(engine: Engine, folder: str) -> None:
    def write(number: int) -> float:
        started = time.perf_counter()
        storage.write(f"{folder}/{number}", bytes([number % 256]) * _FILE_BYTES)
        return time.perf_counter() - started

    def reads_back(number: int) -> bool:
        path = f"{folder}/{number}"
        return storage.exists(path) and storage.read(path) == bytes([number % 256]) * _FILE_BYTES

    tasks = range(min(engine.slots, 16))
    seconds = max(engine.map(write, tasks))
    # In the other order, a file is likely to be read on another host than wrote it.
    if not (all(engine.map(reads_back, tasks[::-1])) and reads_back(0)):
        raise InputError(f"Files that tasks write in {folder} do not read back. Give --out on storage that all share.")
    storage.remove(folder)
    _say("storage", f"{len(tasks)} task(s) each wrote {_FILE_BYTES / seconds / 1e6:,.0f} MB/s, and read it back")


def _probe(group: "ProcessGroup") -> dict[str, Any]:
    """Runs on every worker."""
    import torch

    from tnt.kernels import agreement
    from tnt.runtime.devices import describe
    from tnt.student.devices import trees_for

    own = torch.full((_SUMMED_NUMBERS,), group.rank + 1.0, device=group.device)
    gathered = group.gather(own[: group.rank + 1]).tolist()
    started, total = time.perf_counter(), group.sum(own).cpu()
    seconds = time.perf_counter() - started
    expected = [rank + 1.0 for rank in range(group.size) for _ in range(rank + 1)]
    trees = trees_for(group.device)
    return {
        "device": describe(group.device),
        "seconds": seconds,
        "exchanges": gathered == expected and bool((total == len(expected)).all()),
        "differences": [agreement.difference(trees, group.device, shape) for shape in agreement.SHAPES],
        "tolerance": agreement.TOLERANCE,
    }


def _check_workers(engine: Engine, config: Settings, folder: str) -> None:
    training = config.training
    found = engine.run_workers(_probe, training, folder)
    if not all(each["exchanges"] for each in found):
        raise ClusterError(f"The workers' sums over {training.backend} are wrong. Try the other training.backend.")
    seconds = max(each["seconds"] for each in found)
    exchanges = f"summed {4 * _SUMMED_NUMBERS / 1e6:.0f} MB in {1000 * seconds:,.0f} ms"
    _say("network", f"{len(found)} worker(s) on {training.backend} " + (exchanges if found[1:] else "started"))
    for rank, each in enumerate(found):
        _say("device", f"worker {rank} has {each['device']}")
        if not all(difference < each["tolerance"] for difference in each["differences"]):
            raise ClusterError(
                f"The kernels give wrong results on {each['device']}. Set training.device=cpu, or use another node."
            )
    _say("kernels", f"within {max(max(each['differences']) for each in found):.0e} of plain torch on the CPU")


def _check_training(given: dict[str, Any], folder: str, engine: api.EngineName) -> None:
    shards.write_table(path := f"{folder}/clicks.parquet", generated_clicks(_ROWS))
    api.train(path, "clicked", f"{folder}/run", settings=_BRIEF | given, engine=engine, quiet=True)
    metrics = storage.read_json(f"{folder}/run/metrics.json")
    for stage, seconds in metrics["seconds"].items():
        _say(stage, f"{_ROWS / seconds:,.0f} rows/s")
    auc = metrics.get("test", metrics["validation"])[resolve(given).models.last]["auc"]
    if not auc >= _LEAST_AUC:
        raise ClusterError(f"The model learned too little: its AUC is {auc}, where {_LEAST_AUC} is the least.")
    _say("model", f"AUC {auc:.3f} on generated clicks")


@contextlib.contextmanager
def _scratch(out: str | None) -> Iterator[str]:
    folder = f"{storage.absolute(out or tempfile.gettempdir())}/tnt-selftest-{uuid.uuid4().hex[:8]}"
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            storage.remove(folder)


def run_selftest(out: str | None, given: dict[str, Any], engine: api.EngineName | None, master: str | None) -> None:
    """A preset's gates and MLflow settings are left out, since the model is thrown away."""
    require("train", "The self-test", "torch")
    given = {key: value for key, value in resolve(given).as_given().items() if not key.startswith(("gate.", "mlflow."))}
    config = resolve(given)
    runner: Engine = LocalEngine()
    if engine == "local" and master:
        raise InputError("The local engine takes no master. Remove one of the two.")
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(_scratch(out))
        if engine != "local":
            spark = stack.enter_context(api.spark_session(master, None))
            from tnt.spark.engine import SparkEngine

            runner = SparkEngine(spark, None, config.training.timeout_seconds)
        runner.check(config.training, folder, networks=True)
        _say("engine", f"{runner.slots} task slot(s)")
        _check_storage(runner, f"{folder}/files")
        _check_workers(runner, config, folder)
        _check_training(given, folder, engine or "spark")
    print("All checks passed.")
