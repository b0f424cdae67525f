"""A saved model's files: writing a version, pointing to it, and loading it after checking its digests."""

import contextlib
import dataclasses
import hashlib
import json
from datetime import datetime
from typing import Any

import numpy as np
import safetensors.numpy

from tnt import tasks
from tnt.errors import InputError
from tnt.explain.shapley import Explainer
from tnt.model import outputs, serialization
from tnt.model.model import Model
from tnt.model.parts import Parts
from tnt.model.preprocessor import Preprocessor
from tnt.model.record import measurements_of, read_record
from tnt.model.serialization import FORMAT, check_format
from tnt.runtime import storage

POINTER, DESCRIPTION, ARRAYS = "current.json", "model.json", "arrays.safetensors"
# This file has no part in a version's name, so that the same training gives the same version on any day.
MEASURED = "measured.json"


def write_version(model: Model, folder: str) -> dict[str, str]:
    """Write a new version beside any earlier ones. Readers get the old one until `point_to` is given the result."""
    files = to_files(model)
    digests = _digests(files)
    for name, content in files.items():
        storage.write(f"{folder}/{version_of(digests)}/{name}", content)
    return digests


def write_measurements(version_folder: str, measurements: dict[str, Any], saved_at: datetime) -> None:
    storage.write_json(f"{version_folder}/{MEASURED}", measurements | {"saved_at": saved_at.isoformat()})


def point_to(digests: dict[str, str], folder: str, format: int = FORMAT) -> None:
    storage.write_json(f"{folder}/{POINTER}", {"format": format, "version": version_of(digests), "sha256": digests})


def _digests(files: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(files[name]).hexdigest() for name in (DESCRIPTION, ARRAYS)}


def version_of(digests: dict[str, str]) -> str:
    return hashlib.sha256((digests[DESCRIPTION] + digests[ARRAYS]).encode()).hexdigest()[:16]


def name_of(model: Model) -> str:
    """The name that it has, or would have, as a version."""
    return version_of(_digests(to_files(model)))


def model_folder(path: str) -> str:
    """Given a run's folder, or its model's."""
    folder = next((each for each in (f"{path}/model", path) if storage.exists(f"{each}/{POINTER}")), None)
    if folder is None:
        raise InputError(f"There is no model in {path}. Give the folder that `tnt train --out` wrote.")
    return folder


def read_pointer(folder: str) -> dict[str, Any]:
    try:
        pointer: dict[str, Any] = storage.read_json(f"{folder}/{POINTER}", "Copy the model again.")
        check_format(pointer["format"], folder)
        if pointer["version"] != version_of(pointer["sha256"]):
            raise ValueError("its version does not match its checksums")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}/{POINTER} is damaged ({error}). Copy the model again.") from None
    return pointer


def read_version(folder: str, version: str, expected: dict[str, str] | None = None) -> tuple[Model, dict[str, str]]:
    """A stored model, and its files' digests. They must be those that are `expected`, and give the version's name."""
    paths = {name: f"{folder}/{version}/{name}" for name in (DESCRIPTION, ARRAYS)}
    for path in (path for path in paths.values() if not storage.exists(path)):
        raise InputError(f"The model is incomplete: {path} is missing. Copy the whole folder.")
    files = {name: storage.read(path) for name, path in paths.items()}
    digests = _digests(files)
    if version_of(digests) != version:
        path = next(
            (paths[name] for name in paths if expected and expected[name] != digests[name]), f"{folder}/{version}"
        )
        raise InputError(f"{path} does not match its checksum: it was truncated or edited. Copy the model again.")
    model = from_files(files, folder)
    model.measurements, model.origin = read_measurements(folder, version), (folder.removesuffix("/model"), version)
    return model, digests


def read_measurements(folder: str, version: str) -> dict[str, Any]:
    """The first release kept them only in the record of the current version. A model scores without any."""
    with contextlib.suppress(InputError, OSError, KeyError, ValueError):
        if storage.exists(path := f"{folder}/{version}/{MEASURED}"):
            return dict(storage.read_json(path))
        if folder.endswith("/model") and read_pointer(folder)["version"] == version:
            return measurements_of(read_record(folder.removesuffix("/model")))
    return {}


def load(path: str) -> Model:
    folder = model_folder(path)
    pointer = read_pointer(folder)
    return read_version(folder, pointer["version"], pointer["sha256"])[0]


def to_files(model: Model) -> dict[str, bytes]:
    description, groups = serialization.stored(model.parts)
    arrays = {
        f"{group}.{name}": np.ascontiguousarray(array) for group in groups for name, array in groups[group].items()
    }
    return {
        DESCRIPTION: json.dumps(description, indent=1, allow_nan=False).encode(),
        ARRAYS: safetensors.numpy.save(arrays),
    }


def to_all_files(model: Model) -> dict[str, bytes]:
    return to_files(model) | {MEASURED: json.dumps(model.measurements).encode()}


def from_files(files: dict[str, bytes], path: str) -> Model:
    """Pickled models name this function, so it must keep its place and its arguments."""
    groups: serialization.Groups = {}
    for key, array in safetensors.numpy.load(files[ARRAYS]).items():
        group, name = key.split(".", 1)
        groups.setdefault(group, {})[name] = np.require(array, requirements=["C", "A", "W"])
    model = Model(
        serialization.restored(json.loads(files[DESCRIPTION]), groups, path), json.loads(files.get(MEASURED, "{}"))
    )
    # Load the kernels now, for one row and for tables, so that no request waits for them.
    outputs.scored(model.parts, model.parts.preprocessor.blank())
    if not model.parts.featurizer:
        model.predict(model.parts.preprocessor.blank().table.to_pylist()[0])
    return model


def from_pickled_fields(fields: dict[str, Any]) -> Model:
    """The first release pickled a model's fields. They are saved as format 1, and loaded from that."""
    target = dataclasses.replace(fields["_target"], task=tasks.TASKS[fields["_target"].task])
    preprocessor = Preprocessor(fields["_encoder"], fields["_reader"].missing, fields["_front"])
    predictor, explainer = fields["_predictor"], fields["_exact"]
    if explainer:
        background = {"gate_means": explainer.gate_means, "offset_means": explainer.offset_means}
        explainer = Explainer(predictor, None, fields["_encoder"], background)
    rest = (fields[name] for name in ("_forest", "_summary", "_reasons"))
    files = to_files(Model(Parts(target, preprocessor, predictor, explainer, *rest)))
    description = json.loads(files[DESCRIPTION]) | {"format": 1}
    return from_files(files | {DESCRIPTION: json.dumps(description).encode()}, "a pickle")
