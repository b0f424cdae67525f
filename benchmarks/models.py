"""The survey's models against their peers, in one table: python benchmarks/models.py [PART...] [SEED...]"""

import json
import pickle
import shutil
import sys
from typing import NamedTuple
from unittest import mock

import lightgbm as lgb
import numpy as np
import pandas as pd
import pictures
import xgboost
from measure import print_row, timed
from scipy.stats import special_ortho_group
from sklearn import ensemble, tree
from sklearn.metrics import accuracy_score, roc_auc_score
from tables import CACHE, REPORTED_SEEDS, TABLES, split, yardstick_module

import tnt
from tnt.pipeline.resuming import load_prepared
from tnt.runtime import shards

OUT = CACHE / "models"


class Result(NamedTuple):
    quality: float  # test AUC for two classes, else accuracy
    seconds: float
    bytes: int


def of_run(folder, stages=None):
    metrics = json.loads((folder / "metrics.json").read_text())
    found = next(metrics["test"][name] for name in ("student", "teacher", "forest") if name in metrics["test"])
    seconds = sum(metrics["seconds"].get(stage, 0) for stage in stages or ("forest", "teacher", "student"))
    size = sum(path.stat().st_size for path in (folder / "model").glob("*/*"))
    return Result(found["auc" if "positives" in found else "accuracy"], seconds, size)


def ours(train, test, label, seed, variants, engine="local", **given):
    """Each variant's result, after a fresh start."""
    shutil.rmtree(OUT, ignore_errors=True)
    tnt.compare(train, label, OUT, variants, test, {"seed": seed, "report": False} | given, engine=engine, quiet=True)
    return {name: of_run(OUT / name) for name in variants}


def theirs(model, x, y, x_test, y_test):
    seconds, _ = timed(lambda: model.fit(x, y))
    p = model.predict_proba(x_test)
    quality = roc_auc_score(y_test, p[:, 1]) if p.shape[1] == 2 else accuracy_score(y_test, model.classes_[p.argmax(1)])
    return Result(quality, seconds, len(pickle.dumps(model)))


def encoded_rows():
    """The last run's own training and test features, so that a peer differs only in how it grows trees."""
    work = f"{OUT}/work"
    for part in ("train", "test"):
        rows = shards.sample(work, load_prepared(work).encoded.split(part), ["features", "label"], 10**9)
        yield from (rows["features"], rows["label"].argmax(1) if rows["label"].shape[1] > 1 else rows["label"][:, 0])


def like(pipeline, **forest):
    return {"pipeline": pipeline, "forest": {"bins": 256} | forest}


def classic(seed):
    # TNT counts a unit of hessian as four rows.
    boosting = {"trees": 100, "depth": 6, "feature_share": 1, "bootstrap": False, "strength": 4, "min_leaf_rows": 4}
    common = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1, "reg_lambda": 1, "min_child_weight": 1}
    for name in ("adult", "bank", "credit", "letter"):
        depth = 64 if name == "letter" else 12  # its labels have no noise
        pairs = {
            "cart": (
                like("cart", depth=8, min_leaf_rows=20),
                tree.DecisionTreeClassifier(max_depth=8, min_samples_leaf=20),
            ),
            "rf": (
                like("rf", trees=100, depth=depth, min_leaf_rows=1),
                ensemble.RandomForestClassifier(max_depth=depth, n_jobs=-1),
            ),
            "gbdt": (
                like("gbdt", **boosting, per_class=True),
                lgb.LGBMClassifier(**common, num_leaves=64, min_child_samples=1, verbose=-1),
            ),
        }
        if name == "adult":
            pairs["xgboost"] = like("xgboost", **boosting), xgboost.XGBClassifier(**common)
            pairs["adaboost"] = (
                like("adaboost"),
                ensemble.AdaBoostClassifier(
                    tree.DecisionTreeClassifier(max_depth=3), n_estimators=80, learning_rate=0.5
                ),
            )
            pairs["cdt"] = like("cdt"), tree.DecisionTreeClassifier(max_depth=3)
        found = ours(*split(name, seed), TABLES[name].label, seed, {k: pair[0] for k, pair in pairs.items()})
        rows = list(encoded_rows())
        for model, (_, peer) in pairs.items():
            yield (
                name,
                model,
                found[model],
                type(peer).__name__.removesuffix("Classifier"),
                theirs(peer.set_params(random_state=seed), *rows),
            )


def oblique(seed):
    for name, depth in (("wdbc", 2), ("letter", 6)):
        label, (train, test) = TABLES[name].label, split(name, seed)
        x = train.drop(columns=label)
        turn = special_ortho_group.rvs(x.shape[1], random_state=seed)
        turned = [
            ((each[x.columns] - x.mean()) / x.std() @ turn).add_prefix("x").join(each[label]) for each in (train, test)
        ]
        variants = {k: {"pipeline": k, "forest.depth": depth, "student.depth": depth} for k in ("cart", "odt", "sdt")}
        found = ours(*turned, label, seed, variants)
        yield from (
            (f"{name}, rotated", f"{k}, depth {depth}", found[k], "cart", found["cart"]) for k in ("odt", "sdt")
        )


def deep_forests(name, rows, as_columns, label, seed, **given):
    # The default, and as many trees in a level's two forests as the peer has.
    sizes = {str(trees): {"pipeline": "deepforest", "forest.trees": trees} for trees in (80, 250)}
    found = ours(*rows, label, seed, sizes, "spark", **given)
    parts = (part for each in as_columns for part in (each.drop(columns=label), each[label]))
    peer = theirs(ensemble.RandomForestClassifier(500, n_jobs=-1, random_state=seed), *parts)
    return [(name, f"deepforest, {size} trees", found[size], "RandomForest, 500 trees", peer) for size in sizes]


def deep(seed):
    rows = split("letter", seed)
    return deep_forests("letter", rows, rows, "lettr", seed)


def scanning(seed):
    given = {"columns.image": "image", "images.size": 28}
    return deep_forests("Fashion-MNIST", pictures.fashion_files(), pictures.fashion_pixels(), "label", seed, **given)


def neural(seed):
    for name, rows, label, backbone, given in [
        ("letter", split("letter", seed), "lettr", "mlp", {}),
        ("Fashion-MNIST", pictures.fashion_pixels(), "label", "mlp", {}),
        ("CIFAR-10", pictures.cifar_files(), "label", "densenet", {"columns.image": "image", "images.size": 64}),
    ]:
        variants = {head: {"pipeline": f"{backbone}-{head}"} for head in ("dndf", "nbdt")}
        variants |= {"hard": variants["nbdt"] | {"student.inference": "hard"}, "own": {"pipeline": backbone}}
        found = ours(*rows, label, seed, variants, **given, **{"teacher.members": 1, "teacher.blend": False})
        for k, model in (("dndf", "dndf"), ("nbdt", "nbdt, soft"), ("hard", "nbdt, hard")):
            yield name, model, found[k], f"its backbone, {backbone}", found["own"]


def tuned(seed):
    """The NBDT as in its paper, where the whole network learns. The epochs are what two cores can afford."""
    variants = {k: {"pipeline": "densenet-nbdt", "student.inference": k} for k in ("soft", "hard")}
    given = {"columns.image": "image", "images.size": 64, "images.tune": True, "training.workers": 2}
    given |= {"teacher.epochs": 5, "student.epochs": 3, "student.undistilled": False}
    found = ours(*pictures.cifar_files(), "label", seed, variants | {"own": {"pipeline": "densenet"}}, "spark", **given)
    yield from (("CIFAR-10", f"nbdt, {k}", found[k], "its backbone, densenet, tuned", found["own"]) for k in variants)


def yardstick_scores(train, test, label):
    """The yardstick's result, and its scores of both tables. It returns no model, so its calls are listened to."""
    module, boosters, encoded = yardstick_module(), [], []

    def kept(function, into):
        return lambda *arguments, **options: into.append(function(*arguments, **options)) or into[-1]

    with (
        mock.patch.object(lgb, "train", kept(lgb.train, boosters)),
        mock.patch.object(module, "encode", kept(module.encode, encoded)),
    ):
        seconds, found = timed(lambda: module.compare(train, test, label))
    best = min(boosters[1:], key=lambda booster: booster.best_score["valid_0"]["binary_logloss"])
    return Result(found["yardstick"]["auc"], seconds, len(best.model_to_string())), np.split(
        best.predict(encoded[0]), [len(train)]
    )


def distilled(seed, names=("adult", "criteo")):
    for name in names:
        label, (train, test) = TABLES[name].label, split(name, seed)
        peer, scores = yardstick_scores(train, test, label)
        known, new = (each.drop(columns=label).assign(score=p) for each, p in zip((train, test), scores, strict=True))
        shutil.rmtree(OUT, ignore_errors=True)
        model = tnt.distill(known, "score", OUT, test=new, settings={"seed": seed, "report": False}, quiet=True)
        metrics = json.loads((OUT / "metrics.json").read_text())
        size = sum(path.stat().st_size for path in (OUT / "model").glob("*/*"))
        found = Result(roc_auc_score(test[label], model.predict(test)), sum(metrics["seconds"].values()), size)
        print(f"{name}: fidelity {metrics['fidelity']['test']}", file=sys.stderr)
        yield name, "distill, no labels", found, "yardstick", peer


def trials(part, seed):
    """Kept until the file is deleted."""
    path = CACHE / f"models-{part.__name__}-{seed}.json"
    if not path.exists():
        path.write_text(json.dumps(list(part(seed))))
    return json.loads(path.read_text())


if __name__ == "__main__":
    known = classic, oblique, deep, scanning, neural, tuned, distilled
    parts = [part for part in known if part.__name__ in sys.argv]
    seeds = [int(each) for each in sys.argv if each.isdigit()] or REPORTED_SEEDS
    print_row("data", "model", "peer", "ours", "peer's", "difference", "seconds", "MB", heading=True)
    for part in parts or known:
        for rows in zip(*(trials(part, seed) for seed in seeds), strict=True):
            data, model, _, peer, _ = rows[0]
            own, other = (pd.DataFrame([row[i] for row in rows], columns=Result._fields) for i in (2, 4))
            gap = own["quality"] - other["quality"]
            cells = [f"{each['quality'].mean():.4f}" for each in (own, other)]
            cells.append(f"{gap.mean():+.4f}" + f" ± {gap.sem():.4f}" * (len(gap) > 1))
            cells += [
                " / ".join(f"{each[k].mean() / unit:.3g}" for each in (own, other))
                for k, unit in (("seconds", 1), ("bytes", 1e6))
            ]
            print_row(data, model, peer, *cells)
