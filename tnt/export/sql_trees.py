"""The sum of soft trees in SQL.

The trees are data that one expression walks. Written out, tens of thousands of gates would take minutes to plan.
"""

from collections.abc import Callable

import numpy as np

from tnt.export.dialects import Spark
from tnt.export.sql_tables import Tables
from tnt.soft_trees.scoring import SoftTrees


def _opening(feature: str, threshold: str, sharpness: str, missing: str) -> str:
    return opening(f"((tnt_x[CAST({feature} AS INT)] - {threshold}) * {sharpness})", missing)


def opening(z: str, missing: str) -> str:
    cubic = f"5e-1 + {z} * (75e-2 - 25e-2 * {z} * {z})"
    return f"CASE WHEN {z} >= 1 THEN 1e0 WHEN {z} <= -1 THEN 0e0 ELSE coalesce({cubic}, {missing}) END"


def _below(node: int, gates: int, right: Callable[[int], str], leaf: Callable[[int], str]) -> str:
    if node >= gates:
        return leaf(node - gates)
    children = [_below(2 * node + side, gates, right, leaf) for side in (1, 2)]
    return f"((1e0 - {right(node)}) * {children[0]} + {right(node)} * {children[1]})"


def _by_lambdas(sql: Spark, by_gate: np.ndarray, leaves: np.ndarray) -> str:
    """One array constant, in which a tree is its gates, and then its leaves for each output."""
    first, constant = sql.first, [[gates.tolist(), own.T.tolist()] for gates, own in zip(by_gate, leaves, strict=True)]
    openings = sql.each(f"tnt_tree[{first}]", "tnt_gate", _opening(*(f"tnt_gate[{i + first}]" for i in range(4))))
    root = _below(0, by_gate.shape[1], lambda g: f"tnt_right[{g + first}]", lambda j: f"tnt_leaves[{j + first}]")
    one_tree = sql.let("tnt_right", openings, sql.each(f"tnt_tree[{first + 1}]", "tnt_leaves", root))
    sums = [sql.sum(sql.each("tnt_all", "tnt_one", f"tnt_one[{k + first}]")) for k in range(leaves.shape[2])]
    return sql.let("tnt_all", sql.each(sql.constant(constant, 4), "tnt_tree", one_tree), sql.array(sums))


def _by_subquery(sql: Spark, by_gate: np.ndarray, leaves: np.ndarray, tables: Tables) -> str:
    """A table with a row for each tree."""
    (count, gates, _), outputs, name = by_gate.shape, leaves.shape[2], f"tnt_trees_{len(tables.listed)}"
    rows = zip(by_gate.reshape(count, -1).tolist(), leaves.reshape(count, -1).tolist(), strict=True)
    values = ",\n  ".join(f"({sql.constant(own, 1)}, {sql.constant(ends, 1)})" for own, ends in rows)
    tables.listed[name] = f"SELECT * FROM (VALUES\n  {values}) AS listed(tnt_gates, tnt_leaves)"
    openings = [
        _opening(*(f"tnt_gates[{4 * g + i + 1}]" for i in range(4))) + f" AS tnt_right_{g}" for g in range(gates)
    ]

    def total(k: int) -> str:
        return f"sum({_below(0, gates, lambda g: f'tnt_right_{g}', lambda j: f'tnt_leaves[{j * outputs + k + 1}]')})"

    opened = f"SELECT tnt_leaves, {', '.join(openings)} FROM {name} OFFSET 0"
    return f"(SELECT {sql.array([total(k) for k in range(outputs)])} FROM ({opened}) AS tnt_opened)"


def features_of(sql: Spark, trees: SoftTrees) -> tuple[np.ndarray, np.ndarray]:
    """The features that the trees read, and each gate's place in an array of those."""
    used, places = np.unique(trees.feature, return_inverse=True)
    return used, places.reshape(trees.feature.shape) + sql.first


def tree_sums(sql: Spark, trees: SoftTrees, feature: Callable[[int], str], tables: Tables) -> str:
    """An array with each output's sum over the trees. `feature` gives the expression for one of the model's."""
    used, places = features_of(sql, trees)
    by_gate = np.stack([places, trees.threshold, trees.sharpness, trees.missing_right], axis=-1)
    sums = (
        _by_lambdas(sql, by_gate, trees.leaves) if sql.has_lambdas else _by_subquery(sql, by_gate, trees.leaves, tables)
    )
    return sql.let("tnt_x", sql.array([feature(i) for i in used]), sums)
