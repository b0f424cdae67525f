"""A saved model's folder: writing a version, pointing to it, and reading it after checking its digests."""

import contextlib
import hashlib
from datetime import datetime
from typing import Any, TypeVar

from tnt.errors import InputError
from tnt.model import migration
from tnt.model.saved import ARRAYS, DESCRIPTION, MEASURED, SavedModel, to_files
from tnt.model.serialization import FORMAT, check_format
from tnt.runtime import storage

POINTER = "current.json"
Kind = TypeVar("Kind", bound=SavedModel)


def write_version(model: SavedModel, folder: str) -> dict[str, str]:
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


def name_of(model: SavedModel) -> str:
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


def read_version(
    kind: type[Kind], folder: str, version: str, expected: dict[str, str] | None = None
) -> tuple[Kind, dict[str, str]]:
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
    model = kind._from_files(files, folder)
    model.measurements, model.origin = read_measurements(folder, version), (folder.removesuffix("/model"), version)
    return model, digests


def read_measurements(folder: str, version: str) -> dict[str, Any]:
    """It is empty if they cannot be read, since a model scores without any."""
    with contextlib.suppress(InputError, OSError, KeyError, ValueError):
        if storage.exists(path := f"{folder}/{version}/{MEASURED}"):
            return dict(storage.read_json(path))
        if folder.endswith("/model"):
            run, current = folder.removesuffix("/model"), read_pointer(folder)["version"]
            return migration.measurements_in_record(run, version, current)
    return {}


def read_current(kind: type[Kind], path: str) -> Kind:
    folder = model_folder(path)
    pointer = read_pointer(folder)
    return read_version(kind, folder, pointer["version"], pointer["sha256"])[0]
