"""`tnt.backtest`: train on the past, score the next period, update, and so on to the end of the table."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
from rich import box
from rich.table import Table

from tnt import api, settings
from tnt.backtesting import periods as cutting
from tnt.backtesting.periods import Part
from tnt.data import destinations, frames, writers
from tnt.data.files import Files, Piece
from tnt.errors import GateError, InputError, InputWarning, require
from tnt.model.model import Model
from tnt.model.monitoring import Sums, Watch
from tnt.model.scorer import ForTasks
from tnt.pipeline import configuration
from tnt.pipeline.preparation import landing, readings, statistics
from tnt.pipeline.preparation.roles import plan_roles
from tnt.runtime import ownership, storage
from tnt.runtime.engine import Engine
from tnt.runtime.run import Run
from tnt.tasks import REGRESSION, Task

NEVER_UPDATED = "never_updated_"  # It starts the names of the first model's columns.
_PLOT_MARK = "tnt backtest"
_FEWEST_TO_UPDATE = 50


def backtest(
    data: Any,
    label: str | None,
    out: str | os.PathLike[str],
    periods: int,
    settings: Mapping[str, Any] | None = None,
    *,
    every: str | float | None = None,
    delay: int = 0,
    format: str | None = None,
    engine: api.EngineName | None = None,
    master: str | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Replay the last `periods` periods of `columns.time`, and give each one's metrics as a row.

    A period is an hour, a day, a week or a month, or for a column of numbers a width. By default `every` is the first
    that gives enough rows. Labels arrive `delay` periods late. Other arguments are `train`'s. The folder `out` gets
    the rows as backtest.csv, and their plot as backtest.png.
    """
    require("train", "A backtest", "torch", "matplotlib")
    folder = storage.absolute(out)
    label, config = _checked(format, label, settings or {}, periods, delay)
    engine, on_spark = api.chosen_engine([data], format, engine, master)
    if not destinations.is_replaceable(f"{folder}/backtest.csv"):
        raise ownership.clash(f"{folder}/backtest.csv")
    ownership.require_replaceable(f"{folder}/backtest.png", rb"(?s)\x89PNG.{0,80}" + _PLOT_MARK.encode())
    ownership.check_work(folder, [storage.absolute(data)] if api.is_path(data) else [], engine == "spark")
    if not on_spark:
        plan_roles(data := api.open_table(data, format, config, None), None, label, config)
    own = data.sparkSession if frames.is_spark(data) else None
    had_work = storage.exists(f"{folder}/work")
    with api.started(config, folder, engine, master, own, False, quiet) as (run, spark):
        # All that a backtest writes on its way lies here, where the next one would clear it.
        scratch = f"{run.work}/_backtest"
        try:
            storage.remove(scratch)
            names, parts = _cut(
                run, api.open_table(data, format, config, spark), label, every, periods + delay, scratch
            )
            task, rows = _replay(run, _Job(label, config, engine, f"{scratch}/run"), names, parts, delay)
        finally:
            storage.remove(scratch)
            if not had_work:
                ownership.remove_work(folder)
        _publish(run, task, rows, folder)
    return pd.DataFrame(rows)


def _checked(
    format: str | None, label: str | None, given: Mapping[str, Any], periods: int, delay: int
) -> tuple[str, settings.Settings]:
    if periods < 1 or delay < 0:
        raise InputError(f"A backtest takes at least 1 period and a delay from 0 up, not {periods} and {delay}.")
    label, config = api.with_format_defaults(format, label, settings.resolve(given, {"input.drop_null_labels": True}))
    if not config.columns.time:
        raise InputError("A backtest needs the column that puts the rows in order. Set columns.time.")
    if config.columns.data_kind or config.warm_start:
        raise InputError(
            "A backtest trains afresh on a plain table. Remove warm_start, columns.entity or columns.image."
        )
    configuration.check(config)
    return label, config


def _cut(run: Run, data: Any, label: str, every: Any, count: int, scratch: str) -> tuple[list[Any], list[list[Part]]]:
    """The names of the last periods, and the files of the past and of each period, with plain numbers and dates."""
    with run.reporter.stage("read"):
        roles = plan_roles(data, None, label, run.settings)
        landed = landing.land(run.engine, data, roles, f"{scratch}/input", run.settings.input)
        roles, [(files, counts)], _ = readings.read_tables(run.engine, [landed], [data], roles, run.settings)
        kind, time = statistics.decide(counts, roles, run.settings).time_kind, str(roles.time)
        length, numbers = cutting.last_periods(run.engine, files, time, kind, cutting.lengths(every, kind, time), count)
        parts = cutting.write_periods(run.engine, files, roles, kind, length, numbers, f"{scratch}/periods")
    run.reporter.say(f"A period is one {length.every}." if kind == "date" else f"A period is {length.every} of {time}.")
    return [length.name(number) for number in numbers], parts


def _files(parts: list[Part]) -> Files:
    paths = [part.path for part in parts]
    return Files(paths[0].rsplit("/", 2)[0], paths, "parquet", settings.Input())


@dataclass(frozen=True)
class _Job:
    """The nightly job. It has the user's gates, but logs nothing to MLflow and draws no report."""

    label: str
    config: settings.Settings
    engine: api.EngineName
    folder: str

    def train(self, parts: list[Part], is_update: bool) -> Model:
        given = {
            key: value for key, value in self.config.as_given().items() if not key.startswith(("input.", "mlflow."))
        }
        given |= {"input.drop_null_labels": True, "report": False}
        given |= {"gate.no_worse_than": self.folder} if self.config.gate.no_worse_than else {}
        with warnings.catch_warnings():
            if is_update:  # An update keeps its model's pipeline, and would repeat the first training's warnings.
                given = {key: value for key, value in given.items() if not key.startswith(("pipeline", "forest."))}
                given["warm_start"] = self.folder
                warnings.simplefilter("ignore", InputWarning)
            return api.train(_files(parts), self.label, self.folder, settings=given, engine=self.engine, quiet=True)


def _summed(sent: ForTasks, watch: Watch, files: Files, piece: Piece) -> Sums:
    parts = sent.model.parts
    sums = watch.sums(parts, files.read(piece, watch.reads(parts, files.schema.names))).get(None, Sums())
    if not parts.task.has_queries:  # A query may go on in another piece.
        watch.tallies(parts, sums)
    return sums


def _measured(engine: Engine, model: Model, files: Files) -> dict[str, Any]:
    watch, total = Watch.of(model, files.schema.names, None, measures=True), Sums()
    for sums in engine.map(partial(_summed, ForTasks(model), watch, files), files.pieces()):
        total.add(sums)
    return watch.metrics(model.parts, total)


def _replay(
    run: Run, job: _Job, names: list[Any], parts: list[list[Part]], delay: int
) -> tuple[Task, list[dict[str, Any]]]:
    """Rows that are too few for an update, or whose update is rejected, are given again with the next period's."""
    with run.reporter.stage("train"):
        first = model = job.train(parts[0], is_update=False)
    rows, waiting, can_update = [], [], first.parts.explainer is not None and first.parts.is_labelled
    for night, (name, own) in enumerate(zip(names[delay:], parts[1 + delay :], strict=True)):
        waiting += parts[night] if night else []
        status = "kept" if night else "trained"
        if sum(part.labelled for part in waiting) >= _FEWEST_TO_UPDATE:
            try:
                # A pipeline that cannot be updated is trained again on the whole past.
                past = [part for each in parts[: night + 1] for part in each]
                model = job.train(waiting if can_update else past, can_update)
                status, waiting = "updated" if can_update else "trained", []
            except GateError:
                status = "rejected"
        metrics = _measured(run.engine, model, _files(own))
        stale = metrics if model is first else _measured(run.engine, first, _files(own))
        shared = "rows", "unlabelled", "positives", "mean_label"
        stale = {NEVER_UPDATED + key: value for key, value in stale.items() if key not in shared}
        rows.append({"period": name, "model": status} | metrics | stale)
        run.reporter.say(f"Period {name}: {metrics['rows']:,} rows, model {status}", period=name)
    return first.parts.task if first.parts.is_labelled else REGRESSION, rows


def _publish(run: Run, task: Task, rows: list[dict[str, Any]], folder: str) -> None:
    from tnt.report import plots

    table, names = pa.Table.from_pylist(rows), [str(row["period"]) for row in rows]
    headings = dict(list(task.report_metrics.items())[:2])
    panels = {
        heading: {"updated": table[key].to_pylist(), "never updated": table[NEVER_UPDATED + key].to_pylist()}
        for key, heading in headings.items()
    }
    picture = plots.as_png(names, panels, str(run.settings.columns.time), _PLOT_MARK)
    writers.write(f"{folder}/backtest.csv", [table], table)
    storage.write(f"{folder}/backtest.png", picture)
    keys = [prefix + key for key in headings for prefix in ("", NEVER_UPDATED)]
    titles = (title for heading in headings.values() for title in (heading, "never updated"))
    summary = Table("period", "rows", *titles, box=box.SIMPLE_HEAD)
    for name, row in zip(names, rows, strict=True):
        summary.add_row(name, f"{row['rows']:,}", *("" if row[key] is None else f"{row[key]:,.4f}" for key in keys))
    if not run.reporter.as_json:
        run.reporter.console.print(summary)
    run.reporter.say(f"Wrote {folder}/backtest.csv and {folder}/backtest.png", periods=rows)
