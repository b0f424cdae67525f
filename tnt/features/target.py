"""The label: which task it sets, and how its values become numbers."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt import tasks
from tnt.errors import InputError, shown
from tnt.features.profile import WITH_UNIT
from tnt.features.spelling.reading import Reading
from tnt.features.values import MISSING_MARKERS, NUMBER, loose_spelling, plain, tidy, to_categories, to_numbers
from tnt.tasks import Label, Task

_MOST_INTEGER_CLASSES = 20
_NO_LABEL = [marker for marker in MISSING_MARKERS if marker not in ("none", "-")]


def label_text(name: str, column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Labels as canonical text, null where there is none."""
    text = to_categories(name, plain(column))
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(_NO_LABEL, text.type)), None, text)


def _typed(text: str) -> Label:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.match(NUMBER, text.lower()) and not re.match(r"0\d", text):
        if text.lstrip("+-").isdigit():
            return int(text)
        return int(float(text)) if float(text).is_integer() else float(text)
    return text


def _share_a_type(values: Iterable[Label]) -> bool:
    """Whether one Arrow column holds them all exactly, as the `prediction` column must."""
    values = list(values)
    if len({type(value) is bool for value in values}) > 1:
        return False
    try:
        pa.array(values)
    except (pa.ArrowException, OverflowError):
        return False
    return True


def class_values(texts: Iterable[str]) -> list[Label]:
    """Booleans or numbers if all labels are such, and otherwise the texts themselves. They are sorted."""
    typed = {text: _typed(text) for text in texts}
    values = list(typed.values())
    if set(values) <= {0, 1} and not _share_a_type(values):  # `true` beside `1` is one class.
        values = list(map(int, values))
    return sorted(set(values if _share_a_type(values) else typed))


@dataclass(frozen=True)
class Target:
    """`classes` is in the order of the probabilities; for a binary task it is (negative, positive)."""

    name: str
    task: Task
    classes: tuple[Label, ...] = ()
    reading: Reading = field(default=Reading())  # How the label's numbers were spelled in training.

    @cached_property
    def class_values(self) -> pa.Array:
        """The classes as a column. If they share no type, they become text."""
        return pa.array(self.classes if _share_a_type(self.classes) else [str(each).lower() for each in self.classes])

    @property
    def output_names(self) -> list[Label]:
        """The classes or the quantiles' levels, where each has an output. It is empty where there is one output."""
        return list(self.task.output_names(self.classes))

    @property
    def outputs(self) -> int:
        return len(self.output_names) or 1

    def is_like(self, other: "Target") -> bool:
        """Whether scores mean the same for both. Where a decision's cut-off lies is no part of that."""
        same_task = self.task.name == other.task.name if self.task.has_classes else self.task == other.task
        return same_task and self.classes == other.classes

    def index(self, text: str) -> int | None:
        value = text if isinstance(self.classes[0], str) else _typed(text)
        return self.classes.index(value) if value in self.classes else None

    def encode(self, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Class positions or values (n,), float64, NaN where the label is null."""
        if not self.task.has_classes:
            values = to_numbers(self.name, plain(column))
            if np.isinf(values).any():
                raise InputError(f"Label {shown(self.name)} has infinite values. Remove those rows.")
            self.task.check_values(f"Label {shown(self.name)}", values)
            return values
        coded = label_text(self.name, column).dictionary_encode()
        texts = coded.dictionary.to_pylist()
        positions = [self.index(text) for text in texts]
        if None in positions:
            raise InputError(
                f"Label {shown(self.name)} has the value {shown(texts[positions.index(None)])}, "
                "which the training data does not. Correct or remove those rows."
            )
        return np.asarray(pa.array(positions, pa.float64()).take(coded.indices).to_numpy(zero_copy_only=False))

    def matrix(self, labels: np.ndarray) -> np.ndarray:
        """Encoded labels (n,) as (n, outputs)."""
        return self.task.label_matrix(labels, self.outputs)

    def squeezed(self, values: np.ndarray) -> np.ndarray:
        """Values (..., outputs) as users get them: without the last axis, unless there are several outputs."""
        return values if self.outputs > 1 else values[..., 0]


class Scores(Target):
    """Another model's scores, standing in for a label. For a binary task they are probabilities."""

    def encode(self, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return teacher_scores(self.name, column, self.task)


def teacher_scores(name: str, column: pa.Array | pa.ChunkedArray, task: Task | None) -> np.ndarray:
    values, about = to_numbers(name, plain(column)), f"Column {shown(name)}, the teacher's scores,"
    if not np.isfinite(values).all():
        raise InputError(f"{about} has missing or infinite values. Score those rows, or remove them.")
    for value in values[(values < 0) | (values > 1)][:1] if task and task.has_positive_class else ():
        raise InputError(
            f"{about} has {value:g}, which is no probability. Give probabilities, "
            "or leave out the label and set task=regression to follow the scores as they are."
        )
    return values


def infer_target(name: str, counts: Counter[str], numeric: bool, task: Task | None, positive: Label | None) -> Target:
    """`counts` holds rows per label text, cut short once it is past MAX_CLASSES; `numeric` speaks of all rows."""
    label = f"Label {shown(name)}"
    if numeric and (infinite := [text for text in counts if _typed(text) in (np.inf, -np.inf)]):
        raise InputError(f"{label} has infinite values, such as {shown(infinite[0])}. Remove those rows.")
    classes = class_values(counts)
    if len(classes) < 2:
        raise InputError(f"{label} has only one class, {shown(classes[0])}. Training needs at least two values.")
    if not (task and task.has_output_per_class):
        _refuse_stray_labels(label, counts, numeric)
        _refuse_amounts(label, counts, numeric)
    if task is None:
        are_codes = len(classes) <= _MOST_INTEGER_CLASSES and all(isinstance(_typed(text), int) for text in counts)
        is_quantity = numeric and len(classes) > 2 and not are_codes
        task = tasks.REGRESSION if is_quantity else tasks.for_classes(len(classes))
    task.check_labels(label, classes, numeric)
    if positive is not None:
        if not task.has_positive_class:
            raise InputError(f"Setting positive applies to binary tasks, and this one is {task}.")
        classes.sort(key=lambda value: names_class(positive, value))
        if not names_class(positive, classes[1]):
            raise InputError(f"Setting positive is {shown(positive)}, but the classes are {shown(classes)}.")
    return Target(name, task, tuple(classes) if task.has_classes else ())


def _refuse_stray_labels(label: str, counts: Counter[str], numeric: bool) -> None:
    """A typing slip in a label would otherwise become a class of its own, and change the task."""
    if numeric:
        return
    strays = sorted(text for text in counts if isinstance(_typed(text), str))
    if 0 < len(strays) <= 2 and sum(counts[text] for text in strays) < 0.05 * counts.total():
        raise InputError(
            f"{label} holds numbers, except for {shown(strays[0])}. Correct those rows, or set task=multiclass."
        )
    seen: dict[str, str] = {}
    for text in strays:
        twin = seen.setdefault(loose_spelling(text), text)
        if twin != text:
            raise InputError(
                f"{label} has both {shown(twin)} and {shown(text)}. Spell them alike, "
                "or set task=multiclass if they are different classes."
            )


def _refuse_amounts(label: str, counts: Counter[str], numeric: bool) -> None:
    """Amounts that could not be read as numbers would otherwise each become a class."""
    amounts = sorted(text for text in counts if re.match(WITH_UNIT, text) or re.fullmatch(r"-?\d+([., ]\d+)+", text))
    if not numeric and len(amounts) > max(_MOST_INTEGER_CLASSES, len(counts) / 2):
        raise InputError(
            f"{label} has amounts such as {shown(amounts[0])}, which cannot be read as numbers. Give them one unit, "
            "set input.decimal if their marks are ambiguous, or set task=multiclass if they are classes."
        )


def names_class(positive: Label, value: Label) -> bool:
    if isinstance(positive, bool) and isinstance(value, str):  # YAML reads a bare yes or no as a boolean
        return value.lower() in (("yes", "on") if positive else ("no", "off"))
    return tidy(str(positive)) == str(value) or _typed(tidy(str(positive))) == value
