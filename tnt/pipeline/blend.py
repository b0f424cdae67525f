"""A teacher is a blend of several kinds of model, in the shares that do best on rows that none of them has seen."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from tnt.pairs.fitting import is_clearly_lower
from tnt.runtime import shards
from tnt.runtime.shards import Arrays, Shard
from tnt.tasks import Task
from tnt.tasks.context import in_context

_ROUNDS = 30


class Member(Protocol):
    @property
    def reads(self) -> tuple[str, ...]:
        """The columns of the work folder's shards that it needs."""

    def scores(self, rows: Arrays) -> np.ndarray:
        """(n, outputs), in training's units and without any offset."""


Members = dict[str, Member]  # One for each kind of model.


@dataclass(frozen=True)
class StoredScores:
    """A member whose scores an earlier step has written beside the rows."""

    column: str
    task: Task | None = None  # If there is one, the column holds this task's predictions.

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.column,)

    def scores(self, rows: Arrays) -> np.ndarray:
        return self.task.scores(rows[self.column]) if self.task else rows[self.column]


@dataclass(frozen=True)
class Blend:
    folds: list[Members]  # Each has the same kinds, and they are averaged.
    shares: dict[str, float]

    def _weighted(self) -> list[tuple[float, Member]]:
        used = {kind: share / len(self.folds) for kind, share in self.shares.items() if share}
        return [(share, members[kind]) for members in self.folds for kind, share in used.items()]

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple({name for _, member in self._weighted() for name in member.reads})

    def scores(self, rows: Arrays) -> np.ndarray:
        return np.asarray(sum(share * member.scores(rows) for share, member in self._weighted()), np.float32)


class HeldOut(NamedTuple):
    """Rows that a fold's members did not learn from."""

    scores: np.ndarray  # (kinds, n, outputs), as a loss takes them.
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def scored(cls, work: str, parts: list[Shard], context: tuple[str, ...], members: Members) -> "HeldOut":
        columns = {"label", "weight", *context, *(name for member in members.values() for name in member.reads)}

        def of_shard(shard: Shard) -> "HeldOut":
            rows = shards.read_head(work, shard, columns)
            scores = [in_context(member.scores(rows), rows["weight"], rows) for member in members.values()]
            return cls(np.array(scores), rows["label"], rows["weight"])

        return cls.joined([of_shard(shard) for shard in parts])

    @classmethod
    def joined(cls, parts: list["HeldOut"]) -> "HeldOut":
        scores, labels, weights = zip(*parts, strict=True)
        return cls(np.concatenate(scores, axis=1), np.concatenate(labels), np.concatenate(weights))


def cautious_shares(task: Task, held: HeldOut) -> np.ndarray:
    """As `best_shares`, but the first kind gets a share only where the blend with it is clearly the better one.

    On an update's few rows a network can lead by chance, and each update that followed it would lose a little.
    """
    with_all, without = best_shares(task, held), np.append(0, best_shares(task, held._replace(scores=held.scores[1:])))
    losses = (held.weights * task.losses(np.tensordot(own, held.scores, 1), held.labels) for own in (with_all, without))
    return with_all if is_clearly_lower(next(losses), next(losses)) else without


def best_shares(task: Task, held: HeldOut) -> np.ndarray:
    """The share (kinds,) of each kind, after "Ensemble Selection from Libraries of Models".

    Each starts with one vote, so that none is dropped by chance. Each round gives one more to the most helpful. But a
    kind that does better alone gets all, so on these rows the blend is never worse than any of its members.
    """

    def loss(votes: np.ndarray) -> float:
        return float(held.weights @ task.losses(np.tensordot(votes / votes.sum(), held.scores, 1), held.labels))

    votes, singles = np.ones(len(held.scores)), list(np.eye(len(held.scores)))
    for _ in range(_ROUNDS):
        votes = min((votes + single for single in singles), key=loss)
    votes = min([*singles, votes], key=loss)
    return np.asarray(votes / votes.sum())
