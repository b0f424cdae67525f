"""Learning curves on the large tables, beside the peers: python benchmarks/large.py [--ablation] [TABLE...]

The last fifth of a real table are its test rows, and each step of the curve is a random sample of the others. The peers
are told which integers are ids, and TNT is not. Each result is kept on disk until its file is deleted.
`--ablation` takes one part of the recipe away at a time instead, on a quarter of the rows.
"""

import itertools
import pickle
import sys
import time

import generated
import numpy as np
import pandas as pd
from measure import print_row
from suite import by_catboost, by_tnt, by_yardstick, errors
from suite_tables import Split
from tables import CACHE, SHARED

_IDS = {
    "videos": ["user_id", "video_id", "author_id", "music_id", "tab", *(f"onehot_feat{i}" for i in range(18))],
    "claims": [],
    "groceries": ["household", "product", "store", "manufacturer"],
    "generated": [],
}
ABLATIONS = {
    "no shrinkage": {"forest.shrinkage": "none"},
    "no leaves": {"teacher.leaves": False},
    "no distillation": {"pipeline": "dgbdt"},
}
_SHARES = 1 / 16, 1 / 4, 1
_GENERATED_ROWS, _RESAMPLES = 1_200_000, 30


def split(name, share=1):
    if name == "generated":
        frame = generated.rows(0, _GENERATED_ROWS).to_pandas()
    else:
        frame = pd.read_parquet(SHARED / f"data/large/{name}.parquet")
    train, test = frame[: len(frame) * 4 // 5], frame[len(frame) * 4 // 5 :]
    train = train[np.random.default_rng(0).random(len(train)) < share]
    return Split(train, test, "label", "regression" if name == "claims" else "binary")


def measured(name, share, trainer, ablation=""):
    """The trainer's result, with the processor's seconds."""
    path = CACHE / f"large-{name}-{share:g}-{trainer.__name__}{ablation}.pickle"
    if not path.exists():
        *frames, label, task = split(name, share)
        settings = ({"columns.time": "time"} if "time" in frames[0] else {}) | ABLATIONS.get(ablation, {})
        extras = [settings] if trainer is by_tnt else []
        if trainer is not by_tnt:
            ids = dict.fromkeys([*_IDS[name], *frames[0].select_dtypes("category")], str)
            frames = [frame.drop(columns="time", errors="ignore").astype(ids) for frame in frames]
        started = time.process_time()
        result = trainer(*frames, label, task, *extras)
        CACHE.mkdir(exist_ok=True)
        path.write_bytes(pickle.dumps(result | {"seconds": time.process_time() - started}))
    return pickle.loads(path.read_bytes())


def report(name, share):
    parts = [split(name, share)]
    ours, *peers = results = [[measured(name, share, each)] for each in (by_tnt, by_catboost, by_yardstick)]
    found = [errors(parts, result) for result in results]
    better = peers[np.argmin(found[1:])]
    noise = np.std([errors(parts, ours, seed) / errors(parts, better, seed) for seed in range(_RESAMPLES)])
    ratio, seconds = (
        f"{found[0] / min(found[1:]):.3f} ± {noise:.3f}",
        (f"{each[0]['seconds']:,.0f}" for each in results),
    )
    print_row(name, f"{len(parts[0].train):,}", *(f"{each:.4f}" for each in found), ratio, " / ".join(seconds))


def ablate(name, share=1 / 4):
    parts = [split(name, share)]
    found = [errors(parts, [measured(name, share, by_tnt, each)]) for each in ("", *ABLATIONS)]
    print_row(name, f"{len(parts[0].train):,}", *(f"{each:.4f}" for each in found))


if __name__ == "__main__":
    tables = [each for each in sys.argv[1:] if each != "--ablation"] or list(_IDS)
    if "--ablation" in sys.argv:
        print_row("table", "rows", "default", *ABLATIONS, heading=True)
        for table in tables:
            ablate(table)
    else:
        print_row("table", "rows", "TNT", "CatBoost", "LightGBM", "TNT / better peer", "core-seconds", heading=True)
        for table, share in itertools.product(tables, _SHARES):
            report(table, share)
