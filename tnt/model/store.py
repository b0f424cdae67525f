"""A saved model's files: writing a version, pointing to it, and loading it after checking its digests."""

import dataclasses
import hashlib
import json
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
from tnt.model.serialization import FORMAT, check_format
from tnt.runtime import storage

POINTER, DESCRIPTION, ARRAYS = "current.json", "model.json", "arrays.safetensors"


def write_version(model: Model, folder: str) -> dict[str, str]:
    """Write a new version beside any earlier ones. Readers get the old one until `point_to` is given the result."""
    files = to_files(model)
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    for name, content in files.items():
        storage.write(f"{folder}/{_version(digests)}/{name}", content)
    return digests


def point_to(digests: dict[str, str], folder: str) -> None:
    storage.write_json(f"{folder}/{POINTER}", {"format": FORMAT, "version": _version(digests), "sha256": digests})


def _version(digests: dict[str, str]) -> str:
    return hashlib.sha256((digests[DESCRIPTION] + digests[ARRAYS]).encode()).hexdigest()[:16]


def _checked_files(path: str) -> dict[str, bytes]:
    folder = next((each for each in (f"{path}/model", path) if storage.exists(f"{each}/{POINTER}")), None)
    if folder is None:
        raise InputError(f"There is no model in {path}. Give the folder that `tnt train --out` wrote.")
    try:
        pointer = storage.read_json(f"{folder}/{POINTER}", "Copy the model again.")
        check_format(pointer["format"], folder)
        if pointer["version"] != _version(pointer["sha256"]):
            raise ValueError("its version does not match its checksums")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}/{POINTER} is damaged ({error}). Copy the model again.") from None
    files = {}
    for name in (DESCRIPTION, ARRAYS):
        file = f"{folder}/{pointer['version']}/{name}"
        if not storage.exists(file):
            raise InputError(f"The model is incomplete: {file} is missing. Copy the whole folder.")
        files[name] = storage.read(file)
        if hashlib.sha256(files[name]).hexdigest() != pointer["sha256"][name]:
            raise InputError(f"{file} does not match its checksum: it was truncated or edited. Copy the model again.")
    return files


def load(path: str) -> Model:
    return from_files(_checked_files(path), path)


def to_files(model: Model) -> dict[str, bytes]:
    description, groups = serialization.stored(model.parts)
    arrays = {
        f"{group}.{name}": np.ascontiguousarray(array) for group in groups for name, array in groups[group].items()
    }
    return {
        DESCRIPTION: json.dumps(description, indent=1, allow_nan=False).encode(),
        ARRAYS: safetensors.numpy.save(arrays),
    }


def from_files(files: dict[str, bytes], path: str) -> Model:
    """Pickled models name this function, so it must keep its place and its arguments."""
    groups: serialization.Groups = {}
    for key, array in safetensors.numpy.load(files[ARRAYS]).items():
        group, name = key.split(".", 1)
        groups.setdefault(group, {})[name] = np.require(array, requirements=["C", "A", "W"])
    model = Model(serialization.restored(json.loads(files[DESCRIPTION]), groups, path))
    # Load the kernels now, for one row and for tables, so that no request waits for them.
    outputs.scored(model.parts, model.parts.preprocessor.blank())
    if not model.parts.featurizer:
        model.predict(dict.fromkeys(model.columns))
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
