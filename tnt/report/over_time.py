"""The figures of a model's metrics, calibration, drift and contributions from period to period."""

from typing import Any

import numpy as np
import pandas as pd

from tnt.explain import phrases
from tnt.explain.drift import SHIFTED_ABOVE
from tnt.model.parts import Parts
from tnt.report import plots

_MOST_COLUMNS = 5


def _moved(parts: Parts, periods: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    """The columns whose mean contributions lie furthest from the background's, which are zero, with those means.

    Where there are several outputs, a column is shown for the one that it moves most.
    """
    means = np.array([period["contributions"] for period in periods])  # (periods, columns, outputs)
    sizes = np.average(means**2, axis=0, weights=[period["drift"]["rows"] for period in periods])
    outputs, found = parts.target.output_names, dict[str, np.ndarray]()
    for column in np.argsort(-sizes.max(axis=1), kind="stable")[:_MOST_COLUMNS]:
        output = int(sizes[column].argmax())
        name = parts.encoder.names[column] + (f", for {outputs[output]}" if outputs else "")
        found |= {name: means[:, column, output]} if sizes[column, output] else {}
    return found


def section(parts: Parts, over_time: dict[str, Any], in_training: dict[str, Any]) -> dict[str, Any]:
    """`in_training` has the model's metrics on its own held-out rows."""
    names, periods = list(map(phrases.period, over_time["periods"])), list(over_time["periods"].values())
    metrics, drift = (pd.DataFrame([period[part] for period in periods]) for part in ("metrics", "drift"))
    task, figures = parts.task, {}

    def plot(series: dict[str, Any], y: str, **guides: Any) -> str:
        return plots.over_periods(names, series, over_time["by"], y, **guides)

    for key, heading in list(task.report_metrics.items())[:2]:
        band = (metrics[f"{key}_low"], metrics[f"{key}_high"]) if f"{key}_low" in metrics else None
        figures[heading] = plot({"": metrics[key]}, heading, level=("held-out rows", in_training.get(key)), band=band)
    if "mean_label" in metrics:
        means = {"mean prediction": metrics["mean_prediction"], "mean outcome": metrics["mean_label"]}
        figures["Calibration"] = plot(means, parts.target.name)
    elif "calibration_error" in metrics:
        figures["Calibration"] = plot({"": metrics["calibration_error"]}, "calibration error")
    indexes = drift[[f"psi_{name}" for name in parts.encoder.names]].set_axis(parts.encoder.names, axis=1)
    furthest = indexes.mean().nlargest(_MOST_COLUMNS - 1).index
    series = {"(score)": drift["score_psi"]} | {name: indexes[name] for name in furthest if indexes[name].any()}
    figures["Drift"] = plot(series, "PSI", level=("shifted", SHIFTED_ABOVE))
    moved = _moved(parts, periods) if parts.explainer else {}
    if moved:
        figures["Mean contributions"] = plot(moved, task.score_unit, level=("background", 0))
    return over_time | {"figures": figures, "moved": moved, "names": names, "periods": periods}
