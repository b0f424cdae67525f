"""A pass over the table that gives each column's kind, the task, and a fingerprint of the content."""

import dataclasses
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt import settings, tasks
from tnt.data.files import Files, Piece
from tnt.errors import InputError, shown
from tnt.features.columns import Column
from tnt.features.hashing import hash_rows, salted
from tnt.features.profile import DistinctCells, TextProfile
from tnt.features.spelling.reading import Reading
from tnt.features.target import Scores, Target, infer_target, label_text, teacher_scores
from tnt.features.values import (
    NUMBER,
    Kind,
    bind,
    bind_each,
    canonical,
    count_true,
    declared_kind,
    is_text,
    loose_name,
    plain,
    to_numbers,
)
from tnt.pipeline.preparation.roles import Roles
from tnt.pipeline.preparation.totals import Totals
from tnt.runtime.engine import Engine
from tnt.tasks.classification import MAX_CLASSES

MIN_ROWS = 10
# Columns whose names start with this go through the first stage untouched.
CARRIED = "tnt:"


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
    # These are the least and the greatest score in the teacher's column.
    scores: tuple[float, float] = (np.inf, -np.inf)
    totals: Totals = field(default_factory=Totals)
    bag_bytes: int = 0  # Of the columns of lists and text, which cost by their length and not by their cells.
    # For each column of lists, the least and the greatest length of a list of numbers. Lists of text add 0.
    lengths: dict[str, set[int]] = field(default_factory=dict)

    def add(self, batch: pa.RecordBatch, roles: Roles) -> None:
        hashed, profiled = [], {*roles.inputs} - roles.categorical - roles.text | {roles.time}
        totals = Totals(len(batch))
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if name == roles.image:
                if "binary" not in str(column.type):
                    raise InputError(f"Column {shown(name)} must hold the bytes of image files, not paths or text.")
                hashed.append(column.cast(pa.large_binary()).fill_null(b""))
                continue
            kind = declared_kind(name, column.type)
            cells = plain(column)
            distinct = DistinctCells.of(cells) if is_text(cells.type) else None
            if distinct:
                totals.add_text(name, cells, distinct)
                if not kind and name in profiled:
                    self.texts.setdefault(name, TextProfile()).add(distinct)
            else:
                totals.add_numbers(name, cells)
            if kind:
                self.kinds.setdefault(name, set()).add(kind)
            self.bag_bytes += cells.nbytes if name in roles.text or kind in ("list", "vector") else 0
            if kind in ("list", "vector"):
                self.lengths.setdefault(name, set()).update(_lengths(cells))
            if distinct:
                hashed.append(distinct.as_categories(name))
            elif pa.types.is_integer(column.type) or pa.types.is_decimal(column.type):
                hashed.append(canonical(name, cells, "category"))  # As floats, large ones would lose digits.
            else:
                hashed.append(canonical(name, cells, kind or "category"))
        keys = salted(hash_rows(hashed, name_seeds(batch.schema.names)), 0)
        labels = label_text(roles.label, batch[roles.label])
        counted = pc.value_counts(labels.drop_null())
        is_number = pc.match_substring_regex(pc.ascii_lower(counted.field("values")), NUMBER)
        # Text comes first, so that a stray word among many numbers is still there to be named.
        kept = counted.take(pc.sort_indices(is_number))[: MAX_CLASSES + 1]
        rows_of = Counter({row["values"]: row["counts"] for row in kept.to_pylist()})
        scores = teacher_scores(roles.teacher, batch[roles.teacher], None) if roles.teacher else np.empty(0)
        ends = scores.min(initial=np.inf), scores.max(initial=-np.inf)
        self.merge(
            Counts(
                len(batch),
                int(keys.sum()),
                labels.null_count,
                count_true(pc.invert(is_number)),
                rows_of,
                scores=ends,
                totals=totals,
            )
        )

    def merge(self, other: "Counts") -> None:
        self.rows += other.rows
        self.fingerprint = (self.fingerprint + other.fingerprint) % 2**64
        self.totals.merge(other.totals)
        self.bag_bytes += other.bag_bytes
        self.null_labels += other.null_labels
        self.text_labels += other.text_labels
        self.scores = min(self.scores[0], other.scores[0]), max(self.scores[1], other.scores[1])
        if len(self.labels) <= MAX_CLASSES or (other.text_labels and len(self.labels) <= 4 * MAX_CLASSES):
            self.labels.update(other.labels)
        for name, kinds in other.kinds.items():
            self.kinds.setdefault(name, set()).update(kinds)
        for name, lengths in other.lengths.items():
            self.lengths.setdefault(name, set()).update(lengths)
        for name, profile in other.texts.items():
            self.texts.setdefault(name, TextProfile()).merge(profile)


def _lengths(lists: pa.Array) -> set[int]:
    sizes, item = pc.list_value_length(lists).fill_null(0).to_numpy(), lists.type.value_type
    are_numbers = pa.types.is_integer(item) or pa.types.is_floating(item)
    return {int(end(sizes[sizes > 0])) * are_numbers for end in (np.min, np.max)} if sizes.any() else set()


def _kind_of_lists(name: str, kinds: set[Kind], lengths: set[int]) -> Kind:
    """Lists of numbers that all have one length are vectors, but a single integer is more likely an item."""
    shortest = 1 if "vector" in kinds else 2
    if len(lengths) == 1 and min(lengths) >= shortest:
        return "vector"
    if "vector" in kinds:
        raise InputError(
            f"Column {shown(name)} has lists of fractions, which must all have one length to be vectors. "
            "Pad them, or list the column in columns.ignore."
        )
    return "list"


def name_seeds(names: Iterable[str]) -> list[int]:
    return [zlib.crc32(loose_name(name).encode()) for name in names]


def count_batches(batches: Iterable[pa.RecordBatch], roles: Roles) -> Counts:
    counts = Counts()
    for batch in batches:
        counts.add(batch, roles)
    counts.totals.end_piece()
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
    names = bind_each(wanted, files.schema.names)
    return (pa.record_batch(batch.columns, wanted) for batch in files.read(piece, names))


@dataclass(frozen=True)
class TableStatistics:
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
        target = infer_target(roles.label, counts.labels, not counts.text_labels, config.chosen_task, config.positive)
    by_range = tasks.BINARY if low >= 0 and high <= 1 else tasks.REGRESSION
    task = target.task if target else config.chosen_task or by_range
    if roles.teacher and task.has_output_per_class:
        raise InputError(
            f"Column {shown(roles.teacher)} has one score a row, which cannot teach several classes. "
            "Distil each class's probability by itself, without the label. For a label of counts, set task=regression."
        )
    if roles.teacher and low == high:
        raise InputError(f"Column {shown(roles.teacher)}, the teacher's scores, is {low:g} in every row.")
    target = target or Scores(roles.label, task, (0, 1) if task.has_classes else ())
    return dataclasses.replace(target, reading=roles.readings.get(roles.label, Reading()))


def decide(counts: Counts, roles: Roles, config: settings.Settings) -> TableStatistics:
    rows = labelled_rows(counts, roles.label, config.input, "data")
    target = _target(counts, roles, config)
    if rows < MIN_ROWS:
        raise InputError(f"The data has {rows} rows, and training needs at least {MIN_ROWS}.")
    if config.negative_rate < 1 and not target.task.has_positive_class:
        raise InputError(f"Setting negative_rate applies to binary tasks, and this one is {target.task}.")
    warnings = [f"{counts.null_labels:,} rows without a label are left out."] if counts.null_labels else []
    warnings += counts.totals.warnings()

    def kind_of(name: str) -> Kind:
        kinds = set(counts.kinds.get(name, ()))
        if name in roles.text:
            return "text"
        if kinds and kinds <= {"list", "vector"}:
            return "list" if name in roles.categorical else _kind_of_lists(name, kinds, counts.lengths[name])
        if name in roles.categorical:
            return "category"
        if name in counts.texts and (counts.texts[name].present or not kinds):
            kind, warning = counts.texts[name].decide(name)
            kinds.add(kind)
            warnings.extend([warning] if warning else [])
        if len(kinds) > 1:
            raise InputError(f"Column {shown(name)} is a {' in some files and a '.join(sorted(kinds))} in others.")
        return kinds.pop()

    columns = [Column(name, kind_of(name), reading=roles.readings.get(name, Reading())) for name in roles.inputs]
    for i, column in enumerate(columns):
        if column.is_bag and roles.entity:
            raise InputError(f"A sequence cannot have a {column.kind} column, as {shown(column.name)} is. Ignore it.")
        if column.name in (roles.exposure, roles.offset):
            role: Any = "exposure" if column.name == roles.exposure else "offset"
            if column.kind != "number":
                raise InputError(f"Setting columns.{role} needs numbers, and {shown(column.name)} is a {column.kind}.")
            column = columns[i] = dataclasses.replace(column, role=role)
        if column.name in roles.special:
            if column.kind != "number":
                raise InputError(
                    f"Setting columns.special needs a number column; {shown(column.name)} is a {column.kind}."
                )
            columns[i] = dataclasses.replace(column, special=tuple(sorted(set(roles.special[column.name]))))
    time_kind = kind_of(roles.time) if roles.time else "number"
    if time_kind not in ("number", "date"):
        raise InputError(f"Setting columns.time needs dates or numbers, and {shown(roles.time)} holds other text.")
    labels = dict(sorted(counts.labels.items())) if target.classes and not isinstance(target, Scores) else {}
    return TableStatistics(roles, columns, target, time_kind, rows, labels, f"{counts.fingerprint:016x}", warnings)


def as_before(
    counts: Counts, roles: Roles, config: settings.Settings, columns: list[Column], target: Target
) -> TableStatistics:
    """For an update, whose model has settled the columns and the task already."""
    rows = labelled_rows(counts, roles.label, config.input, "data")
    if rows < MIN_ROWS:
        raise InputError(f"The data has {rows} rows, and an update needs at least {MIN_ROWS}.")
    unknown = [text for text in counts.labels if target.index(text) is None] if target.classes else []
    if unknown or (counts.text_labels and not target.classes):
        what = f"the value {shown(min(unknown))}, which is none of its classes" if unknown else "text"
        raise InputError(
            f"Setting warm_start: the model has task={target.task}, but the label {shown(roles.label)} has {what}. "
            "Correct those rows, or train without warm_start."
        )
    for column in columns:
        for kind in counts.kinds.get(column.name, set()) - {column.kind} if column.is_ordered else ():
            raise InputError(
                f"Setting warm_start: the model reads {shown(column.name)} as a {column.kind}, not as a {kind}. "
                "Convert it, or train without warm_start."
            )
    is_date = roles.time and (
        "date" in counts.kinds.get(roles.time, ()) or counts.texts.get(roles.time, TextProfile()).dates
    )
    labels = dict(sorted(counts.labels.items())) if target.classes else {}
    fingerprint = f"{counts.fingerprint:016x}"
    return TableStatistics(
        roles, columns, target, "date" if is_date else "number", rows, labels, fingerprint, counts.totals.warnings()
    )


def weights_of(batch: pa.RecordBatch, roles: Roles) -> np.ndarray:
    if roles.weight is None:
        return np.ones(len(batch))
    weights = to_numbers(roles.weight, plain(batch[roles.weight]))
    bad = weights[~((weights >= 0) & np.isfinite(weights))]
    if len(bad):
        what = "a negative" if bad[0] < 0 else "a missing or infinite"
        raise InputError(f"Column {shown(roles.weight)} has {what} weight ({bad[0]:g}). Weights must be zero or more.")
    return weights


def numbered_pieces(engine: Engine, files: Files, name: str) -> list[tuple[int, Piece]]:
    """Each piece with the number of its first row, for messages."""
    pieces, names = files.pieces(), [bind(name, files.schema.names)]
    sizes = engine.map(lambda piece: sum(map(len, files.read(piece, names))), pieces)
    return list(zip(np.cumsum([0, *sizes]).tolist(), pieces, strict=False))
