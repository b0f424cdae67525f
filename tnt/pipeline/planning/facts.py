"""All that a plan is made from, beside the settings."""

import math
from dataclasses import dataclass

from tnt.tasks import Task

# A category with this many frequent values is taken to be an id, such as a user's or an item's.
VALUES_OF_AN_ID = 50


@dataclass(frozen=True)
class TableShape:
    task: Task
    train_rows: int
    validation_rows: int
    test_rows: int
    features: int
    outputs: int = 1
    has_given_test: bool = False  # Whether the user gave the test rows, which are then never learned.
    has_given_validation: bool = False  # The same for the validation rows.
    category_sizes: tuple[int, ...] = ()  # How many frequent values each category column has.
    vocabulary_bytes: float = 0.0  # What all category values and items take in the saved model.
    rows_per_query: float = 0.0
    regularisation_unit: float = 1.0  # What one row counts for in boosting.

    @property
    def learned_rows(self) -> int:
        """The rows that are not test rows."""
        return self.train_rows + self.validation_rows

    @property
    def held_out_rows(self) -> int:
        """The rows that TNT itself has kept from training."""
        return self.validation_rows * (not self.has_given_validation) + self.test_rows * (not self.has_given_test)

    @property
    def id_columns(self) -> int:
        return sum(size >= VALUES_OF_AN_ID for size in self.category_sizes)


@dataclass(frozen=True)
class EarlierShape:
    """The model that an update goes on from."""

    rows: float  # How many rows' worth of evidence it still holds.
    trees: int
    depth: int
    has_pair_terms: bool = False
    has_recounted_pairs: bool = False  # In catching up: whether those terms were counted on the new rows already.
    has_vectors: bool = False
    network: str | None = None  # The name of its teacher, if that was kept.
    is_of_this_run: bool = False  # If so, the update is that model catching up.


@dataclass(frozen=True)
class Machine:
    slots: int = 1
    is_distributed: bool = False
    slowness: float = 1.0  # How many times as long as the reference core one of its cores takes.
    now: float = 0.0  # In seconds since 1970.
    seconds_left: float = math.inf
