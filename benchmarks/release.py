"""Whole commands against those of the last release: scripts/isolated python benchmarks/release.py [PART...]

Both versions run in turn, at their defaults, with their kernels compiled beforehand. The small tables go through the
local engine. A number stands for so many generated rows, which go through Spark with two DDP workers, and `prepare`
stops after that stage, on 1M of them.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import runs
from measure import print_row, timed
from suite_tables import splits
from tables import CACHE

RELEASE, ROOT = "263aa9c", Path(__file__).resolve().parents[1]
SPARK = "--master", "local[2]", "--set", "training.workers=2"


def sources():
    """The folder to import each version from."""
    folder = CACHE / RELEASE
    if not folder.exists():
        subprocess.run(["git", "archive", f"--prefix={RELEASE}/", "-o", f"{folder}.tar", RELEASE], cwd=ROOT, check=True)
        shutil.unpack_archive(f"{folder}.tar", CACHE)
    return folder, ROOT


def python(source, *arguments):
    # Python puts the working folder on its path, so that must hold neither version.
    options = {"cwd": CACHE, "env": os.environ | {"PYTHONPATH": str(source)}, "capture_output": True}
    subprocess.run([sys.executable, *map(str, arguments)], check=True, **options)


def arguments_for(part):
    if part == "prepare":
        return runs.data(1_000_000), "--label", "label", "--until", "prepare", *SPARK
    if part.isdigit():
        return runs.data(int(part)), "--label", "label", "--test", runs.data(runs.TEST_ROWS), *SPARK
    train, test, label, _ = splits(part)[0]
    for name, frame in {"train": train, "test": test}.items():
        frame.to_parquet(CACHE / f"{name}.parquet", index=False)
    return "train.parquet", "--label", label, "--test", "test.parquet", "--engine", "local"


def measure(source, arguments):
    """Seconds, test AUC, and the megabytes in the work folder."""
    out = CACHE / "against-release"
    shutil.rmtree(out, ignore_errors=True)
    seconds, _ = timed(lambda: python(source, "-m", "tnt", "train", *arguments, "--out", out))
    metrics = out / "metrics.json"
    auc = f"{json.loads(metrics.read_text())['test']['student']['auc']:.4f}" if metrics.exists() else ""
    return seconds, auc, sum(path.stat().st_size for path in (out / "work").rglob("*") if path.is_file()) / 1e6


if __name__ == "__main__":
    CACHE.mkdir(exist_ok=True)
    for source in sources():
        python(source, "-m", "tnt.precompile")
    print_row("table", f"{RELEASE}: s", "AUC", "MB", "now: s", "AUC", "MB", "ratio of times", heading=True)
    for part in sys.argv[1:] or ("wdbc", "adult", "amazon", "courses", "prepare", "1000000", "10000000"):
        arguments = arguments_for(part)
        old, new = (measure(source, arguments) for source in sources())
        cells = (cell for seconds, auc, size in (old, new) for cell in (f"{seconds:.0f}", auc, f"{size:,.0f}"))
        print_row(part, *cells, f"{new[0] / old[0]:.2f}")
