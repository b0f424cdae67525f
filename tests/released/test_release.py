"""What a released TNT stored still opens with the same answers, and what it offered is still there."""

import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from interface import public_interface

import tnt
from tnt import settings

RELEASE = Path(__file__).parent / "format1"
MODELS = sorted(path.name for path in (RELEASE / "models").iterdir())
PICKLES = sorted(path.parent.name for path in RELEASE.glob("models/*/model.pickle.gz"))


def stored_answers(name):
    answers = json.loads((RELEASE / "models" / name / "answers.json").read_text())
    return pd.read_parquet(RELEASE / f"{answers['rows']}.parquet"), answers


def unpickled(path):
    return pickle.loads(gzip.decompress(path.read_bytes()))


def assert_answers_as_stored(model, name):
    rows, answers = stored_answers(name)
    # Networks work in float32, whose rounding differs between processors.
    np.testing.assert_allclose(model.predict(rows), answers["predict"], rtol=1e-4, atol=1e-6)
    if model.classes:
        assert model.score(rows)["prediction"].tolist() == answers["prediction"]
    if "contributions" in answers:
        np.testing.assert_allclose(model.predict(rows), answers["predict"], rtol=1e-12)
        np.testing.assert_allclose(model.explain(rows).contributions, answers["contributions"], atol=1e-11)


def test_a_model_is_stored_for_every_type_of_part():
    parts = [json.loads(path.read_text())["parts"] for path in RELEASE.glob("models/*/model/*/model.json")]
    assert {part["type"] for each in parts for part in each.values()} == {
        *("columns", "forest", "cascading-trees", "imported-forest", "sequences", "pixels", "images"),
        *("soft-trees", "oblique-trees", "hard-oblique-trees", "voting", "deep-forest", "network"),
    }


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_answers_as_it_did(name):
    model = tnt.load(RELEASE / "models" / name)
    assert_answers_as_stored(model, name)
    assert_answers_as_stored(pickle.loads(pickle.dumps(model)), name)


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickled_model_answers_as_it_did(name):
    assert_answers_as_stored(unpickled(RELEASE / "models" / name / "model.pickle.gz"), name)


def test_a_pickled_scikit_learn_estimator_answers_as_it_did():
    estimator, expected = unpickled(RELEASE / "sklearn.pickle.gz")
    np.testing.assert_allclose(estimator.predict_proba(stored_answers("default-binary")[0]), expected, rtol=1e-12)


def test_a_logged_mlflow_model_answers_as_it_did():
    import mlflow

    rows, answers = stored_answers("default-binary")
    scored = mlflow.pyfunc.load_model(str(RELEASE / "mlflow")).predict(rows.astype({"opened": str}))
    np.testing.assert_allclose(scored["probability"], answers["predict"], rtol=1e-12)


@pytest.mark.slow
def test_a_saved_spark_stage_answers_as_it_did(spark):
    from pyspark.ml.util import DefaultParamsReader

    rows, answers = stored_answers("default-binary")
    # This finds the class by the name in the stage's metadata, as a PipelineModel does.
    stage = DefaultParamsReader.loadParamsInstance(str(RELEASE / "spark-stage"), spark.sparkContext)
    scored = stage.transform(spark.createDataFrame(rows.astype({"opened": str})).coalesce(1)).collect()
    np.testing.assert_allclose([row["probability"][1] for row in scored], answers["predict"], rtol=1e-12)
    assert [bool(row["guess"]) for row in scored] == answers["prediction"]


@pytest.fixture(scope="module")
def interfaces():
    return json.loads((RELEASE / "interface.json").read_text()), public_interface()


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
        assert before["flags"].items() <= now["flags"].items(), name
        assert all(now["flags"][added] != "required" for added in now["flags"].keys() - before["flags"].keys()), name
        assert all(set(choices) <= set(now["choices"][flag]) for flag, choices in before["choices"].items()), name


def test_released_settings_still_take_their_released_defaults(interfaces):
    released, current = (each["settings"] for each in interfaces)
    assert released.keys() <= current.keys()
    assert settings.resolve(released).pipeline == released["pipeline"]
