"""The import paths that pickled models of the first release name, for classes that have since moved.

Models pickled today hold the saved format and name none of these, so this list never grows.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

# Each old module, and the modules below `tnt` that its classes are now in.
_MOVED = {
    "tnt.model.predictors": ["model.voting"],
    "tnt.model.reading": [],
    "tnt.networks": [],
    "tnt.networks.deepfm": ["teacher.deepfm"],
    "tnt.networks.inputs": ["teacher.inputs"],
    "tnt.networks.own": ["zoo.custom.modules"],
    "tnt.networks.sequences": ["zoo.sequences.teachers"],
    "tnt.networks.tables": ["training.tables"],
    "tnt.networks.teacher": ["teacher.base", "teacher.mlp", "zoo.custom.modules"],
    "tnt.networks.vision": ["zoo.images.teacher"],
    "tnt.neural": [],
    "tnt.neural.images": ["zoo.images.features"],
    "tnt.neural.network": ["zoo.networks.predictor", "teacher.blueprint"],
    "tnt.sources": [],
    "tnt.sources.images": ["zoo.images.pixels"],
    "tnt.sources.sequences": ["zoo.sequences.windows"],
    "tnt.students": [],
    "tnt.students.end_to_end": ["zoo.neural_trees.end_to_end"],
    "tnt.students.heads": ["zoo.neural_trees.heads"],
    "tnt.students.oblique": ["zoo.oblique.students", "zoo.custom.modules"],
    "tnt.trees": [],
    "tnt.trees.deep": ["zoo.deep_forest.predictor"],
    "tnt.trees.forest": ["forest.forest", "zoo.boosting.cascading"],
    "tnt.trees.imported": ["zoo.imported.forest"],
    "tnt.trees.oblique": ["zoo.oblique.predictor"],
    "tnt.trees.soft": ["model.soft_trees"],
    "tnt.trees.votes": ["zoo.deep_forest.votes"],
}
_RENAMED = {"Own": "Custom", "OwnTeacher": "CustomTeacher", "OwnStudent": "CustomStudent"}


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "Reader":  # Only one of its fields is read, so it needs no behaviour.
            return SimpleNamespace
        for home in () if name.startswith("__") else _MOVED[self.__name__]:
            if found := getattr(importlib.import_module(f"tnt.{home}"), _RENAMED.get(name, name), None):
                return found
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


class _Finder:
    """A finder and loader for Python's import system, which asks it only for modules that no file holds."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in _MOVED else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """There is no code to run."""


def install() -> None:
    sys.meta_path.append(_Finder())
