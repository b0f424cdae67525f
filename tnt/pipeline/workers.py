"""What the teacher's and the student's stages share: training on the workers, and reporting back while it lasts."""

import contextlib
import hashlib
import math
import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tnt import registry, settings
from tnt.errors import ClusterError, StoreError
from tnt.pipeline.preparation.encode import Encoded
from tnt.plan import Descent
from tnt.registry import ModelSpec
from tnt.runtime import shards, storage, work_files
from tnt.runtime.clock import share_until
from tnt.runtime.progress import Update
from tnt.runtime.rendezvous import TooFewWorkersError
from tnt.runtime.run import Run
from tnt.runtime.shards import Shard
from tnt.runtime.team import RegroupError, Team
from tnt.settings import Settings

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup
    from tnt.training.learner import Learner

Result = TypeVar("Result")
Trained = TypeVar("Trained", bound="Learner")
Curve = list[dict[str, float]]
_RELAY_SECONDS, _WATCH_SECONDS = 0.5, 3.0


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
    descent: Descent
    epochs: int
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
        from tnt.training.learner import weights_of
        from tnt.training.queries import QueryRows

        # Batches are too small for torch's threads to help, and they would spin against the student's own.
        torch.set_num_threads(1)
        torch.manual_seed(hash((self.seed, number)))
        learner, checkpoint = build(), f"{self.folder}/_checkpoint-{number}.safetensors"
        finished = process_group.team and process_group.team.finished
        finished = finished and f"{finished}/{hashlib.sha256(checkpoint.encode()).hexdigest()[:16]}.safetensors"
        if finished and storage.exists(finished):
            weights, curve = work_files.read(finished)
            learner.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
            return learner.to(process_group.device).eval(), curve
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
        schedule = loop.Schedule(
            self.section,
            self.descent.batch_size,
            self.epochs,
            (self.seed, number),
            checkpoint,
            self.training.checkpoint_seconds,
            patience=self.descent.patience,
            rate_factor=self.descent.rate_factor,
            local_steps=self.descent.local_steps,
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

        curve = loop.fit(learner, train, validation, process_group, schedule, progress)
        if finished and process_group.rank == 0 and number < count - 1:
            storage.write(finished, work_files.dumps((weights_of(learner), curve)))
        return learner, curve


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
        descent=descent,
        epochs=descent.epochs(share),
        seed=run.settings.seed,
        training=run.settings.training,
        context=encoded.labels.context,
        deadline=run.plan.timetable.deadline(step),
    )


def _as_worker(job: Callable[["ProcessGroup"], Result], team: Team, group: "ProcessGroup") -> list[Result]:
    """The job's result, or nothing if the workers have stopped to let more join."""
    from tnt.runtime.devices import describe

    storage.write_json(team.device_file(group.rank), describe(group.device))
    group.team = team
    try:
        return [job(group)]
    except RegroupError:
        return []


def _attempt(
    run: Run, job: Callable[["ProcessGroup"], Result], team: Team, update: Update, training: settings.Training
) -> list[Result]:
    """Workers have no line to the driver, so their progress comes through the work folder."""
    finished, have_started, unannounced = threading.Event(), threading.Event(), list(range(team.size))
    for path in (team.stop_file, *map(team.device_file, unannounced)):
        storage.remove(path)

    def relay() -> None:
        is_last = False
        while not is_last:
            is_last = finished.wait(_RELAY_SECONDS)
            with contextlib.suppress(OSError, ValueError, StoreError):
                while unannounced:
                    device, rank = storage.read_json(team.device_file(unannounced[0])), unannounced.pop(0)
                    run.reporter.say(f"Worker {rank} trains on {device}.", worker=rank, device=device)
                have_started.set()
                update(*storage.read_json(f"{team.folder}/_progress.json"))

    def watch_for_room() -> None:
        with contextlib.suppress(ClusterError):  # The workers will have failed too.
            while not finished.wait(_WATCH_SECONDS):
                has_room = have_started.is_set() and run.engine.count_workers(training, "watch") > team.size
                if has_room and not finished.is_set():
                    storage.write(team.stop_file, b"")

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    if team.is_short:
        # Nothing waits for this thread, since its question may itself wait for a slot.
        threading.Thread(target=watch_for_room, daemon=True).start()
    try:
        return run.engine.run_workers(
            partial(_as_worker, job, team), replace(training, workers=team.size), team.folder, team.local_steps
        )[0]
    finally:
        finished.set()
        thread.join()


def _checkpoints(folder: str, finished: str) -> dict[str, Any]:
    """It changes whenever the workers have kept more of their work."""
    paths = [f"{folder}/{name}" for name in storage.entries(folder) if "checkpoint" in name]
    return {path: storage.modified(path) for path in paths} | dict.fromkeys(storage.files(finished))


def run_job(
    run: Run,
    job: Callable[["ProcessGroup"], Result],
    folder: str,
    update: Update,
    training: settings.Training | None = None,
    local_steps: int = 1,
) -> Result:
    """Rank 0's result. The job runs on as many workers as the cluster has room for, which may change meanwhile."""
    training, engine = training or run.settings.training, run.engine
    finished = f"{folder}/_finished-{uuid.uuid4().hex}"
    size, tries, kept = engine.count_workers(training, "start"), training.retries, None
    while True:
        team = Team(folder, size, size < training.workers, finished if engine.is_distributed else None, local_steps)
        if team.is_short:
            run.reporter.warn(f"There is room for only {size} of {training.workers} workers. More can join later.")
        try:
            if results := _attempt(run, job, team, update, training):
                storage.remove(finished)
                return results[0]
            size = engine.count_workers(training, "watch")
            run.reporter.say(f"The cluster has grown, and {size} workers go on from the checkpoint.", workers=size)
        except (ClusterError, TooFewWorkersError) as error:
            # A long run may lose many nodes. Only failures with no checkpoint between them use up the tries.
            kept, before = _checkpoints(folder, finished), kept
            tries = tries if kept == before else training.retries
            if not tries:
                raise
            run.reporter.warn(f"The workers start again from their checkpoint ({tries} tries left). {error}")
            size, tries = engine.count_workers(training, "loss"), tries - 1


def what_matters(settings: Settings, spec: ModelSpec) -> tuple[Any, ...]:
    """What a network's trained weights depend on, beside its own settings and the rows."""
    source = _source_digest(spec.name) if registry.is_custom(spec.name) else None
    return spec.name, settings.training.workers, settings.training.mixed_precision, settings.time_budget, source


def _source_digest(name: str) -> str:
    """It changes with the file that defines a user's class. A class from a notebook has none, and is new each time."""
    path = Path(getattr(sys.modules[registry.load(name).__module__], "__file__", None) or "")
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else uuid.uuid4().hex
