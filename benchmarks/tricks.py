"""What each optional part of the recipe buys: python benchmarks/tricks.py [PART...]

Each part is changed on a few of the suite's tables for tuning that use it. The suite's own test rows take no part.
"""

import sys
import tempfile
import time
import warnings
from dataclasses import replace
from functools import cache
from unittest import mock

from measure import print_row
from suite import error
from suite_tables import splits

import tnt
from tnt.pipeline.planning import observing, omissions, rules


def planned(change):
    return mock.patch.object(observing, "make_plan", lambda *facts: change(rules.make_plan(*facts)))


def with_pairs(**changes):
    return planned(lambda plan: replace(plan, pairs=replace(plan.pairs, **changes)))


# Each has its tables, and the settings and the patch that change it.
PARTS = {
    "a second network": (("adult", "bank", "routes"), {"teacher.members": 2}, None),
    "one network in each fold": (
        ("attrition", "sacramento", "loans", "caravan", "avazu"),
        {"teacher.members": 1},
        None,
    ),
    "no second student": (("adult", "bank", "amazon", "routes"), {"student.undistilled": False}, None),
    "no folds": (
        ("attrition", "sacramento", "housing", "loans", "caravan", "deliveries", "bike", "avazu"),
        {},
        mock.patch.object(omissions, "SMALL_ROWS", 0),
    ),
    "no vectors": (("courses", "routes"), {}, planned(lambda plan: replace(plan, vectors=None))),
    "no weak pairs": (("amazon", "ratings"), {}, with_pairs(tries_weak_pairs=False)),
    "no triples": (("amazon", "ratings", "routes"), {}, with_pairs(most_columns=2)),
    "the plan of a large table": (("adult", "bank"), {}, mock.patch.object(rules, "LARGE_ROWS", 0)),
}


def measured(name, settings):
    """The mean error on a quarter of each split's training rows, and the processor's seconds."""
    errors, started = [], time.process_time()
    for rows, _, label, task in splits(name)[:3]:
        with tempfile.TemporaryDirectory() as out, warnings.catch_warnings(action="ignore"):
            held, given = len(rows) // 4, {"task": task, "report": False, **settings}
            errors.append(error(tnt.train(rows[held:], label, out, rows[:held], given, quiet=True).metrics, task))
    return sum(errors) / len(errors), time.process_time() - started


if __name__ == "__main__":
    by_default = cache(lambda name: measured(name, {}))
    measured("wdbc", {})  # This loads the kernels.
    print_row("change", "table", "error / default's", "core-seconds / default's", heading=True)
    for part in sys.argv[1:] or PARTS:
        tables, settings, patch = PARTS[part]
        for name in tables:
            default = by_default(name)
            with patch or mock.patch.dict({}):
                changed = measured(name, settings)
            print_row(part, name, f"{changed[0] / default[0]:.3f}", f"{changed[1] / default[1]:.2f}")
