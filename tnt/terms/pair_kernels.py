"""The kernels that score and explain all of a model's pair terms in one call."""

import numpy as np

from tnt.kernels.compiled import kernel
from tnt.terms.codes import EDGES, MISSING_CODE, PAIR_BITS, TRIPLE_BITS, WHOLE_LIMIT

RANK = 40  # The length of a vector.
Joined = tuple[np.ndarray, ...]  # The fields of `PairTerms`, in their order.


@kernel
def _find_sorted(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each wanted key among the sorted `keys`, or -1.

    All the searches take each step together and without a branch, so that their reads from memory overlap.
    """
    u = np.uint64
    places, size = np.zeros(len(wanted), np.int64), len(keys)
    while size > 1:
        half = size // 2
        for i in range(u(len(wanted))):
            places[i] += half * (keys[u(places[i] + half)] <= wanted[i])
        size -= half
    for i in range(u(len(wanted))):
        if not size or keys[places[i]] != wanted[i]:
            places[i] = -1
    return places


@kernel
def _codes_of(
    terms: Joined,
    t: int,
    sources: np.ndarray,
    slot_starts: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    begin: int,
    size: int,
) -> np.ndarray:
    """The codes (columns, size) of term t's columns, for the rows from `begin` on."""
    columns, all_edges = terms[:2]
    count = columns.shape[1]
    while columns[t, count - 1] < 0:
        count -= 1
    codes = np.empty((count, size), np.int64)
    for side in range(count):
        is_category, position = sources[columns[t, side]]
        edges = all_edges[t, side]
        if is_category:
            for i in range(size):
                codes[side, i] = slots[position, begin + i] - slot_starts[position]
        elif np.isnan(edges[0]):
            for i in range(size):
                value = numbers[position, begin + i]
                codes[side, i] = value + WHOLE_LIMIT if abs(value) < WHOLE_LIMIT and np.floor(value) == value else 0
        else:
            for i in range(size):
                value, below = numbers[position, begin + i], 0
                for edge in range(EDGES):
                    below += edges[edge] < value
                codes[side, i] = MISSING_CODE if np.isnan(value) else below
    return codes


@kernel
def _keys_of(codes: np.ndarray, sides: int) -> np.ndarray:
    """As `cell_keys` does, for the sides whose bits are set in `sides`."""
    bits, keys = TRIPLE_BITS if sides == 0b111 else PAIR_BITS, np.zeros(codes.shape[1], np.int64)
    for side in range(len(codes)):
        for i in range(len(keys) if sides >> side & 1 else 0):
            keys[i] = keys[i] << bits | min(codes[side, i], (1 << bits) - 1)
    return keys


@kernel
def _add_term(terms: Joined, t: int, codes: np.ndarray, out: np.ndarray) -> None:
    """Add term t's values for `codes` (columns, n) to `out` (n, outputs)."""
    key_starts, keys, amounts, vector_starts, vectors = terms[2:]
    begin = key_starts[t]
    places = _find_sorted(keys[begin : key_starts[t + 1]], _keys_of(codes, (1 << len(codes)) - 1))
    for row in range(len(out)):
        for output in range(out.shape[1] if places[row] >= 0 else 0):
            out[row, output] += amounts[begin + places[row], output]
    first, second, end = vector_starts[2 * t : 2 * t + 3]
    for row in range(len(out) if first < end else 0):
        left, right = first + codes[0, row], second + codes[1, row]
        if left < second and right < end:
            product = 0.0
            for r in range(RANK):
                product += np.float64(vectors[left, r]) * vectors[right, r]
            out[row, 0] += product


@kernel
def add_scores(
    terms: Joined,
    sources: np.ndarray,
    slot_starts: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    begin: int,
    scores: np.ndarray,
) -> None:
    """`scores` are those of the rows from `begin` on."""
    for t in range(len(terms[0])):
        _add_term(terms, t, _codes_of(terms, t, sources, slot_starts, numbers, slots, begin, len(scores)), scores)


@kernel
def add_shapley(
    terms: Joined,
    means: np.ndarray,
    marginals: tuple[np.ndarray, np.ndarray, np.ndarray],
    weights: np.ndarray,
    sources: np.ndarray,
    slot_starts: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the Shapley values to `out` (n, columns, outputs), by the rule of `Addend.contribution`.

    `marginals` joins the means with some columns known, term by term and by rising mask of those columns' sides: where
    each starts, their keys, and their values. `weights` is `shapley_weight` by a term's columns, that mask, and a side.
    """
    starts, known, given = marginals
    size, _, outputs = out.shape
    values, marginal = np.empty((size, outputs)), 0
    for t in range(len(means)):
        codes = _codes_of(terms, t, sources, slot_starts, numbers, slots, 0, size)
        count = len(codes)
        for sides in range(1, 1 << count):
            values[:] = 0
            if sides == (1 << count) - 1:
                _add_term(terms, t, codes, values)
                for row in range(size):
                    for k in range(outputs):
                        values[row, k] -= means[t, k]
            else:
                begin = starts[marginal]
                places = _find_sorted(known[begin : starts[marginal + 1]], _keys_of(codes, sides))
                marginal += 1
                for row in range(size):
                    for k in range(outputs if places[row] >= 0 else 0):
                        values[row, k] = given[begin + places[row], k]
            for side in range(count):
                column, weight = terms[0][t, side], weights[count, sides, side]
                for row in range(size):
                    for k in range(outputs):
                        out[row, column, k] += weight * values[row, k]
