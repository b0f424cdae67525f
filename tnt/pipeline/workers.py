"""What the teacher's and the student's stages share: training on the workers, and reporting back while it lasts."""

import contextlib
import hashlib
import math
import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tnt import registry, settings
from tnt.errors import ClusterError
from tnt.pipeline.preparation.encode import Encoded
from tnt.plan import Descent
from tnt.registry import ModelSpec
from tnt.runtime import shards, storage
from tnt.runtime.clock import share_until
from tnt.runtime.progress import Update
from tnt.runtime.run import Run
from tnt.runtime.shards import Shard
from tnt.settings import Settings

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup
    from tnt.training.learner import Learner

Result = TypeVar("Result")
Trained = TypeVar("Trained", bound="Learner")
Curve = list[dict[str, float]]
_RELAY_SECONDS = 0.5


def least_loss(curve: Curve) -> float:
    return min(check["loss"] for check in curve)


@dataclass(frozen=True)
class Trainer:
    """Goes to the workers, and trains one learner after another there."""

    work: str
    folder: str
    section: str
    train: list[Shard]
    validation: list[Shard]
    batch_size: int
    epochs: int
    patience: int
    seed: int
    training: settings.Training
    context: tuple[str, ...] = ()  # The columns that the loss needs beside labels and weights.
    deadline: float = math.inf  # The learners that are still to come share the time until then.

    def fit(
        self, process_group: "ProcessGroup", build: Callable[[], Trained], name: str, number: int, count: int
    ) -> tuple[Trained, Curve]:
        import torch

        from tnt.training import loop
        from tnt.training.batches import WorkerRows
        from tnt.training.queries import QueryRows

        # Batches are too small for torch's threads to help, and they would spin against the student's own.
        torch.set_num_threads(1)
        torch.manual_seed(hash((self.seed, number)))
        learner = build()
        columns = (*learner.reads, "label", "weight", *self.context)
        train, validation = (
            (QueryRows if "query" in self.context else WorkerRows)(
                self.work,
                part,
                columns,
                process_group.rank,
                process_group.size,
                self.training.reader,
                process_group.device,
            )
            for part in (self.train, self.validation)
        )
        checkpoint = f"{self.folder}/_checkpoint-{number}.safetensors"
        schedule = loop.Schedule(
            self.section,
            self.batch_size,
            self.epochs,
            (self.seed, number),
            checkpoint,
            self.training.checkpoint_seconds,
            patience=self.patience,
            # A recorded step takes batches of one size.
            cuda_graphs=self.training.cuda_graphs and "query" not in self.context,
            deadline=share_until(self.deadline, 1 / (count - number)),
        )

        written_at = -math.inf

        def progress(done: float, text: str) -> None:
            nonlocal written_at
            if process_group.rank == 0 and time.monotonic() - written_at >= _RELAY_SECONDS:
                written_at = time.monotonic()
                storage.write_json(f"{self.folder}/_progress.json", [(number + done) / count, f"{name}, {text}"])

        return learner, loop.fit(learner, train, validation, process_group, schedule, progress)


def trainer(
    run: Run, encoded: Encoded, folder: str, section: str, descent: Descent, step: str, share: float = 1.0
) -> Trainer:
    """`section` is that of the settings, for messages, and `step` is the timetable's. It takes `share` of the steps."""
    return Trainer(
        work=run.work,
        folder=folder,
        section=section,
        train=encoded.split("train"),
        validation=shards.heads(encoded.split("validation"), descent.validation_rows),
        batch_size=descent.batch_size,
        epochs=descent.epochs(share),
        patience=descent.patience,
        seed=run.settings.seed,
        training=run.settings.training,
        context=encoded.labels.context,
        deadline=run.plan.timetable.deadline(step),
    )


def _announced(job: Callable[["ProcessGroup"], Result], folder: str, process_group: "ProcessGroup") -> Result:
    from tnt.runtime.devices import describe

    storage.write_json(f"{folder}/_device-{process_group.rank}.json", describe(process_group.device))
    return job(process_group)


def run_job(
    run: Run,
    job: Callable[["ProcessGroup"], Result],
    folder: str,
    update: Update,
    training: settings.Training | None = None,
) -> Result:
    """Rank 0's result. Workers have no line to the driver, so their progress comes through the work folder."""
    finished, training = threading.Event(), training or run.settings.training
    job, unannounced = partial(_announced, job, folder), list(range(training.workers))
    for rank in unannounced:
        storage.remove(f"{folder}/_device-{rank}.json")

    def relay() -> None:
        is_last = False
        while not is_last:
            is_last = finished.wait(_RELAY_SECONDS)
            with contextlib.suppress(OSError, ValueError):
                while unannounced:
                    device, rank = storage.read_json(f"{folder}/_device-{unannounced[0]}.json"), unannounced.pop(0)
                    run.reporter.say(f"Worker {rank} trains on {device}.", worker=rank, device=device)
                update(*storage.read_json(f"{folder}/_progress.json"))

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        for left in range(training.retries, 0, -1):
            try:
                return run.engine.run_workers(job, training, folder)[0]
            except ClusterError as error:
                run.reporter.warn(f"The workers start again from their checkpoint ({left} tries left). {error}")
        return run.engine.run_workers(job, training, folder)[0]
    finally:
        finished.set()
        thread.join()


def what_matters(settings: Settings, spec: ModelSpec) -> tuple[Any, ...]:
    """What a network's trained weights depend on, beside its own settings and the rows."""
    source = _source_digest(spec.name) if registry.is_custom(spec.name) else None
    return spec.name, settings.training.workers, settings.training.mixed_precision, settings.time_budget, source


def _source_digest(name: str) -> str:
    """It changes with the file that defines a user's class. A class from a notebook has none, and is new each time."""
    path = Path(getattr(sys.modules[registry.load(name).__module__], "__file__", None) or "")
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else uuid.uuid4().hex
