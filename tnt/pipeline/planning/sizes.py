"""How `model_mb` is shared out. Each part has a share that it may not pass, and the vectors take all that is left.

Within a part, the most frequent values and cells are kept, since an entry lowers the loss once for each of its rows.
"""

import math

from tnt.settings import Settings

_VALUES, _FOREST, _TREES, _CELLS = 0.4, 0.1, 0.2, 0.1  # The shares.
_SPARE = 0.05  # For the description, the summary and the background.
_LEAST_MB, _ROWS_AT_LEAST_MB, _TREES_AT_LEAST_MB = 200, 10_000_000, 1000


def model_bytes(given: Settings, rows: float) -> float:
    """The number of values that repeat grows about as the root of the rows, and so does the default."""
    return 1e6 * (given.model_mb or _LEAST_MB * math.sqrt(max(rows / _ROWS_AT_LEAST_MB, 1)))


def value_bytes(text_bytes: float, means: int, outputs: int) -> float:
    """A category value's text with its offset, its count and means, and its amount."""
    return text_bytes + 8 + 4 * (1 + means) + 8 * outputs


def most_values(given: Settings, rows: float, bytes_a_value: float) -> int:
    fitting = int(_VALUES * model_bytes(given, rows) / bytes_a_value)
    return min(fitting, given.features.vocabulary) if "features.vocabulary" in given.given else fitting


def deepest_forest(given: Settings, rows: float, trees: int, outputs: int) -> int:
    nodes = _FOREST * model_bytes(given, rows) / trees / (21 + 8 * outputs)
    return max(int(math.log2(nodes + 1)) - 1, 1)


def most_trees(given: Settings, rows: float, depth: int, outputs: int) -> int:
    """A tree has its gates, its leaves, and the background's mean of each product of gates."""
    bytes_a_tree = 2**depth * (21 + 8 * outputs) + 8 * 4**depth / 3
    return max(int(_TREES * model_bytes(given, rows) / bytes_a_tree), 1)


def most_grown_trees(given: Settings, rows: float) -> int:
    """Every tree costs time in scoring, so there are far fewer than would fit, and more only with a larger budget."""
    return int(_TREES_AT_LEAST_MB * max(model_bytes(given, rows) / 1e6 / _LEAST_MB, 1))


def most_cells(given: Settings, rows: float, outputs: int) -> int:
    fitting = max(int(_CELLS * model_bytes(given, rows) / (8 + 8 * outputs)), 1)
    return min(fitting, given.student.pair_cells) if "student.pair_cells" in given.given else fitting


def most_numbers(given: Settings, rows: float, vocabulary_bytes: float) -> int:
    """Of all vectors. Each number takes four bytes, and its variance two."""
    return int(((1 - _FOREST - _TREES - _CELLS - _SPARE) * model_bytes(given, rows) - vocabulary_bytes) / 6)
