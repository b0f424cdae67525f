"""Putting the report together from a model and the record of its run."""

import itertools
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from tnt import tasks
from tnt.explain import phrases
from tnt.explain.results import ShapeFunction
from tnt.glassbox import points
from tnt.model.effects import on_grid
from tnt.model.model import Model
from tnt.model.saved import SavedModel
from tnt.pipeline_spec import PipelineSpec
from tnt.report import over_time, plots
from tnt.tasks import Task

_MOST_TERMS = 200  # keeps the file under 5 MB
_MODELS = {
    "baseline": "Baseline, which reads no input",
    "forest": "Forest",
    "network": "Teacher's networks alone",
    "teacher": "Teacher",
    "student": "Student",
    "distilled": "Student, distilled",
    "undistilled": "Student, undistilled",
    "without_pairs": "Student, without its pair terms",
    "before_refit": "Student, before it learned from the validation rows",
    "before_edit": "Before the latest change",
    "incumbent": "The model to beat",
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


def _quality(task: Task, bands: list[dict[str, float]], deciles: list[dict[str, float]]) -> dict[str, str]:
    if not task.predicts_mean:  # A quantile or a rank is not meant to equal the mean outcome.
        return {}
    predicted, actual = (np.array([band[key] for band in deciles]) for key in ("predicted", "actual"))
    ends = [min(*predicted, *actual), max(*predicted, *actual)]
    figures = {
        "Calibration": plots.lines(
            {"": (predicted, actual)}, "mean prediction", "mean outcome", (ends, ends), dots=True
        )
    }
    share, rate, mean = (np.array([band[key] for band in bands[::-1]]) for key in ("share", "actual", "predicted"))
    if not task.has_classes:
        figures["Residuals"] = plots.lines(
            {"": (mean, rate - mean)}, "prediction", "mean outcome - prediction", (ends, [0, 0])
        )
    elif task.has_positive_class and 0 < share @ rate < 1:
        caught, alarms = (np.append(0, (share * part).cumsum() / (share @ part)) for part in (rate, 1 - rate))
        figures["ROC"] = plots.lines(
            {"": (alarms, caught)}, "false positive rate", "true positive rate", ([0, 1], [0, 1])
        )
        lift = share.cumsum(), caught[1:] / share.cumsum()
        figures["Lift"] = plots.lines({"": lift}, "share of rows, highest scores first", "lift", ([0, 1], [1, 1]))
    return figures


def _effects(model: Model, record: dict[str, Any], unit: str) -> dict[str, Any]:
    """A glass box's terms in full; for any other model, partial dependence on what matters most."""
    columns = dict(zip(model.parts.encoder.names, model.parts.encoder.columns, strict=True))
    ranked = list(model.importance().index) if model.parts.explainer else []
    strengths = {tuple(pair["columns"]): pair["strength"] for pair in record["interactions"]}
    student = record["settings"]["student"]
    glass = model.parts.is_glass_box and (
        student["max_features_per_tree"] in (1, 2) or student.get("pairs") is not None or model.edits
    )
    if glass:

        def place(term: ShapeFunction) -> tuple[int, float, int]:
            return len(term.columns), -strengths.get(term.columns, 0), sum(map(ranked.index, term.columns))

        terms = sorted(model.terms()[1:], key=place)
        tables = [
            (term.columns, term.table()) for term in terms[:_MOST_TERMS] if columns[term.columns[0]].role == "input"
        ]
    elif not model.parts.explainer:
        tables = [
            (each["columns"], on_grid(model.parts, each["columns"], {}, lambda *_, each=each: each["values"]))
            for each in record["dependence"]
        ]
    else:
        chosen = [*((name,) for name in ranked[:9] if columns[name].role == "input"), *itertools.islice(strengths, 3)]
        tables = [(names, model.dependence(*names)) for names in chosen]
    tables = [each for each in tables if all(columns[name].kind != "vector" for name in each[0])]  # It has no one axis.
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
    sizes = np.abs(model.parts.trees.leaves).mean(axis=1)
    strongest = np.argsort(-sizes.mean(axis=1), kind="stable")[:2].tolist()
    return [(tree, int(sizes[tree].argmax()), plots.tree(model, tree, sizes[tree].argmax())) for tree in strongest]


def _flat(settings: dict[str, Any]) -> list[tuple[str, Any]]:
    sections = {name: value if isinstance(value, dict) else {"": value} for name, value in settings.items()}
    return [(f"{name}.{key}".rstrip("."), value) for name in sections for key, value in sections[name].items()]


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tnt", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"number": phrases.number, "amount": phrases.amount}
    return environment.get_template(name)


def _points(model: Model, record: dict[str, Any]) -> dict[str, Any] | None:
    if model.parts.obstacle_to_points:
        return None
    table, encoder = model.points(), model.parts.encoder
    rare = {
        (encoder.names[i], name)
        for i, bands in table.bands.items()
        if i in encoder.categories
        for name in bands.names[encoder.first_rare_slot(encoder.position[i]) :]
    }
    lines = table.table()
    is_named = [not rare & {(a, b), (c, d)} for a, b, c, d, _ in lines.itertuples(index=False)]
    by_term = lines[is_named].groupby(["column", "other_column"], sort=False)
    terms = [(" and ".join(filter(None, names)), rows.to_dict("records")) for names, rows in by_term]
    return {
        "scale": table.scale,
        "terms": terms,
        "is_cut": bool(rare),
        "cost": points.describe_cost(record.get("points")),
    }


def render_summary(model: Model) -> str:
    """A fragment of HTML for a notebook: what the model is, how good, and what it relies on."""
    parts, figures = model.parts, []
    importance = pd.Series() if parts.predictor.reads_signal else model.importance()[:12]
    columns = {column.name: column for column in parts.encoder.columns if column.role == "input"}
    with plots.style():
        if len(importance):
            figures.append(("Importance", plots.bars(list(importance.index), importance, parts.task.score_unit, 4.2)))
        for name in [name for name in importance.index if name in columns][:3] if parts.explainer else ():
            figures.append((name, plots.curve(columns[name], model.dependence(name), parts.task.score_unit)))
    headings = (parts.task if parts.is_labelled else tasks.REGRESSION).report_metrics
    return _template("summary.html").render(model=model, metrics=model.metrics, headings=headings, figures=figures)


def render(saved: SavedModel, record: dict[str, Any], review: dict[str, Any] | None = None) -> str:
    """`review` holds what `tnt report --data` measured."""
    model = Model(saved.parts, saved.measurements)
    split = "test" if "test" in record["results"] else "validation"
    result, unit = record["results"][split], model.parts.task.score_unit
    deciles, importance = (
        _deciles(result["bands"]),
        pd.Series() if model.parts.predictor.reads_signal else model.importance(),
    )
    unlabelled = not model.parts.is_labelled
    measured = tasks.REGRESSION if unlabelled else model.parts.task
    pairs, moved = (
        record["interactions"][:8],
        "size of contribution" if model.parts.explainer else "change when shuffled",
    )
    with plots.style():
        figures = _effects(model, record, unit) | {
            "quality": _quality(measured, result["bands"], deciles),
            "over_time": review
            and review["over_time"]
            and over_time.section(model.parts, review["over_time"], model.metrics),
            "importance": len(importance)
            and plots.bars(list(importance.index[:30]), importance[:30], f"mean {moved} ({unit})"),
            "interactions": pairs
            and plots.bars(
                [" & ".join(p["columns"]) for p in pairs], [p["strength"] for p in pairs], f"joint effect ({unit})"
            ),
            # An edit adds trees that cancel each other, and one of those alone would mislead.
            "trees": _strongest_trees(model) if model.parts.explainer and not model.edits else [],
            "hierarchy": model.parts.predictor.class_merges is not None
            and plots.hierarchy(model.parts.predictor.class_merges, model.classes),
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
    return _template("report.html").render(
        model=model,
        task=model.parts.task,
        outputs=model.parts.target.output_names,
        added=[column for column in model.parts.encoder.columns if column.role != "input"],
        label=model.parts.target.name,
        shape=model.parts.predictor.describe(),
        last=PipelineSpec.parse(record["settings"]["pipeline"]).last,
        of_images=bool(model.parts.preprocessor.image_column),
        exact=bool(model.parts.explainer),
        base=model.parts.explainer and model.parts.explainer.base.tolist(),
        background_source=model.parts.summary.get("background_source", "training"),
        background_rows=model.parts.summary.get("background_rows"),
        record=record,
        split=split,
        result=result,
        unit=unit,
        deciles=deciles,
        top=list(importance.index[:3]),
        models=_MODELS,
        headings=measured.report_metrics,
        unlabelled=unlabelled,
        settings=_flat(record["settings"]),
        review=review,
        points=_points(model, record),
        **figures,
    )
