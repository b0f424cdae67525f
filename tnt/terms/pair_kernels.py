"""The kernels that score and explain all of a model's pair terms in one call."""

import numpy as np

from tnt.kernels.compiled import inlined, kernel
from tnt.terms.codes import PAIR_BITS, TRIPLE_BITS, number_code

RANK = 40  # The length of a vector.
Joined = tuple[np.ndarray, ...]  # The fields of `PairTerms`, in their order.


@inlined
def _find_sorted(keys: np.ndarray, begin: int, stop: int, wanted: np.ndarray, places: np.ndarray) -> None:
    """Write the place of each wanted key among the sorted `keys[begin:stop]`, or -1.

    All the searches take each step together and without a branch, so that their reads from memory overlap.
    """
    u, size = np.uint64, stop - begin
    for i in range(u(len(wanted))):
        places[i] = begin
    while size > 1:
        half = size // 2
        for i in range(u(len(wanted))):
            places[i] += half * (keys[u(places[i] + half)] <= wanted[i])
        size -= half
    for i in range(u(len(wanted))):
        if not size or keys[places[i]] != wanted[i]:
            places[i] = -1


@inlined
def _write_codes(
    terms: Joined,
    t: int,
    sources: np.ndarray,
    slot_starts: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    begin: int,
    codes: np.ndarray,
) -> int:
    """Write the codes (3, n) of term t's columns, for the rows from `begin` on. Gives the number of those columns."""
    columns, edges, size = terms[0], terms[1], codes.shape[1]
    count = columns.shape[1]
    while columns[t, count - 1] < 0:
        count -= 1
    for side in range(count):
        position = sources[columns[t, side], 1]
        if sources[columns[t, side], 0]:
            for i in range(size):
                codes[side, i] = slots[position, begin + i] - slot_starts[position]
        else:
            own = edges[t, side]
            for i in range(size):
                codes[side, i] = number_code(numbers[position, begin + i], own)
    return int(count)


@inlined
def _write_keys(codes: np.ndarray, sides: int, keys: np.ndarray) -> None:
    """As `cell_keys` does, for the sides whose bits are set in `sides`."""
    bits = TRIPLE_BITS if sides == 0b111 else PAIR_BITS
    for i in range(len(keys)):
        keys[i] = 0
    for side in range(len(codes)):
        for i in range(len(keys) if sides >> side & 1 else 0):
            keys[i] = keys[i] << bits | min(codes[side, i], (1 << bits) - 1)


@inlined
def _product(vectors: np.ndarray, left: int, right: int) -> float:
    product = 0.0
    for r in range(RANK):
        product += np.float64(vectors[left, r]) * vectors[right, r]
    return product


@inlined
def _add_term(
    terms: Joined, t: int, codes: np.ndarray, wanted: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    """Add term t's values to `out` (n, outputs), for rows with these codes and `wanted` keys. `places` is scratch."""
    key_starts, keys, amounts, vector_starts, vectors = terms[2], terms[3], terms[4], terms[5], terms[6]
    _find_sorted(keys, key_starts[t], key_starts[t + 1], wanted, places)
    for row in range(len(out)):
        for output in range(out.shape[1] if places[row] >= 0 else 0):
            out[row, output] += amounts[places[row], output]
    first, second, end = vector_starts[2 * t], vector_starts[2 * t + 1], vector_starts[2 * t + 2]
    for row in range(len(out) if first < end else 0):
        left, right = first + codes[0, row], second + codes[1, row]
        if left < second and right < end:
            out[row, 0] += _product(vectors, left, right)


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
    size = len(scores)
    codes, wanted, places = np.empty((3, size), np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    for t in range(len(terms[0])):
        _write_keys(
            codes, (1 << _write_codes(terms, t, sources, slot_starts, numbers, slots, begin, codes)) - 1, wanted
        )
        _add_term(terms, t, codes, wanted, places, scores)


@kernel
def add_score(
    terms: Joined, sources: np.ndarray, slot_starts: np.ndarray, numbers: np.ndarray, slots: np.ndarray, out: np.ndarray
) -> None:
    """`add_scores` for a single row. Here it is the searches of all the terms that take each step together."""
    columns, edges, key_starts, keys, amounts, vector_starts, vectors = terms
    u, scratch = np.uint64, np.zeros((6, len(columns)), np.int64)
    codes, wanted, places, sizes = scratch[:3], scratch[3], scratch[4], scratch[5]
    for t in range(len(columns)):
        bits = TRIPLE_BITS if columns.shape[1] == 3 and columns[t, 2] >= 0 else PAIR_BITS
        for side in range(columns.shape[1]):
            if columns[t, side] >= 0:
                position = sources[columns[t, side], 1]
                if sources[columns[t, side], 0]:
                    codes[side, t] = slots[position, 0] - slot_starts[position]
                else:
                    codes[side, t] = number_code(numbers[position, 0], edges[t, side])
                wanted[t] = wanted[t] << bits | min(codes[side, t], (1 << bits) - 1)
        sizes[t] = key_starts[t + 1] - key_starts[t]
        places[t] = key_starts[t] if sizes[t] else 0
    largest = sizes.max()
    while largest > 1:
        largest -= largest // 2
        for t in range(len(columns)):
            half = sizes[t] >> 1
            places[t] += half * (keys[u(places[t] + half)] <= wanted[t])
            sizes[t] -= half
    for t in range(len(columns)):
        for output in range(out.shape[1] if sizes[t] and keys[places[t]] == wanted[t] else 0):
            out[0, output] += amounts[places[t], output]
        left, right = vector_starts[2 * t] + codes[0, t], vector_starts[2 * t + 1] + codes[1, t]
        if left < vector_starts[2 * t + 1] and right < vector_starts[2 * t + 2]:
            out[0, 0] += _product(vectors, left, right)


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
    codes, wanted, places = np.empty((3, size), np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    for t in range(len(means)):
        count = _write_codes(terms, t, sources, slot_starts, numbers, slots, 0, codes)
        for sides in range(1, 1 << count):
            values[:] = 0
            _write_keys(codes, sides, wanted)
            if sides == (1 << count) - 1:
                _add_term(terms, t, codes, wanted, places, values)
                for row in range(size):
                    for k in range(outputs):
                        values[row, k] -= means[t, k]
            else:
                _find_sorted(known, starts[marginal], starts[marginal + 1], wanted, places)
                marginal += 1
                for row in range(size):
                    for k in range(outputs if places[row] >= 0 else 0):
                        values[row, k] = given[places[row], k]
            for side in range(count):
                column, weight = terms[0][t, side], weights[count, sides, side]
                for row in range(size):
                    for k in range(outputs):
                        out[row, column, k] += weight * values[row, k]
