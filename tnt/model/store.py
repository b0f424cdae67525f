"""Reading and writing the saved model, which docs/model-format.md describes."""

import dataclasses
import hashlib
import json

import numpy as np
import pyarrow as pa
import safetensors.numpy

import tnt
from tnt import settings
from tnt.errors import InputError, shown
from tnt.explain.shapley import Explainer
from tnt.features.encoder import Encoder, Feature
from tnt.features.hashing import text_buffers
from tnt.features.spelling.reading import Reading
from tnt.features.target import Target
from tnt.features.vocabulary import Vocabulary
from tnt.model import inferred_readings
from tnt.model.model import Model
from tnt.model.serialization import FORESTS, check_known, parts_of, restore_column, restore_front, restore_predictor
from tnt.model.soft_trees import SoftTrees
from tnt.runtime import storage

FORMAT = 2
# What a reader must understand to score a model as it was trained. A new entry here needs no new format.
FEATURES = ("readings",)
POINTER, DESCRIPTION, ARRAYS = "current.json", "model.json", "arrays.safetensors"
_LINKS = {"binary": "logistic", "multiclass": "softmax", "regression": "identity"}


def to_files(model: Model) -> dict[str, bytes]:
    encoder, (parts, groups) = model._encoder, parts_of(model)
    parts["encoder"] = {
        "type": "columns",
        "columns": [dataclasses.asdict(column) for column in encoder.columns],
        "features": [dataclasses.asdict(feature) for feature in encoder.features],
        "missing": model._reader.missing,
    }
    description = {
        "format": FORMAT,
        "requires": ["readings"],
        "written_by": tnt.__version__,
        "target": dataclasses.asdict(model._target),
        "link": _LINKS[model.task],
        "parts": parts,
        "reasons": dataclasses.asdict(model._reasons),
        "summary": model._summary,
    }
    offsets, text = text_buffers(encoder.vocabulary.text)
    groups |= {
        "encoder": {
            "starts": encoder.vocabulary.starts,
            "text_offsets": offsets,
            "text": text[: offsets[-1]],
            "encodings": encoder.encodings,
        },
    }
    arrays = {
        f"{group}.{name}": np.ascontiguousarray(array) for group in groups for name, array in groups[group].items()
    }
    return {
        DESCRIPTION: json.dumps(description, indent=1, allow_nan=False).encode(),
        ARRAYS: safetensors.numpy.save(arrays),
    }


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
        _check_format(pointer["format"], folder)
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


def _check_format(found: int, where: str) -> None:
    if found not in (1, FORMAT):
        raise InputError(f"The model in {where} has format {found}, newer than this TNT reads ({FORMAT}). Upgrade TNT.")


def load(path: str) -> Model:
    return from_files(_checked_files(path), path)


def from_files(files: dict[str, bytes], path: str) -> Model:
    description = json.loads(files[DESCRIPTION])
    groups: dict[str, dict[str, np.ndarray]] = {}
    _check_format(description["format"], path)
    for feature in set(description.get("requires", ())) - set(FEATURES):
        raise InputError(f"The model in {path} needs {shown(feature)}, which this TNT does not know. Upgrade TNT.")
    for key, array in safetensors.numpy.load(files[ARRAYS]).items():
        group, name = key.split(".", 1)
        groups.setdefault(group, {})[name] = np.require(array, requirements=["C", "A", "W"])
    parts, stored, target = description["parts"], groups["encoder"], description["target"]
    check_known(parts, path)
    buffers = [None, pa.py_buffer(stored["text_offsets"]), pa.py_buffer(stored["text"])]
    text = pa.Array.from_buffers(pa.large_string(), len(stored["text_offsets"]) - 1, buffers)
    encoder = Encoder(
        list(map(restore_column, parts["encoder"]["columns"])),
        [Feature(**each) for each in parts["encoder"]["features"]],
        Vocabulary(stored["starts"], text),
        stored["encodings"],
    )
    front = restore_front(parts["front"], groups.get("front", {})) if "front" in parts else None
    if description["format"] == 1:
        encoder = inferred_readings.upgraded(encoder, description["summary"])
        front = inferred_readings.upgraded_front(front)
    texts = {text: tuple(names) for text, names in description["reasons"]["texts"].items()}
    forest = FORESTS[parts["forest"]["type"]](**groups["forest"]) if "forest" in parts else None
    predictor = restore_predictor(parts["predictor"], groups.get("predictor", {}), forest)
    model = Model(
        Target(target["name"], target["task"], tuple(target["classes"]), Reading(**target.get("reading", {}))),
        encoder,
        predictor,
        Explainer(predictor, encoder, **groups["background"]) if isinstance(predictor, SoftTrees) else None,
        forest,
        description["summary"],
        settings.Reasons(description["reasons"]["direction"], texts),
        tuple(parts["encoder"]["missing"]),
        front,
    )
    # Load the kernels now, for one row and for tables, so that no request waits for them.
    model._scored(model._reader.blank(), 0, model._reasons)
    if not model._front:
        model.predict(dict.fromkeys(encoder.names))
    return model
