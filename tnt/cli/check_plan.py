"""The part of `tnt check` that shows the training plan, from the first rows of a table."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from rich import box
from rich.console import Console
from rich.table import Table

from tnt.data.files import Files
from tnt.errors import printable
from tnt.features.encoder import possible_features
from tnt.pipeline.planning import costs
from tnt.pipeline.planning.facts import Machine, TableShape
from tnt.pipeline.planning.observing import earlier_shape
from tnt.pipeline.planning.rules import fewest_embedded_rows, make_plan
from tnt.pipeline.preparation.labels import MOST_MEANS
from tnt.pipeline.preparation.statistics import TableStatistics
from tnt.pipeline.warm.earlier import Earlier
from tnt.runtime.engine import local_slots
from tnt.settings import Settings


def all_rows(source: Any, read: int) -> int:
    """About how many rows a table has, of which only the first were read. Text files are judged by their size."""
    if not isinstance(source, Files):
        return read
    columns = len(source.schema.names)
    return max(costs.cells_of(source, columns)[0] // columns, read)


def _shape(found: TableStatistics, sample: pa.Table, rows: int, given: Settings) -> TableShape:
    """Training knows these figures exactly, so near a limit its plan can differ."""
    validation, test = round(given.split.validation * rows), round(given.split.test * rows)
    least, task = fewest_embedded_rows(given, rows - validation - test), found.target.task
    categories = (sample[f"x{i}"] for i, column in enumerate(found.columns) if column.kind == "category")
    counts = (pc.value_counts(values).field("counts").to_numpy() for values in categories)
    means = min(found.target.outputs, MOST_MEANS) if task.has_output_per_class else 1
    plain = [column for column in found.columns if not column.is_bag]
    features = sum(each.kind != "missing" for each in possible_features(plain, means))
    return TableShape(
        task,
        train_rows=rows - validation - test,
        validation_rows=validation,
        test_rows=test,
        features=features + (1 + means) * (len(found.columns) - len(plain)),
        outputs=found.target.outputs,
        category_sizes=tuple(int((each >= least).sum()) for each in counts),
        rows_per_query=len(sample) / len(sample["query"].unique()) if task.has_queries else 0.0,
    )


def print_plan(
    out: Console, found: TableStatistics, sample: pa.Table, rows: int, given: Settings, earlier: Earlier | None
) -> None:
    machine = Machine()
    if given.time_budget:
        machine = Machine(local_slots(), slowness=costs.slowness(), seconds_left=given.time_budget)
    plan = make_plan(given, _shape(found, sample, rows, given), machine, earlier_shape(earlier) if earlier else None)
    out.print(f"The plan for {'about ' * (rows > found.rows)}{rows:,} rows, with the pipeline {plan.pipeline}:")
    table = Table("step", "rows", "what", box=box.SIMPLE_HEAD)
    for step in plan.steps:
        table.add_row(step.name, f"{step.rows:,}", printable(step.what))
    out.print(table)
    for each in plan.left_out:
        out.print(f"Left out: {each.what}, since {each.why}.")
