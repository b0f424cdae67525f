"""Another library's forest as the first stage: matching it to the data, and writing each row's leaves."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt import settings
from tnt.errors import shown
from tnt.features.columns import Column
from tnt.features.encoder import Encoder
from tnt.features.target import Target
from tnt.features.values import bind_each
from tnt.features.vocabulary import FIRST_VALUE, MISSING
from tnt.forest.forest import MOST_NODES
from tnt.model.voting import Voting
from tnt.pipeline.embed import write_leaves
from tnt.pipeline.forest import voting
from tnt.pipeline.preparation.checks import IMPORTED_FOREST_WARNING
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.prepare import Prepared
from tnt.runtime import shards
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.zoo.imported.forest import CODES, Imported
from tnt.zoo.imported.opening import open_source
from tnt.zoo.imported.source import Source, Tree, refusal

_MOST_GROUPS = 16  # each is a field of the teacher


def names_in(source: Source, available: list[str]) -> list[str]:
    """The forest's columns as the data spells them. LightGBM writes a space in a name as an underscore."""
    spaced = {name.replace(" ", "_"): name for name in available} | {name: name for name in available}
    wanted = (spaced.get(str(each.name), str(each.name)) for each in source.inputs)
    return bind_each([*wanted], available, "Setting forest.source: the forest's input column")


def _class_order(source: Source, target: Target) -> list[int]:
    """The forest's number for each of the data's classes. One that knows no labels numbers them in sorted order."""
    theirs = f"{source.classes} classes" if source.classes else "a number"
    ours = f"{len(target.classes)} classes" if target.classes else "numbers"
    if source.classes != len(target.classes):
        raise refusal(f"the forest predicts {theirs}, but label {shown(target.name)} has {ours}. Check label and task.")
    found: list[Any] = [target.index(text) for text in source.labels or ()]
    if source.labels in (None, [str(k) for k in range(source.classes)]) and None in (found or [None]):
        ordered = sorted(target.classes)
        return [ordered.index(label) for label in target.classes]
    if None in found:
        raise refusal(f"the forest's classes are {shown(source.labels)}, but the label's are {shown(target.classes)}.")
    return [found.index(k) for k in range(source.classes)]


def check(source: Source, columns: list[Column], target: Target, feeds_teacher: bool) -> None:
    kinds = {column.name: column.kind for column in columns}
    for name, each in zip(names_in(source, list(kinds)), source.inputs, strict=True):
        if each.codes is None and kinds[name] != "number":
            raise refusal(
                f"the forest reads column {shown(name)} as numbers, but here it is a {kinds[name]}. "
                "Give the numbers that it was trained on, and keep the column out of columns.categorical."
            )
    _class_order(source, target)
    if feeds_teacher and (nodes := max(len(tree.feature) for tree in source.trees)) > MOST_NODES:
        raise refusal(f"it has a tree of {nodes:,} nodes, and a teacher reads at most {MOST_NODES:,}. Limit its depth.")


def _codes(source: Source, columns: list[int], encoder: Encoder) -> np.ndarray:
    codes, vocabulary = np.full(len(encoder.encodings), -1.0), encoder.vocabulary
    for each, column in zip(source.inputs, columns, strict=True):
        if each.codes is None:
            continue
        name, position = encoder.names[column], encoder.position[column]
        known = {text: code for text, code in each.codes.items() if text}
        is_category = encoder.columns[column].kind == "category"
        values = vocabulary.values(position) if is_category else pa.array([], pa.large_string())
        places = pc.index_in(pa.array(list(known), pa.large_string()), values)
        if places.null_count or not is_category:
            raise refusal(f"the data was prepared without its categories of {shown(name)}. Run `tnt train` with it.")
        first, stop = vocabulary.starts[position : position + 2]
        slots, counts = first + FIRST_VALUE + places.to_numpy(), encoder.encodings[:, 0]
        if known and counts[first + FIRST_VALUE : stop].any() and not counts[slots].any():
            raise refusal(
                f"the forest knows column {shown(name)} by values such as {shown(list(known)[:3])}, and no training "
                "row has any of them. Give the column as the forest saw it."
            )
        codes[first:stop] = -1 if each.other is None else each.other
        codes[first + MISSING] = math.nan if each.other is None else each.other
        codes[slots] = list(known.values())
    return codes


def _values(source: Source, tree: Tree, order: list[int]) -> np.ndarray:
    """(nodes, outputs), such that the trees' mean is the forest's score or prediction."""
    value, is_leaf = tree.value, tree.children[:, 0] < 0
    if source.start is not None:
        steps = np.where(is_leaf, value[:, 0], value[is_leaf, 0].mean())
        value = source.start + len(source.trees) * np.outer(steps, np.arange(len(source.start)) == tree.output)
        if len(order) == 2:  # one logit, or a score for each of two classes
            return np.asarray((np.diff(value) if value.shape[1] == 2 else value) * (order[1] - order[0]))
    return np.asarray(value[:, order[1:] if len(order) == 2 else order or [0]])


def bound(source: Source, encoded: Encoded, group_size: int) -> Imported:
    """With values standardised, as those of TNT's own forests are at this stage."""
    encoder, labels, count = encoded.encoding.get().encoder, encoded.labels, len(source.trees)
    columns = [encoder.names.index(name) for name in names_in(source, encoder.names)]
    order, nodes = _class_order(source, labels.target), max(len(tree.feature) for tree in source.trees)
    feature, leaf_ids = np.zeros((2, count, nodes), np.int32)
    threshold, missing_right = np.zeros((count, nodes)), np.zeros((count, nodes), bool)
    children = np.tile(np.arange(nodes, dtype=np.int32)[:, None], (count, 1, 2))
    value, members = np.zeros((count, nodes, labels.target.outputs)), [np.array([count * nodes * CODES])]
    for t, tree in enumerate(source.trees):
        inner, size = np.flatnonzero(tree.children[:, 0] >= 0), len(tree.feature)
        below = np.unique(tree.children[inner])
        # The kernel checks no bounds, and would never leave a loop.
        is_tree = len(below) == 2 * len(inner) and ((below > 0) & (below < size)).all()
        if not is_tree or not ((tree.feature[inner] >= 0) & (tree.feature[inner] < len(columns))).all():
            raise refusal(f"its tree {t} is damaged. Save the model again.")
        feature[t, inner], threshold[t, inner] = tree.feature[inner], tree.threshold[inner]
        missing_right[t, inner], children[t, inner] = tree.missing_right[inner], tree.children[inner]
        threshold[t, list(tree.sets)], leaf_ids[t, :size] = np.nan, tree.leaf_ids
        value[t, :size] = (_values(source, tree, order) - labels.center) / labels.scale
        members += [(t * nodes + node) * CODES + np.array(codes, np.int64) for node, codes in tree.sets.items()]
    group = np.arange(count, dtype=np.int32) // max(group_size, math.ceil(count / _MOST_GROUPS))
    return Imported(
        *(feature, threshold, missing_right, children, value, group),
        columns=np.array(columns),
        blanks=np.array([each.blank for each in source.inputs]),
        single=np.full(len(columns), source.single),
        codes=_codes(source, columns, encoder),
        members=np.sort(np.concatenate(members)),
        leaf_ids=leaf_ids,
    )


def embed(run: Run, encoded: Encoded, forest: Imported, folder: str) -> None:
    shared = Shared.write(f"{folder}/_forest.safetensors", forest)

    def write(shard: Shard) -> None:
        encoding = encoded.encoding.get()
        table, rows = encoding.read(shard)
        leaves = shared.get().reached(encoding.encoder, rows)
        keys = shards.to_numpy(table["key"]).view(np.int64)
        write_leaves(folder, shard, keys, shared.get(), leaves, np.ones(leaves.shape, bool))

    run.engine.map(write, encoded.shards)


@dataclass(frozen=True)
class OpenedForest:
    """What the pipeline asks of the forest that the setting forest.source names."""

    source: Source

    def category_values(self, available: list[str]) -> dict[str, set[str]]:
        inputs = zip(names_in(self.source, available), self.source.inputs, strict=True)
        return {name: set(each.codes) for name, each in inputs if each.codes is not None}

    def check(self, columns: list[Column], target: Target, feeds_teacher: bool) -> None:
        check(self.source, columns, target, feeds_teacher)

    def train(self, run: Run, prepared: Prepared, config: settings.Forest, embeds: bool) -> Voting:
        encoded = prepared.encoded
        self.check(encoded.encoding.get().encoder.columns, encoded.labels.target, bool(run.settings.models.teacher))
        run.reporter.warn(IMPORTED_FOREST_WARNING)
        forest = bound(self.source, encoded, config.group_size)
        digests = [hashlib.sha256(array.tobytes()).hexdigest() for array in vars(forest).values()]
        run.stage("forest", digests, lambda *_: forest)
        if embeds:
            run.stage("embed", None, lambda folder, _: embed(run, encoded, forest, folder))
        return voting(forest, encoded.labels, holds_scores=self.source.start is not None)


def open_forest(config: settings.Forest, scratch: str) -> OpenedForest:
    return OpenedForest(open_source(config, scratch))
