"""A warm start against a cold run on all rows: python benchmarks/updates.py [TABLE...]

Three quarters of the training rows are old. The last quarter comes as one update, and then as ten in a row.
The test rows are the table's first fifth, since updates were developed on the suite's split, which tests on the last.
"""

import sys
import tempfile

import numpy as np
import pandas as pd
from measure import print_row, timed
from suite_tables import splits

import tnt


def compare(name):
    most, rest, label, _ = splits(name)[0]
    train, test = pd.concat([most[len(rest) :], rest]), most[: len(rest)]
    old, new = train[: len(train) * 3 // 4], train[len(train) * 3 // 4 :]
    with tempfile.TemporaryDirectory() as out:

        def run(rows, folder, **settings):
            given = {"split.test": 0, "report": False, **settings}
            seconds, model = timed(lambda: tnt.train(rows, label, f"{out}/{folder}", settings=given, quiet=True))
            return seconds, model.evaluate(test)["auc"]

        before, cold = run(old, "old"), run(train, "cold")
        warm = run(new, "warm", warm_start=f"{out}/old")
        for tenth in np.array_split(np.arange(len(new)), 10):
            last = run(new.iloc[tenth], "old", warm_start=f"{out}/old")
    aucs = (f"{auc - cold[1]:+.4f}" for _, auc in (before, warm, last))
    print_row(name, f"{cold[1]:.4f}", *aucs, f"{cold[0]:.0f}", f"{warm[0] / cold[0]:.2f}")


if __name__ == "__main__":
    print_row("table", "cold AUC", "old rows alone", "one update", "ten", "cold, s", "update / cold", heading=True)
    for table in sys.argv[1:] or ("adult", "amazon", "courses", "routes", "credit", "criteo"):
        compare(table)
