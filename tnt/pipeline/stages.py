"""The stages in order, from a user's table to a published model."""

import dataclasses
import hashlib
import pickle
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tnt.data.files import Files
from tnt.errors import GateError, InputError
from tnt.model.model import Model
from tnt.model.predictors import Predictor, Voting
from tnt.pipeline import configuration as slots
from tnt.pipeline import evaluate, gate, publish, student, teacher
from tnt.pipeline.first_stage import first_stage
from tnt.pipeline.preparation import datasets as examples
from tnt.pipeline.preparation import encode, readings, split
from tnt.pipeline.preparation import statistics as survey
from tnt.pipeline.preparation.checks import data_warnings, describe_task
from tnt.pipeline.preparation.datasets import AnyFront
from tnt.plan import is_own
from tnt.runtime import ownership, shards, storage
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared, code_digest
from tnt.settings import STAGES, Gate, Settings, flatten, resolve
from tnt.zoo.imported import stage as imported
from tnt.zoo.imported.source import Source

_FIXED_BY_PREPARE = (
    "seed",
    "task",
    "positive",
    "negative_rate",
    "input.",
    "columns.",
    "sequences.",
    "images.",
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
    front: "AnyFront | None"


def prepare(
    run: Run, data: Any, test: Any, roles: survey.Roles, uses: Sequence[tuple[Settings, Source | None]] = ()
) -> Prepared:
    """`uses` has the settings of each pipeline to come, and its imported forest."""
    engine, settings, started = run.engine, run.settings, time.monotonic()
    storage.remove(f"{run.work}/_settings.json")  # from here on, what an earlier run prepared is not whole
    # Only the content can say whether earlier work still holds, so the input is read on every run.
    with run.reporter.stage("read"):
        given = {f"{run.work}/input/train": data} | ({} if test is None else {f"{run.work}/input/test": test})
        landed = [survey.land(engine, each, roles, to, settings.input) for to, each in given.items()]
        if not (roles.entity or roles.image):
            told_apart = imported.category_values((source for _, source in uses if source), roles.inputs)
            roles = dataclasses.replace(roles, categorical=roles.categorical | set(told_apart))
        roles, tables, spelling_notes = readings.read_tables(engine, landed, [data, test], roles, settings)
    reading, converted = time.monotonic() - started, None
    if roles.entity or roles.image:
        converted, landed = examples.convert(run, roles, tables)
        roles = converted.roles
        survey.check_reasons(settings.reasons, roles)
        tables = [(files, survey.count(engine, files, roles)) for files in landed]
    known = imported.category_values((source for _, source in uses if source), roles.inputs)
    roles = dataclasses.replace(roles, categorical=roles.categorical | set(known))
    files, found = tables[0][0], survey.decide(tables[0][1], roles, settings)
    for each, source in uses:
        slots.check_task(each, found.target)
        if source:
            imported.check(source, found.columns, found.target, bool(each.plan.teacher))
    student.monotone_columns(settings.student, found.columns, found.target)
    test_files, test_rows, test_fingerprint = None, 0, None
    if test is not None:
        test_files, counts = tables[1]
        test_rows = survey.labelled_rows(counts, roles.label, settings.input, "test data")
        test_fingerprint = counts.fingerprint
    run.reporter.say(describe_task(found))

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
    notes = [*(data.notes if isinstance(data, Files) else ()), *(converted.warnings if converted else ())]
    warnings = [
        *notes,
        *spelling_notes,
        *found.warnings,
        *data_warnings(found, shards.read_table(head.path(rows_folder))),
    ]
    for warning in warnings:
        run.reporter.warn(warning)
    encoded = run.stage(
        "encode",
        (settings.features, settings.teacher.min_count, hashlib.sha256(repr(known).encode()).hexdigest()),
        partial(encode.fit_and_encode, run, found, written, known, rows_folder),
    )
    found = dataclasses.replace(found, warnings=warnings)
    seconds, front = reading + sum(run.seconds.values()), converted.front if converted else None
    prepared = Prepared(found, encoded, test is not None, run.key, seconds, front)
    Shared.write(f"{run.work}/_prepared.pickle", prepared)
    return prepared


def resumed_settings(work: str, changes: dict[str, Any]) -> Settings:
    """The settings that the run last had, with changes to the stages after the first."""
    if not storage.exists(f"{work}/_settings.json"):
        raise InputError(f"Nothing is prepared in {work}. Run `tnt train` first, with --until prepare if you like.")
    saved = storage.read_json(f"{work}/_settings.json", "Run `tnt train` again.")
    if (saved["code"], saved["work"]) != (code_digest(), work):
        raise InputError(f"{work} was prepared by another build of TNT, or in another place. Run `tnt train` again.")
    return changed_after_prepare(resolve(saved["settings"]), changes)


def changed_after_prepare(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    before = flatten(dataclasses.asdict(settings))
    after = flatten(dataclasses.asdict(resolve(before, changes)))
    for key, value in after.items():
        if key.startswith(_FIXED_BY_PREPARE) and value != before[key]:
            raise InputError(f"Setting {key} was fixed when the data was prepared. To change it, run `tnt train`.")
    return resolve(after)


def load_prepared(work: str) -> Prepared:
    prepared: Prepared = pickle.loads(storage.read(f"{work}/_prepared.pickle"))
    return prepared


def finish(run: Run, prepared: Prepared, out: str, until: str) -> Model | None:
    """The pipeline's stages after the first, as far as `until`. Only the last one publishes a model."""
    settings, encoded, plan, labels = run.settings, prepared.encoded, run.settings.plan, prepared.encoded.labels
    slots.check_task(settings, labels.target)
    saved = {"code": code_digest(), "work": run.work, "settings": dataclasses.asdict(settings)}
    storage.write_json(f"{run.work}/_settings.json", saved)
    run.key, run.seconds = prepared.key, {"prepare": prepared.seconds}
    incumbent = gate.incumbent(settings, prepared.survey, prepared.given_test, out, run.reporter)
    wanted, team = STAGES[: STAGES.index(until) + 1], (settings.training.workers, settings.training.mixed_precision)
    first: Predictor | None = None
    taught, trained = None, []
    if plan.first and "forest" in wanted:
        read_later = bool(plan.teacher) or slots.has_out_of_bag(settings) or until == "embed"
        first = first_stage(run, encoded, prepared.front, "embed" in wanted and read_later)
    trees, networks = first.forest if isinstance(first, Voting) else None, slots.teacher(settings)
    if plan.teacher and "teacher" in wanted:
        depends_on: Any = plan.teacher, networks, team, settings.student.sample_rows, _own_code(plan.teacher)
        taught = run.stage("teacher", depends_on, partial(teacher.teach, run, encoded, trees, prepared.front))
    elif settings.columns.teacher and "teacher" in wanted:
        taught = run.stage("teacher", None, partial(teacher.from_column, run, encoded))
    if plan.student and "student" in wanted:
        depends_on = plan.student, slots.student(settings), team, networks, _own_code(plan.student)
        trained = run.stage("student", depends_on, partial(student.train_students, run, encoded, trees, taught))
    if "evaluate" not in wanted:
        return None
    # Keeping a share of the negatives multiplied the odds by its inverse.
    shift = float(np.log(settings.negative_rate))
    predictors = {each.name: each.predictor.shifted(shift) for each in trained}
    best = min(trained, key=lambda each: each.validation_loss).name if trained else plan.last
    last = predictors[best] if trained else _without_student(labels, first, taught).shifted(shift)
    predictors = {plan.last: last, **(predictors if plan.teacher or len(trained) > 1 else {})}
    link = first.task if isinstance(first, Voting) else labels.target.task
    results = run.stage(
        "evaluate",
        (plan, link, settings.negative_rate, incumbent and incumbent.digest),
        lambda folder, _: evaluate.evaluate(run, encoded, predictors, link, incumbent, prepared.given_test, folder),
    )
    model = publish.assemble(run, encoded, trees, last, prepared.front)
    publish.verify(model, encoded)
    record = publish.record(run, prepared.survey, encoded, taught, trained, results, model)
    _release(
        run,
        model,
        record | {"given_test": prepared.given_test, "shipped": best if best in predictors else plan.last},
        out,
    )
    return model


def _own_code(part: str) -> str | None:
    from tnt.zoo.custom.modules import source_digest

    return source_digest(part) if is_own(part) else None


def _without_student(labels: encode.Labels, first: Predictor | None, taught: teacher.Taught | None) -> Predictor:
    if taught is None or taught.blueprint is None:
        assert first is not None
        return first
    from tnt.zoo.networks.predictor import Network, joined

    weights = joined([each.read() for each in taught.weights], {})
    trees = first.forest if isinstance(first, Voting) else None
    return Network(taught.blueprint, weights, trees, labels.center, labels.scale)


def _release(run: Run, model: Model, record: dict[str, Any], out: str) -> None:
    judged = "test" if "test" in record["results"] else "validation"
    metrics = record["results"][judged]["metrics"]
    run.reporter.closing_table(judged, metrics)
    if "out_of_bag" in record["results"]:
        run.reporter.closing_table("out-of-bag", record["results"]["out_of_bag"]["metrics"])
    if run.settings.columns.teacher:
        run.reporter.fidelity(run.settings.columns.teacher, record["results"][judged]["fidelity"])
    run.confirm_lock()
    ownership.check_run(out, is_gated=run.settings.gate != Gate())  # Again, since training may have taken hours.
    try:
        gate.check(run.settings.gate, model.task, judged, metrics, run.settings.plan.last)
    except GateError as error:
        publish.write_run(f"{out}/rejected", model, record)
        raise GateError(f"{error} It was not published; its report is in {out}/rejected.") from None
    publish.write_run(out, model, record)
    ownership.remove_rejected(out)
    run.reporter.say(f"Model: {out}/model" + f"   Report: {out}/report.html" * run.settings.report)
