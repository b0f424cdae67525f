"""What a released TNT stored still opens with the same answers, and what it offered is still there."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from interface import public_interface

import tnt
from tnt import registry, settings, tasks

HERE = Path(__file__).parent
RELEASES = sorted(path.name for path in HERE.glob("format*"))
MODELS = sorted(str(path.relative_to(HERE)) for path in HERE.glob("format*/models/*"))
PICKLES = [name for name in MODELS if (HERE / name / "model.pickle.gz").exists()]
each_release = pytest.mark.parametrize("release", RELEASES)


def stored_answers(name):
    answers = json.loads((HERE / name / "answers.json").read_text())
    return pd.read_parquet(HERE / name / f"../../{answers['rows']}.parquet"), answers


def unpickled(path):
    return pickle.loads(gzip.decompress(path.read_bytes()))


def assert_answers(model, rows, answers):
    # Networks work in float32, whose rounding differs between processors.
    np.testing.assert_allclose(model.predict(rows), answers["predict"], rtol=1e-4, atol=1e-6)
    if model.classes:
        assert model.score(rows)["prediction"].tolist() == answers["prediction"]
    if "contributions" in answers:
        np.testing.assert_allclose(model.predict(rows), answers["predict"], rtol=1e-12)
        np.testing.assert_allclose(model.explain(rows).contributions, answers["contributions"], atol=1e-11)


def test_a_model_is_stored_for_every_part_task_and_feature_that_can_be_saved():
    stored = [json.loads(path.read_text()) for path in (HERE / RELEASES[-1]).glob("models/*/model/*/model.json")]
    types = {part["type"] for each in stored for part in each["parts"].values()}
    assert types == {"columns", *(name for by_type in registry.PARTS.values() for name in by_type)}
    assert {each["target"]["task"] for each in stored} == set(tasks.TASKS)
    released = {"readings", "pairs", "threshold", "offsets", "bags"}
    assert {feature for each in stored for feature in each["requires"]} == released


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_answers_as_it_did(name):
    model = tnt.load(HERE / name)
    assert_answers(model, *stored_answers(name))
    assert_answers(pickle.loads(pickle.dumps(model)), *stored_answers(name))


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickled_model_answers_as_it_did(name):
    assert_answers(unpickled(HERE / name / "model.pickle.gz"), *stored_answers(name))


def test_a_stored_run_goes_back_through_its_edit_and_its_update(cli, tmp_path):
    run, rows = shutil.copytree(HERE / "format2/run", tmp_path / "run"), pd.read_parquet(HERE / "format2/table.parquet")
    # A copy has new file times, and the order of versions must not hang on those.
    for step, answers in enumerate(reversed(json.loads((run / "answers.json").read_text()))):
        assert cli(*(("rollback", run) if step else ("report", run)))[0] == 0
        assert_answers(tnt.load(run), rows, answers)
        assert tnt.load(run).metrics == answers["metrics"] and (run / "report.html").exists()


@pytest.mark.parametrize("release", RELEASES[1:])  # The first release offered no pickles.
def test_a_pickled_scikit_learn_estimator_answers_as_it_did(release):
    estimator, expected = unpickled(HERE / release / "sklearn.pickle.gz")
    rows, _ = stored_answers(f"{release}/models/default-binary")
    np.testing.assert_allclose(estimator.predict_proba(rows), expected, rtol=1e-12)


@each_release
def test_a_logged_mlflow_model_answers_as_it_did(release):
    import mlflow

    rows, answers = stored_answers(f"{release}/models/default-binary")
    scored = mlflow.pyfunc.load_model(str(HERE / release / "mlflow")).predict(rows.astype({"opened": str}))
    np.testing.assert_allclose(scored["probability"], answers["predict"], rtol=1e-12)


@pytest.mark.slow
@each_release
def test_a_saved_spark_stage_answers_as_it_did(spark, release):
    from pyspark.ml.util import DefaultParamsReader

    rows, answers = stored_answers(f"{release}/models/default-binary")
    # This finds the class by the name in the stage's metadata, as a PipelineModel does.
    stage = DefaultParamsReader.loadParamsInstance(str(HERE / release / "spark-stage"), spark.sparkContext)
    scored = stage.transform(spark.createDataFrame(rows.astype({"opened": str})).coalesce(1)).collect()
    np.testing.assert_allclose([row["probability"][1] for row in scored], answers["predict"], rtol=1e-12)
    assert [bool(row["guess"]) for row in scored] == answers["prediction"]


@pytest.fixture(scope="module", params=RELEASES)
def interfaces(request):
    return json.loads((HERE / request.param / "interface.json").read_text()), public_interface()


def test_released_functions_take_the_same_arguments(interfaces):
    released, current = (each["python"] for each in interfaces)
    for name, arguments in released.items():
        positional = [each for each in arguments if not each.startswith("*")]
        assert current[name][: len(positional)] == positional, name
        assert set(arguments) <= set(current[name]), name
        assert all("=" in added for added in set(current[name]) - set(arguments)), name


def test_released_commands_take_the_same_flags(interfaces):
    released, current = (each["commands"] for each in interfaces)
    for name, before in released.items():
        now = current[name]
        assert now["arguments"] == before["arguments"], name
        # A flag that was required may gain a default, since every earlier call gave it.
        assert all(default in ("required", now["flags"][flag]) for flag, default in before["flags"].items()), name
        assert before["flags"].keys() <= now["flags"].keys(), name
        assert all(now["flags"][added] != "required" for added in now["flags"].keys() - before["flags"].keys()), name
        assert all(set(choices) <= set(now["choices"][flag]) for flag, choices in before["choices"].items()), name


def test_released_settings_still_take_their_released_defaults(interfaces):
    released, current = (each["settings"] for each in interfaces)
    assert released.keys() <= current.keys()
    assert settings.resolve(released).pipeline == released["pipeline"]
