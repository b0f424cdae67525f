"""The model as one SQL query, which adds the scores to the rows of a table."""

import pyarrow as pa

from tnt.export import sql_reasons
from tnt.export.sql_links import LINKS
from tnt.export.sql_query import Query
from tnt.model.model import Model


def to_sql(model: Model, dialect: str, table: str, reasons: int = 0) -> tuple[str, dict[str, pa.Table]]:
    """The query, and the look-up tables that it reads, by name. Their names hold a hash of their content."""
    parts, query = model.parts, Query(model.parts, dialect, table)
    by_output = query.translated(parts.exact_explainer().expression())
    scores = {f"tnt_score_{k}": score for k, score in enumerate(by_output)}
    steps, outputs = LINKS[parts.task.link](query.sql, list(scores), parts.target)
    if reasons:
        ranking, said = sql_reasons.reasons(query, list(scores), reasons)
        steps, outputs = steps + ranking, outputs | said
    return query.text([scores, *steps], outputs), query.inputs.tables.files
