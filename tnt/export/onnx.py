"""The model as an ONNX graph: one 1-D input for each raw column, and every step in float64."""

import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

import tnt
from tnt.errors import InputError, shown
from tnt.export.lookups import lookup
from tnt.features.columns import Column
from tnt.features.encoder import CALENDAR, LARGEST, calendar
from tnt.features.vocabulary import UNSEEN
from tnt.model.fitted_trees import FittedTrees
from tnt.model.model import Model
from tnt.terms.codes import KEY_BASE, MISSING_CODE
from tnt.terms.pairs import PairTerm

# Each link, from scores (n, outputs) and the number of outputs.
_LINKS: dict[str, Callable[["_Graph", "_Value", int], "_Value"]] = {
    "identity": lambda graph, scores, _: scores,
    "logistic": lambda graph, scores, _: graph("Sigmoid", scores),
    "softmax": lambda graph, scores, _: graph("Softmax", scores, axis=1),
    "log": lambda graph, scores, _: graph("Exp", scores),
    "sorted": lambda graph, scores, count: graph("TopK", scores, [count], outputs=2, axis=1, largest=0),
}
# Trees are scanned in chunks of this many gates, so that memory does not grow with the model.
_GATES_PER_STEP = 256


class _Graph:
    def __init__(self, names: Iterator[str]) -> None:
        self.names = names
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []

    def value(self, given: Any) -> "_Value":
        if isinstance(given, _Value):
            return given
        self.constants.append(numpy_helper.from_array(np.asarray(given), next(self.names)))
        return _Value(self, self.constants[-1].name)

    def __call__(self, op: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> "_Value":
        """Add a node, and return its first output."""
        names = [next(self.names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, [self.value(each).name for each in inputs], names, **attributes))
        return _Value(self, names[0])

    def build(self, inputs: list[Any], result: "_Value", name: str, shape: list[Any] | None) -> GraphProto:
        self.nodes.append(helper.make_node("Identity", [result.name], [name]))
        output = helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape)
        return helper.make_graph(self.nodes, next(self.names), inputs, [output], self.constants)


@dataclass(frozen=True)
class _Value:
    graph: _Graph
    name: str

    def _with(self, op: str, other: Any) -> "_Value":
        return self.graph(op, self, float(other) if isinstance(other, int) else other)

    def __add__(self, other: Any) -> "_Value":
        return self._with("Add", other)

    def __sub__(self, other: Any) -> "_Value":
        return self._with("Sub", other)

    def __mul__(self, other: Any) -> "_Value":
        return self._with("Mul", other)

    def __floordiv__(self, other: Any) -> "_Value":
        return self.graph("Floor", self._with("Div", other))


def _slots(graph: _Graph, text: _Value, spellings: dict[str, int]) -> _Value:
    # Splitting on white space no times is ONNX's only trim. It gives no column at all if every cell is blank.
    trimmed = graph("StringSplit", text, outputs=2, maxsplit=0)
    padded = graph("Concat", trimmed, graph("Unsqueeze", text, [1]), axis=1)
    blank = graph("RegexFullMatch", text, pattern=r"\s*")
    keys: Any = {"keys_strings": list(spellings), "values_int64s": list(spellings.values()), "default_int64": UNSEEN}
    slots = graph("LabelEncoder", graph("Gather", padded, 0, axis=1), domain="ai.onnx.ml", **keys)
    return graph("Where", blank, spellings[""], slots)


def _number_feature(graph: _Graph, raw: _Value, column: Column, kind: str, part: int) -> _Value:
    if kind in CALENDAR:
        parts: tuple[_Value, ...] = calendar(raw)
        return parts[CALENDAR.index(kind)]
    if kind != "value":
        return graph(
            "Cast",
            graph("IsNaN", raw) if kind == "missing" else graph("Equal", raw, column.special[part]),
            to=TensorProto.DOUBLE,
        )
    value = graph(
        "Where", graph("Greater", raw, LARGEST), LARGEST, graph("Where", graph("Less", raw, -LARGEST), -LARGEST, raw)
    )
    for code in column.special:
        value = graph("Where", graph("Equal", raw, code), np.nan, value)
    return value


def _add_trees(graph: _Graph, trees: FittedTrees, x: _Value, start: _Value) -> _Value:
    """x is (features, n) and start (outputs, n)."""
    count, gates = trees.feature.shape
    chunk = max(1, _GATES_PER_STEP // gates)

    def chunked(array: np.ndarray) -> np.ndarray:
        padded = np.pad(array, [(0, -count % chunk), *[(0, 0)] * (array.ndim - 1)])
        return padded.reshape(-1, chunk, *array.shape[1:])

    # Gates and leaves in an order that lets each level be one slice, and its children one concatenation.
    order, level = [], [0]
    for _ in range(trees.depth):
        order += level
        level = [2 * node + 1 for node in level] + [2 * node + 2 for node in level]
    by_gate = [
        trees.feature,
        *(part[..., None].astype(float) for part in (trees.threshold, trees.sharpness, trees.missing_right)),
    ]
    scanned = [chunked(part[:, order]).swapaxes(1, 2).copy() for part in by_gate]  # (steps, gates, chunk[, 1])
    leaves = chunked(trees.leaves[:, np.array(level) - gates]).transpose(0, 3, 2, 1)
    scanned.append(leaves.reshape(*leaves.shape[:2], -1).copy())  # (steps, outputs, leaves * chunk)

    body = _Graph(graph.names)
    total, feature, threshold, sharpness, missing, values = given = [_Value(body, next(graph.names)) for _ in range(6)]
    tested = body("Gather", x, feature, axis=0)
    z = body("Min", body("Max", (tested - threshold) * sharpness, -1.0), 1.0)
    opening = body("Where", body("IsNaN", tested), missing, z * (z * z * -0.25 + 0.75) + 0.5)
    reach = None
    for depth in range(trees.depth):
        right = body("Slice", opening, [2**depth - 1], [2 ** (depth + 1) - 1], [0])
        right = right if reach is None else reach * right
        reach = body("Concat", body("Sub", 1.0 if reach is None else reach, right), right, axis=0)
    summed = total + body("MatMul", values, body("Flatten", reach, axis=2))
    inputs = [
        helper.make_tensor_value_info(each.name, TensorProto.INT32 if each is feature else TensorProto.DOUBLE, None)
        for each in given
    ]
    return graph(
        "Scan", start, *scanned, body=body.build(inputs, summed, next(graph.names), None), num_scan_inputs=len(scanned)
    )


def _number_codes(graph: _Graph, raw: _Value, edges: np.ndarray) -> _Value:
    above = graph("Cast", graph("Greater", graph("Unsqueeze", raw, [1]), edges), to=TensorProto.INT64)
    return graph("Where", graph("IsNaN", raw), MISSING_CODE, graph("ReduceSum", above, [1], keepdims=0))


def _pair_term(graph: _Graph, term: PairTerm, codes: list[_Value]) -> _Value:
    """(n, outputs). A last row of zeros stands for an absent key, and for a code that has no vector."""

    def padded(array: np.ndarray) -> np.ndarray:
        return np.vstack([array, np.zeros((1, array.shape[1]))])

    keys = graph("Add", graph("Mul", codes[0], KEY_BASE), codes[1])
    cells = len(term.keys)
    places: Any = {
        "keys_int64s": [*term.keys.tolist(), -1],
        "values_int64s": [*range(cells + 1)],
        "default_int64": cells,
    }
    amounts = graph("Gather", padded(term.amounts), graph("LabelEncoder", keys, domain="ai.onnx.ml", **places))
    if not len(term.vectors[0]):
        return amounts
    left, right = (
        graph("Gather", padded(vectors), graph("Min", own, len(vectors)))
        for vectors, own in zip(term.vectors, codes, strict=True)
    )
    return amounts + graph("ReduceSum", left * right, [1])


def _decision(graph: _Graph, probabilities: _Value, model: Model) -> Any:
    """Adds the output `prediction`, which has the classes' own type, and gives its description."""
    classes = model.parts.target.class_values.to_numpy(zero_copy_only=False)
    is_positive = graph("Greater", probabilities, model.parts.task.parameters["threshold"])
    chosen = graph("Gather", classes, graph("Cast", is_positive, to=TensorProto.INT64))
    graph.nodes.append(helper.make_node("Identity", [chosen.name], ["prediction"]))
    return helper.make_tensor_value_info("prediction", helper.np_dtype_to_tensor_dtype(classes.dtype), ["rows"])


def to_onnx(model: Model) -> ModelProto:
    encoder, task = model.parts.encoder, model.parts.task
    output, has_cutoff = "probability" if task.has_classes else "prediction", "threshold" in task.requires
    for name in {output, "prediction" if has_cutoff else output} & set(encoder.names):
        raise InputError(
            f"Column {shown(name)} clashes with the graph's output of that name. Rename it and train again."
        )
    graph = _Graph(name for name in (f"tnt/{i}" for i in itertools.count()) if name not in encoder.names)
    inputs, features, start = [], [], graph.value(model.parts.trees.bias[None])
    values: list[_Value] = []  # Each column's slots or numbers.
    for i, column in enumerate(encoder.columns):
        is_category, raw = column.kind == "category", _Value(graph, column.name)
        inputs.append(
            helper.make_tensor_value_info(
                column.name, TensorProto.STRING if is_category else TensorProto.DOUBLE, ["rows"]
            )
        )
        own = [feature for feature in encoder.features if feature.column == i]
        if is_category:
            table = lookup(model.parts, i)
            slots = _slots(graph, raw, table.spellings)
            features += [graph("Gather", table.encodings[:, feature.part], slots) for feature in own]
            start = start + graph("Gather", table.offsets, slots)
            values.append(slots)
        else:
            for rounded, code in column.rounded_codes().items():
                raw = graph("Where", graph("Equal", raw, rounded), code, raw)
            features += [_number_feature(graph, raw, column, feature.kind, feature.part) for feature in own]
            values.append(raw)
            if column.role != "input":
                start = start + graph("Unsqueeze", graph("Log", raw) if column.role == "exposure" else raw, [1])
    for term in model.parts.pair_terms:
        codes = [
            values[i] if encoder.columns[i].kind == "category" else _number_codes(graph, values[i], edges)
            for i, edges in zip(term.columns, term.edges, strict=True)
        ]
        start = start + _pair_term(graph, term, codes)
    x = graph("Concat", *(graph("Unsqueeze", feature, [0]) for feature in features), axis=0)
    start = graph("Transpose", graph("Expand", start, graph("Concat", graph("Shape", features[0]), [1], axis=0)))
    scores = graph("Transpose", _add_trees(graph, model.parts.trees, x, start))
    outputs = model.parts.target.outputs
    result, shape = _LINKS[task.link](graph, scores, outputs), ["rows", outputs]
    if outputs == 1:
        result, shape = graph("Squeeze", result, [1]), ["rows"]
    # Only a model with a cut-off of its own has a second output, so that programs that expect one keep working.
    decisions = [_decision(graph, result, model)] if has_cutoff else []
    built = graph.build(inputs, result, output, shape)
    built.output.extend(decisions)
    exported = helper.make_model(
        built,
        ir_version=9,
        opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)],
        producer_name="tnt",
        producer_version=tnt.__version__,
    )
    helper.set_model_props(
        exported,
        {"classes": json.dumps(model.classes)} | {name: json.dumps(value) for name, value in task.parameters.items()},
    )
    return exported
