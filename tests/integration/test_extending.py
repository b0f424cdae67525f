"""The examples of docs/extending.md, run as they are written."""

import json
import re
import sys
from types import ModuleType

import duckdb
import numpy as np
import onnx
import pytest
from helpers import QUICK, ROOT, metrics_of, mixed_table

import tnt
from tnt import export, registry, tasks
from tnt.export.onnx import to_onnx
from tnt.export.sql import to_sql

TERM, TASK, TEACHER, EXPORT = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)


@pytest.fixture
def example(monkeypatch):
    """Runs an example as a module, and takes its entry out of the tables afterwards."""
    before = [(table, set(table)) for table in (registry.TERMS, tasks.TASKS, registry.MODELS, export.EXPORTS)]

    def run(code):
        monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
        exec(code, vars(module))
        return module

    yield run
    for table, keys in before:
        for key in set(table) - keys:
            del table[key]


def test_a_new_term_is_scored_explained_saved_and_exported(example, runs, tmp_path):
    plain, frame = tnt.load(runs("regression")), mixed_table(200, "regression", seed=1)
    names, rows = ["age", "noise"], frame.drop(columns="y")
    term = example(TERM).Products(np.array([[plain.columns.index(name) for name in names]]), np.array([[3.0]]))
    plain.edit(frame, add=[term]).save(tmp_path)
    model, (age, noise) = tnt.load(tmp_path), frame[names].fillna(0).to_numpy().T
    np.testing.assert_allclose(model.predict(rows) - plain.predict(rows), 3 * age * noise, atol=1e-9)

    added = model.explain(rows).contributions - plain.explain(rows, background=rows).contributions
    gains = age * noise.mean() - (age * noise).mean() + age * noise - age.mean() * noise
    np.testing.assert_allclose(added["age"], 3 * gains / 2, atol=1e-8)

    found = duckdb.connect().register("input", rows).sql(to_sql(model, "duckdb", "input")[0]).df()
    np.testing.assert_allclose(found["prediction"], model.predict(rows), rtol=1e-6)
    onnx.checker.check_model(to_onnx(model), full_check=True)
    del registry.TERMS["products"]
    with pytest.raises(tnt.InputError, match="needs 'products'"):
        tnt.load(tmp_path)


def test_a_new_task_trains_scores_explains_and_exports(example, cli, tmp_path):
    clean = mixed_table(1500, "regression")
    spoiled = clean.assign(y=np.where(np.arange(1500) % 25, clean["y"], 50_000))
    given = QUICK | {"student.trees": 100}
    tnt.train(spoiled, "y", tmp_path / "robust", settings=given | example(TASK).settings, quiet=True)
    robust, plain = tnt.load(tmp_path / "robust"), tnt.train(spoiled, "y", tmp_path / "plain", None, given, quiet=True)
    errors = [np.abs(model.predict(clean) - clean["y"]).mean() for model in (robust, plain)]
    assert robust.task == "robust" and errors[0] < 0.7 * errors[1]
    explained = robust.explain(clean[:5])
    np.testing.assert_allclose(explained.base + explained.contributions.sum(axis=1), robust.predict(clean[:5]))
    assert cli("export", tmp_path / "robust", "--to", "sql", "--out", tmp_path / "model.sql")[0] == 0
    del tasks.TASKS["robust"]
    with pytest.raises(tnt.InputError, match="needs 'robust'"):
        tnt.load(tmp_path / "robust")


def test_a_new_teacher_teaches_and_can_be_saved(example, tmp_path):
    pipelines = [example(TEACHER).settings["pipeline"], "gated"]
    given = QUICK | {"teacher.epochs": 8, "report": False}
    assert (tnt.compare(mixed_table(1500), "y", tmp_path, pipelines, settings=given, quiet=True)["auc"] > 0.85).all()
    assert metrics_of(tmp_path / pipelines[0])["test"]["network"]["auc"] > 0.85
    assert tnt.load(tmp_path / "gated").predict(mixed_table(9)).shape == (9,)


def test_a_new_export_is_written_and_replaced(example, runs, tmp_path):
    example(EXPORT)
    for _ in range(2):
        export.export_model(tnt.load(runs("binary")), "gates", str(tmp_path / "gates.json"))
    assert "age" in np.ravel(json.loads((tmp_path / "gates.json").read_text())["tnt gates"])
