"""Turning a long table or a table of images into one of examples, which the later stages take as any other."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.data.datasets import numbered
from tnt.data.files import Files, Piece, check_names
from tnt.data.writers import part_path
from tnt.errors import InputError, shown
from tnt.features.columns import Column
from tnt.features.spelling.reading import Reading
from tnt.features.target import label_text
from tnt.features.values import bind, canonical
from tnt.pipeline.preparation import statistics as survey
from tnt.pipeline.preparation.statistics import CARRIED, Counts, Roles, Survey
from tnt.runtime import shards, storage
from tnt.runtime.engine import Engine
from tnt.runtime.run import Run, Shared
from tnt.runtime.shuffle import Shuffle
from tnt.settings import Settings
from tnt.zoo.images.pixels import Pixels
from tnt.zoo.sequences.windows import Sequences, uniform

AnyFront = Sequences | Pixels
_BUCKET_BYTES = 100 * 2**20
_IMAGES_A_FILE = 256


@dataclass(frozen=True)
class Converted:
    front: AnyFront
    roles: Roles
    warnings: list[str]


def plan_sequences(found: Survey, settings: Settings) -> Sequences:
    roles, config = found.roles, settings.sequences
    static = {bind(name, roles.inputs, "Setting sequences.static: column") for name in config.static}
    channels = [column for column in found.columns if column.kind == "number" and column.name not in static]
    if not channels:
        raise InputError("The sequences have no number column that changes over time. Check sequences.static.")
    others, time = (
        [c for c in found.columns if c not in channels],
        Column(str(roles.time), found.time_kind, reading=roles.readings.get(str(roles.time), Reading())),
    )
    front = Sequences(str(roles.entity), time, channels, others, config.steps, config.per)
    check_names([*(column.name for column in front.columns), *set(roles.used) - set(roles.inputs)])
    if len(front.columns) > survey.MAX_COLUMNS:
        raise InputError(
            f"The sequences' summaries make {len(front.columns):,} inputs; the limit is {survey.MAX_COLUMNS:,}. "
            "List some columns in columns.ignore."
        )
    return front


def roles_of_examples(roles: Roles, front: AnyFront) -> Roles:
    columns = front.columns
    changed = dataclasses.replace(
        roles,
        inputs=[column.name for column in columns],
        categorical={column.name for column in columns if column.kind == "category"},
        special={column.name: column.special for column in columns if column.special},
        entity=None,
        image=None,
    )
    if not isinstance(front, Sequences):
        return dataclasses.replace(changed, carried={"signal": front.signal_bytes, "image": front.size**2})
    changed = dataclasses.replace(changed, carried={"signal": front.signal_bytes, "moment": 8})
    if front.per == "entity":
        return dataclasses.replace(changed, id=front.entity, time=None)
    return dataclasses.replace(changed, time=None if roles.group else roles.time)


def sequence_examples(front: Sequences, roles: Roles, table: pa.Table) -> pa.Table:
    """Whole sequences to labelled examples. With one for each row, a row without a label is only history."""
    made = front.examples(table)
    wide, last = made.table, table.take(made.sources)
    for name in [name for name in roles.used if name not in roles.inputs and name != roles.label]:
        wide = wide.append_column(name, last[name])
    labels = label_text(roles.label, table[roles.label])
    if front.per == "entity":
        entities = canonical(front.entity, table[front.entity], "category")
        ranges = pa.table({"of": entities, "y": labels}).group_by("of").aggregate([("y", "min"), ("y", "max")])
        for entity in ranges.filter(pc.field("y_min") != pc.field("y_max"))["of"][:1].to_pylist():
            raise InputError(
                f"Label {shown(roles.label)} changes within {front.entity} = {shown(entity)}. "
                "Give each entity one label, or set sequences.per=row to predict at every step."
            )
        labels = ranges["y_min"].take(pc.index_in(pa.array(entities).take(made.sources), ranges["of"]))
    moments = np.asarray(canonical(front.time.name, last[front.time.name], front.time.kind))
    wide = wide.append_column(roles.label, labels).append_column(CARRIED + "moment", [moments])
    wide = wide.append_column(CARRIED + "signal", shards.to_arrow(np.asarray(made.signal)))
    return wide if front.per == "entity" else wide.filter(labels.is_valid())


def _numbered_pieces(engine: Engine, files: Files, name: str) -> list[tuple[int, Piece]]:
    """Each piece with the number of its first row, for messages."""
    pieces, names = files.pieces(), [bind(name, files.schema.names)]
    sizes = engine.map(lambda piece: sum(map(len, files.read(piece, names))), pieces)
    return list(zip(np.cumsum([0, *sizes]).tolist(), pieces, strict=False))


def _write_sequences(engine: Engine, files: Files, rows: int, roles: Roles, front: Sequences, out: str) -> list[str]:
    kinds = {name: Column(name, "category") for name in roles.used} | {column.name: column for column in front.raw}

    def alike(batch: pa.RecordBatch) -> pa.Table:
        table = pa.table({name: uniform(kinds[name], batch[name]) for name in roles.used})
        front.require_keys(table)
        return table

    def write(bucket: int, table: pa.Table) -> tuple[Counter[int], tuple[int, str]]:
        shards.write_table(part_path(out, bucket), sequence_examples(front, roles, table))
        order, starts, lasts = front.ordered(table)
        lengths = lasts + 1 - starts[lasts]
        return Counter(lengths.tolist()), (int(lengths.min()), front.row_name(table, order[lasts[lengths.argmin()]]))

    at_once = max(1, _BUCKET_BYTES // (front.signal_bytes + 8 * len(front.columns)))
    results = Shuffle(engine, -(-rows // at_once), at_once, f"{out}-between").run(
        _numbered_pieces(engine, files, roles.label),
        lambda job: numbered(alike, survey.read_roles(files, job[1], roles), job[0]),
        front.places,
        write,
    )
    lengths = sum((found for found, _ in results.values()), Counter())
    (shortest, name), longest = min(found for _, found in results.values()), max(lengths)
    warnings = []
    if shortest < longest:
        warnings.append(
            f"The sequences are ragged, with {shortest:,} to {longest:,} rows; the shortest ends at {name}. "
            f"One of under {front.steps:,} rows (sequences.steps) is padded at its start with missing values."
        )
    if front.per == "entity" and (cut := sum(count for length, count in lengths.items() if length > front.steps)):
        warnings.append(f"{cut:,} sequences lose all but their last {front.steps:,} rows. Raise sequences.steps.")
    return warnings


def image_examples(front: Pixels, roles: Roles, batch: pa.RecordBatch) -> pa.Table:
    table = pa.Table.from_batches([batch])
    made = front.examples(table)
    wide = made.table.append_column(CARRIED + "signal", shards.to_arrow(np.asarray(made.signal)))
    wide = wide.append_column(CARRIED + "image", table[front.column].cast(pa.large_binary()))  # for the report
    for name in [name for name in roles.used if name != front.column]:
        wide = wide.append_column(name, table[name])
    return wide


def _write_images(engine: Engine, files: Files, roles: Roles, front: Shared[Pixels], out: str) -> None:
    def write(job: tuple[int, Piece]) -> None:
        first, piece = job
        batches: Iterator[pa.RecordBatch] = (
            batch.slice(start, _IMAGES_A_FILE)
            for batch in survey.read_roles(files, piece, roles)
            for start in range(0, len(batch), _IMAGES_A_FILE)
        )
        for table in numbered(partial(image_examples, front.get(), roles), batches, first):
            shards.write_table(part_path(out, first), table)
            first += len(table)

    engine.map(write, _numbered_pieces(engine, files, roles.label))


def with_history(settings: Settings) -> Settings:
    """For the survey of a long table, where most rows may lack a label."""
    return dataclasses.replace(settings, input=dataclasses.replace(settings.input, drop_null_labels=True))


def _plan_front(roles: Roles, counts: Counts, settings: Settings) -> tuple[AnyFront, str]:
    """The front, and a text that changes whenever it does."""
    if roles.entity:
        sequences = plan_sequences(survey.decide(counts, roles, with_history(settings)), settings)
        return sequences, repr(sequences)
    if settings.plan.teacher != "densenet":
        plain = Pixels(str(roles.image), settings.images.size or 32)
        return plain, repr(plain)
    from tnt.zoo.images.features import Images

    images = Images.fetch(str(roles.image), settings.images, settings.seed)
    return images, repr(images) + hashlib.sha256(b"".join(map(np.ndarray.tobytes, images.weights.values()))).hexdigest()


def convert(run: Run, roles: Roles, tables: list[tuple[Files, Counts]]) -> tuple[Converted, list[Files]]:
    """`tables` is the training data, and then any test data."""
    settings, engine = run.settings, run.engine
    for (_, counts), what in zip(tables, ("data", "test data"), strict=False):
        survey.labelled_rows(counts, roles.label, (with_history(settings) if roles.entity else settings).input, what)
    front, described = _plan_front(roles, tables[0][1], settings)

    def write(folder: str, _: object) -> list[str]:
        """Gives the training data's warnings."""
        if isinstance(front, Sequences):
            jobs = ((files, counts.rows, roles, front, f"{folder}/{i}") for i, (files, counts) in enumerate(tables))
            warnings, *_ = (_write_sequences(engine, *job) for job in jobs)
            return warnings
        shared = Shared.write(f"{folder}/_images.pickle", front)
        for i, (files, _) in enumerate(tables):
            _write_images(engine, files, roles, shared, f"{folder}/{i}")
        return []

    content = [counts.fingerprint for _, counts in tables], roles.used, settings.columns, settings.input
    converted = Converted(front, roles_of_examples(roles, front), run.stage("examples", (content, described), write))
    folders = (f"{run.work}/examples/{i}" for i in range(len(tables)))
    return converted, [Files(folder, storage.files(folder), "parquet", settings.input) for folder in folders]
