"""A glass box's reasons in SQL, as the columns of `reasons.format=columns`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tnt.explain.reasons import LEAST_AMOUNT, groups
from tnt.export.dialects import Step, double
from tnt.export.sql_query import Query
from tnt.terms.expressions import Constant, Expression, Sum


def _greatest(values: list[str]) -> str:
    return f"greatest({', '.join(values)})" if len(values) > 1 else values[0]


def _case(key: str, results: Mapping[Any, Any]) -> str:
    return f"CASE {key} {' '.join(f'WHEN {value} THEN {result}' for value, result in results.items())} END"


def _explained_output(query: Query, scores: list[str]) -> str:
    """That of the likeliest class, or else the same one for every row."""
    task = query.parts.task
    if task.has_output_per_class:
        return _case(_greatest(scores), {score: k for k, score in enumerate(scores)})
    return str(task.explained_outputs(np.zeros((1, len(scores))))[0])


def _of_output(by_output: list[str]) -> str:
    return _case("tnt_output", dict(enumerate(by_output))) if len(by_output) > 1 else by_output[0]


def _pushes(query: Query, sign: str) -> Step:
    """`tnt_push_i` is column i's Shapley value, with that sign."""
    explainer = query.parts.glass_box("can give its reasons in SQL")
    by_column: list[list[Expression]] = [[Constant(np.zeros(1))] for _ in explainer.encoder.columns]
    for effects in explainer.effects:
        for column, contribution in effects.contributions():
            by_column[column].append(contribution)
    values = [_of_output(query.translated(Sum(tuple(own)))) for own in by_column]
    return {f"tnt_push_{i}": f"{sign}CAST({value} AS {query.sql.float64})" for i, value in enumerate(values)}


def _value(query: Query, i: int) -> str:
    """What a reason says that column i holds, as `phrases.values` does."""
    sql, encoder = query.sql, query.parts.encoder
    column, cell = encoder.columns[i], query.inputs.cell(i)
    if column.is_ordered:
        return f"CASE WHEN {cell} IS NOT NULL THEN CAST({sql.name(column.name)} AS {sql.string}) END"
    if column.kind == "category":
        return f"nullif({cell}, '')"
    if column.kind == "vector":
        return f"CAST(NULL AS {sql.string})"
    fitted = encoder.bag_of[i].outputs
    by_sum = [query.keep(query.inputs.strongest_items(i, of_sum)) for of_sum in range(len(fitted))]
    return _of_output([by_sum[fitted.index(k) if k in fitted else 0] for k in range(query.parts.target.outputs)])


def reasons(query: Query, scores: list[str], count: int) -> tuple[list[Step], Step]:
    """The steps that pick the largest totals one after another, and the output columns."""
    sql, parts = query.sql, query.parts
    (grouped, alone), columns = groups(parts.encoder, parts.reasons), parts.encoder.columns
    members = [*(group.members for group in grouped), *([i] for i in alone)]
    totals = [f"({' + '.join(f'tnt_push_{i}' for i in own)})" for own in members]
    leaders = {}
    for g, own in enumerate(members):
        pushes = {f"tnt_push_{i}": i for i in own}
        leaders[g] = _case(_greatest(list(pushes)), pushes)
    cells = {i: _value(query, i) for i in range(len(columns))}
    sign = "" if parts.reasons.direction == "raise" else "-"
    steps, outputs = [{"tnt_output": _explained_output(query, scores)}, _pushes(query, sign)], {}
    for rank in range(1, count + 1):
        best, pick, leader = (f"tnt_{name}_{rank}" for name in ("best", "pick", "leader"))
        taken = ", ".join(["-1", *(f"tnt_pick_{earlier}" for earlier in range(1, rank))])
        left = [f"CASE WHEN {g} IN ({taken}) THEN 0e0 ELSE {total} END" for g, total in enumerate(totals)]
        choices = " ".join(f"WHEN {best} = {each} THEN {g}" for g, each in enumerate(left))
        steps += [
            {best: _greatest(left)},
            {pick: f"CASE WHEN {best} <= {double(LEAST_AMOUNT)} THEN -1 {choices} END"},
            {leader: _case(pick, leaders)},
        ]
        outputs[f"reason_{rank}_column"] = _case(leader, {i: sql.text(each.name) for i, each in enumerate(columns)})
        outputs[f"reason_{rank}_value"] = _case(leader, cells)
        outputs[f"reason_{rank}_amount"] = f"CASE WHEN {pick} >= 0 THEN {sign}{best} END"
        if grouped:
            outputs[f"reason_{rank}_text"] = _case(pick, {g: sql.text(each.text) for g, each in enumerate(grouped)})
    return steps, outputs
