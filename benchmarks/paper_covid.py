"""The paper's COVID-CT experiment and Figure 8: python benchmarks/paper_covid.py [SEED...]

The maps are drawn in benchmarks/.cache, since the images have no open licence.
"""

import zipfile

import numpy as np
import pandas as pd
import paper
from matplotlib.figure import Figure
from sklearn.metrics import accuracy_score
from tables import CACHE, SHARED

from tnt.zoo.images.pixels import pixels

SETTINGS = paper.PLAIN | {"columns.image": "scan", "columns.group": "patient", "split.validation": 0.2}
ROWS = {
    "DenseNet": {"pipeline": "densenet"},
    "DenseNet-dGBDT": {"pipeline": "densenet-dgbdt", "student.loss": "residuals"},
}
FOLDER = CACHE / "paper/covid"  # one for all seeds, so that the backbone reads the training images once


def scans():
    index = pd.read_csv(SHARED / "data/covid_ct/index.csv.gz")
    with zipfile.ZipFile(SHARED / "data/covid_ct/covid_ct_224.zip") as archive:
        frame = index[["patient", "label"]].assign(scan=[archive.read(name) for name in index["file"]])
    return frame[index["split"] != "test"], frame[index["split"] == "test"]


def draw(student, test):
    chosen = test.groupby("label").sample(4, random_state=0)
    maps = {"teacher": student.activation_maps(chosen, teacher=True), "student": student.activation_maps(chosen)}
    figure = Figure((16, 6.5), layout="constrained")
    for i, (column, p) in enumerate(zip(figure.subplots(3, len(chosen)).T, student.predict(chosen), strict=True)):
        for axes, name in zip(column, [f"label {chosen['label'].iloc[i]}, student {p:.2f}", *maps], strict=True):
            axes.imshow(pixels(chosen["scan"].iloc[i], 224), extent=(0, 1, 0, 1))
            if name in maps:
                look = {"cmap": "RdBu_r", "interpolation": "bicubic", "alpha": 0.5, "extent": (0, 1, 0, 1)}
                axes.imshow(maps[name][i], vmin=-abs(maps[name][i]).max(), vmax=abs(maps[name][i]).max(), **look)
            axes.set(title=name, xticks=[], yticks=[])
    figure.savefig(FOLDER / "maps.png", dpi=90)


def trial(seed, _):
    train, test = scans()
    trained = dict(paper.models(train, "label", FOLDER, ROWS, SETTINGS | {"seed": seed}))
    scores = {name: model.predict(test) for name, model in trained.items()}
    draw(trained["DenseNet-dGBDT"], test)
    found = {
        name: [*paper.areas(test["label"], p), accuracy_score(test["label"], p > 0.5)] for name, p in scores.items()
    }
    known, brightness = ([pixels(scan, 224).mean() for scan in part["scan"]] for part in (train, test))
    guesses = np.array(brightness) > np.median(known)
    return found | {
        "mean brightness": [*paper.areas(test["label"], brightness), accuracy_score(test["label"], guesses)]
    }


if __name__ == "__main__":
    paper.print_table(paper.trials("covid", trial, range(3)), ["AUROC", "AUPRC", "accuracy"], {})
