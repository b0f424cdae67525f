"""The teacher's networks in a run's work folder, from which an update can go on."""

import json

import numpy as np
import safetensors.numpy

from tnt.model.predictor import Stored
from tnt.runtime import storage

_NAME = "work/_teacher.safetensors"


def write(run: str, version: str, teacher: Stored | None) -> None:
    """`version` is that of the model that it taught."""
    if teacher is None:
        return storage.remove(f"{run}/{_NAME}")
    about = np.frombuffer(json.dumps({"version": version, "teacher": teacher[0]}).encode(), np.uint8)
    arrays = {name: np.ascontiguousarray(array) for name, array in teacher[1].items()}
    storage.write(f"{run}/{_NAME}", safetensors.numpy.save(arrays | {"about": about}))


def read(run: str, version: str) -> Stored | None:
    """None unless the file is there, is whole, and is of this version."""
    try:
        arrays = safetensors.numpy.load(storage.read(f"{run}/{_NAME}"))
        about = json.loads(arrays.pop("about").tobytes())
    except (OSError, safetensors.SafetensorError):
        return None
    return (about["teacher"], arrays) if about["version"] == version else None
