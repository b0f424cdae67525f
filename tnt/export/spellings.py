"""The texts that stand for each known value, for targets that cannot run TNT's own look-up."""

import re
import unicodedata

from tnt.features.bags import Bag
from tnt.features.vocabulary import FIRST_VALUE, MISSING, UNSEEN
from tnt.model.parts import Parts

_BOOLEANS = ("true", "True", "TRUE", "false", "False", "FALSE")
Spellings = dict[str, int]  # From trimmed text to a slot, counted from the column's first. Any other text is unseen.


def _slots(values: list[str]) -> Spellings:
    return {value: slot for slot, value in enumerate(values, FIRST_VALUE)}


def _with_untidy_ones(slots: Spellings) -> Spellings:
    """Neither ONNX nor Spark SQL can compose accents, so a value is also listed with them apart, and 1 as 1.0."""
    found = {}
    for value, slot in slots.items():
        found[value] = found[unicodedata.normalize("NFD", value)] = slot
        if re.fullmatch(r"-?[0-9]+", value):
            found[f"{value}.0"] = found[f"{value}.00"] = slot
    return found


def of_category(parts: Parts, column: int) -> Spellings:
    encoder, position = parts.encoder, parts.encoder.position[column]
    values = _slots(encoder.vocabulary.values(position).to_pylist())
    aliases, start = encoder.aliases[position], int(encoder.vocabulary.starts[position])
    booleans = {text: slot for text in _BOOLEANS if (slot := aliases.slot(text) - start) != UNSEEN}
    missing = dict.fromkeys(("", *parts.preprocessor.missing), MISSING)
    return _with_untidy_ones(booleans | aliases.listed() | values) | values | missing


def of_items(bag: Bag) -> Spellings:
    items = _slots(bag.items.to_pylist())
    return _with_untidy_ones(items) | items | {"": MISSING}
