"""Recommending, against MLlib's ALS and against scoring every pair: python benchmarks/recommending.py [PART...]

The parts are `terms`, `trees` and `groceries`.
"""

import dataclasses
import sys
import tempfile

import numpy as np
import pandas as pd
from measure import print_row, timed
from pyspark.ml.recommendation import ALS
from spark_peers import roomy_spark
from tables import CACHE, SHARED

import tnt
import tnt.spark
from tnt.model.additive import Additive
from tnt.terms.codes import EDGES, cell_keys
from tnt.terms.pairs import PairTerm, PairTerms

USERS, ITEMS, WIDTH, CELLS = 100_000, 10_000, 40, 1_000_000
PRODUCTS, DAYS, K = 2000, 28, 10
OF_VIDEOS = ["video_id", "author_id", "duration_ms", "music_id", "video_type", "upload_type", "tag"]
OF_PRODUCTS = ["product", "department", "brand", "category", "type", "manufacturer"]


def _of_terms(ratings):
    """Training gives the vocabularies. Random vectors and cells take as long to score as fitted ones."""
    given = {"pipeline": "dgbdt", "student.trees": 5, "student.epochs": 2, "student.pair_terms": 0, "report": False}
    given |= {"columns.categorical": ["user", "item"], "split.test": 0, "split.validation": 0.01}
    with tempfile.TemporaryDirectory() as out:
        parts = tnt.train(ratings, "rating", out, settings=given, quiet=True).parts
    assert len(parts.encoder.encodings) > 0.99 * (USERS + ITEMS), "Training has forgotten some users or items."
    random = np.random.default_rng(0)
    keys = np.unique(cell_keys([random.integers(0, size, CELLS) for size in (USERS, ITEMS)]))
    vectors = tuple(random.normal(size=(size, WIDTH)) for size in (USERS, ITEMS))
    pairs = PairTerm((0, 1), np.full((2, EDGES), np.inf), keys, random.normal(size=(len(keys), 1)), vectors)
    kept = [term for term in parts.predictor.terms if term.kind == "amounts"]
    predictor = Additive(parts.predictor.bias, (*kept, PairTerms.joined([pairs])))
    explainer = predictor.explainer_against(parts.encoder, parts.preprocessor.rows(ratings[:100]), np.ones(100))
    return tnt.Model(dataclasses.replace(parts, predictor=predictor, explainer=explainer))


def terms():
    random = np.random.default_rng(0)
    user, item = np.arange(3 * USERS) // 3, random.integers(0, ITEMS, 3 * USERS)
    rating = random.normal(size=USERS)[user] + random.normal(size=ITEMS)[item] + 0.1 * random.normal(size=len(user))
    model = _of_terms(ratings := pd.DataFrame({"user": user, "item": item, "rating": rating}))
    print_row("100,000 users, 10,000 items", "seconds", heading=True)
    with roomy_spark() as spark, tempfile.TemporaryDirectory() as scratch:
        ratings.to_parquet(f"{scratch}/ratings")
        als = ALS(maxIter=1).fit(spark.read.parquet(f"{scratch}/ratings"))
        users, items = spark.range(USERS).toDF("user"), spark.range(ITEMS).toDF("item")
        jobs = {
            "ALS, at its default rank of 10": lambda: als.recommendForAllUsers(K),
            f"TNT, vectors of {WIDTH} and {CELLS:,} cells": lambda: tnt.spark.recommend(model, users, items, K),
        }
        for name, job in jobs.items():
            print_row(name, f"{timed(lambda job=job: job().write.format('noop').mode('overwrite').save())[0]:.1f}")


def trees():
    """The pairs are joined before the clock starts, and only a tenth of them are scored."""
    frame, run = pd.read_parquet(SHARED / "data/large/videos.parquet").drop(columns="time"), CACHE / "videos"
    if not run.exists():
        ids = ["user_id", "video_id", "author_id", "music_id"]
        tnt.train(frame, "label", run, settings={"pipeline": "dgbdt", "columns.categorical": ids}, quiet=True)
    model, videos = tnt.load(run), frame[OF_VIDEOS].drop_duplicates("video_id")
    users = frame.drop(columns=[*OF_VIDEOS, "label"]).drop_duplicates("user_id")[:2000]
    pairs = users[:200].merge(videos, how="cross")
    model.recommend(users[:2], videos[:40])  # This loads the kernels.
    (scoring, predicted), (seconds, found) = (
        timed(lambda: model.predict(pairs)),
        timed(lambda: model.recommend(users, videos)),
    )
    best = -np.sort(-predicted.reshape(200, -1))[:, :K]
    np.testing.assert_allclose(found["probability"][: 200 * K], best.ravel(), rtol=1e-12)
    print_row("model", "pairs", "scoring them, s", "recommending, s", "ratio", heading=True)
    figures = f"{10 * scoring:.1f}", f"{seconds:.2f}", f"{10 * scoring / seconds:.1f}"
    print_row(model.parts.predictor.describe(), f"{len(users) * len(videos):,}", *figures)


def _split(purchases):
    """Who bought which of the commonest products before the last days, and which of those first in the last days."""
    is_past = purchases["time"] < purchases["time"].max() - pd.Timedelta(days=DAYS)
    past = purchases[is_past & purchases["product"].isin(purchases[is_past]["product"].value_counts().index[:PRODUCTS])]
    seen = past.groupby(["household", "product"]).size().reset_index(name="times")
    later = purchases.loc[~is_past, ["household", "product"]].drop_duplicates()
    later = later[later["household"].isin(seen["household"]) & later["product"].isin(seen["product"])]
    return seen, later.merge(seen, how="left").query("times.isna()").drop(columns="times"), purchases[is_past]


def _quality(found, wanted):
    """Recall and NDCG at K, as means over the households that bought something new."""
    hits, sizes = found.merge(wanted).groupby("household")["rank"], wanted.groupby("household").size()
    ideal = np.cumsum(1 / np.log2(np.arange(2, K + 2)))[np.minimum(sizes, K) - 1]
    gains = hits.agg(lambda ranks: (1 / np.log2(ranks + 1)).sum()).reindex(sizes.index, fill_value=0)
    return (hits.size().reindex(sizes.index, fill_value=0) / sizes).mean(), (gains / ideal).mean()


def _best_unseen(households, products, scores, seen):
    scores = scores.copy()
    scores[
        pd.Index(households).get_indexer(seen["household"]), pd.Index(products).get_indexer(seen["product"])
    ] = -np.inf
    best = np.asarray(products)[np.argsort(-scores, axis=1)[:, :K]]
    ranks = np.tile(np.arange(1, K + 1), len(households))
    return pd.DataFrame({"household": np.repeat(np.asarray(households), K), "product": best.ravel(), "rank": ranks})


def _by_als(spark, seen, options):
    with tempfile.TemporaryDirectory() as scratch:
        seen.to_parquet(f"{scratch}/seen")
        als = ALS(userCol="household", itemCol="product", ratingCol="times", implicitPrefs=True, seed=0, **options)
        model = als.setNumBlocks(2).fit(spark.read.parquet(f"{scratch}/seen"))
    users, items = model.userFactors.toPandas(), model.itemFactors.toPandas()
    return _best_unseen(users["id"], items["id"], np.stack(users["features"]) @ np.stack(items["features"]).T, seen)


def _by_tnt(seen, products):
    """Each pair that was bought is a positive row. As many pairs that were not, drawn evenly, are the negatives."""
    random, households = np.random.default_rng(0), seen[["household"]].drop_duplicates()
    drawn = seen[["household"]].assign(product=random.choice(products["product"], len(seen)))
    rows = pd.concat([seen.assign(bought=1), drawn.assign(bought=0)]).drop_duplicates(["household", "product"])
    given = {"pipeline": "dgbdt", "columns.categorical": ["household", "product"], "split.test": 0, "report": False}
    with tempfile.TemporaryDirectory() as out:
        model = tnt.train(rows.drop(columns="times").merge(products), "bought", out, settings=given, quiet=True)
    return model.recommend(households, products, K, exclude=seen)[["household", "product", "rank"]]


def groceries():
    """ALS's options are chosen on the days before the test days."""
    purchases = pd.read_parquet(SHARED / "data/large/groceries.parquet")
    for name in ("household", "product"):  # ALS takes only integers for ids.
        purchases[name] = pd.factorize(purchases[name])[0]
    seen, wanted, past = _split(purchases)
    products = past[past["product"].isin(seen["product"])][OF_PRODUCTS].drop_duplicates("product")
    households, buyers = seen["household"].unique(), seen["product"].value_counts()
    print_row(f"{wanted['household'].nunique():,} households", "recall@10", "NDCG@10", heading=True)

    def show(name, found):
        print_row(name, *(f"{each:.4f}" for each in _quality(found, wanted)))

    show("most popular", _best_unseen(households, buyers.index, np.tile(buyers * 1.0, (len(households), 1)), seen))
    with roomy_spark() as spark:
        earlier, held_out, _ = _split(past)
        tried = [{"rank": r, "alpha": a, "regParam": p} for r in (10, 40) for a in (0.3, 1, 5) for p in (0.1, 1)]
        options = max(tried, key=lambda each: _quality(_by_als(spark, earlier, each), held_out)[1])
        show(f"ALS, {options}", _by_als(spark, seen, options))
    show("TNT", _by_tnt(seen, products))


if __name__ == "__main__":
    for part in sys.argv[1:] or ("terms", "trees", "groceries"):
        globals()[part]()
