"""Putting a run's results together, and writing them with the model last."""

import dataclasses
from importlib import metadata
from typing import Any

import numpy as np

import tnt
from tnt import shards, storage
from tnt.explain.shapley import Explainer
from tnt.features.encoder import Rows
from tnt.model import store
from tnt.model.model import Model
from tnt.stages.encode import Encoded
from tnt.stages.run import Run
from tnt.stages.student import Trained
from tnt.stages.survey import Survey
from tnt.stages.teacher import Taught
from tnt.trees.forest import Forest
from tnt.trees.soft import SoftTrees

BACKGROUND_ROWS = 5000


def assemble(run: Run, encoded: Encoded, forest: Forest, trees: SoftTrees) -> Model:
    encoding = encoded.encoding.get()
    table, rows = encoding.read(shards.heads(encoded.split("train"), BACKGROUND_ROWS)[0])
    explainer = Explainer.against(trees, encoding.encoder, rows, np.ones(len(table)))
    return Model(encoded.labels.target, explainer, forest, {}, run.settings.reasons, run.settings.input.missing)


def record(run, found, encoded, taught, trained, best, results, model):
    return {"metrics": {**{s: r["metrics"] for s, r in results.items()}, "seconds": run.seconds},
      "debug": dict(share=taught.network_share, depth=taught.recipe.depth, boosted=(len(taught.boosted.feature), round(taught.boosted.validation_loss,4)),
       nets=[(round(min(c, key=lambda x: x["loss"])["epoch"],1), round(min(x["loss"] for x in c),4)) for c in taught.curves],
       students=[(len(t.trees.feature), round(t.curve[0]["loss"],4), round(min(t.curve, key=lambda x: x["loss"])["epoch"],1), round(t.validation_loss,4)) for t in trained])}


def write_run(out, model, record):
    store.save(model, f"{out}/model")
    storage.write_json(f"{out}/metrics.json", record["metrics"])
    storage.write_json(f"{out}/run.json", record)
