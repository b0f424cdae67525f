"""Putting a run's results together, and writing them with the model last."""

import contextlib
import dataclasses
import itertools
import platform
from importlib import metadata
from typing import Any

import numpy as np
import pyarrow as pa

import tnt
from tnt import links, shards, storage
from tnt.explain import phrases, summary
from tnt.explain.shapley import Explainer
from tnt.features.encoder import Rows
from tnt.model import store
from tnt.model.model import Model
from tnt.report.page import render
from tnt.stages.encode import Encoded
from tnt.stages.run import Run
from tnt.stages.student import Trained
from tnt.stages.survey import Survey
from tnt.stages.teacher import Taught
from tnt.trees import soft
from tnt.trees.forest import Forest

RECORD_FORMAT = 1
_BACKGROUND_ROWS = 5000
_SUMMARY_ROWS = 50_000
_IMPORTANCE_ROWS = 1000
_LIBRARIES = ("numpy", "numba", "pandas", "pyarrow", "torch", "pyspark", "horovod")


def _sample(encoded: Encoded, split: str, rows: int) -> tuple[pa.Table, Rows]:
    return encoded.encoding.get().read(shards.heads(encoded.split(split), rows)[0])


def assemble(run: Run, encoded: Encoded, forest: Forest, trees: soft.SoftTrees) -> Model:
    encoder, labels, settings = encoded.encoding.get().encoder, encoded.labels, run.settings
    table, train = _sample(encoded, "train", _SUMMARY_ROWS)
    weights, truth = labels.of(table.slice(0, _BACKGROUND_ROWS))
    weights = (weights + 1e-12) / np.where(truth[:, 0], 1, settings.negative_rate)
    explainer = Explainer.against(trees, encoder, train.take(slice(_BACKGROUND_ROWS)), weights)
    sizes = np.abs(explainer.shapley(train.take(slice(_IMPORTANCE_ROWS)))).mean(axis=2)
    held_out = _sample(encoded, "validation", _SUMMARY_ROWS)[1]
    classes = labels.target.classes[1:] if labels.target.task == "binary" else labels.target.classes
    name = labels.target.name
    about = summary.summarise(encoder, train, held_out, soft.scores(trees, encoder, held_out)) | {
        "background_rows": len(weights),
        "importance": np.average(sizes, axis=0, weights=weights[:_IMPORTANCE_ROWS]).tolist(),
        "means": [f"{name} '{classes[k]}' rate" if classes else f"mean {name}" for k in labels.encoded],
    }
    forest = dataclasses.replace(forest, value=forest.value * labels.scale + labels.center)
    return Model(labels.target, explainer, forest, about, settings.reasons, settings.input.missing)


def _interactions(model: Model, rows: Rows) -> list[dict[str, Any]]:
    """Pairs of important columns, by the spread of what they do together beyond what each does alone."""
    explainer = model._explainer
    top = [model.columns.index(name) for name in model.importance().index[:7]]
    alone = {i: explainer.dependence([i], rows) for i in top}
    pairs = [
        (float((explainer.dependence([i, j], rows) - alone[i] - alone[j]).std(axis=0).mean()), i, j)
        for i, j in itertools.combinations(sorted(top), 2)
    ]
    return [
        {"columns": [model.columns[i], model.columns[j]], "strength": size}
        for size, i, j in sorted(pairs, reverse=True)
    ]


def _examples(model: Model, table: pa.Table, rows: Rows) -> list[dict[str, Any]]:
    """Validation rows with a high, a middling and a low score."""
    encoder, scores = model._encoder, soft.scores(model._trees, model._encoder, rows)
    raw = pa.table([table[f"x{i}"] for i in range(len(encoder.names))], encoder.names)
    order, examples = np.argsort(summary.score_of(scores), kind="stable"), []
    for row in order[[int(share * (len(order) - 1)) for share in (0.98, 0.5, 0.02)]]:
        chosen, output = np.array([row]), int(scores[row].argmax())
        values = model._explainer.shapley(rows.take(chosen))[0, :, output]
        largest, label = np.argsort(-np.abs(values), kind="stable")[:7], table["label"][row].as_py()
        examples.append(
            {
                "output": output,
                "label": model.classes[int(label)] if model.classes else label,
                "prediction": links.predictions(model.task, scores[chosen])[0, output],
                "parts": [[phrases.cells(encoder, raw, rows, i, chosen)[0], values[i]] for i in largest],
                "rest": values.sum() - values[largest].sum(),
            }
        )
    return examples


def _versions() -> dict[str, str]:
    versions = {"tnt": tnt.__version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def record(
    run: Run,
    survey: Survey,
    encoded: Encoded,
    taught: Taught,
    trained: list[Trained],
    results: dict[str, Any],
    model: Model,
) -> dict[str, Any]:
    """All that the report needs besides the model, as JSON."""
    table, rows = _sample(encoded, "validation", _IMPORTANCE_ROWS)
    curves = {f"teacher {i + 1}": curve for i, curve in enumerate(taught.curves)}
    return {
        "format": RECORD_FORMAT,
        "rows": {split: encoded.rows(split) for split in shards.SPLITS},
        "fingerprint": survey.fingerprint,
        "warnings": survey.warnings,
        "results": results,
        "seconds": run.seconds,
        "curves": curves | {each.name: each.curve for each in trained},
        "network_share": taught.network_share,
        "shipped": min(trained, key=lambda each: each.validation_loss).name,
        "interactions": _interactions(model, rows),
        "examples": _examples(model, table, rows),
        "settings": dataclasses.asdict(run.settings),
        "versions": _versions(),
    }


def write_run(out: str, model: Model, record: dict[str, Any]) -> None:
    page = render(model, record)  # before anything is written, so that a failure here leaves the old run whole
    metrics = {split: result["metrics"] for split, result in record["results"].items()}
    version = store.write_version(model, f"{out}/model")
    storage.write_json(f"{out}/run.json", record)
    storage.write_json(f"{out}/metrics.json", metrics | {"seconds": record["seconds"]})
    storage.write(f"{out}/report.html", page.encode())
    store.point_to(version, f"{out}/model")
