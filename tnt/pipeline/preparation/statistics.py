"""The first pass over a table: each column's role and kind, the task, and a fingerprint of the content."""

import dataclasses
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt import settings
from tnt.data import frames, writers
from tnt.data.files import BATCH_ROWS, Files, Piece, check_names, is_index
from tnt.errors import InputError, caught_warnings, shown, warn_of
from tnt.features.columns import Column
from tnt.features.hashing import hash_rows, salted
from tnt.features.profile import TextProfile
from tnt.features.spelling.reading import Reading
from tnt.features.target import MAX_CLASSES, Scores, Target, infer_target, label_text, teacher_scores
from tnt.features.values import (
    NUMBER,
    Kind,
    bind,
    blank_missing,
    canonical,
    count_true,
    declared_kind,
    is_interval,
    is_text,
    plain,
    tidy,
    to_categories,
    to_numbers,
)
from tnt.pipeline.preparation.totals import Totals
from tnt.runtime import storage
from tnt.runtime.engine import Engine

MAX_COLUMNS = 10_000
MIN_ROWS = 10
CARRIED = "tnt:"  # starts the names of the columns that go through Prepare untouched


@dataclass(frozen=True)
class Roles:
    """Columns by the names they have in the data."""

    label: str
    inputs: list[str]
    categorical: set[str]
    special: dict[str, tuple[float, ...]]
    id: str | None
    weight: str | None
    time: str | None
    group: str | None
    entity: str | None
    image: str | None
    teacher: str | None  # also the label, where the data has no other
    carried: dict[str, int] = field(default_factory=dict)  # with their bytes a row, roughly
    readings: dict[str, Reading] = field(default_factory=dict)  # of the text columns that hold numbers or dates

    @property
    def used(self) -> list[str]:
        named = (self.label, self.id, self.weight, self.time, self.group, self.entity, self.teacher)
        return list(dict.fromkeys([*self.inputs, *(name for name in named if name is not None)]))


def assign_roles(names: list[str], label: str, config: settings.Columns) -> Roles:
    check_names([name for name in names if name])

    def one(setting: str) -> str | None:
        name = getattr(config, setting)
        return None if name is None else bind(name, names, f"Setting columns.{setting}: column")

    def many(setting: str) -> list[str]:
        return [bind(name, names, f"Setting columns.{setting}: column") for name in getattr(config, setting)]

    single = {"teacher": config.teacher and bind(config.teacher, names, "The teacher's column")}
    label = bind(label, names, "Label")
    single |= {role: one(role) for role in ("id", "weight", "time", "group", "entity", "image")}
    for role, name in single.items():
        if name == label and role != "teacher":
            raise InputError(f"Column {shown(label)} cannot be both the label and columns.{role}.")
    if config.time and config.group and not config.entity:
        raise InputError("Settings columns.time and columns.group ask for two different splits. Keep one of them.")
    taken = {label, *single.values(), *many("ignore")}
    inputs = [name for name in names if name not in taken and not is_index(name)]
    inputs = [single["image"]] if single["image"] else inputs
    if not inputs:
        raise InputError(
            "No column is left to learn from. Check columns.ignore, and that the table has more than a label."
        )
    if len(inputs) > MAX_COLUMNS:
        raise InputError(
            f"The table has {len(inputs):,} inputs; the limit is {MAX_COLUMNS:,}. List some in columns.ignore."
        )
    special = dict(zip(many("special"), config.special.values(), strict=True))
    return Roles(label, inputs, set(many("categorical")), special, carried={}, readings={}, **single)


def column_names(data: Any) -> list[str]:
    if isinstance(data, Files):
        return list(data.schema.names)
    return list(data.columns) if frames.is_spark(data) else frames.column_names(data)


def plan_roles(data: Any, test: Any, label: str, config: settings.Settings) -> Roles:
    """What can be settled, and refused, from the columns alone."""
    roles = assign_roles(column_names(data), label, config.columns)
    for each in data.schema if isinstance(data, Files) else ():
        if each.name in roles.used and each.name != roles.image:
            declared_kind(each.name, each.type)
    for name in roles.used if test is not None else ():
        bind(name, column_names(test), "For the test data, column")
    if not roles.entity:  # else reasons speak of the summaries
        check_reasons(config.reasons, roles)
    return roles


def check_reasons(config: settings.Reasons, roles: Roles) -> None:
    for name in (name for names in config.texts.values() for name in names):
        bind(name, roles.inputs, "Setting reasons.texts: column")


def land_batches(folder: str, config: settings.Input, number: int, batches: Iterable[pa.RecordBatch]) -> None:
    def storable(batch: pa.RecordBatch) -> pa.RecordBatch:
        # Parquet remembers that a column was declared categorical only if its values are text.
        columns = [
            to_categories(name, plain(column)).cast(pa.string()).dictionary_encode()
            if pa.types.is_dictionary(column.type) or is_interval(column.type)
            else column
            for name, column in zip(batch.schema.names, batch.columns, strict=True)
        ]
        return blank_missing(pa.record_batch(columns, batch.schema.names), config.missing)

    writers.write_parquet(writers.part_path(folder, number), map(storable, batches))


def land(engine: Engine, data: Any, roles: Roles, folder: str, config: settings.Input) -> Files:
    """Read the input once into Parquet, which later passes can share out however it was compressed or computed."""
    if isinstance(data, Files) and data.format == "parquet":
        return data
    storage.remove(folder)
    names = [bind(name, column_names(data)) for name in roles.used]
    images = names[:1] if roles.image else []

    def land_piece(job: tuple[int, Piece]) -> list[str]:
        with caught_warnings() as caught:
            land_batches(folder, config, job[0], data.read(job[1], names))
        return caught

    if isinstance(data, Files):
        warn_of(text for texts in engine.map(land_piece, [*enumerate(data.pieces())]) for text in texts)
    elif frames.is_spark(data):
        from tnt.spark.frames import each_partition

        each_partition(data, names, partial(land_batches, folder, config), unchecked=images)
    else:
        table = frames.to_table(data, names)
        for each in table.drop_columns(images).schema:
            declared_kind(each.name, each.type)
        land_batches(folder, config, 0, table.to_batches(BATCH_ROWS))
    return Files(folder, storage.files(folder), "parquet", config)


@dataclass
class Counts:
    """What one piece of the table holds. Counts of pieces add up."""

    rows: int = 0
    fingerprint: int = 0
    null_labels: int = 0
    text_labels: int = 0
    labels: Counter[str] = field(default_factory=Counter)
    kinds: dict[str, set[Kind]] = field(default_factory=dict)
    texts: dict[str, TextProfile] = field(default_factory=dict)
    scores: tuple[float, float] = (np.inf, -np.inf)  # the least and the greatest of the teacher's
    totals: Totals = field(default_factory=Totals)

    def add(self, batch: pa.RecordBatch, roles: Roles) -> None:
        hashed = []
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if name == roles.image:
                if "binary" not in str(column.type):
                    raise InputError(f"Column {shown(name)} must hold the bytes of image files, not paths or text.")
                hashed.append(column.cast(pa.large_binary()).fill_null(b""))
                continue
            kind = declared_kind(name, column.type)
            self.totals.add(name, column)
            if kind:
                self.kinds.setdefault(name, set()).add(kind)
            elif name == roles.time or (name in roles.inputs and name not in roles.categorical):
                self.texts.setdefault(name, TextProfile()).add(plain(column))
            exact = is_text(column.type) or pa.types.is_integer(column.type) or pa.types.is_decimal(column.type)
            hashed.append(canonical(name, column, "category" if exact or not kind else kind))
        keys = salted(hash_rows(hashed, name_seeds(batch.schema.names)), 0)
        labels = label_text(roles.label, batch[roles.label])
        counted = pc.value_counts(labels.drop_null())
        is_number = pc.match_substring_regex(pc.ascii_lower(counted.field("values")), NUMBER)
        # Text comes first, so that a stray word among many numbers is still there to be named.
        kept = counted.take(pc.sort_indices(is_number))[: MAX_CLASSES + 1]
        tally = Counter({row["values"]: row["counts"] for row in kept.to_pylist()})
        scores = teacher_scores(roles.teacher, batch[roles.teacher], None) if roles.teacher else np.empty(0)
        ends = scores.min(initial=np.inf), scores.max(initial=-np.inf)
        self.merge(
            Counts(len(batch), int(keys.sum()), labels.null_count, count_true(pc.invert(is_number)), tally, scores=ends)
        )

    def merge(self, other: "Counts") -> None:
        self.rows += other.rows
        self.fingerprint = (self.fingerprint + other.fingerprint) % 2**64
        self.totals.merge(other.totals)
        self.null_labels += other.null_labels
        self.text_labels += other.text_labels
        self.scores = min(self.scores[0], other.scores[0]), max(self.scores[1], other.scores[1])
        if len(self.labels) <= MAX_CLASSES or (other.text_labels and len(self.labels) <= 4 * MAX_CLASSES):
            self.labels.update(other.labels)
        for name, kinds in other.kinds.items():
            self.kinds.setdefault(name, set()).update(kinds)
        for name, profile in other.texts.items():
            self.texts.setdefault(name, TextProfile()).merge(profile)


def name_seeds(names: Iterable[str]) -> list[int]:
    return [zlib.crc32(tidy(name).casefold().encode()) for name in names]


def count_batches(batches: Iterable[pa.RecordBatch], roles: Roles) -> Counts:
    counts = Counts()
    for batch in batches:
        counts.add(batch, roles)
    return counts


def count(engine: Engine, files: Files, roles: Roles) -> Counts:
    def one(piece: Piece) -> Counts:
        return count_batches(read_roles(files, piece, roles), roles)

    total = Counts()
    for counts in engine.map(one, files.pieces()):
        total.merge(counts)
    return total


def read_roles(files: Files, piece: Piece, roles: Roles, carried: bool = False) -> Iterable[pa.RecordBatch]:
    """The used columns under their names in the training data, which test data may spell in another case."""
    wanted = [*roles.used, *(CARRIED + name for name in roles.carried if carried)]
    names = [bind(name, files.schema.names) for name in wanted]
    return (pa.record_batch(batch.columns, wanted) for batch in files.read(piece, names))


@dataclass(frozen=True)
class Survey:
    roles: Roles
    columns: list[Column]
    target: Target
    time_kind: Kind
    rows: int  # with a label
    labels: dict[str, int]
    fingerprint: str
    warnings: list[str]


def labelled_rows(counts: Counts, label: str, config: settings.Input, what: str) -> int:
    if counts.null_labels and not config.drop_null_labels:
        raise InputError(
            f"Label {shown(label)} is null in {counts.null_labels:,} of the {what}'s {counts.rows:,} rows. "
            "Correct them, or set input.drop_null_labels=true."
        )
    if counts.rows == counts.null_labels:
        raise InputError(f"The {what} has no rows{' with a label' if counts.rows else ''}.")
    return counts.rows - counts.null_labels


def _target(counts: Counts, roles: Roles, config: settings.Settings) -> Target:
    (low, high), target = counts.scores, None
    if roles.label != roles.teacher:
        target = infer_target(roles.label, counts.labels, not counts.text_labels, config.task, config.positive)
    task = target.task if target else config.task or ("binary" if low >= 0 and high <= 1 else "regression")
    if roles.teacher and task == "multiclass":
        raise InputError(
            f"Column {shown(roles.teacher)} has one score a row, which cannot teach several classes. "
            "Distil each class's probability by itself, without the label. For a label of counts, set task=regression."
        )
    if roles.teacher and low == high:
        raise InputError(f"Column {shown(roles.teacher)}, the teacher's scores, is {low:g} in every row.")
    target = target or Scores(roles.label, task, (0, 1) if task == "binary" else ())
    return dataclasses.replace(target, reading=roles.readings.get(roles.label, Reading()))


def decide(counts: Counts, roles: Roles, config: settings.Settings) -> Survey:
    rows = labelled_rows(counts, roles.label, config.input, "data")
    try:
        target = _target(counts, roles, config)
    except InputError as error:  # A row of totals has a label that no other row has.
        raise InputError(" ".join([str(error), *counts.totals.warnings()])) from None
    if rows < MIN_ROWS:
        raise InputError(f"The data has {rows} rows, and training needs at least {MIN_ROWS}.")
    if config.negative_rate < 1 and target.task != "binary":
        raise InputError(f"Setting negative_rate applies to binary tasks, and this one is {target.task}.")
    warnings = [f"{counts.null_labels:,} rows without a label are left out."] if counts.null_labels else []
    warnings += counts.totals.warnings()

    def kind_of(name: str) -> Kind:
        if name in roles.categorical:
            return "category"
        kinds = set(counts.kinds.get(name, ()))
        if name in counts.texts and (counts.texts[name].present or not kinds):
            kind, warning = counts.texts[name].decide(name)
            kinds.add(kind)
            warnings.extend([warning] if warning else [])
        if len(kinds) > 1:
            raise InputError(f"Column {shown(name)} is a {' in some files and a '.join(sorted(kinds))} in others.")
        return kinds.pop()

    columns = [Column(name, kind_of(name), reading=roles.readings.get(name, Reading())) for name in roles.inputs]
    for i, column in enumerate(columns):
        if column.name in roles.special:
            if column.kind != "number":
                raise InputError(
                    f"Setting columns.special needs a number column; {shown(column.name)} is a {column.kind}."
                )
            columns[i] = dataclasses.replace(column, special=tuple(sorted(set(roles.special[column.name]))))
    time_kind = kind_of(roles.time) if roles.time else "number"
    if time_kind == "category":
        raise InputError(f"Setting columns.time needs dates or numbers, and {shown(roles.time)} holds other text.")
    labels = dict(sorted(counts.labels.items())) if target.classes and not isinstance(target, Scores) else {}
    return Survey(roles, columns, target, time_kind, rows, labels, f"{counts.fingerprint:016x}", warnings)


def weights_of(batch: pa.RecordBatch, roles: Roles) -> np.ndarray:
    if roles.weight is None:
        return np.ones(len(batch))
    weights = to_numbers(roles.weight, plain(batch[roles.weight]))
    bad = weights[~((weights >= 0) & np.isfinite(weights))]
    if len(bad):
        what = "a negative" if bad[0] < 0 else "a missing or infinite"
        raise InputError(f"Column {shown(roles.weight)} has {what} weight ({bad[0]:g}). Weights must be zero or more.")
    return weights
