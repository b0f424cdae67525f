"""Another library's forest, which reads raw columns as that library does."""

from dataclasses import dataclass

import numpy as np

from tnt.explain import phrases
from tnt.features.encoder import Encoder, Rows
from tnt.forest.forest import Forest
from tnt.kernels.compiled import kernel

CODES = 2**31  # category codes lie below this


@kernel
def _descend(
    x: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    missing_right: np.ndarray,
    children: np.ndarray,
    members: np.ndarray,
) -> np.ndarray:
    nodes = np.zeros((len(x), len(feature)), np.int32)
    for start in range(0, len(x), 512):
        for tree in range(len(feature)):
            for row in range(start, min(start + 512, len(x))):
                node = 0
                while children[tree, node, 0] != node:
                    value = x[row, feature[tree, node]]
                    if np.isnan(value):
                        right = missing_right[tree, node]
                    elif np.isnan(threshold[tree, node]):
                        key = (tree * feature.shape[1] + node) * CODES + np.int64(value)
                        right = value >= 0 and members[np.searchsorted(members, key)] == key
                    else:
                        right = value > threshold[tree, node]
                    node = children[tree, node, np.int64(right)]
                nodes[row, tree] = node
    return nodes


@dataclass(frozen=True)
class Imported(Forest):
    """`feature` counts the forest's own inputs. Where a threshold is NaN, the node's `members` go right."""

    part_type = "imported-forest"
    adjective = "imported"

    columns: np.ndarray  # (inputs,) int64: the encoder's column for each
    blanks: np.ndarray  # (inputs,) a number that the library takes for missing, or NaN
    single: np.ndarray  # (inputs,) bool: whether it rounds values to float32 first
    codes: np.ndarray  # (vocabulary slots,) float64: the library's number for each category value
    members: np.ndarray  # sorted int64: (tree * nodes + node) * CODES + code; and last, one above them all
    leaf_ids: np.ndarray  # (trees, nodes) int32: the library's own

    def inputs(self, encoder: Encoder, rows: Rows) -> np.ndarray:
        """(inputs, n)."""
        x = np.empty((len(self.columns), rows.numbers.shape[1]))
        for i, column in enumerate(self.columns.tolist()):
            at = encoder.position[column]
            x[i] = self.codes[rows.slots[at]] if encoder.columns[column].kind == "category" else rows.numbers[at]
        with np.errstate(over="ignore"):
            x[self.single] = x[self.single].astype(np.float32)
        return np.where(x == self.blanks[:, None], np.nan, x)

    def reached(self, encoder: Encoder, rows: Rows) -> np.ndarray:
        x = np.ascontiguousarray(self.inputs(encoder, rows).T)
        return _descend(x, self.feature, self.threshold, self.missing_right, self.children, self.members)

    def condition(self, encoder: Encoder, row: Rows, feature: int, threshold: float, right: bool) -> str:
        column = int(self.columns[feature])
        name, position = encoder.names[column], encoder.position[column]
        if np.isnan(self.inputs(encoder, row)[feature, 0]):
            return f"{name} is missing"
        if encoder.columns[column].kind != "category":
            # The library may have rounded the value to float32 first, and the words must hold for it as it was given.
            value = float(row.numbers[position, 0])
            threshold = min(threshold, np.nextafter(value, -np.inf)) if right else max(threshold, value)
            return f"{name} {'>' if right else '≤'} {phrases.bound(threshold, [value])}"
        text = encoder.vocabulary.text[row.slots[position, 0]].as_py()
        if row.slots[position, 0] - encoder.vocabulary.starts[position] >= encoder.first_rare_slot(position):
            return f"{name} has a rare value"
        return f"{name} is '{text}'" if text else f"{name} is missing or unseen"

    def embedding(self, leaves: np.ndarray, usable: np.ndarray, dtype: type = np.float32) -> dict[str, np.ndarray]:
        own = self.leaf_ids[np.arange(len(self.leaf_ids)), leaves]
        return super().embedding(leaves, usable, dtype) | {"leaves": own}
