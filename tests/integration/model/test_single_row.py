"""The quick reader of one dict gives what the reader of tables does."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import QUICK

import tnt

NUMBERS = ["1.5", "-2", "007", "1e2", "", "?", "-999", " 3 ", "1_0", "1.234", "1,5", "nan", "inf", "true", 2, None]
VALUES = ["a", " a ", "A", "", "?", " ? ", "-999", -999, 7, "7.0", "07", "Zu\u0308rich", "new", "a\0b", "\0", None]


@pytest.fixture(scope="module", params=[".", ","])
def model(request, tmp_path_factory):
    random = np.random.default_rng(0)
    x, value = random.normal(size=600).round(2), random.integers(4, size=600)
    frame = pd.DataFrame({"x": x.astype(str), "c": np.array(["a", "7", "Zürich", "b"])[value], "y": x + value})
    frame = frame.assign(x=frame["x"].str.replace(".", request.param), d=frame["c"][::-1].to_numpy())
    given = QUICK | {"pipeline": "dgbdt", "report": False, "input.missing": ["?", "-999"]}
    return tnt.train(frame, "y", tmp_path_factory.mktemp("run"), settings=given, quiet=True)


def outcome(model, rows):
    try:
        return model.score(rows, reasons=2).astype(str).to_numpy().tolist()
    except tnt.InputError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore::tnt.InputWarning")
def test_every_spelling_scores_or_is_refused_as_in_a_table(model):
    for x, c, d in zip(NUMBERS, VALUES, VALUES[::-1], strict=True):
        for row in ({"x": x, "c": "a", "d": "b"}, {"x": 0.5, "c": c, "d": d}):
            assert outcome(model, row) == outcome(model, pa.Table.from_pylist([row])), row


def test_plain_text_takes_the_quick_path(model):
    assert model.parts.preprocessor.one_row({"x": "-12", "c": " a ", "d": "?"})[0] == {"c": "a", "d": ""}
