"""Scoring every stage on validation and test rows. Students are scored by the kernel that will serve them."""

import functools
import operator
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tnt import links, shards
from tnt.metrics import Tally
from tnt.shards import SPLITS, Shard
from tnt.stages.encode import Encoded
from tnt.stages.engine import deal
from tnt.stages.gate import Incumbent
from tnt.stages.run import Run, Shared
from tnt.trees import soft


@dataclass
class _Sums:
    tallies: dict[str, Tally]
    agreement: np.ndarray  # products of (1, student's score, teacher's score), summed over rows and outputs

    def __add__(self, other: "_Sums") -> "_Sums":
        tallies = {name: tally + other.tallies[name] for name, tally in self.tallies.items()}
        return _Sums(tallies, self.agreement + other.agreement)


def evaluate(
    run: Run,
    encoded: Encoded,
    students: dict[str, soft.SoftTrees],
    incumbent: Incumbent | None,
    given_test: bool,
    folder: str,
) -> dict[str, dict[str, Any]]:
    """For each split: "metrics" by model, the student's score "bands", and its "fidelity" to the teacher."""
    labels, work, rate = encoded.labels, run.work, run.settings.negative_rate
    task, shared = labels.target.task, Shared.write(f"{folder}/_students.pickle", students)
    rival = incumbent and Shared.write(f"{folder}/_incumbent.pickle", incumbent)

    def sums_of(shard: Shard) -> _Sums:
        encoding = encoded.encoding.get()
        table, rows = encoding.read(shard)
        weights, truth = labels.of(table)
        if rate < 1 and not (given_test and shard.split == "test"):
            weights = weights / np.where(truth[:, 0], 1, rate)  # back to the true balance
        stored = shards.read(work, shard, ["forest", "soft"])
        network = shards.read_file(shard.path(f"{work}/teacher/network"))["score"]
        earlier = {
            "forest": links.raw_scores(task, stored["forest"].astype(float)),
            "network": network,
            "teacher": stored["soft"],
        }
        scores = {name: values + np.log(rate) for name, values in earlier.items()}
        for name, trees in shared.get().items():
            scores[name] = (soft.scores(trees, encoding.encoder, rows) - labels.center) / labels.scale
        if rival:
            scores["incumbent"] = (rival.get().scores(table) - labels.center) / labels.scale
        pair = [links.predictions(task, scores[name]).ravel() for name in ("student", "teacher")]
        terms = np.array([np.ones(len(pair[0])), *pair])
        return _Sums({name: Tally.of(task, values, truth, weights) for name, values in scores.items()}, terms @ terms.T)

    def produce(hand: list[Shard]) -> Iterator[tuple[int, bytes]]:
        yield SPLITS.index(hand[0].split), pickle.dumps(functools.reduce(operator.add, map(sums_of, hand)))

    def consume(split: int, parts: Iterator[bytes]) -> dict[str, Any]:
        sums = functools.reduce(operator.add, map(pickle.loads, parts))
        means = sums.agreement / sums.agreement[0, 0]
        (own, both), (_, other) = means[1:, 1:] - np.outer(means[0, 1:], means[0, 1:])
        bands = sums.tallies["student"].bands(100)
        for band in bands:
            band |= {name: band[name] * labels.scale + labels.center for name in ("actual", "predicted")}
        return {
            "metrics": {name: tally.metrics(labels.scale) for name, tally in sums.tallies.items()},
            "bands": bands,
            "fidelity": {
                "correlation": float(both / np.sqrt(own * other)) if min(own, other) > 1e-12 else None,
                "rms_difference": labels.scale * float(np.sqrt(max(means[1, 1] - 2 * means[1, 2] + means[2, 2], 0))),
            },
        }

    hands = [hand for split in SPLITS[1:] for hand in deal(encoded.split(split), run.engine.slots)]
    return {SPLITS[key]: result for key, result in sorted(run.engine.reduce_by_key(produce, hands, consume, 3).items())}
