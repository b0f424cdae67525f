"""What the report shows of a model at work on validation rows. It goes into the run's record, never into the model."""

import base64
import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from tnt.errors import SHARED_ROWS
from tnt.explain import perturbation, phrases, summary
from tnt.features.encoder import Encoder, Rows
from tnt.features.vocabulary import UNSEEN
from tnt.model.effects import on_grid
from tnt.model.model import Model
from tnt.pipeline.preparation.encode import signal_of

# Dependence on one column is averaged over more rows than dependence on two, whose grid is larger.
_BACKGROUND_ROWS = {1: 100, 2: 20}


def _interactions(model: Model, rows: Rows) -> list[dict[str, Any]]:
    """Pair terms and pairs of important columns, by the spread of what they do together beyond what each does alone."""
    explainer, names = model.parts.exact_explainer(), model.parts.encoder.names
    top = [names.index(name) for name in model.importance().index[:7]]
    top = [column for column in top if column not in model.parts.encoder.offset_columns]
    together = sorted(top), *(term.columns for term in model.parts.pair_terms)
    tried = {pair for columns in together for pair in itertools.combinations(columns, 2)}
    alone = {i: explainer.dependence([i], rows) for i in {*itertools.chain(*tried)}}
    pairs = [
        (float((explainer.dependence([i, j], rows) - alone[i] - alone[j]).std(axis=0).mean()), i, j) for i, j in tried
    ]
    return [{"columns": [names[i], names[j]], "strength": size} for size, i, j in sorted(pairs, reverse=True)]


def _dependence(model: Model, rows: Rows) -> list[dict[str, Any]]:
    """On each column's default grid, for a model that cannot work it out from what it stores."""
    ranked, found = list(model.importance().index), []
    for names in [*([name] for name in ranked[:9]), *[ranked[:2]] * (len(ranked) > 1)]:
        background = rows.take(slice(_BACKGROUND_ROWS[len(names)]))

        def mean(columns: list[int], points: Rows, background: Rows = background) -> np.ndarray:
            return perturbation.dependence(model.parts.scores, model.parts.encoder, background, columns, points)

        found.append({"columns": names, "values": on_grid(model.parts, names, {}, mean).to_numpy().tolist()})
    return found


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def _cell(encoder: Encoder, table: pa.Table, rows: Rows, row: int, column: int, sign: float, output: int) -> str:
    """A phrase for one cell that gives no value away, unless enough rows share it."""
    about, position = encoder.columns[column], encoder.position[column]
    if about.kind == "category":
        slot = rows.slots[position, row] - encoder.vocabulary.starts[position]
        if slot == UNSEEN or slot >= encoder.first_rare_slot(position):
            return f"{about.name} has a rare value"
    elif about.is_bag:
        encoder = encoder.first_values({column: encoder.bag_of[column].shared})
    elif np.isfinite(value := rows.numbers[position, row]) and (rows.numbers[position] == value).sum() < SHARED_ROWS:
        rough = phrases.instant(value)[:7] if about.kind == "date" else phrases.number(_rounded(value))
        return f"{about.name} is about {rough}"
    cells = {about.name: table[f"x{column}"][row].as_py()}
    return phrases.cells(encoder, cells, rows, column, np.array([row]), sign, output)[0]


def _contributions(model: Model, table: pa.Table, rows: Rows, row: int, output: int) -> dict[str, Any]:
    values = model.parts.exact_explainer().shapley(rows.take(np.array([row])))[0, :, output]
    largest = np.argsort(-np.abs(values), kind="stable")[:7]
    return {
        "parts": [[_cell(model.parts.encoder, table, rows, row, i, values[i], output), values[i]] for i in largest],
        "rest": values.sum() - values[largest].sum(),
    }


def _picture(model: Model, contents: list[bytes], stages: list[str]) -> dict[str, Any]:
    """The mean of some images and of their maps, so that no one image is kept."""
    assert model.parts.featurizer
    image, frame = model.parts.featurizer.thumbnail(contents), {model.columns[0]: contents}
    maps = {stage: model.activation_maps(frame, stage == "teacher").mean(axis=0) for stage in stages}
    return {"image": base64.b64encode(image).decode(), "maps": {k: v.tolist() for k, v in maps.items()}}


def illustrate(model: Model, table: pa.Table, rows: Rows, last: str) -> dict[str, Any]:
    """`table` holds validation rows, and `last` names the stage that the model comes from."""
    scores, examples = model.parts.scores(rows, signal_of(table)), []
    order, signal = np.argsort(summary.score_of(model.parts.task, scores), kind="stable"), signal_of(table)
    order = order[np.isfinite(scores[order, 0])]  # A row with no exposure has nothing to explain.
    for place in [int(share * (len(order) - 1)) for share in (0.98, 0.5, 0.02) if len(order)]:
        row = int(order[place])
        output, label = int(model.parts.task.explained_outputs(scores[[row]])[0]), table["label"][row].as_py()
        example = {
            "output": output,
            "label": model.classes[int(label)] if model.classes and model.parts.is_labelled else _rounded(label),
            "prediction": model.parts.predictions(scores[[row]])[0, output],
        }
        if model.parts.explainer:
            example |= _contributions(model, table, rows, row, output)
        elif model.parts.predictor.has_activation_maps and len(order) >= SHARED_ROWS:
            nearest = order[np.argsort(np.abs(np.arange(len(order)) - place), kind="stable")[:SHARED_ROWS]]
            example |= _picture(model, table["image"].take(nearest).to_pylist(), list(dict.fromkeys(("teacher", last))))
        if model.parts.predictor.has_paths and not model.parts.explainer:
            one = rows.take(np.array([row])), None if signal is None else signal[[row]]
            example["path"] = vars(model.parts.paths(*one, 1)[0])
        examples.append(example)
    if model.parts.explainer:
        return {"interactions": _interactions(model, rows), "examples": examples}
    return {
        "interactions": [],
        "examples": examples,
        "dependence": [] if model.parts.predictor.reads_signal else _dependence(model, rows),
    }
