"""A forest as its own library describes it, before it has met the data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tnt.errors import InputError
from tnt.features.values import plain, to_categories


def refusal(problem: str) -> InputError:
    return InputError(f"Setting forest.source: {problem}")


@dataclass
class Input:
    name: str | None
    codes: dict[str, int] | None = None  # of a category's values, as canonical text
    blank: float = math.nan  # a number that counts as missing
    other: int | None = None  # the code of missing and unknown values, if they share one


@dataclass
class Tree:
    """Arrays by node, with the root first. A leaf's children are negative. A value above the threshold goes right."""

    feature: np.ndarray
    threshold: np.ndarray
    missing_right: np.ndarray
    children: np.ndarray  # (nodes, 2)
    value: np.ndarray  # (nodes, 1) that adds to the score `output` if boosted; else (nodes, classes or 1)
    leaf_ids: np.ndarray
    output: int = 0
    sets: dict[int, list[int]] = field(default_factory=dict)  # at these nodes, these codes go right and others left

    def send_left(self, node: int, codes: list[int], missing_too: bool) -> None:
        self.sets[node], self.children[node], self.missing_right[node] = codes, self.children[node, ::-1], missing_too


@dataclass
class Source:
    library: str
    inputs: list[Input]
    trees: list[Tree]
    classes: int  # 0 for regression
    start: np.ndarray | None  # the score before any tree; None if the trees' values are averaged
    labels: list[str] | None = None  # of the classes, if it knows them
    single: bool = False  # whether it rounds values to float32

    def __post_init__(self) -> None:
        """Where a library kept no values for a category, the data holds the codes themselves."""
        bare = {i for i, each in enumerate(self.inputs) if each.codes is None}
        for tree in self.trees:
            for node, codes in tree.sets.items():
                if (i := int(tree.feature[node])) in bare:
                    self.inputs[i].codes = (self.inputs[i].codes or {}) | {str(code): code for code in codes}


def texts(values: Iterable[Any]) -> list[str]:
    """As TNT spells category values and labels."""
    return list(to_categories("of the forest", plain(pa.array(list(values)))).to_pylist())


def coded(name: str | None, values: Iterable[Any]) -> dict[str, int]:
    spelled = texts(values)
    codes = {text: code for code, text in enumerate(spelled)}
    if len(codes) < len(spelled):
        twin = next(text for code, text in enumerate(spelled) if codes[text] != code)
        raise refusal(f"it tells apart values of {name!r} that TNT reads alike, as {twin!r}. Train it on tidied text.")
    return codes
