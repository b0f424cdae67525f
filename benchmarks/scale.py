"""TNT and its peers on generated rows in Criteo's shape: python benchmarks/scale.py [PART...] [ROWS...]

Each part prints its table, and times TNT and its peers in one go. docs/speed.png is drawn from the latest of each.
Numbers of rows, such as 1000000, limit the parts `sizes` and `forest` to those tables.
"""

import json
import sys
from pathlib import Path

import forest
import jobs
import networks
from matplotlib.figure import Figure
from tables import CACHE

PARTS = {
    "sizes": jobs.sizes,
    "forest": forest.forests,
    "teacher": networks.teacher,
    "vocabulary": networks.vocabulary,
    "student": networks.student,
    "workers": networks.workers,
    "batches": networks.batches,
    "wide": jobs.wide,
    "traffic": jobs.traffic,
}


def plot(leads, path):
    figure = Figure(figsize=(8, 0.8 + 0.26 * len(leads)), layout="constrained")
    axes, values = figure.subplots(), list(leads.values())
    colours = ["#2b6cb0" if lead >= 1 else "#c05621" for lead in values]
    axes.barh(list(leads), [lead - 1 for lead in values], left=1, color=colours)
    for row, lead in enumerate(values):
        axes.annotate(f" {lead:.2f}" if lead < 10 else f" {lead:.0f}", (max(lead, 1), row), va="center", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="TNT's speed over the peer's; below 1 is a loss", ylim=(len(leads) - 0.4, -0.6))
    axes.set_xlim(min(values) / 1.5, max(values) * 2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_title("Generated rows, 2 cores", loc="left")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    CACHE.mkdir(exist_ok=True)
    counts = [int(each) for each in sys.argv[1:] if each.isdigit()]
    for name in [each for each in sys.argv[1:] if not each.isdigit()] or PARTS:
        leads = PARTS[name](counts) if counts and name in ("sizes", "forest") else PARTS[name]()
        (CACHE / f"leads-{name}.json").write_text(json.dumps(leads or {}))
    saved = [json.loads(path.read_text()) for name in PARTS if (path := CACHE / f"leads-{name}.json").exists()]
    if any(saved):
        plot(
            {name: lead for part in saved for name, lead in part.items()}, Path(__file__).parents[1] / "docs/speed.png"
        )
