"""`tnt explain` and `tnt report`."""

import hashlib
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tnt import api
from tnt.cli.sources import Data
from tnt.errors import InputError, printable, require
from tnt.explain import phrases
from tnt.features.encoder import Rows
from tnt.model import versions
from tnt.model.model import Model
from tnt.runtime import ownership, storage
from tnt.runtime.lock import alone_in
from tnt.runtime.progress import console

_COLUMNS_SHOWN = 12
_BAR_WIDTH = 24


def explain_row(run: str, data: Data, row: int) -> None:
    model = api.load(run)
    with data.opened(model) as source:
        show_row(model, source.example(row), row, console())


def show_row(model: Model, frame: Any, number: int, out: Console) -> None:
    dataset = model.parts.preprocessor.dataset(frame)
    table, signal = dataset.table[-1:], None if dataset.signal is None else dataset.signal[-1:]
    rows = model.parts.preprocessor.table_rows(table)
    paths = model.parts.paths(rows, signal, 3)
    scores = model.parts.scores(rows, signal)
    predicted, output = model.parts.predictions(scores)[0], int(model.parts.task.explained_outputs(scores)[0])
    if model.classes and model.parts.is_labelled:
        label = model.parts.task.output_classes(model.classes)[output]
        out.print(
            printable(
                f"Row {number}: the probability that {model.parts.target.name} is {label} is {predicted[output]:.4f}"
            )
        )
    else:
        name, levels = model.parts.target.name, model.parts.task.parameters.get("levels")
        name = f"the {levels[output]} quantile of {name}" if levels else name
        out.print(printable(f"Row {number}: {name} is predicted as {phrases.number(predicted[output])}"))
    if np.isinf(scores).any():
        return out.print("Its exposure is zero, so no other column matters.")
    if model.parts.explainer:
        out.print(_waterfall(model, table, rows, output, out.options.ascii_only))
    else:
        out.print(
            f"This model is {model.parts.predictor.describe()}, for which TNT has paths but no exact Shapley values."
        )
    out.print("Most probable paths, gate by gate, in the trees that moved this row most:")
    for path in paths:
        out.print(
            f"\n  Tree {path.tree} adds {phrases.amount(path.effect)}; this path has probability {path.probability:.0%}"
        )
        for text, probability in path.steps:
            out.print(printable(f"    {text}, {probability:.0%}"))


def _waterfall(model: Model, table: Any, rows: Rows, output: int, ascii_only: bool) -> Table:
    values, base = model.parts.exact_explainer().shapley(rows)[0, :, output], model.parts.exact_explainer().base[output]
    order = np.argsort(-np.abs(values), kind="stable")
    steps = [
        (phrases.cells(model.parts.encoder, table, rows, i, np.array([0]), values[i], output)[0], values[i])
        for i in order[:_COLUMNS_SHOWN]
    ]
    if len(order) > _COLUMNS_SHOWN:
        steps.append((f"all other columns ({len(order) - _COLUMNS_SHOWN})", values[order[_COLUMNS_SHOWN:]].sum()))
    totals = base + np.cumsum([0, *(size for _, size in steps)])
    places = np.rint((totals - totals.min()) / (np.ptp(totals) or 1) * _BAR_WIDTH).astype(int)
    waterfall = Table("", "adds", model.parts.task.score_unit, "", box=box.SIMPLE_HEAD)
    waterfall.add_row("average row", "", phrases.number(base), " " * places[0] + "|")
    for (text, size), total, start, end in zip(steps, totals[1:], places, places[1:], strict=False):
        mark = "#" if ascii_only else "█"
        bar = Text(
            " " * min(start, end) + (mark * abs(end - start) or "|"), "red" if size > 0 else "blue", no_wrap=True
        )
        waterfall.add_row(printable(text), phrases.amount(size), phrases.number(total), bar)
    return waterfall


def write_report(
    run: str,
    data: Data | None,
    segment: str | None,
    compare: str | None,
    by: str | None,
    out: str | None,
    overwrite: bool,
) -> None:
    require("train", "The report", "jinja2", "matplotlib")
    from tnt.report.page import render
    from tnt.report.review import review

    model = api.load(run)
    assert model.origin
    folder, record = model.origin[0], versions.record_of(*model.origin)
    if record is None:
        raise InputError(f"{run} has a model but no run.json, which the report is made from.")
    if data is None and (segment or compare or by):
        raise InputError("--segment, --compare and --by name columns of --data, which is not given.")
    if data is not None and not model.parts.is_labelled:
        raise InputError("This model was distilled without a label, so there is none to measure it by on --data.")
    path, measured = storage.absolute(out or f"{folder}/report.html"), None
    if out and not (overwrite or ownership.is_replaceable(path, rb"\Z")):
        raise InputError(f"{path} exists, and may have been signed off. Choose another --out, or add --overwrite.")
    if not (out or data or overwrite):
        ownership.check_report(folder)
    if data is not None:
        with data.opened(model) as source:
            measured = review(model, source, segment, compare, by)
    page = render(model, record, measured).encode()
    if data is not None and not out:  # With its content in its name, it can replace no other report.
        path = f"{folder}/report-{hashlib.sha256(page).hexdigest()[:8]}.html"
    storage.write(path, page)
    if not storage.exists(f"{folder}/run.json"):
        with alone_in(folder):
            versions.mend(folder)
    print(f"Wrote {path}")
