"""`tnt points`, `tnt edit`, `tnt calibrate`, `tnt versions` and `tnt rollback`: reviewing and changing a model."""

import itertools

import pyarrow as pa
from rich import box
from rich.table import Table

from tnt import api, tasks
from tnt.cli.sources import Data
from tnt.errors import InputError, printable, shown
from tnt.export import export_points
from tnt.glassbox import points
from tnt.model import evaluation, folders, versions
from tnt.model.model import Model
from tnt.model.record import metrics_in
from tnt.runtime import storage
from tnt.runtime.progress import HEADINGS, console, metrics_table

_DIRECTIONS = {"up": 1, "1": 1, "down": -1, "-1": -1}


def _labelled_rows(model: Model, data: Data) -> pa.Table:
    with data.opened(model) as source:
        columns = evaluation.truth_columns(model.parts, model.measurements.get("columns", {}), source.names)
        return source.in_memory(list(columns.values()))


def write_points(
    run: str,
    out: str,
    scale: tuple[float, float, float],
    query: tuple[str, str],
    data: Data | None,
    overwrite: bool,
) -> None:
    """`query` has the dialect and the table, for SQL."""
    model = api.load(run)
    table = model.points(*scale)
    aucs = model.measurements.get("points") if scale[2] == points.Scale.points_to_double else None
    if data is not None:
        rows = _labelled_rows(model, data)
        truth = evaluation.truth_of(model.parts, model.measurements.get("columns", {}), rows)
        aucs = evaluation.cost_of_points(
            model.parts, model.parts.preprocessor.rows(rows).take(truth.known), truth.labels, truth.weights, table.scale
        )
    wrote = export_points(model.parts, table, out, *query, overwrite)
    print(f"{'. '.join(wrote)}. {points.describe_cost(aucs)}" + " Give them with --data." * (aucs is None))


def _assignment(flag: str, text: str, form: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not equals:
        raise InputError(f"{flag} takes {form}, not {shown(text)}.")
    return name, value.strip()


def edit_model(
    run: str,
    data: Data,
    drop: list[str],
    flatten: list[str],
    monotone: list[str],
    out: str | None,
) -> None:
    model, ranges, directions = api.load(run), [], {}
    for text in flatten:
        name, ends = _assignment("--flatten", text, "COL=LOW..HIGH")
        low, dots, high = ends.partition("..")
        if not dots:
            raise InputError(f"--flatten takes COL=LOW..HIGH, where either end may be left out, not {shown(text)}.")
        ranges.append((name, (low or None, high or None)))
    for name, word in (_assignment("--monotone", text, "COL=up or COL=down") for text in monotone):
        if word.lower() not in _DIRECTIONS:
            raise InputError(f"--monotone takes up or down for {shown(name)}, not {shown(word)}.")
        directions[name] = _DIRECTIONS[word.lower()]
    if len(dict(ranges)) < len(ranges):
        raise InputError("--flatten names one column twice. Flatten its second range with another `tnt edit`.")
    terms = [[text] if text in model.columns else [name.strip() for name in text.split(",")] for text in drop]
    edited = model.edit(_labelled_rows(model, data), drop=terms, flatten=dict(ranges), monotone=directions)
    _save(edited, run, out, edited.edits[len(model.edits) :])


def calibrate_model(run: str, data: Data, out: str | None) -> None:
    model = api.load(run)
    calibrated = model.calibrate(_labelled_rows(model, data))
    _save(calibrated, run, out, calibrated.calibrations[-1:])


def _save(changed: Model, run: str, out: str | None, changes: list[str]) -> None:
    folder = storage.absolute(out) if out else folders.model_folder(storage.absolute(run)).removesuffix("/model")
    changed.save(folder)
    found = changed.metrics["validation"]
    console().print(metrics_table("these rows", {"before": found["before_edit"], "after": found["student"]}))
    print(printable(f"{'. '.join(changes)}. Saved in {folder}; `tnt rollback` undoes it."))


def show_versions(run: str) -> None:
    found = versions.listed(storage.absolute(run))
    metrics = [metrics_in(each.measurements) for each in found]
    leading = {name for task in tasks.TASKS.values() for name in list(task.report_metrics)[:1]} | {"logloss"}
    names = [name for name in HEADINGS if name in leading and any(name in each for each in metrics)][:2]
    table = Table("", "version", "saved (UTC)", "rows", *(HEADINGS[name] for name in names), box=box.SIMPLE_HEAD)
    for column in table.columns[:3]:
        column.no_wrap = True
    for version, own in zip(found, metrics, strict=True):
        figures = ("" if own.get(name) is None else f"{own[name]:,.4f}" for name in names)
        rows = f"{own['rows']:,} {own['split']}" if own else ""
        table.add_row("*" * version.is_current, version.name, f"{version.saved_at:%Y-%m-%d %H:%M}", rows, *figures)
    console().print(table)
    print("* is the current one.")
    for version, kind in itertools.product(found, ("edits", "calibrations")):
        if changes := version.measurements.get(kind):
            print(printable(f"{version.name} has {kind}: {'; '.join(changes)}."))


def roll_back(run: str, version: str | None) -> None:
    print(f"The current version is now {versions.go_back(storage.absolute(run), version)}.")
