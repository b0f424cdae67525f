"""A graph's inputs, one for each raw column, and the slots, numbers and features that it makes of them."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tnt.export import spellings
from tnt.export.onnx_graph import Graph, Value
from tnt.features.bags import Bag
from tnt.features.columns import Column
from tnt.features.encoder import CALENDAR, LARGEST, Feature, calendar
from tnt.features.projections import Projection
from tnt.features.vocabulary import FIRST_VALUE, MISSING, UNSEEN
from tnt.model.parts import Parts
from tnt.terms.codes import MISSING_CODE, WHOLE_LIMIT, is_by_value, number_feature
from tnt.terms.expressions import Code


def _trimmed(graph: Graph, text: Value) -> Value:
    # Splitting on white space no times is ONNX's only trim. It gives no column at all if every cell is blank.
    split = graph.several(2, "StringSplit", text, maxsplit=0)[0]
    return graph("Gather", graph("Concat", split, graph("Unsqueeze", text, [1]), axis=1), 0, axis=1)


def _slots(graph: Graph, trimmed: Value, known: spellings.Spellings) -> Value:
    keys: Any = {"keys_strings": list(known), "values_int64s": list(known.values()), "default_int64": UNSEEN}
    slots = graph("LabelEncoder", trimmed, domain="ai.onnx.ml", **keys)
    return graph("Where", graph("RegexFullMatch", trimmed, pattern=r"\s*"), MISSING, slots)


def _clipped(graph: Graph, raw: Value) -> Value:
    """NaN stays NaN."""
    at_least = graph("Where", graph("Less", raw, -LARGEST), -LARGEST, raw)
    return graph("Where", graph("Greater", raw, LARGEST), LARGEST, at_least)


def _item_numbers(graph: Graph, cells: Value, bag: Bag) -> Value:
    """(n, 1 + sums), from items (n, any) that are padded with empty text. An item counts once in its row."""
    rows = graph("Shape", cells, end=1)
    padding = graph("Expand", np.array([""], object), graph("Concat", rows, [1], axis=0))
    cells = graph("Concat", cells, padding, axis=1)  # So that there is a column even if no row has an item.
    items = _trimmed(graph, graph("Reshape", cells, [-1]))
    slots, count = _slots(graph, items, spellings.of_items(bag)), graph("Size", items)
    owners = graph("Div", graph("Range", 0, count, 1), graph("Shape", cells, start=1))
    # Known items are told apart by their slot, and unseen ones by their text.
    by_text = graph("Add", graph.several(3, "Unique", items)[2], FIRST_VALUE + len(bag.items))
    ids = graph("Where", graph("Equal", slots, UNSEEN), by_text, slots)
    firsts = graph.several(2, "Unique", graph("Add", graph("Mul", ids, rows), owners))[1]
    # Each slot adds 1 to its row's size, and its amounts to the sums.
    by_slot = np.pad(np.insert(bag.amounts.astype(float), 0, 1, axis=1), [(FIRST_VALUE, 0), (0, 0)])
    by_slot[UNSEEN, 0] = 1
    totals = graph(
        "ScatterND",
        graph("Expand", 0.0, graph("Concat", rows, [by_slot.shape[1]], axis=0)),
        graph("Unsqueeze", graph("Gather", owners, firsts), [1]),
        graph("Gather", by_slot, graph("Gather", slots, firsts)),
        reduction="add",
    )
    sizes = graph("Max", graph("Gather", totals, [0], axis=1), 1.0)
    return totals * graph("Pow", sizes, [0.0, *[-float(bag.power)] * bag.width])


def _vector_numbers(graph: Graph, raw: Value, projection: Projection) -> Value:
    """(n, 1 + sums + length), from entries (n, length) with NaN for missing."""
    entries = graph("Cast", graph("Cast", _clipped(graph, raw), to=TensorProto.FLOAT), to=TensorProto.DOUBLE)
    is_missing = graph("IsNaN", entries)
    sizes = graph("ReduceSum", graph("Cast", graph("Not", is_missing), to=TensorProto.DOUBLE), [1])
    centered = graph("Where", is_missing, 0.0, entries - projection.centers)
    return graph("Concat", sizes, graph("MatMul", centered, projection.amounts.astype(float)), entries, axis=1)


def _number_feature(graph: Graph, raw: Value, column: Column, feature: Feature) -> Value:
    if feature.kind in CALENDAR:
        parts: tuple[Value, ...] = calendar(raw)
        return parts[CALENDAR.index(feature.kind)]
    if feature.kind == "missing":
        return graph("Cast", graph("IsNaN", raw), to=TensorProto.DOUBLE)
    if feature.kind == "special":
        return graph("Cast", graph("Equal", raw, column.special[feature.part]), to=TensorProto.DOUBLE)
    value = _clipped(graph, raw)
    for code in column.special:
        value = graph("Where", graph("Equal", raw, code), np.nan, value)
    return value


class OnnxInputs:
    def __init__(self, graph: Graph, parts: Parts) -> None:
        self._graph, self.encoder = graph, parts.encoder
        self.declared: list[Any] = []
        self.read = [self._read(parts, i) for i in range(len(parts.encoder.columns))]
        self.rows = graph("Shape", Value(graph, parts.encoder.names[0]), end=1)  # [n]

    def _declare(self, name: str, element_type: int, *width: int | str) -> Value:
        self.declared.append(helper.make_tensor_value_info(name, element_type, ["rows", *width]))
        return Value(self._graph, name)

    def _read(self, parts: Parts, i: int) -> Value:
        """A category's slots (n,), a number's values (n,), or a bag's numbers (n, 1 + its width)."""
        graph, column, bag = self._graph, self.encoder.columns[i], self.encoder.bag_of.get(i)
        if isinstance(bag, Projection):
            return _vector_numbers(graph, self._declare(column.name, TensorProto.DOUBLE, len(bag.centers)), bag)
        if bag:
            return _item_numbers(graph, self._declare(column.name, TensorProto.STRING, f"items of {i}"), bag)
        if column.kind == "category":
            text = _trimmed(graph, self._declare(column.name, TensorProto.STRING))
            return _slots(graph, text, spellings.of_category(parts, i))
        raw = self._declare(column.name, TensorProto.DOUBLE)
        for rounded, code in column.rounded_codes().items():
            raw = graph("Where", graph("Equal", raw, rounded), code, raw)
        return raw

    def feature(self, feature: Feature) -> Value:
        """(n,), with NaN for missing."""
        graph, encoder = self._graph, self.encoder
        column, read = encoder.columns[feature.column], self.read[feature.column]
        if column.is_bag:
            return graph("Gather", read, feature.part, axis=1)
        if column.kind == "category":
            first, stop = encoder.vocabulary.starts[encoder.position[feature.column] :][:2]
            return graph("Gather", encoder.encodings[first:stop, feature.part].astype(float), read)
        return _number_feature(graph, read, column, feature)

    def code(self, code: Code) -> Value:
        """(n,) int64."""
        graph, column, raw = self._graph, self.encoder.columns[code.column], self.read[code.column]
        if column.kind == "category":
            return raw
        if column.is_bag:
            raw = self.feature(number_feature(self.encoder, code.column))
        if is_by_value(code.edges):
            is_small = graph("Less", graph("Abs", raw), float(WHOLE_LIMIT))
            is_whole = graph("And", is_small, graph("Equal", graph("Floor", raw), raw))
            return graph("Cast", graph("Where", is_whole, raw + float(WHOLE_LIMIT), 0.0), to=TensorProto.INT64)
        above = graph("Cast", graph("Greater", graph("Unsqueeze", raw, [1]), code.edges), to=TensorProto.INT64)
        return graph("Where", graph("IsNaN", raw), MISSING_CODE, graph("ReduceSum", above, [1], keepdims=0))
