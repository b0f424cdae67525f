"""Each operation of `tnt.terms.expressions` in ONNX."""

from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tnt.export.onnx_graph import Graph, Value
from tnt.export.onnx_inputs import OnnxInputs
from tnt.soft_trees.scoring import SoftTrees
from tnt.terms.codes import key_bits, number_feature
from tnt.terms.expressions import Constant, Dot, Expression, Gated, LookUp, Number, Offset, Product, Sum

# Trees are scanned in chunks of this many gates, so that memory does not grow with the model.
_GATES_PER_STEP = 256


def _add_trees(graph: Graph, trees: SoftTrees, x: Value, start: Value) -> Value:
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

    body = Graph(graph.names)
    total, feature, threshold, sharpness, missing, values = given = [Value(body, next(graph.names)) for _ in range(6)]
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


def _gated(graph: Graph, inputs: OnnxInputs, trees: SoftTrees) -> Value:
    used, places = np.unique(trees.feature, return_inverse=True)
    features = [graph("Unsqueeze", inputs.feature(inputs.encoder.features[i]), [0]) for i in used]
    trees = trees._replace(feature=places.reshape(trees.feature.shape).astype(np.int32))
    zeros = graph("Expand", 0.0, graph("Concat", [trees.leaves.shape[2]], inputs.rows, axis=0))
    return graph("Transpose", _add_trees(graph, trees, graph("Concat", *features, axis=0), zeros))


def _looked_up(graph: Graph, inputs: OnnxInputs, look_up: LookUp) -> Value:
    """A last row of zeros stands for an absent key."""
    codes, base, cells = list(map(inputs.code, look_up.codes)), 2 ** key_bits(len(look_up.codes)), len(look_up.keys)
    codes = [graph("Min", code, base - 1) for code in codes] if len(codes) == 3 else codes
    key = reduce(lambda key, code: graph("Add", graph("Mul", key, base), code), codes)
    if np.array_equal(look_up.keys, np.arange(cells)):
        place = graph("Where", graph("Less", key, cells), key, cells)
    else:
        places: Any = {"keys_int64s": look_up.keys.tolist(), "values_int64s": [*range(cells)], "default_int64": cells}
        place = graph("LabelEncoder", key, domain="ai.onnx.ml", **places)
    return graph("Gather", np.pad(look_up.table.astype(float), [(0, 1), (0, 0)]), place)


def translated(graph: Graph, inputs: OnnxInputs, expression: Expression) -> Value:
    """As `Expression.values` gives it."""
    match expression:
        case Constant(numbers):
            return graph.value(numbers[None].astype(float))
        case Number(column, missing):
            value = inputs.feature(number_feature(inputs.encoder, column))
            return graph("Unsqueeze", graph("Where", graph("IsNaN", value), float(missing), value), [1])
        case Offset(column):
            value = graph("Unsqueeze", inputs.read[column], [1])
            return graph("Log", value) if inputs.encoder.columns[column].role == "exposure" else value
        case LookUp():
            return _looked_up(graph, inputs, expression)
        case Gated(trees):
            return _gated(graph, inputs, trees)
        case Sum(operands):
            return reduce(Value.__add__, (translated(graph, inputs, each) for each in operands))
        case Product(operands):
            return reduce(Value.__mul__, (translated(graph, inputs, each) for each in operands))
        case Dot(operands):
            return graph("ReduceSum", translated(graph, inputs, Product(operands)), [1])
    raise TypeError(f"ONNX has no form for a {type(expression).__name__}.")
