"""The model as an ONNX graph: one input for each raw column, and every step in float64."""

import itertools
import json
from collections.abc import Callable
from typing import Any

from onnx import ModelProto, TensorProto, helper

import tnt
from tnt.errors import InputError, shown
from tnt.export.onnx_expressions import translated
from tnt.export.onnx_graph import Graph, Value
from tnt.export.onnx_inputs import OnnxInputs
from tnt.model.model import Model

# Each link, from scores (n, outputs) and the number of outputs.
_LINKS: dict[str, Callable[[Graph, Value, int], Value]] = {
    "identity": lambda graph, scores, _: scores,
    "logistic": lambda graph, scores, _: graph("Sigmoid", scores),
    "softmax": lambda graph, scores, _: graph("Softmax", scores, axis=1),
    "log": lambda graph, scores, _: graph("Exp", scores),
    "sorted": lambda graph, scores, count: graph.several(2, "TopK", scores, [count], axis=1, largest=0)[0],
}


def _decision(graph: Graph, probabilities: Value, model: Model) -> Any:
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
    graph = Graph(name for name in (f"tnt/{i}" for i in itertools.count()) if name not in encoder.names)
    inputs = OnnxInputs(graph, model.parts)
    scores = translated(graph, inputs, model.parts.exact_explainer().expression())
    outputs = model.parts.target.outputs
    result, shape = _LINKS[task.link](graph, scores, outputs), ["rows", outputs]
    if outputs == 1:
        result, shape = graph("Squeeze", result, [1]), ["rows"]
    # Only a model with a cut-off of its own has a second output, so that programs that expect one keep working.
    decisions = [_decision(graph, result, model)] if has_cutoff else []
    built = graph.build(inputs.declared, result, output, shape)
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
