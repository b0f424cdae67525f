"""Rows a second of the SQL export, against `model.predict`: sql.py RUN ROWS.parquet [duckdb] [spark]

The model's trees are also repeated until they are 1,000. The time includes planning the query.
"""

import sys
import tempfile
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
from measure import print_row, timed

import tnt
from tnt.explain.explainer import Explainer
from tnt.export.sql import to_sql
from tnt.soft_trees.scoring import SoftTrees
from tnt.spark.session import session
from tnt.terms.trees import TreeSum

ROWS = 100_000


def with_trees(model, count, frame):
    def repeated(term):
        chosen = np.arange(count) % len(term.trees.leaves)
        return TreeSum(SoftTrees._make(part[chosen] for part in term.trees)).scaled(len(term.trees.leaves) / count)

    parts, additive = model.parts, model.parts.predictor
    terms = tuple(repeated(term) if isinstance(term, TreeSum) else term for term in additive.terms)
    background = parts.preprocessor.rows(frame[:100]), np.ones(100)
    explainer = Explainer.against(additive.bias, terms, parts.encoder, *background)
    return tnt.Model(replace(parts, predictor=replace(additive, terms=terms), explainer=explainer))


def in_duckdb(query, tables, path):
    with duckdb.connect() as database:
        for name, table in tables.items():
            database.from_arrow(table).create(name)
        database.read_parquet(f"{path}/*.parquet").create_view("input")
        return timed(lambda: database.execute(query).df())


def in_spark(query, tables, path):
    with session("local[*]", None) as spark:
        for name, table in tables.items():
            spark.createDataFrame(table.to_pandas()).createOrReplaceTempView(name)
        spark.read.parquet(path).createOrReplaceTempView("input")
        seconds, _ = timed(lambda: spark.sql(query).write.parquet(f"{path}/_scores", mode="overwrite"))
    return seconds, pd.read_parquet(f"{path}/_scores")


if __name__ == "__main__":
    trained, frame = tnt.load(sys.argv[1]), pd.read_parquet(sys.argv[2]).sample(ROWS, replace=True, random_state=0)
    frame = frame.assign(row=range(ROWS), part=np.arange(ROWS) % 4)
    print_row("model", "where", "rows a second", "share of predict's", "largest difference", heading=True)
    with tempfile.TemporaryDirectory() as folder:
        for part, rows in frame.groupby("part"):
            rows.to_parquet(f"{folder}/{part}.parquet", index=False)
        for model in trained, with_trees(trained, 1000, frame):
            own, expected = timed(lambda model=model: model.predict(frame))
            for dialect in sys.argv[3:] or ("duckdb", "spark"):
                run = {"duckdb": in_duckdb, "spark": in_spark}[dialect]
                seconds, found = run(*to_sql(model, dialect, "input"), folder)
                apart = np.abs(found.sort_values("row")["probability"] - expected).max()
                cells = f"{ROWS / seconds:,.0f}", f"{own / seconds:.3f}", f"{apart:.0e}"
                print_row(model.parts.predictor.describe(), dialect, *cells)
