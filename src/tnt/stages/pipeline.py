"""The stages in order, from a user's table to a published model."""

import dataclasses
import pickle
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from tnt import shards, storage
from tnt.errors import GateError, InputError
from tnt.features.values import bind
from tnt.model.model import Model
from tnt.settings import Settings, flatten, resolve
from tnt.sources.files import Files
from tnt.stages import encode, evaluate, forest, gate, publish, split, student, survey, teacher
from tnt.stages.checks import data_warnings, describe_task
from tnt.stages.progress import Update
from tnt.stages.run import Run, Shared, code_digest

_FIXED_BY_PREPARE = (
    "seed",
    "task",
    "positive",
    "negative_rate",
    "input.",
    "columns.",
    "split.",
    "features.",
    "teacher.min_count",
)


@dataclass(frozen=True)
class Prepared:
    """What the later stages need of the first. They never read the input."""

    survey: survey.Survey
    encoded: encode.Encoded
    given_test: bool
    key: str
    seconds: float


def prepare(run: Run, data: Any, test: Any, roles: survey.Roles) -> Prepared:
    engine, settings, started = run.engine, run.settings, time.monotonic()
    storage.remove(f"{run.work}/_settings.json")  # from here on, what an earlier run prepared is not whole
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
        run.reporter.warn(warning)
    encoded = run.stage(
        "encode",
        (settings.features, settings.teacher.min_count),
        lambda folder, update: encode.fit_and_encode(run, found, written, rows_folder, folder, update),
    )
    found = dataclasses.replace(found, warnings=warnings)
    prepared = Prepared(found, encoded, test is not None, run.key, reading + sum(run.seconds.values()))
    Shared.write(f"{run.work}/_prepared.pickle", prepared)
    return prepared


def resumed_settings(work: str, changes: dict[str, Any]) -> Settings:
    """The settings that the run last had, with changes to the stages after the first."""
    if not storage.exists(f"{work}/_settings.json"):
        raise InputError(f"Nothing is prepared in {work}. Run `tnt train` first, with --until prepare if you like.")
    saved = storage.read_json(f"{work}/_settings.json")
    if (saved["code"], saved["work"]) != (code_digest(), work):
        raise InputError(f"{work} was prepared by another build of TNT, or in another place. Run `tnt train` again.")
    before, after = (flatten(dataclasses.asdict(resolve(saved["settings"], given))) for given in ({}, changes))
    for key, value in after.items():
        if key.startswith(_FIXED_BY_PREPARE) and value != before[key]:
            raise InputError(f"Setting {key} was fixed when the data was prepared. To change it, run `tnt train`.")
    return resolve(after)


def load_prepared(work: str) -> Prepared:
    prepared: Prepared = pickle.loads(storage.read(f"{work}/_prepared.pickle"))
    return prepared


def finish(run: Run, prepared: Prepared, out: str, until: str) -> Model | None:
    """The stages after the first, as far as `until`. Only the last one publishes a model."""
    settings, encoded, training = run.settings, prepared.encoded, run.settings.training
    saved = {"code": code_digest(), "work": run.work, "settings": dataclasses.asdict(settings)}
    storage.write_json(f"{run.work}/_settings.json", saved)
    run.key, run.seconds = prepared.key, {"prepare": prepared.seconds}
    incumbent = gate.incumbent(settings, prepared.survey, prepared.given_test, out, run.reporter)
    if until == "prepare":
        return None
    trees = run.stage(
        "forest",
        settings.forest,
        lambda folder, update: forest.grow(
            run.engine, run.work, encoded, settings.forest, settings.seed, folder, update
        ),
    )
    if until == "forest":
        return None
    run.stage("embed", None, lambda folder, _: forest.embed(run, encoded, trees, folder))
    if until == "embed":
        return None
    taught = run.stage(
        "teacher",
        (settings.teacher, training.workers, training.mixed_precision, settings.student.sample_rows),
        lambda folder, update: teacher.teach(run, encoded, trees, folder, update),
    )
    if until == "teacher":
        return None
    trained = run.stage(
        "student", settings.student, lambda folder, update: student.train_students(run, encoded, taught, folder, update)
    )
    if until == "student":
        return None
    best = min(trained, key=lambda each: each.validation_loss)
    candidates = {"student": best, **{each.name: each for each in trained}}
    # Keeping a share of the negatives multiplied the odds by its inverse.
    shift = np.log(settings.negative_rate)
    students = {name: each.trees._replace(bias=each.trees.bias + shift) for name, each in candidates.items()}
    results = run.stage(
        "evaluate",
        (settings.negative_rate, incumbent and incumbent.digest),
        lambda folder, _: evaluate.evaluate(run, encoded, students, incumbent, prepared.given_test, folder),
    )
    model = publish.assemble(run, encoded, trees, students["student"])
    record = publish.record(run, prepared.survey, encoded, taught, trained, results, model)
    _release(run, model, record | {"given_test": prepared.given_test}, out)
    return model


def _release(run: Run, model: Model, record: dict[str, Any], out: str) -> None:
    judged = "test" if "test" in record["results"] else "validation"
    metrics = record["results"][judged]["metrics"]
    run.reporter.closing_table(judged, metrics)
    run.confirm_lock()
    try:
        gate.check(run.settings.gate, model.task, judged, metrics)
    except GateError as error:
        publish.write_run(f"{out}/rejected", model, record)
        raise GateError(f"{error} It was not published; its report is in {out}/rejected.") from None
    publish.write_run(out, model, record)
    storage.remove(f"{out}/rejected")
    run.reporter.say(f"Model: {out}/model   Report: {out}/report.html")
