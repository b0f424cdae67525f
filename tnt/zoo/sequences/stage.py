"""Preparing a long table as one of examples, and telling their teacher what it will read."""

import dataclasses
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.data.datasets import numbered
from tnt.data.files import Files, check_names
from tnt.data.writers import part_path
from tnt.errors import InputError, shown
from tnt.features.columns import Column
from tnt.features.scaling import standard_of
from tnt.features.spelling.reading import Reading
from tnt.features.target import label_text
from tnt.features.values import bind, canonical
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.preparation.roles import MAX_COLUMNS, Roles
from tnt.pipeline.preparation.statistics import (
    CARRIED,
    TableStatistics,
    decide,
    labelled_rows,
    numbered_pieces,
    read_roles,
)
from tnt.pipeline.prepare import Converted, Tables
from tnt.runtime import shards
from tnt.runtime.engine import Engine
from tnt.runtime.progress import Update
from tnt.runtime.run import Run
from tnt.runtime.shuffle import Shuffle
from tnt.settings import Settings
from tnt.zoo.sequences.windows import Sequences, uniform

if TYPE_CHECKING:
    from tnt.teacher.inputs import Inputs
    from tnt.training.learner import Weights

_STANDARD_STEPS = 5000
_BUCKET_BYTES = 100 * 2**20


def plan_sequences(found: TableStatistics, settings: Settings) -> Sequences:
    roles, config = found.roles, settings.sequences
    static = {bind(name, roles.inputs, "Setting sequences.static: column") for name in config.static}
    channels = [column for column in found.columns if column.kind == "number" and column.name not in static]
    if not channels:
        raise InputError("The sequences have no number column that changes over time. Check sequences.static.")
    others, time = (
        [c for c in found.columns if c not in channels],
        Column(str(roles.time), found.time_kind, reading=roles.readings.get(str(roles.time), Reading())),
    )
    sequences = Sequences(str(roles.entity), time, channels, others, config.steps, config.per)
    check_names([*(column.name for column in sequences.columns), *set(roles.used) - set(roles.inputs)])
    if len(sequences.columns) > MAX_COLUMNS:
        raise InputError(
            f"The sequences' summaries make {len(sequences.columns):,} inputs; the limit is {MAX_COLUMNS:,}. "
            "List some columns in columns.ignore."
        )
    return sequences


def sequence_examples(sequences: Sequences, roles: Roles, table: pa.Table) -> pa.Table:
    """Whole sequences to labelled examples. With one for each row, a row without a label is only history."""
    made = sequences.dataset(table)
    wide, last = made.table, table.take(made.sources)
    for name in [name for name in roles.used if name not in roles.inputs and name != roles.label]:
        wide = wide.append_column(name, last[name])
    labels = label_text(roles.label, table[roles.label])
    if sequences.per == "entity":
        entities = canonical(sequences.entity, table[sequences.entity], "category")
        ranges = pa.table({"of": entities, "y": labels}).group_by("of").aggregate([("y", "min"), ("y", "max")])
        for entity in ranges.filter(pc.field("y_min") != pc.field("y_max"))["of"][:1].to_pylist():
            raise InputError(
                f"Label {shown(roles.label)} changes within {sequences.entity} = {shown(entity)}. "
                "Give each entity one label, or set sequences.per=row to predict at every step."
            )
        labels = ranges["y_min"].take(pc.index_in(pa.array(entities).take(made.sources), ranges["of"]))
    moments = np.asarray(canonical(sequences.time.name, last[sequences.time.name], sequences.time.kind))
    wide = wide.append_column(roles.label, labels).append_column(CARRIED + "moment", [moments])
    wide = wide.append_column(CARRIED + "signal", shards.to_arrow(np.asarray(made.signal)))
    return wide if sequences.per == "entity" else wide.filter(labels.is_valid())


def _write_sequences(
    engine: Engine, files: Files, rows: int, roles: Roles, sequences: Sequences, out: str
) -> list[str]:
    kinds = {name: Column(name, "category") for name in roles.used} | {column.name: column for column in sequences.raw}

    def alike(batch: pa.RecordBatch) -> pa.Table:
        table = pa.table({name: uniform(kinds[name], batch[name]) for name in roles.used})
        sequences.require_keys(table)
        return table

    def write(bucket: int, table: pa.Table) -> Counter[int]:
        shards.write_table(part_path(out, bucket), sequence_examples(sequences, roles, table))
        _, starts, lasts = sequences.ordered(table)
        return Counter((lasts + 1 - starts[lasts]).tolist())

    at_once = max(1, _BUCKET_BYTES // (sequences.signal_bytes + 8 * len(sequences.columns)))
    results = Shuffle(engine, -(-rows // at_once), at_once, f"{out}-between").run(
        numbered_pieces(engine, files, roles.label),
        lambda job: numbered(alike, read_roles(files, job[1], roles), job[0]),
        sequences.places,
        write,
    )
    lengths = sum(results.values(), Counter())
    shortest, longest = min(lengths), max(lengths)
    warnings = []
    if shortest < longest:
        warnings.append(
            f"The sequences are ragged, with {shortest:,} to {longest:,} rows. "
            f"One of under {sequences.steps:,} rows (sequences.steps) is padded at its start with missing values."
        )
    if sequences.per == "entity" and (
        cut := sum(count for length, count in lengths.items() if length > sequences.steps)
    ):
        warnings.append(f"{cut:,} sequences lose all but their last {sequences.steps:,} rows. Raise sequences.steps.")
    return warnings


def with_history(settings: Settings) -> Settings:
    """For the statistics of a long table, where most rows may lack a label."""
    return dataclasses.replace(settings, input=dataclasses.replace(settings.input, drop_null_labels=True))


def _roles_of_examples(roles: Roles, sequences: Sequences) -> Roles:
    changed = roles.of_examples(sequences.columns, {"signal": sequences.signal_bytes, "moment": 8})
    if sequences.merges_rows:
        return dataclasses.replace(changed, id=sequences.entity, time=None)
    return dataclasses.replace(changed, time=None if roles.group else roles.time)


def convert(run: Run, roles: Roles, tables: Tables) -> Converted:
    settings = with_history(run.settings)
    for (_, counts), what in zip(tables, ("data", "test data"), strict=False):
        labelled_rows(counts, roles.label, settings.input, what)
    sequences = plan_sequences(decide(tables[0][1], roles, settings), settings)

    def write(folder: str, _: Update) -> list[str]:
        """Gives the warnings about the training data."""
        warnings = [
            _write_sequences(run.engine, files, counts.rows, roles, sequences, f"{folder}/{i}")
            for i, (files, counts) in enumerate(tables)
        ]
        return warnings[0]

    content = [counts.fingerprint for _, counts in tables], roles.used, settings.columns, settings.input
    return Converted(
        sequences, _roles_of_examples(roles, sequences), run.stage("examples", (content, sequences), write)
    )


def describe_signal(
    inputs: "Inputs", run: Run, encoded: Encoded, sequences: Sequences
) -> tuple["Inputs", dict[str, "Weights"]]:
    rows = max(100, _STANDARD_STEPS // sequences.steps)
    signal = shards.sample(run.work, encoded.split("train"), ["signal"], rows)["signal"]
    standard = standard_of(signal.view(np.float32).reshape(-1, len(sequences.channels)))
    return dataclasses.replace(inputs, standard=standard, ranked=not sequences.merges_rows), {}
