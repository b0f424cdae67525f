"""The first stage that a pipeline names, and the leaves that it gives the rows."""

import dataclasses
import hashlib
from functools import partial
from typing import Any

from tnt.model.predictors import Predictor, Voting
from tnt.pipeline import configuration as slots
from tnt.pipeline import forest
from tnt.pipeline.preparation.datasets import AnyFront
from tnt.pipeline.preparation.encode import Encoded
from tnt.plan import BOOSTED, DEEP_FOREST, SERIES
from tnt.runtime.run import Run
from tnt.zoo.boosting import stage as series
from tnt.zoo.deep_forest import stage as deep
from tnt.zoo.imported import stage as imported
from tnt.zoo.imported.opening import open_source


def first_stage(run: Run, encoded: Encoded, front: AnyFront | None, embed: bool) -> Predictor:
    """With values in the user's units, since only shapes matter to the stages that follow."""
    settings, labels = run.settings, encoded.labels
    config, kind = slots.first_stage(settings), str(settings.plan.first)
    depends_on: Any = config, kind in (*SERIES, DEEP_FOREST) and kind
    if kind == DEEP_FOREST:
        return run.stage("forest", depends_on, partial(deep.grow, run, encoded, config, front))
    write: Any = partial(forest.embed, run, encoded, config=config)
    grow: Any = partial(forest.grow, run.engine, run.work, encoded, config, settings.seed)
    if source := open_source(config, run.work):
        imported.check(source, encoded.encoding.get().encoder.columns, labels.target, bool(settings.plan.teacher))
        run.reporter.warn(imported.SEEN)
        given, write = imported.bound(source, encoded, config.group_size), partial(imported.embed, run, encoded)
        grow, depends_on = (
            lambda *_: given,
            [hashlib.sha256(each.tobytes()).hexdigest() for each in vars(given).values()],
        )
    elif kind in SERIES:
        grow = partial(series.grow, run, encoded, kind, config)
    trees = run.stage("forest", depends_on, grow)
    if embed:
        run.stage("embed", None, lambda folder, _: write(forest=trees, folder=folder))
    boosted = source.start is not None if source else kind in BOOSTED
    trees = dataclasses.replace(trees, value=trees.value * labels.scale + labels.center)
    return Voting(trees, "regression" if boosted else labels.target.task)
