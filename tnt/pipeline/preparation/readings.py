"""The pass over a table that settles how its text columns spell numbers and dates."""

import dataclasses
import itertools
from typing import Any

import pyarrow as pa

from tnt import settings
from tnt.data.files import Files, Piece, respell
from tnt.errors import InputError
from tnt.features.columns import Column
from tnt.features.spelling import learning
from tnt.features.spelling.applying import Speller
from tnt.features.spelling.learning import Clues, ReadingLearner, Respelling
from tnt.features.values import Kind, bind_each, is_text
from tnt.pipeline.preparation.roles import Roles
from tnt.pipeline.preparation.statistics import Counts, count, count_batches
from tnt.runtime.engine import Engine

_SPELLED = ("number", "date")


def read_tables(
    engine: Engine, landed: list[Files], given: list[Any], roles: Roles, config: settings.Settings
) -> tuple[Roles, list[tuple[Files, Counts]], list[str]]:
    """The roles with their readings, each table with its respellings and counts, and warnings.

    `landed` has the training rows and then any test rows, and `given` has the same tables as the user gave them.
    """
    clues = _gather(engine, landed[0], _candidates(roles), config.input)
    proposed, warnings = _decide(clues, given[0], roles, config)
    counts = _without_totals(count(engine, dataclasses.replace(landed[0], respellings=proposed), roles), given[0])
    roles, respellings = _confirm(roles, proposed, counts)
    tables = [(dataclasses.replace(landed[0], respellings=respellings), counts)]
    for files, data in zip(landed[1:], given[1:], strict=False):
        files = _for_test_rows(engine, files, data, _typed_columns(respellings, counts, roles))
        tables.append((files, _without_totals(count(engine, files, roles), data)))
    return roles, tables, warnings


def read_tables_as(
    engine: Engine, landed: list[Files], given: list[Any], roles: Roles, columns: list[Column]
) -> list[tuple[Files, Counts]]:
    """For an update, whose rows are read as its model's `columns` would be in scoring."""
    spelled = [column for column in columns if column.is_ordered]
    tables = [_for_test_rows(engine, files, data, spelled) for files, data in zip(landed, given, strict=False)]
    counted = zip(tables, given, strict=False)
    return [(files, _without_totals(count(engine, files, roles), data)) for files, data in counted]


def read_sample(
    batches: list[pa.RecordBatch], data: Any, roles: Roles, config: settings.Settings
) -> tuple[Roles, list[pa.RecordBatch], Counts, list[str]]:
    """The same for a few batches in memory."""

    def respelled(respellings: dict[str, Respelling]) -> list[pa.RecordBatch]:
        return [respell(batch, respellings) for batch in batches]

    clues = learning.gather((batch.select(_candidates(roles)) for batch in batches), config.input.date_format)
    proposed, warnings = _decide(clues, data, roles, config)
    counts = _without_totals(count_batches(respelled(proposed), roles), data)
    roles, respellings = _confirm(roles, proposed, counts)
    return roles, respelled(respellings), counts, warnings


def _without_totals(counts: Counts, data: Any) -> Counts:
    """Refuse a table that has a row of totals. `data` is the table as the user gave it."""
    if found := counts.totals.found():
        place = data.place_of(found.row) if isinstance(data, Files) else f"Row {found.row + 1:,}, counted from 1,"
        raise InputError(f"{place} is a row of totals: it {' and '.join(found.signs[:2])}. Remove that row.")
    return counts


def _confirm(roles: Roles, proposed: dict[str, Respelling], counts: Counts) -> tuple[Roles, dict[str, Respelling]]:
    """The respellings that stand, and the roles with their readings.

    The rule for types has the last word: digits with leading zeros, for one, are categories.
    """
    categories = {
        name for name in proposed if name in counts.texts and counts.texts[name].decide(name)[0] == "category"
    }
    respellings = {name: each for name, each in proposed.items() if name not in categories}
    return dataclasses.replace(roles, readings={name: each.reading for name, each in respellings.items()}), respellings


def _typed_columns(respellings: dict[str, Respelling], counts: Counts, roles: Roles) -> list[Column]:
    """The columns that held numbers or dates in training, as text or as such."""
    typed = {name: kind for name in _candidates(roles) for kind in counts.kinds.get(name, ()) if kind in _SPELLED}
    columns = {name: Column(name, kind) for name, kind in typed.items()}
    columns |= {name: Column(name, each.kind, reading=each.reading) for name, each in respellings.items()}
    return list(columns.values())


def _has_semicolons(data: Any) -> bool:
    return isinstance(data, Files) and data.has_semicolons(data.paths[0])


def _untyped_kinds(data: Any) -> tuple[Kind, ...]:
    if not isinstance(data, Files):
        return ()
    return ("number", "date") if data.is_delimited else ("date",) if data.format == "json" else ()


def _candidates(roles: Roles) -> list[str]:
    """The columns that may hold numbers or dates. The cells of a category, an id or a group are never respelled."""
    unspelled = {*roles.categorical, *roles.text, roles.image}
    inputs = [name for name in roles.inputs if name not in unspelled]
    return list(dict.fromkeys([*inputs, *filter(None, (roles.label, roles.weight, roles.time, roles.teacher))]))


def _gather(engine: Engine, files: Files, names: list[str], config: settings.Input) -> dict[str, Clues]:
    def of_piece(piece: Piece) -> dict[str, Clues]:
        return learning.gather(files.read(piece, texts), config.date_format)

    texts = [name for name in names if is_text(files.schema.field(name).type)] if files.paths else []
    total: dict[str, Clues] = {}
    if texts and len(files.pieces()) > engine.slots:
        # The first rows rule most columns out, and then no task need read those.
        first = learning.gather(itertools.islice(files.read(files.pieces()[0], texts), 1), config.date_format)
        total = {name: clues for name, clues in first.items() if clues.is_other_text}
        texts = [name for name in texts if name not in total]
    for found in engine.map(of_piece, files.pieces()) if texts else ():
        for name, clues in found.items():
            total.setdefault(name, Clues()).merge(clues)
    return total


def _decide(
    clues: dict[str, Clues], data: Any, roles: Roles, config: settings.Settings
) -> tuple[dict[str, Respelling], list[str]]:
    """Each column's respelling, and warnings. `data` is the table as the user gave it."""
    needed = {*roles.special, *filter(None, (roles.weight, roles.time, roles.teacher, roles.exposure, roles.offset))}
    if config.chosen_task and not config.chosen_task.has_classes:
        needed.add(roles.label)
    # A label is numbers or the names of classes, and those may look like dates.
    clues = {name: each for name, each in clues.items() if name != roles.label or each.kind == "number"}
    learner = ReadingLearner(clues, config.input, _untyped_kinds(data), _has_semicolons(data), needed)
    return learner.respellings(), learner.warnings


def _for_test_rows(engine: Engine, files: Files, data: Any, columns: list[Column]) -> Files:
    """Test rows are read as scoring would read them, by the readings of the training rows."""
    names = bind_each([column.name for column in columns], files.schema.names)
    stored = [dataclasses.replace(column, name=name) for column, name in zip(columns, names, strict=True)]
    clues = _gather(engine, files, names, files.config)
    speller = Speller(stored, files.config, _has_semicolons(data))
    return dataclasses.replace(files, respellings=speller.respellings(clues))
