"""Many tables that are each too weak to pass a test, fitted together by ridge regression with a weight for each cell.

Where several categories describe one thing, as a person's department, title and manager do, their cells overlap. Tables
that are counted one by one would each tell the same story, and only a joint fit shares it out among them.
"""

import itertools
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tnt.pairs.candidates import Piece
from tnt.pairs.rows import ScoredRows, Sources, held_out, sums_by_value, z_score
from tnt.tasks import Task
from tnt.terms.codes import have_room, lookup

_SWEEPS = 6
_LEAST_Z = 2.5  # A run makes only two such tests.
_RIDGE_ROWS = 0.2  # For each table. So all cells of a row together have the same prior, however many tables there are.


def spread_sets(columns: list[int], size: int, count: int) -> list[Sources]:
    """At most `count` sets of this size, in which all columns, and all pairs of them, come about equally often."""
    waiting, chosen, uses = list(itertools.combinations(columns, size)), list[Sources](), Counter[frozenset[int]]()

    def subsets(own: Sources) -> list[frozenset[int]]:
        return [frozenset(each) for width in (1, 2) for each in itertools.combinations(own, width)]

    while waiting and len(chosen) < count:
        chosen.append(min(waiting, key=lambda own: sum(uses[each] for each in subsets(own))))
        waiting.remove(chosen[-1])
        uses.update(subsets(chosen[-1]))
    return [tuple(sorted(each)) for each in chosen]


class JointTables(NamedTuple):
    """A candidate with one feature, which is the sum of its tables."""

    tables: list[Piece]

    @classmethod
    def fitted(cls, rows: ScoredRows, sets: tuple[Sources, ...]) -> "JointTables":
        """By coordinate descent: each table in turn takes a Newton step for all its cells, which share no row."""
        cells = [np.unique(rows.keys(sources), return_inverse=True) for sources in sets]
        amounts = [np.zeros((len(keys), rows.labels.shape[1])) for keys, _ in cells]
        scores, ridge = rows.scores.copy(), _RIDGE_ROWS * len(sets) * rows.task.typical_hessian
        for (keys, places), own in list(zip(cells, amounts, strict=True)) * _SWEEPS:
            slopes, curvatures = (sums_by_value(places, len(keys), each) for each in rows.newton_terms(scores))
            steps = np.clip((slopes + ridge * own) / (curvatures + ridge), -1, 1)
            own -= steps
            scores -= steps[places]
        tables = []
        for sources, (keys, places), own in zip(sets, cells, amounts, strict=True):
            kept = have_room(keys, len(sources))
            tables.append(Piece(sources, keys[kept], own[kept], np.bincount(places)[kept] / len(rows)))
        return cls(tables)

    def features(self, rows: ScoredRows) -> np.ndarray:
        return np.asarray(sum(lookup(each.keys, each.amounts, rows.keys(each.sources)) for each in self.tables))[
            ..., None
        ]

    def pieces(self, task: Task, weights: np.ndarray) -> list[Piece]:
        return [each._replace(amounts=each.amounts * weights[0]) for each in self.tables]


def passes_test(rows: ScoredRows, sets: tuple[Sources, ...]) -> bool:
    """Whether these tables foretell, of rows that they were not fitted to, what their single columns do not."""
    if (held := held_out(rows.blocks)).all():
        return False
    singles = JointTables.fitted(rows.take(~held), tuple((column,) for column in sorted({*itertools.chain(*sets)})))
    rows = replace(rows, scores=rows.scores + singles.features(rows)[..., 0])
    guesses = JointTables.fitted(rows.take(~held), sets).features(rows.take(held))
    return z_score(guesses.ravel(), rows.residuals[held].ravel()) > _LEAST_Z
