"""Many soft trees as joins, which follow only the edges that a row can take.

Most gates are shut or wide open for any one row, so it reaches few of a tree's nodes. An expression must work out all
of them, and a join on the parent node only those: about a tenth, at depth 6. Each level is one join with a table of
its edges. The sums are then joined back to the rows, by a digest of their cells.
"""

import numpy as np

from tnt.export.dialects import Spark
from tnt.export.sql_tables import Tables
from tnt.export.sql_trees import features_of, opening
from tnt.soft_trees.scoring import SoftTrees

# With fewer gates, one expression does well enough. It is quicker to plan, and reads the table only once.
FEWEST_GATES = 1000


def digest(sql: Spark, cells: list[str]) -> str:
    """Equal only for rows with equal cells. Each text follows its length, so that no two lists are spelled alike."""
    texts = [f"coalesce(CAST({cell} AS {sql.string}), '')" for cell in cells]
    return "md5(concat(" + ", ".join(f"CAST(length({text}) AS {sql.string}), ':', {text}" for text in texts) + "))"


def _edges(sql: Spark, trees: SoftTrees, places: np.ndarray, level: int) -> str:
    """A query for the two edges below each gate of a level, whose nodes are numbered across all trees.

    Going left is going right with the sharpness negated. The last level's edges have their leaves' values.
    """
    own, outputs = slice(2**level - 1, 2 ** (level + 1) - 1), trees.leaves.shape[2]
    whole = [np.arange(places[:, own].size), places[:, own].ravel(), trees.missing_right[:, own].ravel().astype(int)]
    columns = [each.tolist() for each in (*whole, trees.threshold[:, own].ravel(), trees.sharpness[:, own].ravel())]
    is_last = level == trees.depth - 1
    columns += trees.leaves.reshape(-1, 2 * outputs).T.tolist() if is_last else []
    node, feature, missing, threshold, sharpness = (f"tnt_gate[{sql.first + i}]" for i in range(5))
    fields = [
        f"CAST({node} AS INT) AS tnt_parent",
        f"2 * CAST({node} AS INT) + tnt_side AS tnt_child",
        f"CAST({feature} AS INT) AS tnt_feature",
        f"{threshold} AS tnt_threshold",
        f"{sharpness} * (2 * tnt_side - 1) AS tnt_sharpness",
        f"abs(1 - tnt_side - {missing}) AS tnt_missing",
        *(f"tnt_gate[{sql.first + 5 + k} + {outputs} * tnt_side] AS tnt_leaf_{k}" for k in range(outputs * is_last)),
    ]
    gates = f"SELECT {sql.explode}({sql.constant(list(zip(*columns, strict=True)), 2)}) AS tnt_gate"
    sides = f"SELECT {sql.explode}({sql.array(['0', '1'])}) AS tnt_side"
    return f"SELECT {', '.join(fields)}\nFROM ({gates}) AS tnt_gates CROSS JOIN ({sides}) AS tnt_sides"


def walk(sql: Spark, trees: SoftTrees, source: str, tables: Tables) -> str:
    """A query for `tnt_key` and each output's sum over the trees, as `tnt_0` onwards.

    The step `source` has `tnt_key`, and the array `tnt_features` of `features_of`.
    """
    # Without this shuffle, Spark would work out a row's key and features again for each edge.
    reached = f"SELECT /*+ REPARTITION(tnt_key) */ tnt_key, tnt_features AS tnt_x, 1e0 AS tnt_reach FROM {source}"
    outputs, places = range(trees.leaves.shape[2]), features_of(sql, trees)[1]
    for level in range(trees.depth):
        edges = f"tnt_edges_{len(tables.listed)}"
        tables.listed[edges] = _edges(sql, trees, places, level)
        onward = ", ".join(f"tnt_leaf_{k}" for k in outputs) if level == trees.depth - 1 else "tnt_x, tnt_child"
        # An inner join would let a planner join the edges to each other first, and so try every path.
        join = f"LEFT JOIN {edges} AS e ON e.tnt_parent = r.tnt_child" if level else f"CROSS JOIN {edges} AS e"
        tried = (
            f"SELECT r.tnt_key, r.tnt_x, r.tnt_reach, e.*, "
            f"(r.tnt_x[e.tnt_feature] - e.tnt_threshold) * e.tnt_sharpness AS tnt_z\nFROM ({reached}) AS r {join}"
        )
        reached = (
            f"SELECT tnt_key, {onward}, tnt_reach * {opening('tnt_z', 'tnt_missing')} AS tnt_reach\n"
            f"FROM ({tried}) AS tnt_tried WHERE coalesce(tnt_z > -1, tnt_missing > 0)"
        )
    # Rows with the same cells share a key. Each has reached a total of 1 in each tree, which tells how many they are.
    copies = f"round(sum(tnt_reach) / {len(places)})"
    sums = ", ".join(f"sum(tnt_reach * tnt_leaf_{k}) / {copies} AS tnt_{k}" for k in outputs)
    return f"SELECT tnt_key, {sums}\nFROM ({reached}) AS tnt_reached GROUP BY tnt_key"
