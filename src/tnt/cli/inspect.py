"""`tnt explain`, `tnt report` and `tnt drift`."""

import json
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tnt import api, storage
from tnt.cli.tables import open_files, scoring_settings
from tnt.errors import GateError, InputError, require
from tnt.explain import phrases
from tnt.model.model import Model
from tnt.stages.progress import console, printable

_COLUMNS_SHOWN = 12
_BAR_WIDTH = 24


def explain_row(run: str, data: str, row: int, format: str | None, given: dict[str, Any]) -> None:
    model, seen = api.load(run), 0
    files, names = open_files(model, data, format, scoring_settings(model, given))
    for batch in files.batches(names):
        if seen <= row < seen + len(batch):
            return show_row(model, batch.slice(row - seen, 1), row, console())
        seen += len(batch)
    raise InputError(f"--row {row} is out of range: the data has {seen:,} rows, counted from 0.")


def show_row(model: Model, frame: Any, number: int, out: Console) -> None:
    table, predicted = model._reader.table(frame), np.ravel(model.predict(frame))
    rows, output = model._reader.table_rows(table), int(predicted.argmax())
    values, base = model._explainer.shapley(rows)[0, :, output], model._explainer.base[output]
    if model.classes:
        label = model.classes[1 if model.task == "binary" else output]
        out.print(
            printable(f"Row {number}: the probability that {model._target.name} is {label} is {predicted[output]:.4f}")
        )
    else:
        out.print(printable(f"Row {number}: {model._target.name} is predicted as {phrases.number(predicted[0])}"))
    order = np.argsort(-np.abs(values), kind="stable")
    steps = [
        (phrases.cells(model._encoder, table, rows, i, np.array([0]))[0], values[i]) for i in order[:_COLUMNS_SHOWN]
    ]
    if len(order) > _COLUMNS_SHOWN:
        steps.append((f"all other columns ({len(order) - _COLUMNS_SHOWN})", values[order[_COLUMNS_SHOWN:]].sum()))
    totals = base + np.cumsum([0, *(size for _, size in steps)])
    places = np.rint((totals - totals.min()) / (np.ptp(totals) or 1) * _BAR_WIDTH).astype(int)
    waterfall = Table("", "adds", "log-odds" if model.classes else "value", "", box=box.SIMPLE_HEAD)
    waterfall.add_row("average row", "", phrases.number(base), " " * places[0] + "|")
    for (text, size), total, start, end in zip(steps, totals[1:], places, places[1:], strict=False):
        mark = "#" if out.options.ascii_only else "█"
        bar = Text(
            " " * min(start, end) + (mark * abs(end - start) or "|"), "red" if size > 0 else "blue", no_wrap=True
        )
        waterfall.add_row(printable(text), phrases.amount(size), phrases.number(total), bar)
    out.print(waterfall)
    out.print("Most probable paths, in the trees that moved this row most:")
    for path in model.paths(frame):
        out.print(
            f"\n  Tree {path.tree} adds {phrases.amount(path.effect)}; this path has probability {path.probability:.0%}"
        )
        for text, probability in path.steps:
            out.print(printable(f"    {text}, {probability:.0%}"))


def write_report(
    run: str, data: str | None, segment: str | None, compare: str | None, format: str | None, given: dict[str, Any]
) -> None:
    require("train", "The report", "jinja2", "matplotlib")
    from tnt.report.page import render
    from tnt.report.review import review

    model, folder = api.load(run), storage.absolute(run)
    if not storage.exists(f"{folder}/run.json"):
        raise InputError(f"{run} has a model but no run.json, which the report is made from.")
    if data is None and (segment or compare):
        raise InputError("--segment and --compare name columns of --data, which is not given.")
    record, measured = storage.read_json(f"{folder}/run.json"), None
    if data is not None:
        files, _ = open_files(model, data, format, scoring_settings(model, given))
        measured = review(model, files, record["settings"]["columns"]["weight"], segment, compare)
    storage.write(f"{folder}/report.html", render(model, record, measured).encode())
    print(f"Wrote {folder}/report.html")


def show_drift(
    run: str, data: str, threshold: float | None, as_json: bool, format: str | None, given: dict[str, Any]
) -> None:
    model = api.load(run)
    files, names = open_files(model, data, format, scoring_settings(model, given))
    result = model._drift(files.batches(names))
    ranked = [("(score)", result["score"]), *sorted(result["columns"].items(), key=lambda item: -item[1]["psi"])]
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        table = Table(
            "column", "PSI", "unseen", "unseen in validation", title=f"{result['rows']:,} rows", box=box.SIMPLE_HEAD
        )
        for name, found in ranked:
            rates = (
                f"{found[key]:.1%}" if key in found else "" for key in ("unseen_rate", "unseen_rate_in_validation")
            )
            table.add_row(printable(name), f"{found['psi']:.3f}", *rates)
        console().print(table)
    over = [
        f"{name} ({found['psi']:.3f})" for name, found in ranked if threshold is not None and found["psi"] > threshold
    ]
    if over:
        raise GateError(f"PSI is above --threshold {threshold:g} for {', '.join(over[:10])}.")
