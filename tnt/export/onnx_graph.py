"""Building an ONNX graph by calls and arithmetic."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper


class Graph:
    def __init__(self, names: Iterator[str]) -> None:
        self.names = names
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []

    def value(self, given: Any) -> "Value":
        if isinstance(given, Value):
            return given
        self.constants.append(numpy_helper.from_array(np.asarray(given), next(self.names)))
        return Value(self, self.constants[-1].name)

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> "Value":
        return self.several(1, op, *inputs, **attributes)[0]

    def several(self, outputs: int, op: str, *inputs: Any, **attributes: Any) -> list["Value"]:
        """Add a node, and return its outputs."""
        names = [next(self.names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, [self.value(each).name for each in inputs], names, **attributes))
        return [Value(self, name) for name in names]

    def build(self, inputs: list[Any], result: "Value", name: str, shape: list[Any] | None) -> GraphProto:
        self.nodes.append(helper.make_node("Identity", [result.name], [name]))
        output = helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape)
        return helper.make_graph(self.nodes, next(self.names), inputs, [output], self.constants)


@dataclass(frozen=True)
class Value:
    graph: Graph
    name: str

    def _with(self, op: str, other: Any) -> "Value":
        return self.graph(op, self, float(other) if isinstance(other, int) else other)

    def __add__(self, other: Any) -> "Value":
        return self._with("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self._with("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self._with("Mul", other)

    def __floordiv__(self, other: Any) -> "Value":
        return self.graph("Floor", self._with("Div", other))
