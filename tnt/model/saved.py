"""A model as the files that hold it."""

import json
from typing import Any, Self

import numpy as np
import safetensors.numpy

from tnt.model import outputs, serialization
from tnt.model.parts import Parts

DESCRIPTION, ARRAYS = "model.json", "arrays.safetensors"
# This file has no part in a version's name, so that the same training gives the same version on any day.
MEASURED = "measured.json"
Files = dict[str, bytes]


class SavedModel:
    """All of a model that is stored. `tnt.Model` adds what users do with it."""

    def __init__(self, parts: Parts, measurements: dict[str, Any] | None = None) -> None:
        self.parts, self.measurements = parts, measurements or {}
        self.origin: tuple[str, str] | None = None  # The run and the version that it comes from, or was edited from.

    @property
    def edits(self) -> list[str]:
        """What `edit` has done to it since it was trained, in order."""
        return list(self.parts.summary.get("edits", ()))

    @property
    def calibrations(self) -> list[str]:
        """What `calibrate` has done to it since it was trained or updated, in order."""
        return list(self.parts.summary.get("calibrations", ()))

    @classmethod
    def _from_files(cls, files: Files, where: str) -> Self:
        """`where` names the model in messages. Pickles name this method, so it must keep its name and arguments."""
        model = cls._from_arrays(files[DESCRIPTION], safetensors.numpy.load(files[ARRAYS]), where)
        model.measurements = json.loads(files.get(MEASURED, "{}"))
        return model

    @classmethod
    def _from_arrays(cls, description: bytes, arrays: dict[str, np.ndarray], where: str) -> Self:
        groups: serialization.Groups = {}
        for key, array in arrays.items():
            group, name = key.split(".", 1)
            groups.setdefault(group, {})[name] = np.require(array, requirements=["C", "A", "W"])
        parts = serialization.restored(json.loads(description), groups, where)
        # Load the kernels now, for one row and for tables, so that no request waits for them.
        blank = parts.preprocessor.blank()
        outputs.scored(parts, blank)
        if not parts.featurizer:
            parts.predictions(parts.frame_scores(blank.table.to_pylist()[0]))
        return cls(parts)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the saved format, which every later release reads, and none of the classes behind it."""
        return self._from_files, (to_all_files(self), "a pickle")

    def _to_work_file(self) -> Files:
        return to_all_files(self)

    @classmethod
    def _from_work_file(cls, files: Files) -> Self:
        return cls._from_files(files, "the work folder")


def to_arrays(model: SavedModel) -> tuple[bytes, dict[str, np.ndarray]]:
    """Its description, and its arrays by their names in the file."""
    description, groups = serialization.stored(model.parts)
    arrays = {
        f"{group}.{name}": np.ascontiguousarray(array) for group in groups for name, array in groups[group].items()
    }
    return json.dumps(description, indent=1, allow_nan=False).encode(), arrays


def to_files(model: SavedModel) -> Files:
    description, arrays = to_arrays(model)
    return {DESCRIPTION: description, ARRAYS: safetensors.numpy.save(arrays)}


def to_all_files(model: SavedModel) -> Files:
    return to_files(model) | {MEASURED: json.dumps(model.measurements).encode()}
