"""Gathering the facts of a run, and giving it its plan."""

import dataclasses
import time

import numpy as np

from tnt.pipeline.planning import costs
from tnt.pipeline.planning.facts import EarlierShape, Machine, TableShape
from tnt.pipeline.planning.rules import make_plan
from tnt.pipeline.prepare import Prepared
from tnt.pipeline.warm.earlier import Earlier
from tnt.runtime import shards
from tnt.runtime.run import Run
from tnt.terms.base import of_kind
from tnt.terms.factors import Factors


def _table_shape(work: str, prepared: Prepared) -> TableShape:
    encoded, rows_per_query = prepared.encoded, 0.0
    target = encoded.labels.target
    if target.task.has_queries:
        queries = shards.read(work, encoded.split("train")[0], ["query"])["query"]
        rows_per_query = len(queries) / len(np.unique(queries))
    return TableShape(
        target.task,
        train_rows=encoded.rows("train"),
        validation_rows=encoded.rows("validation"),
        test_rows=encoded.rows("test"),
        features=len(encoded.bins.sizes),
        outputs=target.outputs,
        has_given_test=prepared.given_test,
        has_given_validation=bool(prepared.given_validation),
        category_sizes=tuple(np.diff(encoded.field_starts).tolist()),
        vocabulary_bytes=encoded.vocabulary_bytes,
        rows_per_query=rows_per_query,
        regularisation_unit=encoded.labels.regularisation_unit,
    )


def earlier_shape(earlier: Earlier) -> EarlierShape:
    parts = earlier.model.parts
    trees, gates = parts.trees.feature.shape
    return EarlierShape(
        rows=earlier.fading * earlier.rows,
        trees=trees,
        depth=gates.bit_length(),
        has_pair_terms=bool(parts.pair_terms),
        has_vectors=bool(of_kind(parts.exact_explainer().terms, Factors)),
        network=earlier.teacher[0]["teacher"] if earlier.teacher else None,
        is_of_this_run=not earlier.run,
    )


def plan_run(run: Run, prepared: Prepared, has_recounted_pairs: bool = False) -> None:
    """The run's settings then name the pipeline that it will really go through."""
    slowness = costs.slowness() if run.clock.budget else 1.0
    machine = Machine(run.engine.slots, run.engine.is_distributed, slowness, time.time(), run.clock.left)
    earlier = earlier_shape(prepared.earlier) if prepared.earlier else None
    earlier = earlier and dataclasses.replace(earlier, has_recounted_pairs=has_recounted_pairs)
    run.planned, run.left_out = make_plan(run.settings, _table_shape(run.work, prepared), machine, earlier), []
    run.settings = dataclasses.replace(run.settings, pipeline=run.plan.pipeline, report=run.plan.report)
