"""The kernels that score and explain all of a model's pair terms in one call."""

import numpy as np

from tnt.kernels.compiled import kernel
from tnt.terms.codes import EDGES, KEY_BASE, MISSING_CODE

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
    """The codes (2, size) of term t's two columns, for the rows from `begin` on."""
    columns, all_edges = terms[:2]
    codes = np.empty((2, size), np.int64)
    for side in range(2):
        is_category, position = sources[columns[t, side]]
        edges = all_edges[t, side]
        for i in range(size if is_category else 0):
            codes[side, i] = slots[position, begin + i] - slot_starts[position]
        for i in range(0 if is_category else size):
            value, below = numbers[position, begin + i], 0
            for edge in range(EDGES):
                below += edges[edge] < value
            codes[side, i] = MISSING_CODE if np.isnan(value) else below
    return codes


@kernel
def _add_term(terms: Joined, t: int, codes: np.ndarray, out: np.ndarray) -> None:
    """Add term t's values for `codes` (2, n) to `out` (n, outputs)."""
    key_starts, keys, amounts, vector_starts, vectors = terms[2:]
    begin = key_starts[t]
    places = _find_sorted(keys[begin : key_starts[t + 1]], codes[0] * KEY_BASE + codes[1])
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
    sources: np.ndarray,
    slot_starts: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the Shapley values to `out` (n, columns, outputs), by the rule of `Addend.contribution`.

    `marginals` joins the means with one column known: where those of 2 * term + side start, their codes and values.
    """
    starts, known, alone = marginals
    size, _, outputs = out.shape
    total, lead = np.empty((size, outputs)), np.empty((size, outputs))
    for t in range(len(means)):
        codes = _codes_of(terms, t, sources, slot_starts, numbers, slots, 0, size)
        total[:], lead[:] = 0, 0
        for side in range(2):
            begin = starts[2 * t + side]
            places = _find_sorted(known[begin : starts[2 * t + side + 1]], codes[side])
            for row in range(size):
                for k in range(outputs if places[row] >= 0 else 0):
                    lead[row, k] += (1 - 2 * side) * alone[begin + places[row], k]
        _add_term(terms, t, codes, total)
        first, second = terms[0][t]
        for row in range(size):
            for k in range(outputs):
                out[row, first, k] += (total[row, k] - means[t, k] + lead[row, k]) / 2
                out[row, second, k] += (total[row, k] - means[t, k] - lead[row, k]) / 2
