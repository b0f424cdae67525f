"""`python -m tnt.precompile` fills numba's cache by a tiny run, so that no real run, and no executor, waits for it."""

import tempfile

import numpy as np

import tnt
from tnt.cli.demo import generated_clicks


def _meetings() -> dict[str, np.ndarray]:
    """Rows whose label depends on a pair of categories, so that the student gains a term with vectors."""
    first, second = np.random.default_rng(0).integers(0, 40, (2, 3000))
    return {"first": np.char.add("a", first.astype(str)), "second": second + 0.5, "met": (first < 20) == (second < 20)}


if __name__ == "__main__":
    clicks = generated_clicks(300)
    brief = {"forest.trees": 2, "teacher.epochs": 1, "student.epochs": 1, "student.monotone": {"hour": 1}}
    with tempfile.TemporaryDirectory() as out:
        tnt.train(clicks, "clicked", out, settings=brief, quiet=True)
        tnt.load(out).paths(clicks[:1])
        tnt.load(out).score(clicks[:1].to_pylist()[0], reasons=3)
        tnt.train(_meetings(), "met", out, settings={"pipeline": "dgbdt", "student.epochs": 1}, quiet=True)
        tnt.load(out).recommend({"first": ["a0", "a1"]}, {"second": [0.5, 1.5]}, exclude={"first": "a0", "second": 0.5})
