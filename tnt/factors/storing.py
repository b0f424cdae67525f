"""Stars as the term that a model saves, and back again for an update."""

import numpy as np

from tnt.factors.beliefs import Beliefs
from tnt.factors.star import Star
from tnt.terms.factors import Factors


def as_term(stars: list[Star], edges: dict[int, np.ndarray], scale: float) -> Factors:
    """`scale` leads from training's units to the user's. Stars of a lower rank are padded with zeros."""
    rank, vectors, hubs = max(star.rank for star in stars), [], list[int]()

    def padded(values: np.ndarray) -> np.ndarray:
        return np.pad(values, ((0, 0), (0, 1 + rank - values.shape[1])))

    for star in stars:
        hubs += [len(hubs)] * len(star.columns)
        vectors.append(np.insert(padded(star.side(0).means), 1, 1, axis=1))
        vectors += [
            np.insert(padded(star.side(side).means), 0, side == 1, axis=1) for side in range(1, len(star.columns))
        ]
    columns = [column for star in stars for column in star.columns]
    log_variances = [padded(np.log(np.maximum(star.beliefs.variances, 1e-12))) for star in stars]
    return Factors(
        columns=np.array(columns),
        edges=np.stack([edges[column] for column in columns]),
        hubs=np.array(hubs),
        directions=np.stack([scale * star.direction for star in stars for _ in star.columns]),
        starts=np.cumsum([0, *map(len, vectors)]),
        vectors=np.concatenate(vectors),
        log_variances=np.concatenate(log_variances).astype(np.float16),
        priors=np.concatenate([np.stack(list(map(padded, star.priors)), axis=1) for star in stars]),
    )


def as_stars(term: Factors, scale: float) -> list[Star]:
    """The inverse of `as_term`."""
    stars = []
    for hub in np.unique(term.hubs):
        sides = np.flatnonzero(term.hubs == hub).tolist()
        width, starts = np.count_nonzero(term.priors[hub, 1]), term.starts[hub : sides[-1] + 2]
        means = np.vstack([np.delete(term.vectors[term.rows_of(side)], int(side == hub), axis=1) for side in sides])
        # An edit may have dropped the partner that held the hub's bias.
        means[: starts[1] - starts[0], 0] *= term.vectors[term.starts[sides[1:]], 0].sum()
        variances = np.exp(term.log_variances[starts[0] : starts[-1]].astype(np.float32))
        beliefs, priors = (
            Beliefs(*(np.ascontiguousarray(each[:, :width]) for each in both))
            for both in ((means, variances), term.priors[sides].swapaxes(0, 1))
        )
        columns = tuple(term.columns[sides].tolist())
        stars.append(Star(columns, term.directions[hub] / scale, starts - starts[0], beliefs, priors))
    return stars


def carried_over(star: Star, slot_maps: list[np.ndarray], sizes: list[int], fading: float) -> Star:
    """With `sizes` codes for each side. `slot_maps` has the new code of each old one, or -1 if it has none.

    What the earlier rows added to a value's prior is multiplied by `fading`, and a new value starts from that prior.
    """
    sides = []
    for side, (codes, size) in enumerate(zip(slot_maps, sizes, strict=True)):
        (center, spread), old = (each[side] for each in star.priors), star.side(side)
        means, variances = np.tile(center, (size, 1)), np.tile(spread, (size, 1))
        kept = np.flatnonzero(codes[: len(old.means)] >= 0)
        precisions = fading / old.variances[kept] + (1 - fading) / spread
        variances[codes[kept]] = 1 / precisions
        means[codes[kept]] = old.means[kept]
        sides.append((means, variances))
    beliefs = Beliefs(*map(np.concatenate, zip(*sides, strict=True)))
    return Star(star.columns, star.direction, np.cumsum([0, *sizes]), beliefs, star.priors)
