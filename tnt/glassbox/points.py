"""A binary glass box as a points table, or scorecard: whole points for each band of each column."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tnt.errors import InputError, shown
from tnt.explain.explainer import Explainer
from tnt.features.encoder import Rows
from tnt.glassbox import bands
from tnt.tasks import Task

MOST_PAIRS = 20


def obstacle(task: Task, explainer: Explainer | None, summary: dict[str, Any]) -> str | None:
    """Why a model can have no points table, if it cannot."""
    if not (task.has_positive_class and explainer and explainer.is_glass_box):
        return "A points table needs a binary task and a glass box. Train it with student.pairs set, to 0 or a few."
    for column, seen in zip(explainer.encoder.columns, summary["columns"], strict=True):
        if column.role != "input":
            return f"A points table has no bands for an {column.role}. Train without the column {shown(column.name)}."
        if column.is_bag and not seen.get("sum"):
            return f"This model saved nothing to cut the column {shown(column.name)} into bands by. Train it again."
    if (count := sum(len(each) == 2 for each in explainer.interacting)) > MOST_PAIRS:
        return f"A points table takes up to {MOST_PAIRS} pairs, and this model has {count}. Set student.pairs."
    return None


@dataclass(frozen=True)
class Scale:
    """A row scores `base_score` if the odds against the positive class are `base_odds` to 1, and `points_to_double`
    more each time that they double. So more points mean less risk."""

    base_score: float = 600.0
    base_odds: float = 50.0
    points_to_double: float = 20.0

    def __post_init__(self) -> None:
        for name, value in (vars(self) | {"base_score": abs(self.base_score) + 1}).items():
            if not 0 < value <= 1e6:
                raise InputError(
                    f"The {name} of a points table must be up to a million, and odds and steps above zero."
                )

    @property
    def per_logit(self) -> float:
        return -self.points_to_double / math.log(2)

    @property
    def even_odds(self) -> float:
        """The points of a logit of zero."""
        return self.base_score + self.per_logit * math.log(self.base_odds)


class PointsTable:
    def __init__(
        self, explainer: Explainer, summary: dict[str, Any], read: Callable[[Any], Rows], scale: Scale
    ) -> None:
        """`read` gives the rows of a frame."""
        self.scale, self._encoder, self._read = scale, explainer.encoder, read
        encoder, terms = explainer.encoder, explainer.curves_and_maps
        samples = {i: bands.sample_of(encoder, i, summary["columns"][i]) for i, *others in terms if not others}

        def on_samples(columns: tuple[int, ...]) -> np.ndarray:
            grids = np.meshgrid(*(samples[i].values for i in columns), indexing="ij")
            rows = bands.typical_rows(encoder, summary, dict(zip(columns, map(np.ravel, grids), strict=True)))
            return scale.per_logit * explainer.term(list(columns), rows).reshape(grids[0].shape)

        fine = {columns: on_samples(columns) for columns in terms}
        self.bands, averages = {}, {}
        for i, sample in samples.items():
            seen = [fine[i,][:, None]]
            for first, second in (pair for pair in terms if len(pair) == 2 and i in pair):
                values, other = (fine[first, second], second) if i == first else (fine[first, second].T, first)
                seen.append(values * np.sqrt(samples[other].weights / samples[other].weights.sum()))
            self.bands[i] = own = bands.cut(encoder, i, sample, np.hstack(seen))
            shares = (own.of_values(encoder, sample.values) == np.arange(len(own.names))[:, None]) * sample.weights
            averages[i] = shares / shares.sum(axis=1, keepdims=True)
        # Each term's points by band, before rounding. The base is the term without columns.
        self.exact: dict[tuple[int, ...], np.ndarray] = {
            (): np.array(scale.even_odds + scale.per_logit * explainer.base[0])
        }
        for columns, values in fine.items():
            by_first = averages[columns[0]] @ values
            self.exact[columns] = by_first if len(columns) == 1 else by_first @ averages[columns[1]].T
        self.points = {columns: np.rint(values).astype(np.int64) for columns, values in self.exact.items()}

    def table(self) -> pd.DataFrame:
        """A row for the base, for each band, and for each two bands of a pair that together have any points."""
        names, rows = self._encoder.names, []
        for columns, points in self.points.items():
            for place in np.ndindex(points.shape):
                cells = [
                    cell
                    for i, band in zip(columns, place, strict=True)
                    for cell in (names[i], self.bands[i].names[band])
                ]
                if len(columns) < 2 or points[place]:
                    rows.append(
                        [*(cells or ["(base)", "every row"]), *["", ""] * (len(columns) < 2), int(points[place])]
                    )
        return pd.DataFrame(rows, columns=["column", "band", "other_column", "other_band", "points"])

    def _totals(self, rows: Rows, points: dict[tuple[int, ...], np.ndarray]) -> np.ndarray:
        found = {i: own.of_rows(self._encoder, rows) for i, own in self.bands.items()}
        start = np.zeros(rows.numbers.shape[1], np.int64)
        return np.asarray(sum((values[tuple(found[i] for i in columns)] for columns, values in points.items()), start))

    def score(self, frame: Any) -> np.ndarray:
        """Each row's whole points (n,)."""
        return self._totals(self._read(frame), self.points)

    def logits(self, rows: Rows) -> dict[str, np.ndarray]:
        """The scores (n, 1) that the bands stand for before rounding, and those that the whole points do."""
        totals = {"bands": self._totals(rows, self.exact), "points": self._totals(rows, self.points)}
        return {name: (each[:, None] - self.scale.even_odds) / self.scale.per_logit for name, each in totals.items()}


def describe_cost(aucs: dict[str, Any] | None) -> str:
    if not aucs or aucs["model"] is None:
        return "What it costs in AUC has not been measured; that takes labelled rows of both classes."
    rows = " ".join(filter(None, (f"{aucs['rows']:,}", aucs.get("split"), "rows")))
    return (
        f"On {rows} its AUC is {aucs['points']:.4f}, against the model's {aucs['model']:.4f}: the bands change it by "
        f"{aucs['bands'] - aucs['model']:+.4f}, and the rounding by {aucs['points'] - aucs['bands']:+.4f}."
    )
