"""What each part buys on the real Criteo rows, as the mean of three splits: python benchmarks/ablation.py [--all]

`--all` adds two more variants.
"""

import json
import sys

import numpy as np
from accuracy import paired, train
from measure import print_row
from tables import REPORTED_SEEDS

VARIANTS = {
    "default": {},
    "no shrinkage": {"forest.shrinkage": "none"},
    "no leaves in the teacher": {"teacher.leaves": False},
}
MORE_VARIANTS = {
    "shrinkage toward the parent": {"forest.shrinkage": "parent"},
    "more rows and networks": {"split.validation": 0.04, "teacher.members": 4},
}


def measure(seed, is_thorough):
    """Test AUC by variant and model."""
    found = {}
    for name, changes in (VARIANTS | MORE_VARIANTS if is_thorough else VARIANTS).items():
        out = train("criteo", seed, name.replace(" ", "-"), changes and changes | {"student.undistilled": False})
        metrics = json.loads((out / "metrics.json").read_text())["test"]
        found[name] = {model: metrics[model]["auc"] for model in ("forest", "network", "teacher", "distilled")}
        if not changes:
            found["no distillation"] = {"distilled": metrics["undistilled"]["auc"]}
    return found


if __name__ == "__main__":
    splits = [measure(seed, "--all" in sys.argv) for seed in REPORTED_SEEDS]
    print_row("variant", "forest", "networks", "teacher", "student", "student - default", heading=True)
    default = [each["default"]["distilled"] for each in splits]
    for name, models in splits[0].items():
        aucs = {model: [each[name][model] for each in splits] for model in models}
        means = (f"{np.mean(aucs[model]):.4f}" if model in aucs else "" for model in splits[0]["default"])
        print_row(name, *means, paired(aucs["distilled"], default, 4))
