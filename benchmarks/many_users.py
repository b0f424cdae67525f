"""Default runs on Spark with two workers, on generated users and items: python benchmarks/many_users.py [ROWS...]

A user has 15 rows and an item 750 at every size, so a larger table is no easier. `shrunk_vectors.py` makes the rows.
"""

import json
import sys

import runs
from measure import print_row
from tables import CACHE, SHARED

sys.path.append(str(SHARED))
import shrunk_vectors

_FILE_ROWS = 1_000_000


def data(rows):
    folder = CACHE / f"tastes-{rows}"
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)
        frame = shrunk_vectors.tastes(rows // 15, rows // 750, rows)[0]
        for start in range(0, rows, _FILE_ROWS):
            frame[start : start + _FILE_ROWS].to_parquet(folder / f"part-{start}.parquet", index=False)
        (folder / "_SUCCESS").touch()
    return folder


if __name__ == "__main__":
    gigabytes = "all processes, GB", "driver, GB", "largest task, GB", "disk, GB"
    print_row("rows", "users", "seconds", "µs a row", *gigabytes, "1 - AUC", "stages", heading=True)
    for rows in map(int, sys.argv[1:] or (3_000_000, 30_000_000)):
        usage, metrics = runs.train(data(rows), out := CACHE / f"many-users-{rows}", ())
        sizes = (f"{each / 1e9:.1f}" for each in (usage.memory, usage.own_memory, usage.task_memory, usage.disk))
        stages = {name: round(each) for name, each in json.loads((out / "run.json").read_text())["seconds"].items()}
        times = f"{usage.seconds:,.0f}", f"{1e6 * usage.seconds / rows:.0f}"
        print_row(
            f"{rows:,}", f"{rows // 15:,}", *times, *sizes, f"{1 - metrics['test']['student']['auc']:.4f}", stages
        )
