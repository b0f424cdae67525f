"""The report's figures, as SVG data URIs. In an <img>, an SVG can run no script, whatever text it holds."""

import base64
import contextlib
import io
import itertools
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib
import matplotlib.image
import matplotlib.ticker
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tnt.explain import phrases
from tnt.explain.branches import Branch, branches
from tnt.features.columns import Column
from tnt.model.model import Model

BLUE, RED, GREY = "#2563a8", "#c2452d", "#8a8f98"
_STYLE: Any = {
    # Text stays text, so that the browser's fonts cover every script.
    "svg.fonttype": "none",
    "svg.hashsalt": "tnt",
    # A $ in a column's name is a dollar sign, and starts no formula.
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}


@contextlib.contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


_COLORS = BLUE, RED, "#2e8b57", "#b8860b", "#6a4fa3"


def _short(text: object, most: int = 28) -> str:
    text = "".join(c if c.isprintable() else " " for c in str(text))  # XML forbids control characters
    return text if len(text) <= most else text[: most - 1] + "…"


def _axes(width: float = 3.5, height: float = 2.6, left: float = 0.7, bottom: float = 0.5) -> Axes:
    """Margins are in inches and fixed, since fitting them takes several times as long as drawing."""
    return Figure((width, height)).add_axes(
        (left / width, bottom / height, 1 - (left + 0.15) / width, 1 - (bottom + 0.1) / height)
    )


def _room(labels: Any) -> float:
    return 0.25 + 0.068 * max(len(label) for label in labels)


def _uri(axes: Axes) -> str:
    out, figure = io.BytesIO(), axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(out, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(out.getvalue()).decode()


def lines(
    series: dict[str, tuple[Any, Any]], x: str, y: str, guide: tuple[Any, Any] | None = None, dots: bool = False
) -> str:
    axes = _axes()
    if guide:
        axes.plot(*guide, color=GREY, linewidth=0.8, linestyle="--")
    for (name, points), color in zip(series.items(), itertools.cycle(_COLORS)):
        axes.plot(*points, color=color, label=name, marker="o" if dots else None, markersize=4)
    if len(series) > 1:
        axes.legend()
    axes.set(xlabel=x, ylabel=y)
    return _uri(axes)


def _draw_periods(axes: Axes, periods: list[str], series: dict[str, Any], x: str, y: str) -> None:
    """Periods are evenly spaced. A value that is None leaves a gap."""
    for (name, values), color in zip(series.items(), itertools.cycle(_COLORS)):
        # A legend leaves out a label that starts with an underscore.
        label = name and " " + _short(name, 24)
        axes.plot(
            np.array(values, float), color=color, label=label, marker="o", markersize=3 if len(periods) < 60 else 1
        )
    at = range(0, len(periods), -(-len(periods) // 6))
    axes.set_xticks(at, [_short(periods[i], 16) for i in at], rotation=25, ha="right")
    axes.set(xlabel=_short(x, 45), ylabel=_short(y, 30), xlim=(-0.5, len(periods) - 0.5))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=8, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.1, columnspacing=1)


def over_periods(
    periods: list[str],
    series: dict[str, Any],
    x: str,
    y: str,
    level: tuple[str, float | None] = ("", None),
    band: tuple[Any, Any] | None = None,
) -> str:
    """`level` is a named height to compare with, and `band` has the ends of the first series' intervals."""
    axes = Figure((5.2, 3.1)).add_axes((0.15, 0.24, 0.82, 0.62))
    if level[1] is not None:
        axes.axhline(level[1], color=GREY, linewidth=0.8, linestyle="--", label=level[0])
    if band:
        axes.fill_between(range(len(periods)), *np.array(band, float), color=BLUE, alpha=0.15, linewidth=0)
    _draw_periods(axes, periods, series, x, y)
    return _uri(axes)


def as_png(periods: list[str], panels: dict[str, dict[str, Any]], x: str, mark: str) -> bytes:
    """Series over periods, side by side, as a file of its own. `mark` goes into its first bytes."""
    out = io.BytesIO()
    with style():
        figure = Figure((5.2 * len(panels), 3.4), layout="constrained")
        for axes, (y, series) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
            _draw_periods(axes, periods, series, x, y)
        figure.savefig(out, format="png", dpi=130, metadata={"Software": mark})
    return out.getvalue()


def bars(names: list[str], values: Any, x: str, width: float = 5.3) -> str:
    labels = [_short(name, 40) for name in names]
    axes = _axes(width, 0.7 + 0.21 * len(names), _room(labels))
    axes.barh(range(len(names)), values, color=BLUE)
    axes.set(yticks=range(len(names)), yticklabels=labels, ylim=(len(names) - 0.4, -0.6), xlabel=x)
    return _uri(axes)


def _labels(column: Column, values: Any) -> list[str]:
    def label(value: Any) -> str:
        if pd.isna(value):
            return "missing"
        if column.kind == "number":
            return f"code {value:g}" if value in column.special else phrases.number(value)
        return f"{value:%Y-%m-%d}" if column.kind == "date" else _short(value, 20)

    return [label(value) for value in values]


def curve(column: Column, table: pd.DataFrame, y: str) -> str:
    """A one-way effect: bars for categories; a line for numbers, with missing and special values as levels."""
    labels, several = _labels(column, table.index), table.shape[1] > 1
    table = table[table.std().fillna(0).nlargest(5).index]  # the classes that it moves most

    def look(name: object) -> Any:
        return {"label": _short(name, 14)} if several else {"color": BLUE}

    if not column.is_ordered:
        axes = _axes(left=_room(labels))
        for name, values in table.items():
            axes.plot(values.to_numpy(), range(len(table)), "o", markersize=4, **look(name))
        axes.set(yticks=range(len(table)), yticklabels=labels, ylim=(len(table) - 0.4, -0.6), xlabel=y)
        axes.grid(axis="y", linewidth=0.3)
        axes.locator_params(axis="x", nbins=4)
    else:
        axes, apart = _axes(), table.index.isna() | table.index.isin(column.special)
        x = table.index[~apart]
        for name, values in table.items():
            axes.plot(x, values.to_numpy()[~apart], marker="o", markersize=2, **look(name))
        for i in np.flatnonzero(apart) if not several else ():
            axes.axhline(
                table.iloc[i, 0],
                linestyle="--",
                linewidth=1,
                color=GREY if labels[i] == "missing" else RED,
                label=labels[i],
            )
        if column.kind == "number" and len(x) > 10 and x.min() >= -2 and x.max() > 50 * max(np.median(x), 1):
            # A long tail would squeeze most rows into a corner.
            axes.set_xscale("symlog")
            axes.xaxis.set_major_formatter("{x:,.0f}")
        else:
            axes.xaxis.set_major_locator(matplotlib.ticker.MaxNLocator(3 if column.kind == "date" else 5))
        axes.set(xlabel=_short(column.name, 45), ylabel=y)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=7)
    return _uri(axes)


def heat_map(across: Column, up: Column, table: pd.DataFrame) -> str:
    """A two-way effect on its grid, for the class that it moves most."""
    values = table[table.std().fillna(0).idxmax()].to_numpy()
    ticks = [_labels(column, table.index.get_level_values(i).unique()) for i, column in enumerate((across, up))]
    grid = values.reshape(len(ticks[0]), len(ticks[1])).T
    axes = _axes(3.5, 3.1, _room(ticks[1]) + 0.15, 0.2 + 0.6 * _room(ticks[0]))
    middle = 0 if values.min() < 0 < values.max() else values.mean()
    reach = np.abs(values - middle).max() or 1
    image = axes.imshow(
        grid,
        origin="lower",
        aspect="auto",
        cmap="RdBu_r",
        vmin=middle - reach,
        vmax=middle + reach,
        interpolation="none",
    )
    for axis, column, labels in zip((axes.xaxis, axes.yaxis), (across, up), ticks, strict=True):
        at = np.unique(np.linspace(0, len(labels) - 1, 6 if column.is_ordered else 16).round().astype(int))
        turned: Any = {"rotation": 40, "ha": "right"} if axis is axes.xaxis else {}
        axis.set_ticks(at, [labels[i] for i in at], fontsize=7, **turned)
        axis.set_label_text(_short(column.name, 36))
    axes.figure.colorbar(image, fraction=0.2, aspect=30, anchor=(0, 0.5)).ax.tick_params(labelsize=7)
    return _uri(axes)


def tree(model: Model, number: int, output: int) -> str:
    """The first four levels, left to right. Each branch carries its condition, and ends in its leaf or their range."""
    trees, depth = model.parts.trees, min(model.parts.trees.depth, 4)
    root = branches(model.parts.encoder, trees, number, model.parts.summary)

    def count_ends(branch: Branch, level: int) -> int:
        return sum(count_ends(each, level + 1) for each in branch.below) if branch.below and level < depth else 1

    ends = count_ends(root, 0)
    axes, lines_left = _axes(10.8, 0.3 + 0.3 * ends, 0.05, 0.05), iter(range(ends))

    def draw(branch: Branch, level: int) -> float:
        """Returns the height at which the branch runs."""
        if not branch.below or level == depth:
            values, height = trees.leaves[number, branch.leaves, output], float(next(lines_left))
            text = " to ".join(dict.fromkeys(map(phrases.amount, (values.min(), values.max()))))
            axes.text(level + 0.02, height, text, va="center", fontsize=8, color=RED if values.mean() > 0 else BLUE)
            return height
        heights = [draw(each, level + 1) for each in branch.below]
        axes.plot([level + 1, level, level, level + 1], np.repeat(heights, 2), color=GREY, linewidth=0.8)
        for each, height in zip(branch.below, heights, strict=True):
            # The threshold comes last, so a long condition is wrapped and loses its middle, never its end.
            wrapped = textwrap.wrap(_short(each.condition, len(each.condition)), 175 // depth)
            shown = "\n".join(wrapped if len(wrapped) < 3 else [wrapped[0] + "…", wrapped[-1]])
            axes.text(level + 0.02, height - 0.08, shown, fontsize=7, va="bottom", linespacing=1)
        return float(np.mean(heights))

    draw(root, 0)
    axes.set(xlim=(-0.02, depth * 1.14), ylim=(ends - 0.5, -0.9))
    axes.set_axis_off()
    return _uri(axes)


def hierarchy(merges: np.ndarray, classes: list[Any]) -> str:
    """From the root on the left to the classes on the right."""
    orders, levels = [[k] for k in range(len(classes))], [0] * len(classes)
    for left, right in merges:
        orders.append(orders[left] + orders[right])
        levels.append(1 + max(levels[left], levels[right]))
    axes, heights = _axes(6.5, 0.2 + 0.22 * len(classes), 0.05, 0.05), np.argsort(orders[-1]).astype(float).tolist()
    for node, (left, right) in enumerate(merges, len(classes)):
        heights.append((heights[left] + heights[right]) / 2)
        across = [-levels[each] for each in (left, node, node, right)]
        axes.plot(across, [heights[each] for each in (left, left, right, right)], color=BLUE, linewidth=1)
    for k, label in enumerate(classes):
        axes.text(0.02 * levels[-1], heights[k], _short(label), va="center")
    axes.set(xlim=(-1.02 * levels[-1], 0.45 * levels[-1]), ylim=(len(classes) - 0.5, -0.5))
    axes.set_axis_off()
    return _uri(axes)


def activation(image: str, maps: dict[str, list[list[float]]]) -> str:
    """A JPEG in base 64, and then again under each map. Red raises the score and blue lowers it."""
    picture = matplotlib.image.imread(io.BytesIO(base64.b64decode(image)), "jpeg")
    figure = Figure((2.3 * (1 + len(maps)), 2.5), layout="constrained")
    for axes, name in zip(figure.subplots(1, 1 + len(maps)), ["image", *maps], strict=True):
        axes.imshow(picture, extent=(0, 1, 0, 1))
        if name in maps:
            reach = np.abs(maps[name]).max() or 1
            look: Any = {"cmap": "RdBu_r", "interpolation": "bicubic", "alpha": 0.55, "vmin": -reach, "vmax": reach}
            axes.imshow(maps[name], extent=(0, 1, 0, 1), **look)
        axes.set_title(name)
        axes.set_axis_off()
    return _uri(axes)
