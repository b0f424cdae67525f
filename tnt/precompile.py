"""`python -m tnt.precompile` fills numba's cache by a tiny run, so that no real run, and no executor, waits for it."""

import tempfile

import tnt
from tnt.cli.demo import generated_clicks

if __name__ == "__main__":
    clicks = generated_clicks(300)
    brief = {"forest.trees": 2, "teacher.epochs": 1, "student.epochs": 1, "student.monotone": {"hour": 1}}
    with tempfile.TemporaryDirectory() as out:
        tnt.train(clicks, "clicked", out, settings=brief, quiet=True)
        tnt.load(out).paths(clicks[:1])
