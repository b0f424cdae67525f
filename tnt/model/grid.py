"""The scores of every pair of a row and a candidate, a block at a time and without making the pairs.

The model's expression is taken apart by what each addend reads. What reads one side is worked out once for that side,
and joins the products of two sides in one matrix product. A table of two sides is added from its cells, and trees have
a product of their own. Whatever has none of these forms is worked out on the pairs of the block.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tnt.features.encoder import Rows
from tnt.kernels.compiled import kernel, spans
from tnt.kernels.gates import BLOCK
from tnt.model.parts import Parts
from tnt.soft_trees.grid import add_grid
from tnt.soft_trees.polynomial import in_blocks
from tnt.soft_trees.scoring import SoftTrees
from tnt.terms.codes import cell_codes, cell_keys, column_codes
from tnt.terms.expressions import Code, Constant, Dot, Expression, Gated, LookUp, Product, Sum

_BLOCK_SCORES, _BLOCK_CANDIDATES = 2**21, 4096
_PAIRS_AT_ONCE = 2**15
_LOWEST = -1e300
_ZERO, _ONE = Constant(np.zeros(1)), Constant(np.ones(1))


@kernel
def _add_cells(
    ends: np.ndarray, kinds: np.ndarray, amounts: np.ndarray, starts: np.ndarray, members: np.ndarray, out: np.ndarray
) -> None:
    for output in range(len(out)):
        for row in range(out.shape[1]):
            for cell in range(ends[0, row], ends[1, row]):
                for i in range(starts[kinds[cell]], starts[kinds[cell] + 1]):
                    out[output, row, members[i]] += amounts[cell, output]


class Cells:
    """Amounts (cells, outputs) for some pairs of a row's code and a candidate's. Many may share a code."""

    def __init__(self, of_rows: np.ndarray, of_candidates: np.ndarray, amounts: np.ndarray, candidates: np.ndarray):
        """`candidates` has each candidate's code. A *kind* is the place of a code among theirs."""
        self._distinct, self._candidate_kinds = np.unique(candidates, return_inverse=True)
        kinds = np.minimum(np.searchsorted(self._distinct, of_candidates), len(self._distinct) - 1)
        kept = np.flatnonzero(self._distinct[kinds] == of_candidates)
        kept = kept[np.argsort(of_rows[kept], kind="stable")]
        self._of_rows, self._kinds, self._amounts = of_rows[kept], kinds[kept], amounts[kept]

    def add(self, row_codes: np.ndarray, span: slice, out: np.ndarray) -> None:
        """Add to `out` (outputs, n, m), which is for the candidates in `span`."""
        ends = np.array([np.searchsorted(self._of_rows, row_codes, side) for side in ("left", "right")])
        kinds = self._candidate_kinds[span]
        starts = np.append(0, np.bincount(kinds, minlength=len(self._distinct)).cumsum())
        _add_cells(ends, self._kinds, self._amounts, starts, np.argsort(kinds, kind="stable"), out)


class _Factors(NamedTuple):
    """An addend that is `scale` (outputs,) times a product of two expressions, one of each side."""

    sides: tuple[Expression, Expression]
    scale: np.ndarray
    is_dot: bool = False


class Grid:
    def __init__(self, parts: Parts, row_columns: set[int], candidates: Rows) -> None:
        """`row_columns` are the positions of the columns that come from the rows. All others are the candidates'."""
        self._parts, self._encoder, self._row_columns, self._candidates = parts, parts.encoder, row_columns, candidates
        self._outputs, size = parts.target.outputs, candidates.numbers.shape[1]
        width = BLOCK * math.ceil(size / math.ceil(size / _BLOCK_CANDIDATES) / BLOCK)
        self._spans = [slice(*span) for span in spans(size, width)]
        self.rows_at_once = min(max(_BLOCK_SCORES // (width * self._outputs), 1), 2048)

        self._alone: tuple[list[Expression], list[Expression]] = [_ZERO], [_ZERO]
        self._products: list[_Factors] = []
        self._tables: list[tuple[list[Code], Cells]] = []
        self._trees: list[tuple[SoftTrees, np.ndarray]] = []
        self._others: list[Callable[[Rows], np.ndarray]] = [] if parts.explainer else [parts.scores]
        ones = np.ones(self._outputs)
        if parts.explainer:
            self._take_apart(parts.explainer.expression(), ones)
        self._products += [_Factors((Sum((*self._alone[0],)), _ONE), ones)]
        self._products += [_Factors((_ONE, Sum((*self._alone[1],))), ones)]
        self._candidate_factors = self._factors(1, candidates)
        self._blocks = in_blocks(self._encoder.transform(candidates)) if self._trees else np.empty(0)

    def _side(self, expression: Expression) -> int | None:
        """0 if it reads only the row, 1 if only the candidate, and None if both."""
        columns = expression.columns(self._encoder)
        return 0 if columns <= self._row_columns else 1 if columns.isdisjoint(self._row_columns) else None

    def _take_apart(self, expression: Expression, scale: np.ndarray) -> None:
        if (side := self._side(expression)) is not None:
            self._alone[side].append(expression * scale)
            return
        match expression:
            case Sum(operands):
                for operand in operands:
                    self._take_apart(operand, scale)
            case Product((operand, Constant(factor))):
                self._take_apart(operand, scale * factor)
            case Product(operands) | Dot(operands) if None not in map(self._side, operands):
                first, second = (Product((*(each for each in operands if self._side(each) == s),)) for s in (0, 1))
                self._products.append(_Factors((first, second), scale, isinstance(expression, Dot)))
            case LookUp(codes, keys, table):
                own = [i for i, code in enumerate(codes) if code.column in self._row_columns]
                theirs, cells = [i for i in range(len(codes)) if i not in own], cell_codes(keys, len(codes))
                of_rows, of_candidates = (cell_keys([cells[i] for i in each]) for each in (own, theirs))
                offered = self._keys(self._candidates, [codes[i] for i in theirs])
                self._tables.append(([codes[i] for i in own], Cells(of_rows, of_candidates, table * scale, offered)))
            case Gated(trees):
                of_rows = np.isin(self._encoder.feature_columns[trees.feature], [*self._row_columns])
                self._trees.append((trees._replace(leaves=trees.leaves * scale), of_rows))
            case _:
                self._others.append(partial((expression * scale).values, self._encoder))

    def _keys(self, rows: Rows, codes: list[Code]) -> np.ndarray:
        """One side's columns of a table, as one code."""
        return cell_keys([column_codes(self._encoder, rows, *code) for code in codes])

    def _factors(self, side: int, rows: Rows) -> list[np.ndarray]:
        """One side's matrix (n, width) for each output."""
        size, by_output = rows.numbers.shape[1], [[] for _ in range(self._outputs)]  # type: ignore[var-annotated]
        for product in self._products:
            # An exposure of zero adds minus infinity, and such pairs must still be put in order.
            values = np.maximum(product.sides[side].values(self._encoder, rows), _LOWEST)
            for output in np.flatnonzero(product.scale):
                own = values if product.is_dot else values[:, [min(output, values.shape[1] - 1)]]
                by_output[output].append(np.broadcast_to(own * product.scale[output] ** side, (size, own.shape[1])))
        return [np.hstack(each) for each in by_output]

    def pairs(self, rows: Rows, which_rows: np.ndarray, which_candidates: np.ndarray) -> Rows:
        """Whole rows for the model, one for each of these pairs of positions."""
        owners = self._encoder.number_owners, self._encoder.categories
        sides = zip(owners, rows.take(which_rows), self._candidates.take(which_candidates), strict=True)
        return Rows(*(np.where(np.isin(own, [*self._row_columns])[:, None], a, b) for own, a, b in sides))

    def scores(self, rows: Rows) -> Iterator[tuple[slice, np.ndarray]]:
        """For at most `rows_at_once` rows: each span of the candidates, with its scores (outputs, n, m)."""
        size, factors = rows.numbers.shape[1], self._factors(0, rows)
        row_codes = [self._keys(rows, codes) for codes, _ in self._tables]
        features = np.ascontiguousarray(self._encoder.transform(rows).T) if self._trees else np.empty(0)
        for span in self._spans:
            width = span.stop - span.start
            out = np.empty((self._outputs, size, width))
            for own, theirs, product in zip(factors, self._candidate_factors, out, strict=True):
                np.matmul(own, theirs[span].T, out=product)
            for codes, (_, cells) in zip(row_codes, self._tables, strict=True):
                cells.add(codes, span, out)
            for trees, of_rows in self._trees:
                add_grid(
                    trees, of_rows, features, self._blocks[span.start // BLOCK : math.ceil(span.stop / BLOCK)], out
                )
            for start, stop in spans(size * width, _PAIRS_AT_ONCE) if self._others else ():
                which_rows, which_candidates = np.divmod(np.arange(start, stop), width)
                pairs = self.pairs(rows, which_rows, span.start + which_candidates)
                out.reshape(len(out), -1)[:, start:stop] += np.sum([each(pairs) for each in self._others], axis=0).T
            yield span, out
