"""The first stage: from a user's table to shards of encoded rows. Later stages never read the input."""

import dataclasses
import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from tnt import registry
from tnt.data.datasets import Featurizer
from tnt.data.files import Files
from tnt.data.listing import data_files
from tnt.errors import InputError
from tnt.features.columns import Column
from tnt.features.target import Target
from tnt.features.values import bind_each
from tnt.pipeline import configuration
from tnt.pipeline.planning import costs
from tnt.pipeline.preparation import checks, encode, integer_ids, landing, readings, split, statistics
from tnt.pipeline.preparation.learned import RowSet
from tnt.pipeline.preparation.roles import Roles, check_reasons
from tnt.pipeline.preparation.statistics import Counts, TableStatistics
from tnt.pipeline.warm import repeated_rows
from tnt.pipeline.warm.earlier import Earlier
from tnt.runtime import shards, storage
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.settings import Settings

Tables = list[tuple[Files, Counts]]  # The training table, and then any that were given for testing and validation.


class ImportedForest(Protocol):
    """Another library's forest, as far as it bears on how the data is prepared."""

    def category_values(self, available: list[str]) -> dict[str, set[str]]:
        """The values that it tells apart, by column. The vocabulary must hold them, even if no training row does."""

    def check(self, columns: list[Column], target: Target, feeds_teacher: bool) -> None: ...


@dataclass(frozen=True)
class Converted:
    """Sequences or images, written as plain tables with one row for each example."""

    featurizer: Featurizer
    roles: Roles
    warnings: list[str]


@dataclass(frozen=True)
class Prepared:
    statistics: TableStatistics
    encoded: encode.Encoded
    given_test: bool
    key: str  # Stands for the data and for every setting that this stage depends on.
    seconds: float
    featurizer: Featurizer | None
    fingerprint: str  # Of the training table's rows, however they were stored.
    earlier: Earlier | None = None  # The model that these rows are to update.
    given_validation: str = ""  # The fingerprint of the user's own validation rows, if there are any.

    @property
    def held_out(self) -> list[shards.Shard]:
        """The rows that TNT itself has kept from training. Those that the user gave are not among them."""
        is_given = {"validation": self.given_validation, "test": self.given_test}
        return [shard for split in is_given if not is_given[split] for shard in self.encoded.split(split)]


def prepare(
    run: Run,
    data: Any,
    test: Any,
    roles: Roles,
    uses: Sequence[tuple[Settings, ImportedForest | None]] = (),
    earlier: Earlier | None = None,
    validation: Any = None,
) -> Prepared:
    """`uses` has the settings of each pipeline that will train on these rows, and its imported forest."""
    settings, forests, started = run.settings, [forest for _, forest in uses if forest], time.monotonic()
    if not settings.columns.data_kind:
        roles = roles.with_categories(category_values(forests, roles))
    given = {"train": data, "test": test, "validation": validation}
    given = {split: table for split, table in given.items() if table is not None}
    # Only the content can say whether earlier work still holds, so the input is read on every run.
    with run.reporter.stage("read"):
        landed = landing.land_tables(run, given, roles)
        if earlier:
            tables, table = _read_as_before(run, landed, [*given.values()], earlier.bound(roles), earlier)
            notes = earlier.notes
        else:
            roles, tables, notes = readings.read_tables(run.engine, landed, [*given.values()], roles, settings)
    cells = sum(counts.rows for _, counts in tables) * len(roles.used)
    costs.check_after_reading(run, cells, sum(counts.bag_bytes for _, counts in tables))
    skipped, known_rows = repeated_rows.to_skip(run.engine, tables[0][0], table, earlier) if earlier else (None, 0)
    if skipped:
        table = dataclasses.replace(table, rows=table.rows - known_rows)
        notes = [*notes, f"The model has already learned from {known_rows:,} of these rows, which are left out."]
    storage.remove(f"{run.work}/_settings.json")  # From here on, what an earlier run prepared is not whole.
    reading_seconds, featurizer = time.monotonic() - started, None
    if settings.columns.data_kind:
        converted, tables = _convert(run, roles, tables, settings.columns.data_kind)
        featurizer, roles, notes = converted.featurizer, converted.roles, notes + converted.warnings

    known = category_values(forests, roles)
    if not earlier:
        table = statistics.decide(tables[0][1], roles.with_categories(known), settings)
    _check_pipelines(table, settings, uses)
    by_split = dict(zip(given, tables, strict=True))
    # An update, an imported forest and a sequence have settled each column's kind already.
    is_settled = bool(earlier or forests or settings.columns.data_kind)
    (written, fingerprint, copies), ids = _split(run, by_split, table, skipped, is_settled)
    table = integer_ids.with_ids(table, ids)
    if copies:
        run.reporter.say(f"About {copies:,} rows are copies of others. Each stays with its like, on one side.")
    storage.remove(f"{run.work}/input")

    warnings = [*(data.notes if isinstance(data, Files) else ()), *notes, *_warnings(run, table, written)]
    for warning in warnings:
        run.reporter.warn(warning)
    budget_for_bags = any(column.is_bag for column in table.columns) and settings.time_budget
    depends_on = (
        budget_for_bags,
        settings.features,
        settings.model_mb,
        "features.vocabulary" in settings.given,
        settings.teacher.min_count,
        hashlib.sha256(repr(known).encode()).hexdigest(),
    )
    fit = partial(encode.fit_and_encode, run, table, written, known, earlier, f"{run.work}/split")
    encoded = run.stage(
        "encode", (depends_on, earlier and (earlier.version, earlier.fading, bool(earlier.teacher))), fit
    )

    table, seconds = dataclasses.replace(table, warnings=warnings), reading_seconds + sum(run.seconds.values())
    validated = f"{by_split['validation'][1].fingerprint:016x}" if "validation" in given else ""
    prepared = Prepared(table, encoded, "test" in given, run.key, seconds, featurizer, fingerprint, earlier, validated)
    Shared.write(f"{run.work}/_prepared.safetensors", prepared)
    return prepared


def _read_as_before(
    run: Run, landed: list[Files], given: list[Any], roles: Roles, earlier: Earlier
) -> tuple[Tables, TableStatistics]:
    parts = earlier.model.parts
    columns = [
        dataclasses.replace(column, name=name) for column, name in zip(parts.encoder.columns, roles.inputs, strict=True)
    ]
    task = run.settings.chosen_task or parts.task  # The model's own may have a cut-off, which is no part of training.
    target = dataclasses.replace(parts.target, name=roles.label, task=task)
    others = [Column(roles.weight, "number")] if roles.weight else []
    others += (
        [Column(roles.label, "number", reading=target.reading)] if not target.classes or target.reading.decimal else []
    )
    tables = readings.read_tables_as(run.engine, landed, given, roles, [*columns, *others])
    return tables, statistics.as_before(tables[0][1], roles, run.settings, columns, target)


def category_values(forests: list[ImportedForest], roles: Roles) -> dict[str, list[str]]:
    values: dict[str, set[str]] = {}
    for forest in forests:
        for name, found in forest.category_values(roles.inputs).items():
            values.setdefault(name, set()).update(found)
    return {name: sorted(found - {""}) for name, found in values.items()}


def _convert(run: Run, roles: Roles, tables: Tables, kind: str) -> tuple[Converted, Tables]:
    """The converter writes table number i into the folder `examples/i`."""
    converted: Converted = registry.load(registry.DATA_KINDS[kind].convert)(run, roles, tables)
    check_reasons(run.settings.reasons, converted.roles)
    folders = [f"{run.work}/examples/{i}" for i in range(len(tables))]
    written = [Files(folder, data_files(folder), "parquet", run.settings.input) for folder in folders]
    return converted, [(files, statistics.count(run.engine, files, converted.roles)) for files in written]


def _check_pipelines(
    table: TableStatistics, settings: Settings, uses: Sequence[tuple[Settings, ImportedForest | None]]
) -> None:
    for config, forest in uses:
        configuration.check_task(config, table.target)
        if forest:
            forest.check(table.columns, table.target, bool(config.models.teacher))
    configuration.monotone_columns(settings.student, table.columns, table.target)


def _split(
    run: Run, tables: dict[str, tuple[Files, Counts]], table: TableStatistics, skipped: RowSet | None, is_settled: bool
) -> tuple[split.Written, list[str]]:
    """A table that was given for a split is the whole of that split. Also gives the numbers that proved to be ids."""
    settings, files = run.settings, tables["train"][0]
    given_rows = {
        name: statistics.labelled_rows(counts, table.roles.label, settings.input, f"{name} data")
        for name, (_, counts) in tables.items()
        if name != "train"
    }
    run.reporter.say(checks.describe_task(table))

    def write(folder: str, table: TableStatistics) -> split.Written:
        held = settings.split.validation * ("validation" not in tables), settings.split.test * ("test" not in tables)
        written = split.write_shards(run.engine, files, table.rows, table, settings, folder, held, skipped)
        for name, rows in given_rows.items():
            whole = split.write_shards(run.engine, tables[name][0], rows, table, settings, folder, name)
            written.shards.extend(whole.shards)
        if missing := {"train", "validation"} - {shard.split for shard in written.shards}:
            raise InputError(
                f"The split leaves no {min(missing)} rows. There are too few rows in each class, "
                "or too few different values in columns.group or columns.query."
            )
        return written

    numbers = table.roles.numeric | set(bind_each(list(settings.student.monotone), table.roles.inputs))

    def write_with_ids(folder: str, _: Update) -> tuple[split.Written, list[str]]:
        """Only training rows may decide what is an id, so a table that has one is split twice."""
        written = write(folder, table)
        train = [shard.path(folder) for shard in written.shards if shard.split == "train"]
        ids = (
            []
            if is_settled
            else integer_ids.find(run.engine, table, numbers, train, shards.read_table, f"{folder}/_ids")
        )
        if not ids:
            return written, []
        for name in shards.SPLITS:
            storage.remove(f"{folder}/{name}")
        return write(folder, integer_ids.with_ids(table, ids)), ids

    fingerprints = [(name, counts.fingerprint, each.respellings) for name, (each, counts) in tables.items()]
    content = fingerprints, table.columns, table.target
    rules = settings.columns, settings.input, settings.seed, settings.split, settings.features.folds
    return run.stage(
        "split", (content, rules, skipped and int(skipped.hashes.sum()), is_settled, sorted(numbers)), write_with_ids
    )


def _warnings(run: Run, table: TableStatistics, written: list[shards.Shard]) -> list[str]:
    sample = shards.heads([shard for shard in written if shard.split == "train"], 100_000)[0]
    rows = shards.read_table(sample.path(f"{run.work}/split"))
    return [*table.warnings, *checks.data_warnings(table, rows, run.settings.task)]
