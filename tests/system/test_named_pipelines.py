"""Every model that reads a plain table, and the paper's pipelines, at their default settings on real rows."""

import pandas as pd
import pytest
from helpers import shared

import tnt
from tnt import registry

pytestmark = pytest.mark.slow
LONGER = "jsdf-deepfm", "cart-mlp", "mlp-sdt", "mlp-dgbdt", "jsdt-mlp-sdt", "jsdt-mlp-dgbdt", "jsdt-mlp-dndf"
NAMED = [
    *(name for name, spec in registry.MODELS.items() if not spec.needs),
    "jsdt-mlp",
    *(pytest.param(name, marks=pytest.mark.platform) for name in LONGER),
]


@pytest.mark.parametrize("pipeline", NAMED)
def test_it_trains_on_a_small_real_table(tmp_path, pipeline):
    frame, label = pd.read_csv(shared("tabular/wdbc.csv.gz")).drop(columns="id"), "diagnosis"
    if pipeline == "nbdt":  # It needs several classes.
        frame, label = pd.read_csv(shared("tabular/letter.csv.gz")).query("lettr < 'E'")[:600], "lettr"
    model = tnt.train(frame, label, tmp_path, settings={"pipeline": pipeline, "report": False}, quiet=True)
    assert model.metrics["auc"] > 0.85
