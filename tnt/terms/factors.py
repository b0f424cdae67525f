"""Factors: a vector for every value of some columns, and the dot products of those that are paired.

Each *side* is a column with its vectors. A side is either a *hub* or one of a hub's *partners*, and the term adds each
partner's product with its hub. A hub's vectors start with (bias, 1), and a partner's with (1, bias), so the product
holds both biases. Only one partner of a hub has that 1, and the others have 0.
"""

import dataclasses
from collections.abc import Collection
from functools import cached_property

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.kernels.compiled import kernel
from tnt.terms.addends import Columns
from tnt.terms.base import Term
from tnt.terms.codes import code_sources, number_code
from tnt.terms.expressions import Code, Dot, Expression, LookUp


@kernel
def _add_products(
    term: tuple[np.ndarray, ...],
    sources: np.ndarray,
    slot_starts: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    out: np.ndarray,
) -> None:
    """`term` has the first six fields of `Factors`."""
    columns, edges, hubs, directions, starts, vectors = term
    places = np.empty((len(columns), len(out)), np.int64)  # Rows of `vectors`.
    for side, column in enumerate(columns):
        is_category, position, own, hub = sources[column, 0], sources[column, 1], edges[side], hubs[side]
        for row in range(len(out)):
            code = (
                slots[position, row] - slot_starts[position]
                if is_category
                else number_code(numbers[position, row], own)
            )
            places[side, row] = starts[side] + code
        for row in range(len(out) if hub != side else 0):
            left, right, product = places[hub, row], places[side, row], 0.0
            if left < starts[hub + 1] and right < starts[side + 1]:
                for k in range(vectors.shape[1]):
                    product += np.float64(vectors[left, k]) * vectors[right, k]
                for output in range(out.shape[1]):
                    out[row, output] += product * directions[side, output]


@dataclasses.dataclass(frozen=True, eq=False)
class Factors(Term):
    kind = "factors"

    columns: np.ndarray  # (sides,)
    edges: np.ndarray  # (sides, EDGES)
    hubs: np.ndarray  # (sides,) The side that is each one's hub. A hub is its own, and comes before its partners.
    directions: np.ndarray  # (sides, outputs) A partner's product is multiplied by this.
    starts: np.ndarray  # (sides + 1,): side s has the rows from starts[s] up to starts[s + 1], one for each code.
    vectors: np.ndarray  # (rows, 2 + rank) float32
    # Only an update reads the last two. Their last axis is the bias and then the vector.
    log_variances: np.ndarray  # (rows, 1 + rank) float16
    priors: np.ndarray  # (sides, 2, 1 + rank) The mean and the variance for a value without rows.

    def rows_of(self, side: int) -> slice:
        return slice(self.starts[side], self.starts[side + 1])

    @cached_property
    def links(self) -> list[tuple[int, int]]:
        """Each partner's hub, and the partner."""
        return [(hub, side) for side, hub in enumerate(self.hubs.tolist()) if hub != side]

    def _pair(self, link: tuple[int, int]) -> Columns:
        return tuple(sorted(self.columns[list(link)].tolist()))

    @cached_property
    def pairs(self) -> set[Columns]:
        return set(map(self._pair, self.links))

    @cached_property
    def _expressions(self) -> list[Expression]:
        """They are made once, so that an export which meets a hub's table twice can tell, and writes it once."""
        tables = [
            LookUp.by_position(Code(column, self.edges[side]), self.vectors[self.rows_of(side)])
            for side, column in enumerate(self.columns.tolist())
        ]
        return [Dot((tables[hub], tables[side])) * self.directions[side] for hub, side in self.links]

    def expressions(self, encoder: Encoder) -> list[Expression]:
        return self._expressions

    def describe(self) -> str:
        return f"vectors for {len(self.pairs)} {'pair' if len(self.pairs) == 1 else 'pairs'} of columns"

    def add_scores(self, encoder: Encoder, rows: Rows, out: np.ndarray) -> None:
        term = self.columns, self.edges, self.hubs, self.directions, self.starts, self.vectors
        _add_products(term, code_sources(encoder), encoder.vocabulary.starts, *rows, out)

    def scaled(self, factor: float | np.ndarray) -> "Factors":
        return dataclasses.replace(self, directions=np.dot(self.directions, factor))

    def without(self, encoder: Encoder, dropped: Collection[Columns]) -> "Factors | None":
        kept = sorted({side for link in self.links if self._pair(link) not in dropped for side in link})
        if not kept:
            return None
        rows, sizes = np.r_[tuple(map(self.rows_of, kept))], np.diff(self.starts)[kept]
        return Factors(
            columns=self.columns[kept],
            edges=self.edges[kept],
            hubs=np.searchsorted(kept, self.hubs[kept]),
            directions=self.directions[kept],
            starts=np.cumsum([0, *sizes]),
            vectors=self.vectors[rows],
            log_variances=self.log_variances[rows],
            priors=self.priors[kept],
        )
