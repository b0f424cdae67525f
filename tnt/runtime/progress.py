"""What a run tells its user on standard error: bars on a terminal, plain lines in a log."""

import contextlib
import json
import time
import warnings
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from tnt.errors import InputWarning, printable

Update = Callable[[float, str], None]
_SECONDS_BETWEEN_LINES = 10
_STAGES = "baseline", "forest", "teacher", "student"
_MODELS = *_STAGES, "distilled", "undistilled", "without_pairs", "before_refit", "incumbent"
HEADINGS = {
    "auc": "AUC",
    "pr_auc": "PR-AUC",
    "logloss": "log loss",
    "accuracy": "accuracy",
    "deviance": "deviance",
    "pinball": "pinball loss",
    "band_coverage": "band coverage",
    "ndcg": "NDCG@10",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "seconds": "seconds",
}


def console(stderr: bool = False, quiet: bool = False) -> Console:
    """Column names and values are users' text, so nothing is read as markup."""
    return Console(stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Reporter:
    def __init__(self, quiet: bool = False, as_json: bool = False) -> None:
        self.console, self.as_json = console(stderr=True, quiet=quiet), as_json

    def say(self, text: str, level: str = "info", **fields: Any) -> None:
        """`fields` are for JSON logs, whose readers should not have to parse the text."""
        if self.as_json:
            now = datetime.now(UTC).isoformat(timespec="seconds")
            text = json.dumps({"time": now, "level": level, "message": text, **fields})
        else:
            text = text if level == "info" else f"{level.title()}: {text}"
            text = printable(text if self.console.is_terminal else f"{time.strftime('%H:%M:%S')} {text}")
        self.console.print(text)

    def warn(self, text: str) -> None:
        """A quiet run hides its progress, not its warnings. A JSON log takes them in place of Python's `warnings`."""
        if self.as_json and not self.console.quiet:
            self.say(text, "warning")
        else:
            warnings.warn(text, InputWarning, stacklevel=2)

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[Update]:
        """Gives a function that takes the share done and a few words on it."""
        if self.console.is_terminal and not self.as_json:
            words = TextColumn("{task.description}", markup=False)
            with Progress(f"{name:<9}", BarColumn(), TimeElapsedColumn(), words, console=self.console) as bars:
                task = bars.add_task("", total=1)
                yield lambda done, text: bars.update(task, completed=min(done, 0.99), description=text)
                bars.update(task, completed=1, description="")
            return
        started = last_line = time.monotonic()

        def update(done: float, text: str) -> None:
            nonlocal last_line
            if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                self.say(f"{name}: {text}", stage=name, done=round(done, 3))

        yield update
        seconds = round(time.monotonic() - started, 1)
        self.say(f"{name}: done in {seconds} s", stage=name, done=1, seconds=seconds)

    def closing_table(
        self, split: str, metrics: dict[str, dict[str, Any]], marks: dict[str, str], repeated: str | None = None
    ) -> None:
        """`marks` has a word for some of the models, such as "saved". The model `repeated` gets no row."""
        if self.as_json:
            return self.say(f"Metrics on {split} rows", split=split, metrics=metrics, marks=marks)
        models = [name for name in _MODELS if name in metrics and name != repeated]
        rows = {f"{name} ({marks[name]})" if name in marks else name: metrics[name] for name in models}
        self.console.print(metrics_table(split, rows))

    def fidelity(self, column: str, found: dict[str, Any]) -> None:
        correlation = "undefined" if found["correlation"] is None else f"{found['correlation']:.4f}"
        apart = f"{found['rms_difference']:,.4f} (root mean square)"
        self.say(f"The student follows {column} with a correlation of {correlation}. They differ by {apart}.", **found)


def metrics_table(split: str, metrics: dict[str, dict[str, Any]]) -> Table:
    first = next(iter(metrics.values()))
    headings = HEADINGS | {name: name.replace("_", " ") for name in first if name.startswith("coverage_")}
    shown = [name for name in headings if name in first]
    counts = ", ".join(f"{first[name]:,} {name}" for name in ("rows", "positives") if name in first)
    table = Table("", *(headings[name] for name in shown), title=f"On {split}: {counts}", box=box.SIMPLE_HEAD)
    table.min_width, table.columns[0].overflow = 48, "fold"
    for model, found in metrics.items():
        values = ((found[name], 0 if name == "seconds" else 4) for name in shown)
        table.add_row(printable(model), *("undefined" if v is None else f"{v:,.{places}f}" for v, places in values))
    return table
