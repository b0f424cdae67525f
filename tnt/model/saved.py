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
        groups: serialization.Groups = {}
        for key, array in safetensors.numpy.load(files[ARRAYS]).items():
            group, name = key.split(".", 1)
            groups.setdefault(group, {})[name] = np.require(array, requirements=["C", "A", "W"])
        parts = serialization.restored(json.loads(files[DESCRIPTION]), groups, where)
        # Load the kernels now, for one row and for tables, so that no request waits for them.
        blank = parts.preprocessor.blank()
        outputs.scored(parts, blank)
        if not parts.featurizer:
            parts.predictions(parts.frame_scores(blank.table.to_pylist()[0]))
        return cls(parts, json.loads(files.get(MEASURED, "{}")))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the saved format, which every later release reads, and none of the classes behind it."""
        return self._from_files, (to_all_files(self), "a pickle")

    def _to_work_file(self) -> Files:
        return to_all_files(self)

    @classmethod
    def _from_work_file(cls, files: Files) -> Self:
        return cls._from_files(files, "the work folder")


def to_files(model: SavedModel) -> Files:
    description, groups = serialization.stored(model.parts)
    arrays = {
        f"{group}.{name}": np.ascontiguousarray(array) for group in groups for name, array in groups[group].items()
    }
    return {
        DESCRIPTION: json.dumps(description, indent=1, allow_nan=False).encode(),
        ARRAYS: safetensors.numpy.save(arrays),
    }


def to_all_files(model: SavedModel) -> Files:
    return to_files(model) | {MEASURED: json.dumps(model.measurements).encode()}
