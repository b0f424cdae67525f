"""`tnt check`: training's own first pass, on the first rows of a table."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rich import box
from rich.table import Table

from tnt import api, settings
from tnt.cli.check_plan import all_rows, print_plan
from tnt.errors import InputError, printable
from tnt.features.values import blank_missing
from tnt.pipeline import configuration
from tnt.pipeline.preparation import canonical, checks, copies, readings
from tnt.pipeline.preparation.roles import Roles, plan_roles
from tnt.pipeline.preparation.statistics import decide
from tnt.runtime.progress import console

_CELLS = 10_000_000


def _first_rows(
    data: str, format: str | None, label: str, config: settings.Settings, master: str | None
) -> tuple[Any, ...]:
    def planned(source: Any) -> tuple[Roles, int]:
        roles = plan_roles(source, None, label, config)
        return roles, _CELLS // len(roles.used)

    if api.needs_spark(format):
        from tnt.spark.frames import head

        with api.spark_session(master, None) as spark:
            frame = api.open_table(data, format, config, spark)
            roles, most = planned(frame)
            batches = [blank_missing(batch, config.input.missing) for batch in head(frame, roles.used, most)]
            return frame, frame.columns, roles, batches, most, []
    files = api.open_files(data, format, config.input, None)
    roles, most = planned(files)

    batches, rows = [], 0
    for batch in files.batches(roles.used):
        batches.append(batch)
        if (rows := rows + len(batch)) >= most:
            break
    return files, files.schema.names, roles, batches, most, files.notes


def check_table(data: str, label: str | None, format: str | None, given: dict[str, Any], master: str | None) -> None:
    earlier, label, config = api.with_defaults(format, label, given)
    if config.columns.entity or config.columns.image:
        raise InputError("tnt check reads plain tables. For sequences or images, run tnt train with --until prepare.")
    source, names, roles, batches, most, notes = _first_rows(data, format, label, config, master)
    roles, batches, counts, spelling_notes = readings.read_sample(batches, source, roles, config)
    found = decide(counts, roles, config)
    configuration.check_roles(config, found.target)
    rows = pa.concat_tables(canonical.canonical_table(batch, found, config.seed) for batch in batches)
    if roles.id:
        canonical.refuse_repeated_ids(rows, roles.id)
    out = console()
    out.print(printable(checks.describe_task(found)))
    if counts.rows >= most:
        out.print(f"Only the first {counts.rows:,} rows were read.")
    for value, size in list(found.labels.items())[:30]:
        out.print(printable(f"  class {value}: {size:,} rows, {size / found.rows:.1%}"))
    others = "id", "weight", "time", "group", "query", "label", "teacher"
    described = {getattr(roles, role): (role, "", "") for role in others}
    for column, values in zip(found.columns, canonical.inputs(rows, len(found.columns)), strict=True):
        present = (
            pa.array(values[~np.isnan(values)])
            if isinstance(values, np.ndarray)
            else values.filter(pc.not_equal(values, ""))
        )
        role = column.kind if column.role == "input" else column.role
        described[column.name] = (role, f"{1 - len(present) / len(rows):.1%}", f"{len(present.unique()):,}")
    table = Table("column", "role", "missing", "values", box=box.SIMPLE_HEAD)
    for name in names:
        table.add_row(printable(name), *described.get(name, ("ignored", "", "")))
    out.print(table)
    print_plan(out, found, rows, all_rows(source, found.rows) if counts.rows >= most else found.rows, config, earlier)
    content = rows["content"].to_numpy()
    if len(np.unique(content)) < len(content):
        own = content[~copies.judge(content, canonical.cell_hashes(rows, len(found.columns))).by_chance(content)]
        if count := len(own) - len(np.unique(own)):
            out.print(f"{count:,} rows are duplicates of others. Training keeps each with its like, on one side.")
    for warning in [*notes, *spelling_notes, *found.warnings, *checks.data_warnings(found, rows, config.task)]:
        out.print(printable(f"Warning: {warning}"))
