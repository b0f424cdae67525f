"""How fast old rows fade from a category's means, in a table that has an order in time.

Sums are (values, blocks, 1 + outputs): each value's weight in each block of time, and then its weighted labels.
"""

import numpy as np

_FADINGS = 0.85, 0.65, 0.4  # Each block weighs this much beside the next.
_TESTED_BLOCKS = 3
_MOST_VALUES = 100_000  # The most frequent ones speak for all.
_LEAST_Z = 3.0


def earlier_sums(sums: np.ndarray, fading: float) -> np.ndarray:
    """For each block, and for one more after the last, the faded sum of all blocks before it."""
    blocks = np.arange(sums.shape[-2])
    ages = np.arange(len(blocks) + 1)[:, None] - 1 - blocks
    return np.asarray(np.where(ages >= 0, fading ** np.maximum(ages, 0), 0.0) @ sums)


def chosen(sums: np.ndarray, totals: np.ndarray, prior_rows: float, variances: np.ndarray) -> float:
    """The fading under which earlier blocks best foretell each of the latest ones, or 1 if none clearly helps.

    `totals` (blocks, 1 + outputs) covers all rows, and `variances` (outputs,) are those of the labels.
    """
    weights, latest = sums[:_MOST_VALUES, :, :1], slice(-_TESTED_BLOCKS, None)
    # A drift that all values share says nothing of this column.
    own = sums[:_MOST_VALUES, :, 1:] - weights * totals[:, 1:] / np.maximum(totals[:, :1], 1e-30)

    def guesses(fading: float) -> np.ndarray:
        means = (earlier_sums(own, fading) / (earlier_sums(weights, fading) + prior_rows))[:, :-1][:, latest]
        # Fading also shrinks the means, which is no reason for it, so each guess is given the scale that suits it.
        factor = (means * own[:, latest]).sum() / ((weights[:, latest] * means**2).sum() + 1e-30)
        return np.asarray(max(factor, 0) * means)

    plain = guesses(1.0)

    def clear_gain(fading: float) -> float:
        change = guesses(fading) - plain
        gain = (change * (2 * own[:, latest] - weights[:, latest] * (2 * plain + change))).sum()
        error = 2 * np.sqrt((weights[:, latest] * change**2 * variances).sum())
        return float(gain) if gain > _LEAST_Z * error else 0.0

    return max((1.0, *_FADINGS), key=clear_gain)
