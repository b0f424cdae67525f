"""How much of new rows a 90% band covers, with and without its correction: python benchmarks/coverage_of_bands.py"""

import tempfile

import numpy as np
from measure import print_row
from tables import TABLES, load

import tnt


def compare(name, rows, seeds):
    frame, found = load(name), {True: [], False: []}
    for seed in range(seeds):
        shuffled = frame.sample(frac=1, random_state=seed)
        with tempfile.TemporaryDirectory() as out:
            for conformal, results in found.items():
                given = {"task": "quantile", "quantiles": [0.05, 0.5, 0.95], "student.conformal": conformal}
                given |= {"split.test": 0, "report": False}
                model = tnt.train(shuffled[:rows], TABLES[name].label, out, settings=given, quiet=True)
                results.append([model.evaluate(shuffled[rows:])[key] for key in ("band_coverage", "pinball")])
    (after, loss), (before, earlier_loss) = np.mean(found[True], axis=0), np.mean(found[False], axis=0)
    print_row(name, f"{rows:,}", seeds, f"{before:.1%}", f"{after:.1%}", f"{loss / earlier_loss:.3f}")


if __name__ == "__main__":
    print_row("table", "rows", "seeds", "without", "with", "pinball loss, with / without", heading=True)
    for table in ("housing", "bike"):
        compare(table, 2000, 2)
        compare(table, 8000, 1)
