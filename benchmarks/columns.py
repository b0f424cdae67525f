"""What ten times the columns cost in `tnt check` and in each stage: python benchmarks/columns.py [parquet|csv]

The rows are generated, and a tenth of the columns are categories. Runs are on the local engine, at the defaults but
for the refit, which only the narrower table would get. The stages after Prepare do not read the file, so a CSV file's
runs stop there.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import print_row, timed

from tnt.settings import STAGES

ROWS, WIDTHS = 3000, (1000, 10_000)


def table(columns):
    random = np.random.default_rng(0)
    x = random.normal(size=(columns, ROWS)).round(3)
    labels = np.linspace(0.6, 0.05, 20) @ x[1:21] + random.logistic(size=ROWS) > 0
    cells = {f"x{i}": own if i % 10 else random.choice([*"abcdefgh"], ROWS) for i, own in enumerate(x)}
    return pd.DataFrame(cells | {"label": labels.astype(int)})


def seconds(columns, format):
    """Those of `tnt check`, of each stage that is run, and of the whole `tnt train`."""
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/rows.{format}"
        getattr(table(columns), f"to_{format}")(path, index=False)
        train = "train", "--out", f"{scratch}/run", "--engine", "local", "--set", "student.refit=false"
        train += ("--until", "prepare") if format == "csv" else ()
        commands = ([sys.executable, "-m", "tnt", *each, path, "--label", "label"] for each in (["check"], train))
        check, whole = (timed(partial(subprocess.run, each, check=True, capture_output=True))[0] for each in commands)
        stages = json.loads(Path(scratch, "run/metrics.json").read_text())["seconds"] if format != "csv" else {}
        return np.array([check, *(stages.get(name, np.nan) for name in STAGES), whole])


if __name__ == "__main__":
    print_row("file", "columns", "`tnt check`", *STAGES, "`tnt train`", heading=True)
    for format in sys.argv[1:] or ("parquet", "csv"):
        seconds(100, format)  # A first run reads the libraries from disk, which would flatter the ratio.
        few, many = (seconds(columns, format) for columns in WIDTHS)
        for title, figures in zip((*WIDTHS, "ratio"), (few, many, many / few), strict=True):
            print_row(format, title, *("" if np.isnan(each) else f"{each:.1f}" for each in figures))
