"""Putting the report together from a model and the record of its run."""

import itertools
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from tnt.explain import phrases
from tnt.explain.results import Term
from tnt.model.model import Model
from tnt.model.predictors import describe
from tnt.plan import Plan
from tnt.report import plots

_MOST_TERMS = 200  # keeps the file under 5 MB
_MODELS = {
    "forest": "Forest",
    "network": "Teacher's networks alone",
    "teacher": "Teacher",
    "student": "Student",
    "distilled": "Student, distilled",
    "undistilled": "Student, undistilled",
    "incumbent": "The model to beat",
}
_METRICS = {
    "binary": {"auc": "AUC", "logloss": "Log loss", "gini": "Gini", "ks": "KS", "pr_auc": "PR-AUC"},
    "multiclass": {"accuracy": "Accuracy", "logloss": "Log loss", "auc": "Mean AUC"},
    "regression": {"rmse": "RMSE", "mae": "MAE", "r2": "R²"},
}


def _deciles(bands: list[dict[str, float]]) -> list[dict[str, float]]:
    """Up to a hundred bands merged into up to ten, the highest scores first."""
    share, actual, predicted = (np.array([band[key] for band in bands]) for key in ("share", "actual", "predicted"))
    tenth, overall = ((share.cumsum() - share / 2) * 10).astype(int), share @ actual
    merged = []
    for rows in (tenth == i for i in np.unique(tenth)[::-1]):
        means = [float(np.average(values[rows], weights=share[rows])) for values in (actual, predicted)]
        lift = means[0] / overall if overall else np.nan
        merged.append({"share": share[rows].sum(), "actual": means[0], "predicted": means[1], "lift": lift})
    return merged


def _quality(task: str, bands: list[dict[str, float]], deciles: list[dict[str, float]]) -> dict[str, str]:
    predicted, actual = (np.array([band[key] for band in deciles]) for key in ("predicted", "actual"))
    ends = [min(*predicted, *actual), max(*predicted, *actual)]
    figures = {
        "Calibration": plots.lines(
            {"": (predicted, actual)}, "mean prediction", "mean outcome", (ends, ends), dots=True
        )
    }
    share, rate, mean = (np.array([band[key] for band in bands[::-1]]) for key in ("share", "actual", "predicted"))
    if task == "regression":
        figures["Residuals"] = plots.lines(
            {"": (mean, rate - mean)}, "prediction", "mean outcome - prediction", (ends, [0, 0])
        )
    elif task == "binary" and 0 < share @ rate < 1:
        caught, alarms = (np.append(0, (share * part).cumsum() / (share @ part)) for part in (rate, 1 - rate))
        figures["ROC"] = plots.lines(
            {"": (alarms, caught)}, "false positive rate", "true positive rate", ([0, 1], [0, 1])
        )
        lift = share.cumsum(), caught[1:] / share.cumsum()
        figures["Lift"] = plots.lines({"": lift}, "share of rows, highest scores first", "lift", ([0, 1], [1, 1]))
    return figures


def _effects(model: Model, record: dict[str, Any], unit: str) -> dict[str, Any]:
    """A glass box's terms in full; for any other model, partial dependence on what matters most."""
    columns = dict(zip(model._encoder.names, model._encoder.columns, strict=True))
    ranked = list(model.importance().index) if model._exact else []
    strengths = {tuple(pair["columns"]): pair["strength"] for pair in record["interactions"]}
    glass = model._exact and record["settings"]["student"]["max_features_per_tree"] in (1, 2)
    if glass:

        def place(term: Term) -> tuple[int, float, int]:
            return len(term.columns), -strengths.get(term.columns, 0), sum(map(ranked.index, term.columns))

        terms = sorted(model.terms()[1:], key=place)
        tables = [(term.columns, term.table()) for term in terms[:_MOST_TERMS]]
    elif not model._exact:
        tables = [
            (each["columns"], model._on_grid(each["columns"], {}, lambda *_, each=each: each["values"]))
            for each in record["dependence"]
        ]
    else:
        chosen = [*((name,) for name in ranked[:9]), *itertools.islice(strengths, 3)]
        tables = [(names, model.dependence(*names)) for names in chosen]
    return {
        "glass": glass,
        "terms_left_out": max(len(terms) - _MOST_TERMS, 0) if glass else 0,
        "curves": [
            (names[0], plots.curve(columns[names[0]], table, unit)) for names, table in tables if len(names) == 1
        ],
        "maps": [
            (" and ".join(names), plots.heat_map(columns[names[0]], columns[names[1]], table))
            for names, table in tables
            if len(names) == 2
        ],
    }


def _strongest_trees(model: Model) -> list[tuple[int, int, str]]:
    sizes = np.abs(model._trees.leaves).mean(axis=1)
    strongest = np.argsort(-sizes.mean(axis=1), kind="stable")[:2].tolist()
    return [(tree, int(sizes[tree].argmax()), plots.tree(model, tree, sizes[tree].argmax())) for tree in strongest]


def _flat(settings: dict[str, Any]) -> list[tuple[str, Any]]:
    sections = {name: value if isinstance(value, dict) else {"": value} for name, value in settings.items()}
    return [(f"{name}.{key}".rstrip("."), value) for name in sections for key, value in sections[name].items()]


def render(model: Model, record: dict[str, Any], review: dict[str, Any] | None = None) -> str:
    """`review` holds what `tnt report --data` measured."""
    split = "test" if "test" in record["results"] else "validation"
    result, unit = record["results"][split], "value" if model.task == "regression" else "log-odds"
    deciles, importance = _deciles(result["bands"]), pd.Series() if model._opaque else model.importance()
    unlabelled = "unlabelled" in model._summary
    measured = "regression" if unlabelled else model.task
    pairs, moved = record["interactions"][:8], "size of contribution" if model._exact else "change when shuffled"
    with plots.style():
        figures = _effects(model, record, unit) | {
            "quality": _quality(measured, result["bands"], deciles),
            "importance": len(importance)
            and plots.bars(list(importance.index[:30]), importance[:30], f"mean {moved} ({unit})"),
            "interactions": pairs
            and plots.bars(
                [" & ".join(p["columns"]) for p in pairs], [p["strength"] for p in pairs], f"joint effect ({unit})"
            ),
            "trees": _strongest_trees(model) if model._exact else [],
            "hierarchy": model._merges is not None and plots.hierarchy(model._merges, model.classes),
            "pictures": [
                plots.activation(each["image"], each["maps"]) for each in record["examples"] if "maps" in each
            ],
            "learning": {
                title: plots.lines(
                    {
                        # An untrained network's loss would flatten the rest of its curve.
                        name: ([c["epoch"] for c in curve[is_teacher:]], [c["loss"] for c in curve[is_teacher:]])
                        for name, curve in record["curves"].items()
                        if name.startswith("teacher") == is_teacher
                    },
                    "epoch",
                    "validation loss",
                )
                for title, is_teacher in (("Teacher", True), ("Student", False))
                if any(name.startswith("teacher") == is_teacher for name in record["curves"])
            },
        }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tnt", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"number": phrases.number, "amount": phrases.amount}
    return environment.get_template("report.html").render(
        model=model,
        label=model._target.name,
        shape=describe(model._predictor),
        last=Plan.parse(record["settings"]["pipeline"]).last,
        of_images=bool(model._image_column),
        exact=bool(model._exact),
        base=model._exact and model._exact.base.tolist(),
        background_rows=model._summary.get("background_rows"),
        record=record,
        split=split,
        result=result,
        unit=unit,
        deciles=deciles,
        top=list(importance.index[:3]),
        models=_MODELS,
        headings=_METRICS[measured],
        unlabelled=unlabelled,
        settings=_flat(record["settings"]),
        review=review,
        **figures,
    )
