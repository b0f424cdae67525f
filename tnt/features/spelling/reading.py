"""What training learned of how a column is written."""

from dataclasses import dataclass

from tnt.errors import InputError


class AmbiguousError(InputError):
    """A cell can mean two things, and nothing seen so far says which."""


@dataclass(frozen=True)
class Reading:
    """It is saved with the model. None stands for something that the training rows did not show."""

    decimal: str | None = None  # The mark before decimals: "." or ",".
    grouped: bool = False  # Whether the other mark stood between thousands.
    currency: str | None = None
    unit: str | None = None  # What stood after the numbers, such as "%" or "kg", in lower case.
    day_first: bool | None = None
    date_format: str | None = None  # The setting input.date_format, if training used it on this column.
    last_year: int | None = None  # A year of two digits is the latest such year up to this one.
    inferred: bool = False  # This reading was worked out from the model's summary, and not from its rows.
    exact_codes: bool = False  # Training took a special code's float32 value for an ordinary number.


def keep_first(examples: dict[str, str], others: dict[str, str]) -> None:
    """Merge examples of cells. The first in sort order is kept, so messages do not depend on the partitioning."""
    for key, cell in others.items():
        examples[key] = min(cell, examples.get(key, cell))
