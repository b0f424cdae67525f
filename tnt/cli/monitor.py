"""`tnt evaluate` and `tnt drift`."""

import json
from typing import Any

from rich import box
from rich.table import Table

from tnt import api, tasks
from tnt.cli.sources import Data
from tnt.errors import GateError, printable
from tnt.explain import drift, phrases
from tnt.model.monitoring import Watch
from tnt.runtime.progress import console

_MOST_GROUPS = 10_000


def _print_json(by: str | None, groups: dict[Any, dict[str, Any]]) -> None:
    print(
        json.dumps(
            [{"by": value, **own} for value, own in groups.items()] if by else groups[None], indent=1, default=str
        )
    )


def show_metrics(run: str, data: Data, by: str | None, as_json: bool) -> None:
    model = api.load(run)
    with data.opened(model) as source:
        watch = Watch.of(model, source.names, by, measures=True, config=source.config)
        groups = source.groups(watch, watch.metrics, _MOST_GROUPS)
    if as_json:
        return _print_json(by, groups)
    task = model.parts.task if model.parts.is_labelled else tasks.REGRESSION
    headings = dict(list(task.report_metrics.items())[:2]) | {
        "mean_label": "mean label",
        "mean_prediction": "predicted",
    }
    headings = {key: heading for key, heading in headings.items() if key in next(iter(groups.values()))}
    table = Table(printable(watch.by or ""), "rows", "no label", *headings.values(), box=box.SIMPLE_HEAD)
    table.columns[0].overflow = "fold"
    for value, own in groups.items():
        figures = ("" if own[key] is None else f"{own[key]:,.4f}" for key in headings)
        name = printable(phrases.period(value)) if by else "all"
        table.add_row(name, f"{own['rows']:,}", f"{own['unlabelled']:,}", *figures)
    console().print(table)


def _ranked(result: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    return [("(score)", result["score"]), *sorted(result["columns"].items(), key=lambda item: -item[1]["psi"])]


def _by_column(result: dict[str, Any]) -> Table:
    headings = "column", "PSI", "", "unseen", "unseen in validation"
    table = Table(*headings, title=f"{result['rows']:,} rows", box=box.SIMPLE_HEAD)
    for name, found in _ranked(result):
        rates = (f"{found[key]:.1%}" if key in found else "" for key in ("unseen_rate", "unseen_rate_in_validation"))
        table.add_row(printable(name), f"{found['psi']:.3f}", "shifted" * found["shifted"], *rates)
    return table


def _by_group(by: str, groups: dict[Any, dict[str, Any]]) -> Table:
    table = Table(printable(by), "rows", "PSI of the score", "shifted columns", box=box.SIMPLE_HEAD)
    table.columns[0].overflow = "fold"
    for value, result in groups.items():
        shifted = [f"{name} ({found['psi']:.3f})" for name, found in _ranked(result)[1:] if found["shifted"]]
        cells = phrases.period(value), f"{result['rows']:,}", f"{result['score']['psi']:.3f}", ", ".join(shifted[:3])
        table.add_row(*map(printable, cells))
    return table


def show_drift(run: str, data: Data, by: str | None, threshold: float | None, as_json: bool) -> None:
    model = api.load(run)
    with data.opened(model) as source:
        watch = Watch.of(model, source.names, by, drifts=True, config=source.config)
        groups = source.groups(
            watch, lambda parts, sums: drift.compared(parts.encoder, parts.summary, sums.counts), _MOST_GROUPS
        )
    if as_json:
        _print_json(by, groups)
    else:
        console().print(_by_group(watch.by, groups) if watch.by else _by_column(groups[None]))
    over = [
        f"{name} ({found['psi']:.3f})" + (f" at {phrases.period(value)}" if by else "")
        for value, result in groups.items()
        for name, found in _ranked(result)
        if threshold is not None and found["psi"] > threshold
    ]
    if over:
        raise GateError(f"PSI is above --threshold {threshold:g} for {', '.join(over[:10])}.")
