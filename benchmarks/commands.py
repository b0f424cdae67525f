"""Whole commands as a user types them, from start to exit: scripts/isolated python benchmarks/commands.py"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import best_seconds, print_row, run_command
from tables import SHARED, load

TNT = Path(sys.executable).with_name("tnt")
CRITEO = SHARED / "data/criteo/criteo.tsv.gz"


def measure(title, *arguments, **options):
    seconds, peak, *_ = run_command(TNT, *arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    print_row(title, f"{seconds:.0f}", f"{peak / 1e9:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        print_row("command", "seconds", "peak GB, all processes", heading=True)
        main = "--format", "criteo", "--out", "run", "--config", "criteo", "--master", "local[2]"
        measure("train Criteo, Spark and Horovod", "train", CRITEO, *main)
        measure("score Criteo", "score", "run", CRITEO, "--format", "criteo", "--out", "scores.parquet")
        measure("demo, on Spark", "demo")
        no_java = {"env": {"PATH": "/nonexistent", "HOME": os.environ["HOME"]}}
        for name, label, rows in (("wdbc", "diagnosis", 569), ("adult", "salary", 40_000), ("bank", "y", 40_000)):
            frame = load(name)[:rows]
            frame.to_csv("rows.csv", index=False)
            local = "rows.csv", "--label", label, "--out", name, "--engine", "local"
            measure(f"train {name}, {len(frame):,} rows, local engine", "train", *local, **no_java)
        print_row(
            "`tnt --help`", f"{best_seconds(lambda: subprocess.run([TNT, '--help'], capture_output=True)):.2f}", ""
        )
        metrics = json.loads(Path("run/metrics.json").read_text())
        print("\nCriteo stages, seconds:", {name: round(value) for name, value in metrics["seconds"].items()})
        print("Criteo test AUC:", {name: round(found["auc"], 4) for name, found in metrics["test"].items()})
