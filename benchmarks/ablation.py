"""What each part buys on the real Criteo rows, as the mean of three splits: python benchmarks/ablation.py [--all]

`--all` adds two more variants and the comparison of gates, which together double the time.
"""

import json
import sys
import tempfile
from functools import partial

import numpy as np
import torch
from accuracy import paired, train
from measure import print_row
from sklearn.metrics import roc_auc_score
from tables import REPORTED_SEEDS

from tnt import settings, tasks
from tnt.kernels.eager_trees import eager_trees
from tnt.pipeline import student, tuning, workers
from tnt.pipeline.resuming import load_prepared
from tnt.runtime import work_files
from tnt.runtime.engine import LocalEngine
from tnt.runtime.process_group import ProcessGroup
from tnt.runtime.progress import Reporter
from tnt.runtime.run import Run
from tnt.student.dgbdt import DGBDT
from tnt.teacher.inputs import normal_scores
from tnt.training.batches import WorkerRows

VARIANTS = {
    "default": {},
    "no shrinkage": {"forest.shrinkage": "none"},
    "no leaves in the teacher": {"teacher.leaves": False},
}
MORE_VARIANTS = {
    "shrinkage toward the parent": {"forest.shrinkage": "parent"},
    "more rows and networks": {"split.validation": 0.04, "teacher.members": 4},
}
GATE_TREES = 100


class Oblique(DGBDT):
    """The student with a learned mix of all features added to each gate. It starts out as the one-column student."""

    def __init__(self, rate, *arguments):
        super().__init__(*arguments)
        self.reads, self.rate, self.level = (*self.reads, "bins"), rate, normal_scores(self.bins)
        self.mix = torch.nn.Parameter(torch.zeros(len(self.level), self.feature.numel()))

    def forward(self, batch):
        (threshold, sharpness), fields = self._gates(), batch["fields"]
        values = batch["features"][:, self.feature.long()]
        z = torch.where(values.isnan(), 4 * self.missing - 2, (values.nan_to_num() - threshold) * sharpness)
        z = z.flatten(1) + self.level[torch.arange(len(self.level)), batch["bins"].long()] @ self.mix
        own = torch.arange(z.shape[1]).view_as(self.feature)
        trees = eager_trees(z, own, self.missing, torch.tensor(0), torch.tensor(1), self.leaves)
        return trees + (self.offsets(fields) * self.seen[fields]).sum(dim=1) + self.bias

    def parameter_groups(self):
        return [*super().parameter_groups(), {"params": [self.mix], "lr": self.rate}]


def gates(out, seed):
    """Test AUC of a one-column and of an oblique student, from one teacher and one greedy start."""
    config, work = settings.resolve({"seed": seed, "student.trees": GATE_TREES, "student.depth": 4}), f"{out}/work"
    run, encoded = Run(LocalEngine(), config, work, Reporter(quiet=True)), load_prepared(work).encoded
    trained_teacher = work_files.read(str(out / "work/teacher/_result.safetensors"))
    (plan,) = student.greedy_plans(run, encoded, trained_teacher, [config.student])
    given = tasks.BINARY, plan.start, encoded.bins, encoded.field_starts, plan.signs, config.student

    def fit(kind):
        """(validation loss, test AUC)."""
        with tempfile.TemporaryDirectory() as folder:
            trainer = workers.trainer(run, encoded, folder, "student", config.student, tuning.STEPS)
            learner, curve = trainer.fit(ProcessGroup(), partial(kind, *given), "", 0, 1)
        rows = WorkerRows(work, encoded.split("test"), (*learner.reads, "label", "weight"), 0, 1)
        batches = list(rows.in_order(1024))
        scores = torch.cat([learner(batch).detach() for batch in batches])
        return min(check["loss"] for check in curve), roc_auc_score(torch.cat([b["label"] for b in batches]), scores)

    return fit(DGBDT)[1], min(fit(partial(Oblique, rate)) for rate in (3e-4, 3e-3))[1]


def measure(seed, is_thorough):
    """Test AUC by variant and model."""
    found = {}
    for name, changes in (VARIANTS | MORE_VARIANTS if is_thorough else VARIANTS).items():
        out = train("criteo", seed, name.replace(" ", "-"), changes and changes | {"student.undistilled": False})
        metrics = json.loads((out / "metrics.json").read_text())["test"]
        found[name] = {model: metrics[model]["auc"] for model in ("forest", "network", "teacher", "distilled")}
        if not changes:
            found["no distillation"] = {"distilled": metrics["undistilled"]["auc"]}
        if not changes and is_thorough:
            if not (saved := out / "gates.json").exists():
                saved.write_text(json.dumps(gates(out, seed)))
            for kind, auc in zip(("one-column", "oblique"), json.loads(saved.read_text()), strict=True):
                found[f"{GATE_TREES} trees, {kind} gates"] = {"distilled": auc}
    return found


if __name__ == "__main__":
    splits = [measure(seed, "--all" in sys.argv) for seed in REPORTED_SEEDS]
    print_row("variant", "forest", "networks", "teacher", "student", "student - default", heading=True)
    default = [each["default"]["distilled"] for each in splits]
    for name, models in splits[0].items():
        aucs = {model: [each[name][model] for each in splits] for model in models}
        means = (f"{np.mean(aucs[model]):.4f}" if model in aucs else "" for model in splits[0]["default"])
        print_row(name, *means, paired(aucs["distilled"], default, 4))
