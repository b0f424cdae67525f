"""What every kind of candidate offers, and how the chosen ones become terms that fit the model's room."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from tnt.pairs.rows import ScoredRows, Sources
from tnt.tasks import Task
from tnt.terms.pairs import NO_VECTORS


class Piece(NamedTuple):
    """A term, or a part of one, that does not know its columns' edges yet."""

    sources: Sources
    keys: np.ndarray  # (cells,) sorted
    amounts: np.ndarray  # (cells, outputs)
    shares: np.ndarray  # (cells,) Of the training rows, those in each cell.
    vectors: tuple[np.ndarray, ...] = NO_VECTORS
    left_out: float = 0.0  # The share of the training rows whose cells found no room.


class Candidate(Protocol):
    def features(self, rows: ScoredRows) -> np.ndarray:
        """(n, outputs, width), for rows that it was not made from."""

    def pieces(self, task: Task, weights: np.ndarray) -> list[Piece]:
        """They add up to its features times these weights (width,)."""


def _worth(piece: Piece) -> np.ndarray:
    """About what each cell takes off the loss."""
    return np.asarray(piece.shares * np.square(piece.amounts).sum(axis=1))


def _only(piece: Piece, is_kept: np.ndarray) -> Piece:
    keys, amounts, shares = (each[is_kept] for each in (piece.keys, piece.amounts, piece.shares))
    left_out = piece.left_out + float(piece.shares[~is_kept].sum())
    return piece._replace(keys=keys, amounts=amounts, shares=shares, left_out=left_out)


def within_room(pieces: Iterable[Piece], most_cells: int) -> list[Piece]:
    """The cells that are worth most. The others go as the pieces come, so that all are never held at once."""
    kept: list[Piece] = []
    for piece in pieces:
        kept.append(piece)
        if (excess := sum(len(each.keys) for each in kept) - most_cells) > 0:
            worths = list(map(_worth, kept))
            least = np.partition(np.concatenate(worths), excess - 1)[excess - 1]
            kept = [_only(each, own > least) for each, own in zip(kept, worths, strict=True)]
    return kept
