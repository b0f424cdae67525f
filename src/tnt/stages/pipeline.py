"""The stages in order, from a user's table to a published model."""

import contextlib
import dataclasses
import fcntl
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from tnt import shards, storage
from tnt.errors import GateError, InputError
from tnt.features.values import bind
from tnt.model.model import Model
from tnt.settings import Settings
from tnt.sources.files import Files
from tnt.stages import encode, evaluate, forest, publish, split, student, survey, teacher
from tnt.stages.checks import data_warnings, describe_task
from tnt.stages.engine import Engine
from tnt.stages.progress import Reporter, Update
from tnt.stages.run import Run


@contextlib.contextmanager
def _alone_in(out: str) -> Iterator[None]:
    """The kernel drops the lock when its process dies, so a killed run never blocks the next."""
    if not storage.is_local(out):
        yield
        return
    try:
        os.makedirs(out, exist_ok=True)
        lock = open(f"{out}/.lock", "w")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Choose another output folder.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another run is writing to {out}. Wait for it, or choose another output folder."
            ) from None
        yield


def prepare(run: Run, data: Any, test: Any, roles: survey.Roles) -> tuple[survey.Survey, encode.Encoded]:
    engine, settings, started = run.engine, run.settings, time.monotonic()
    # Only the content can say whether earlier work still holds, so the input is read on every run.
    with run.reporter.stage("read"):
        files = survey.land(engine, data, roles.used, f"{run.work}/input/train", settings.input)
        found = survey.decide(survey.count(engine, files, roles), roles, settings)
        student.monotone_columns(settings.student, found.columns, found.target)
        test_files, test_rows, test_fingerprint = None, 0, None
        if test is not None:
            names = [bind(name, survey.column_names(test)) for name in roles.used]
            test_files = survey.land(engine, test, names, f"{run.work}/input/test", settings.input)
            counts = survey.count(engine, test_files, roles)
            test_rows = survey.labelled_rows(counts, roles.label, settings.input, "test data")
            test_fingerprint = counts.fingerprint
    run.reporter.say(describe_task(found))
    reading = time.monotonic() - started

    def write_rows(folder: str, update: Update) -> list[shards.Shard]:
        share = settings.split.test if test_files is None else 0.0
        written = split.write_shards(engine, files, found.rows, found, settings, folder, share)
        for needed in {"train", "validation"} - {shard.split for shard in written}:
            raise InputError(
                f"The split leaves no {needed} rows. There are too few rows in each class, "
                "or too few different values in columns.time or columns.group."
            )
        if test_files is not None:
            written += split.write_shards(engine, test_files, test_rows, found, settings, folder, None)
        return written

    read_as = (found.fingerprint, test_fingerprint, found.columns, found.target, settings.columns, settings.input)
    written = run.stage("split", (read_as, settings.seed, settings.split, settings.features.folds), write_rows)
    storage.remove(f"{run.work}/input")
    rows_folder = f"{run.work}/split"
    head = shards.heads([shard for shard in written if shard.split == "train"], 100_000)[0]
    notes = data.notes if isinstance(data, Files) else []
    warnings = [*notes, *found.warnings, *data_warnings(found, shards.read_table(head.path(rows_folder)))]
    for warning in warnings:
        run.reporter.say(f"Warning: {warning}")
    encoded = run.stage(
        "encode",
        (settings.features, settings.teacher.min_count),
        lambda folder, update: encode.fit_and_encode(run, found, written, rows_folder, folder, update),
    )
    run.seconds = {"prepare": reading + sum(run.seconds.values())}
    return dataclasses.replace(found, warnings=warnings), encoded


def train(
    engine: Engine, data: Any, test: Any, roles: survey.Roles, settings: Settings, out: str, reporter: Reporter
) -> Model:
    """`data` and `test` are Files, Spark frames or frames in memory."""
    run = Run(engine, settings, f"{out}/work", reporter)
    with _alone_in(out):
        engine.check(settings.training, run.work)
        found, encoded = prepare(run, data, test, roles)
        trees = run.stage(
            "forest",
            settings.forest,
            lambda folder, update: forest.grow(
                engine, run.work, encoded, settings.forest, settings.seed, folder, update
            ),
        )
        run.stage("embed", None, lambda folder, _: forest.embed(run, encoded, trees, folder))
        taught = run.stage(
            "teacher",
            (settings.teacher, settings.training.workers, settings.student.sample_rows),
            lambda folder, update: teacher.teach(run, encoded, trees, folder, update),
        )
        trained = run.stage(
            "student",
            settings.student,
            lambda folder, update: student.train_students(run, encoded, taught, folder, update),
        )
        best = min(trained, key=lambda each: each.validation_loss)
        candidates = {"student": best, **{each.name: each for each in trained}}
        # Keeping a share of the negatives multiplied the odds by its inverse.
        shift = np.log(settings.negative_rate)
        students = {name: each.trees._replace(bias=each.trees.bias + shift) for name, each in candidates.items()}
        results = run.stage(
            "evaluate",
            settings.negative_rate,
            lambda folder, _: evaluate.evaluate(run, encoded, students, test is not None, folder),
        )
        model = publish.assemble(run, encoded, trees, students["student"])
        record = publish.record(run, found, encoded, taught, trained, results, model)
        judged = "test" if "test" in results else "validation"
        reporter.closing_table(judged, results[judged]["metrics"])
        try:
            evaluate.check_gate(settings.gate, judged, results[judged]["metrics"]["student"])
        except GateError as error:
            publish.write_run(f"{out}/rejected", model, record)
            raise GateError(f"{error} It was not published; its report is in {out}/rejected.") from None
        publish.write_run(out, model, record)
        storage.remove(f"{out}/rejected")
        reporter.say(f"Model: {out}/model   Report: {out}/report.html")
    return model
