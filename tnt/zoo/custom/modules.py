"""A user's own torch module in a slot: `Class(width, outputs)`, whose `forward` maps (n, width) to (n, outputs)."""

import pkgutil
from typing import Any

import numpy as np
import torch
from torch import nn

from tnt import registry, settings
from tnt.errors import InputError
from tnt.teacher.base import Pass, Teacher
from tnt.teacher.blueprint import Blueprint
from tnt.teacher.inputs import Columns, Inputs
from tnt.training.learner import Batch
from tnt.zoo.oblique.students import ObliqueStudent


def custom_class(name: str) -> type[nn.Module]:
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot import {name} ({error}). Put it on PYTHONPATH, on every node.") from None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"{name} must be a subclass of torch.nn.Module, to be built as Class(width, outputs).")
    return found


def check(given: settings.Settings) -> None:
    for spec in given.models.present:
        if registry.is_custom(spec.name):
            custom_class(spec.name)


class Custom(nn.Module):
    def __init__(self, name: str, width: int, outputs: int) -> None:
        super().__init__()
        self.name, self.outputs = name, outputs
        try:
            self.module = custom_class(name)(width, outputs)
        except TypeError as error:
            raise InputError(f"{name} cannot be built as Class(width, outputs): {error}") from None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.training and len(x) == 1:  # an epoch's last batch, which batch normalisation would refuse
            return self.forward(x.expand(2, -1))[:1]
        scores: torch.Tensor = self.module(x)
        if scores.shape != (len(x), self.outputs):  # it would broadcast, and train on nonsense
            raise InputError(f"{self.name} gave the shape {tuple(scores.shape)}, not (rows, {self.outputs}).")
        return scores


class CustomTeacher(Teacher):
    def __init__(self, name: str, inputs: Inputs, config: settings.Teacher) -> None:
        super().__init__(inputs, config)
        self.columns = Columns(inputs, config)
        self.reads, self.own = self.columns.reads, Custom(name, self.columns.width, len(inputs.prior))

    def run(self, batch: Batch) -> Pass:
        x, error = self.columns(batch)
        return Pass(self.own(x), [], error)


class CustomStudent(ObliqueStudent):
    def __init__(self, blueprint: Blueprint, standard: np.ndarray) -> None:
        super().__init__(blueprint.inputs, blueprint.student_config, standard)
        self.own = Custom(str(blueprint.student), standard.shape[1], len(self.bias))

    def forward(self, batch: Batch) -> torch.Tensor:
        return torch.as_tensor(self.own(self.squash(batch[self.column])) + self.bias)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters()), "lr": self.config.learning_rate / 10}]
