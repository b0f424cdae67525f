"""A soft tree as its reader should see it: only the branches whose conditions some row can meet together."""

from typing import Any, NamedTuple

import numpy as np

from tnt.explain import phrases
from tnt.features.encoder import CALENDAR, LARGEST, Encoder
from tnt.soft_trees.scoring import SoftTrees

_CALENDAR_VALUES = dict(zip(CALENDAR, (range(1, 13), range(1, 32), range(7), range(24)), strict=True))
# A column, and the feature if it varies apart from the column's others. Gates with one key constrain each other.
Key = tuple[int, int | None]


class Branch(NamedTuple):
    condition: str  # It is empty at the root.
    below: list["Branch"]  # Two branches, or none.
    leaves: list[int]  # Those that can be reached from here.


def _key(encoder: Encoder, feature: int) -> Key:
    about = encoder.features[feature]
    return about.column, feature if about.kind in CALENDAR or encoder.columns[about.column].is_bag else None


def _probes(encoder: Encoder, trees: SoftTrees, tree: int, feature: int, summary: dict[str, Any]) -> np.ndarray:
    """The feature's values for one row of each kind that the tree can tell apart. All features of a key line up."""
    about = encoder.features[feature]
    column, seen = encoder.columns[about.column], summary["columns"][about.column]
    if column.kind == "category":
        position = encoder.position[about.column]
        return encoder.encodings[slice(*encoder.vocabulary.starts[position : position + 2]), about.part].astype(float)
    missing = [np.nan] * (seen["shares"][-1] > 0)
    if about.kind in CALENDAR:
        return np.array([*_CALENDAR_VALUES[about.kind], *missing], float)
    on_value = [i for i, each in enumerate(encoder.features) if (each.column, each.kind) == (about.column, "value")]
    cuts = np.unique(trees.threshold[tree, np.isin(trees.feature[tree], on_value or [feature])])
    if about.kind != "sum" and seen["grid"] and all(float(value).is_integer() for value in seen["grid"]):
        ordinary = [*np.floor(cuts), *np.floor(cuts) + 1, seen["grid"][0]]
    else:
        ordinary = [-LARGEST, *(cuts[:-1] + cuts[1:]) / 2, LARGEST]
    raw = np.array([*ordinary, *column.special, *missing])
    if about.kind == "value" or column.is_bag:
        return np.where(np.isin(raw, column.special), np.nan, raw)
    return np.asarray(np.isnan(raw) if about.kind == "missing" else raw == column.special[about.part], float)


def branches(encoder: Encoder, trees: SoftTrees, tree: int, summary: dict[str, Any]) -> Branch:
    """A gate that sends all the rows that come to it one way is left out."""
    probes = {feature: _probes(encoder, trees, tree, feature, summary) for feature in set(trees.feature[tree].tolist())}
    gates = trees.feature.shape[1]

    def words(node: int, right: bool, taken: np.ndarray) -> str:
        feature = int(trees.feature[tree, node])
        values, column = probes[feature], encoder.columns[encoder.features[feature].column]
        blank = "missing or a special code" if column.special else "missing"
        if np.isnan(values[taken]).all():
            return f"{column.name} is {blank}"
        threshold, present = float(trees.threshold[tree, node]), values[~np.isnan(values)]
        nearest = [present[present <= threshold].max(initial=-np.inf), present[present > threshold].min(initial=np.inf)]
        beside = [float(value) for value in nearest if np.isfinite(value)]
        text = phrases.condition(encoder, summary["means"], feature, threshold, right, beside)
        return f"{text}, or {blank}" if np.isnan(values[taken]).any() else text

    def walk(node: int, condition: str, possible: dict[Key, np.ndarray]) -> Branch:
        if node >= gates:
            return Branch(condition, [], [node - gates])
        feature = int(trees.feature[tree, node])
        key, values = _key(encoder, feature), probes[feature]
        goes_right = np.where(np.isnan(values), trees.missing_right[tree, node], values > trees.threshold[tree, node])
        sides = [(goes_right == right) & possible.get(key, True) for right in (False, True)]
        if not (sides[0].any() and sides[1].any()):
            return walk(2 * node + 1 + int(sides[1].any()), condition, possible)
        below = [
            walk(2 * node + 1 + right, words(node, bool(right), taken), possible | {key: taken})
            for right, taken in enumerate(sides)
        ]
        return Branch(condition, below, below[0].leaves + below[1].leaves)

    return walk(0, "", {})
