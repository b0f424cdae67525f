"""A predictor that is a torch module: a teacher, trees on a teacher's layers, a user's own module, or dTNT."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from tnt import settings, tasks
from tnt.explain.paths import Path
from tnt.features.bins import Bins
from tnt.features.encoder import Encoder, Rows
from tnt.forest.forest import Forest, packed_leaves
from tnt.kernels.compiled import spans
from tnt.model.parts import Parts
from tnt.model.predictor import Predictor
from tnt.teacher.base import Pass
from tnt.teacher.blueprint import Blueprint
from tnt.teacher.inputs import Inputs
from tnt.training.learner import Batch, Learner, Weights, rebuilt
from tnt.zoo.images.features import Images, activation_maps
from tnt.zoo.images.pixels import IMAGES_AT_ONCE
from tnt.zoo.images.teacher import ImageTeacher
from tnt.zoo.neural_trees.heads import Headed, NeuralBackedTree
from tnt.zoo.neural_trees.hierarchy import hierarchy_path


class _Served(Learner):
    """The student if there is one, which may read the first teacher; else the teachers' mean."""

    def __init__(self, plan: Blueprint) -> None:
        super().__init__(plan.inputs.task)
        self.layer, self.hard = plan.student_config.layer, plan.student_config.inference == "hard"
        count = bool(self.layer) if plan.student else plan.config.members or 1
        teachers = [plan.build_teacher() for _ in range(count)]
        self.teachers: Any = nn.ModuleList(teachers)
        self.student = plan.build_student(np.ones((2, plan.width))) if plan.student else None
        first = teachers[0] if teachers else self.student
        assert first is not None
        self.reads, self.rows_at_once = first.reads, first.rows_at_once

    def forward(self, batch: Batch) -> torch.Tensor:
        if self.student is None:
            return torch.stack([teacher(batch) for teacher in self.teachers]).mean(dim=0)
        if self.hard and isinstance(self.student, NeuralBackedTree):
            return self.student.hard(batch)
        if self.layer:
            batch = {"hidden": self.teachers[0].run(batch).hidden[self.layer - 1]}
        return torch.as_tensor(self.student(batch))


def joined(teachers: list[Weights], student: Weights) -> Weights:
    """Weights under the names that a `Network` has for them."""
    parts = {f"teachers.{i}": weights for i, weights in enumerate(teachers)} | {"student": student}
    return {f"{part}.{name}": array for part, weights in parts.items() for name, array in weights.items()}


@dataclass(frozen=True)
class Network(Predictor):
    """The module's scores, times `scale` plus `center`, are in the user's units, as are the forest's values."""

    part_type = "network"
    packages = ("torch",)

    blueprint: Blueprint
    weights: Weights
    forest: Forest | None
    center: float
    scale: float
    shift: float = 0.0

    def describe(self) -> str:
        if isinstance(self.module.student, Headed):
            return "a neural decision forest" if self.class_merges is None else "a neural-backed decision tree"
        on_layer = self.blueprint.student and self.blueprint.student_config.layer
        return "a student on a neural network's hidden layer" if on_layer else "a neural network"

    @cached_property
    def module(self) -> _Served:
        return rebuilt(lambda: _Served(self.blueprint), self.weights)

    @property
    def reads_signal(self) -> bool:
        return "signal" in self.module.reads

    @property
    def class_merges(self) -> np.ndarray | None:
        return self.weights["student.merges"] if self.has_paths else None

    @property
    def has_paths(self) -> bool:
        return isinstance(self.module.student, NeuralBackedTree)

    @torch.no_grad()
    def paths(self, parts: Parts, row: Rows, signal: np.ndarray | None, output: int, count: int) -> list[Path]:
        """An NBDT has one tree, its hierarchy of classes."""
        tree = self.module.student
        assert isinstance(tree, NeuralBackedTree)
        rights = tree.margins(tree.backbone.run(self._batch(parts.encoder, row, signal))).sigmoid().numpy()[0]
        return [hierarchy_path(self.weights["student.merges"], rights, parts.target.classes, output)]

    def shifted(self, by: float) -> "Network":
        return dataclasses.replace(self, shift=self.shift + by)

    def _batch(self, encoder: Encoder, rows: Rows, signal: np.ndarray | None) -> Batch:
        """The columns that training wrote for a held-out row."""
        inputs, features = self.blueprint.inputs, encoder.transform(rows)
        arrays = {
            "features": inputs.bins.scale(features),
            "bins": inputs.bins.assign(features),
            "fields": encoder.fields(rows, inputs.field_starts),
            **({} if signal is None else {"signal": signal}),
        }
        if self.forest is not None and "held_out" in self.module.reads:
            leaves = self.forest.reached(encoder, rows)
            usable = np.ones(leaves.shape, bool)
            values = self.forest.embedding(leaves, usable, np.float64)["group_values"]
            arrays["held_out"] = packed_leaves(leaves, usable)
            arrays["group_values"] = ((values - self.center) / self.scale).astype(np.float32)
        return {name: torch.tensor(np.ascontiguousarray(values)) for name, values in arrays.items()}

    @torch.no_grad()
    def scores(self, encoder: Encoder, rows: Rows, signal: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((rows.numbers.shape[1], len(self.blueprint.inputs.prior)))
        for at in (slice(*span) for span in spans(len(out), self.module.rows_at_once)):
            out[at] = self.module(self._batch(encoder, rows.take(at), None if signal is None else signal[at])).numpy()
        return out * self.scale + self.center + self.shift

    @property
    def has_activation_maps(self) -> bool:
        return any(isinstance(module, ImageTeacher) for module in self.module.modules())

    def activation_maps(self, parts: Parts, table: pa.Table, of_teacher: bool) -> np.ndarray:
        student, images = self.module.student, parts.featurizer
        assert isinstance(images, Images)
        teacher = student.backbone if isinstance(student, Headed) else self.module.teachers[0]
        assert isinstance(teacher, ImageTeacher)

        def score(pooled: torch.Tensor) -> torch.Tensor:
            if isinstance(student, Headed):
                return student.soft(Pass(teacher.from_pooled(pooled), [pooled], pooled.new_zeros(len(pooled))))
            return torch.as_tensor(student({"hidden": pooled})) if student else teacher.from_pooled(pooled)

        found = []
        for span in spans(len(table), IMAGES_AT_ONCE):
            with torch.no_grad():
                maps = (teacher.backbone or images.network)(torch.from_numpy(images.pixels(table, *span)))
                outputs = score(maps.mean(dim=(2, 3))).argmax(dim=1)
            function = teacher.from_pooled if of_teacher else score
            found.append(activation_maps(maps, function, teacher.squash.standard[0], outputs).numpy())
        return np.concatenate(found) * self.scale if found else np.empty((0, 0, 0))

    def stored(self) -> tuple[dict[str, Any], Weights]:
        """As JSON and arrays."""
        about, inputs = dataclasses.asdict(self.blueprint), vars(self.blueprint.inputs)
        plain = {name: value for name, value in inputs.items() if isinstance(value, str | bool)}
        about["inputs"] = plain | {"task": str(inputs["task"])}
        groups = {"inputs": inputs, "bins": vars(self.blueprint.inputs.bins), "weights": self.weights}
        arrays = {
            f"{group}.{name}": array
            for group, named in groups.items()
            for name, array in named.items()
            if isinstance(array, np.ndarray)
        }
        return about | {"center": self.center, "scale": self.scale, "shift": self.shift}, arrays

    @classmethod
    def restored(cls, about: dict[str, Any], arrays: Weights, forest: Forest | None) -> "Network":
        def group(prefix: str) -> dict[str, Any]:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        plain = about["inputs"] | {"task": tasks.TASKS[about["inputs"]["task"]]}
        inputs = Inputs(**plain, **group("inputs."), bins=Bins(**group("bins.")))
        given = settings.resolve({"teacher": about["config"], "student": about["student_config"]})
        blueprint = Blueprint(inputs, given.teacher, about["teacher"], about["student"], given.student, about["width"])
        return cls(blueprint, group("weights."), forest, about["center"], about["scale"], about["shift"])


def from_teacher(
    blueprint: Blueprint, members: list[Weights], forest: Forest | None, center: float, scale: float
) -> Network:
    """The teacher's networks as the saved model, for a pipeline that has no student."""
    return Network(blueprint, joined(members, {}), forest, center, scale)
