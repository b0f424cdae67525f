"""Table 4's Criteo columns and Figure 6, on the real sample: python benchmarks/paper_criteo.py [SEED...]"""

from functools import partial

import paper
from sklearn.metrics import log_loss, roc_auc_score
from tables import split

ROWS = paper.table_4("DeepFM")
SWEEPS = paper.figure_6(ROWS["JSDF-N-dGBDT"], 2, [(0, 1), (0.8, 1), (0.8, 3)])
# TNT hides the trees that were grown on a row, and the paper does not. Without bags, none is hidden.
LEAVES = {
    "JSDF-N, every leaf shown": ROWS["JSDF-N"] | {"forest.bootstrap": False},
    "JSDF-N, one-hot leaves": ROWS["JSDF-N"] | {"teacher.leaf_input": "one-hot"},
}
PAPER = paper.of_table_4(
    ".7853 .7889 .8004 .7970 .8136 .8168 .7958 .8044 .8079 .8095",
    ".4643 .4627 .4504 .4594 .4470 .4424 .4604 .4573 .4498 .4489",
)


def trial(rows, seed, folder):
    train, test = split("criteo", seed)
    trained = paper.models(train, "label", folder, rows, paper.PLAIN | {"seed": seed})
    scores = {name: model.predict(test) for name, model in trained}
    return {name: [roc_auc_score(test["label"], p), log_loss(test["label"], p)] for name, p in scores.items()}


if __name__ == "__main__":
    found = paper.trials("criteo", partial(trial, ROWS | SWEEPS), range(2))
    found |= paper.trials("criteo-leaves", partial(trial, LEAVES), range(2))
    paper.print_table(found, ["AUROC", "log loss"], PAPER)
    paper.print_differences(found, paper.CLAIMS, "AUROC")
