"""The model as one SQL query, which adds the scores to the rows of a table.

Trees are one array constant that a lambda walks. Written out as expressions, tens of thousands of gates would take
minutes to plan.
"""

import numpy as np
import pyarrow as pa

from tnt.errors import InputError, shown
from tnt.export.dialects import DIALECTS, Spark, double
from tnt.export.lookups import lookup
from tnt.export.sql_columns import canonical
from tnt.export.sql_joins import Joins, number_code
from tnt.export.sql_links import LINKS
from tnt.features.columns import Column
from tnt.features.encoder import LARGEST
from tnt.features.vocabulary import UNSEEN
from tnt.model.model import Model
from tnt.model.soft_trees import SoftTrees


def _number_feature(sql: Spark, value: str, column: Column, kind: str, part: int) -> str:
    if kind == "value":
        special = "".join(f"WHEN {value} = {double(code)} THEN NULL " for code in column.special)
        high, low = double(LARGEST), double(-LARGEST)
        return f"CASE {special}WHEN {value} > {high} THEN {high} WHEN {value} < {low} THEN {low} ELSE {value} END"
    if kind in ("missing", "special"):
        test = "IS NULL" if kind == "missing" else f"= {double(column.special[part])}"
        return f"CASE WHEN {value} {test} THEN 1e0 ELSE 0e0 END"
    days = f"floor({value} / 86400e0)"
    return f"CAST({f'floor({value} / 3600e0) - 24 * {days}' if kind == 'hour' else sql.calendar(kind, days)} AS DOUBLE)"


def _tree_sums(sql: Spark, trees: SoftTrees, features: list[str]) -> str:
    """An array with each output's sum over the trees. A tree is its gates, then its leaves for each output."""
    gates, outputs, first = trees.feature.shape[1], len(trees.bias), sql.first
    by_gate = np.stack([trees.feature + first, trees.threshold, trees.sharpness, trees.missing_right], axis=-1)
    constant = [[g.tolist(), leaves.T.tolist()] for g, leaves in zip(by_gate, trees.leaves, strict=True)]

    def below(node: int) -> str:
        if node >= gates:
            return f"tnt_leaves[{node - gates + first}]"
        right = f"tnt_right[{node + first}]"
        return f"((1e0 - {right}) * {below(2 * node + 1)} + {right} * {below(2 * node + 2)})"

    feature, threshold, sharpness, missing = (f"tnt_gate[{i + first}]" for i in range(4))
    z = f"((tnt_x[CAST({feature} AS INT)] - {threshold}) * {sharpness})"
    cubic = f"5e-1 + {z} * (75e-2 - 25e-2 * {z} * {z})"
    opening = f"CASE WHEN {z} >= 1 THEN 1e0 WHEN {z} <= -1 THEN 0e0 ELSE coalesce({cubic}, {missing}) END"
    openings = sql.each(f"tnt_tree[{first}]", "tnt_gate", opening)
    one_tree = sql.let("tnt_right", openings, sql.each(f"tnt_tree[{first + 1}]", "tnt_leaves", below(0)))
    every_tree = sql.let("tnt_x", sql.array(features), sql.each(sql.constant(constant, 4), "tnt_tree", one_tree))
    return sql.let(
        "tnt_all",
        every_tree,
        sql.array([sql.sum(sql.each("tnt_all", "tnt_one", f"tnt_one[{k + first}]")) for k in range(outputs)]),
    )


def _features_and_offsets(sql: Spark, model: Model, joins: Joins) -> tuple[list[str], list[list[str]]]:
    """An expression for each feature and, for each output, those for all that its score has beside the trees."""
    encoder, features, slots = model.parts.encoder, [], {}
    offsets = [[double(bias)] for bias in model.parts.trees.bias]
    for i, column in enumerate(encoder.columns):
        own = [feature for feature in encoder.features if feature.column == i]
        if column.kind != "category":
            features += [_number_feature(sql, f"tnt_column_{i}", column, feature.kind, feature.part) for feature in own]
            continue
        found = lookup(model, i)
        encodings = found.encodings[:, [feature.part for feature in own]]
        numbers = np.column_stack([encodings, found.offsets, np.arange(len(encodings))])
        rows = numbers[list(found.spellings.values())]
        fields = joins.look_up(f"tnt_values_{i}", f"tnt_column_{i}", list(found.spellings), rows)
        *taken, slot = (
            f"coalesce({each}, {double(unseen)})" for each, unseen in zip(fields, numbers[UNSEEN], strict=True)
        )
        features += taken[: len(own)]
        slots[i] = f"CAST({slot} AS BIGINT)"
        for terms, offset in zip(offsets, taken[len(own) :], strict=True):
            terms.append(offset)
    for number, term in enumerate(model.parts.pair_terms):
        sides = zip(term.columns, term.edges, strict=True)
        codes = [slots.get(i) or number_code(f"tnt_column_{i}", edges) for i, edges in sides]
        for terms, value in zip(offsets, joins.pair_term(f"tnt_pair_{number}", term, codes), strict=True):
            terms.append(value)
    return features, offsets


def to_sql(model: Model, dialect: str, table: str) -> tuple[str, dict[str, pa.Table]]:
    """The query, and the look-up tables that it reads, by name. Their names hold a hash of their content."""
    sql, encoder, trees = DIALECTS[dialect], model.parts.encoder, model.parts.trees
    target = model.parts.target
    score_names = [f"tnt_score_{k}" for k in range(target.outputs)]
    link_steps, outputs = LINKS[target.task.link](sql, score_names, target.class_values.to_pylist())
    seen: dict[str, str] = {}
    for name in (*encoder.names, *outputs):
        if (twin := seen.setdefault(name.lower(), name)) != name and (twin in outputs) == (name in outputs):
            raise InputError(
                f"SQL does not tell the columns {shown(twin)} and {shown(name)} apart. Rename one, and train again."
            )
    for name in encoder.names:
        if name.lower() in map(str.lower, outputs) or name.lower().startswith("tnt_"):
            raise InputError(
                f"Column {shown(name)} clashes with a name that the query uses. Rename it and train again."
            )
    for name in (*encoder.names, *outputs, table) if dialect == "spark" else ():
        if "${" in name:
            raise InputError(f"Spark SQL would read the name {shown(name)} as a variable. Rename it.")
    joins = Joins(sql)
    features, offsets = _features_and_offsets(sql, model, joins)
    steps = dict(joins.listed)
    columns = {
        f"tnt_column_{i}": canonical(sql, column, model.parts.preprocessor.missing)
        for i, column in enumerate(encoder.columns)
    }
    sums = {
        "tnt_offsets": sql.array([" + ".join(terms) for terms in offsets]),
        "tnt_sums": _tree_sums(sql, trees, features),
    }
    scores = {
        f"tnt_score_{k}": f"tnt_offsets[{k + sql.first}] + tnt_sums[{k + sql.first}]" for k in range(len(offsets))
    }
    added = [columns, sums, scores, *link_steps]
    source = ".".join(map(sql.name, table.split(".")))
    for number, expressions in enumerate(added):
        listed = (f",\n  {expression} AS {name}" for name, expression in expressions.items())
        steps[f"tnt_step_{number}"] = (
            f"SELECT tnt_in.*{''.join(listed)}\nFROM {source} AS tnt_in{''.join(joins.clauses) * (expressions is sums)}"
        )
        source = f"tnt_step_{number}"
    scratch = ", ".join(name for expressions in added for name in expressions)
    final = "".join(f",\n  {expression} AS {sql.name(name)}" for name, expression in outputs.items())
    query = "WITH " + ",\n".join(f"{name} AS (\n{body}\n)" for name, body in steps.items())
    return f"{query}\nSELECT * {sql.without} ({scratch}){final}\nFROM {source}\n", joins.tables
