"""A run's stored versions: publishing a new one with its record and report, listing them, and going back to one.

Writing the model's pointer is the one step that changes the current version. All that belongs to a version is in place
before that: its files, and in `history/` its record and the hashes of its rows. `run.json`, `metrics.json` and
`report.html` are made from those. They are removed before the pointer moves, so they never describe another version.
"""

import contextlib
import importlib.util
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from tnt import registry
from tnt.errors import InputError, shown
from tnt.model import folders, migration, serialization
from tnt.model.saved import ARRAYS, DESCRIPTION, MEASURED, SavedModel
from tnt.runtime import ownership, storage
from tnt.runtime.lock import alone_in

Record = dict[str, Any]


class Version(NamedTuple):
    name: str
    saved_at: datetime
    is_current: bool
    measurements: dict[str, Any]


def current(run: str) -> str | None:
    """The name of the current version. A pointer that is damaged counts as none, so that training can replace it."""
    try:
        return str(folders.read_pointer(f"{run}/model")["version"])
    except (InputError, OSError):
        return None


def record_of(run: str, version: str) -> Record | None:
    if storage.exists(path := f"{run}/history/{version}.json"):
        return dict(storage.read_json(path))
    return migration.record_outside_history(run, version, current(run))


def learned_rows(run: str, version: str) -> bytes | None:
    return storage.read(path) if storage.exists(path := f"{run}/history/{version}.safetensors") else None


def require_current(run: str, version: str, what: str) -> None:
    """Refuse to replace a version other than the one that `what`, an edit or an update, started from."""
    if (now := current(run)) not in (None, version):
        raise InputError(
            f"The model in {run} has changed from {version} to {now} since this {what} loaded it, and saving would "
            f"undo that change. Make the {what} again, on the current model."
        )


def _archive(run: str, version: str) -> None:
    """Make sure that the version's record and measurements are where they outlast run.json."""
    folder = f"{run}/model/{version}"
    with contextlib.suppress(InputError):  # A damaged record must not keep a new model out.
        if not storage.exists(path := f"{run}/history/{version}.json") and (record := record_of(run, version)):
            storage.write_json(path, record)
    if storage.exists(f"{folder}/{DESCRIPTION}") and not storage.exists(f"{folder}/{MEASURED}"):
        saved_at = storage.modified(f"{folder}/{DESCRIPTION}")
        folders.write_measurements(folder, folders.read_measurements(f"{run}/model", version), saved_at)


def _page(model: SavedModel, record: Record | None) -> str | None:
    """An installation that only scores cannot draw a report, and goes without."""
    if (
        record
        and record["settings"].get("report", True)
        and all(map(importlib.util.find_spec, ("jinja2", "matplotlib")))
    ):
        render: Callable[[SavedModel, Record], str] = registry.load(registry.RENDER_REPORT)
        return render(model, record)
    return None


def _describe(run: str, version: str, record: Record | None, page: str | None) -> None:
    if record is not None:
        metrics = {split: result["metrics"] for split, result in record["results"].items()}
        if record["settings"]["columns"].get("teacher"):
            metrics["fidelity"] = {split: result["fidelity"] for split, result in record["results"].items()}
        storage.write_json(f"{run}/metrics.json", metrics | {"seconds": record["seconds"]})
        if page:
            storage.write(f"{run}/report.html", page.encode())
        # This comes last, so a run that has it has the others too.
        storage.write_json(f"{run}/run.json", record | {"version": version})


def mend(run: str) -> None:
    """Describe the current version, if a process was killed before it had done so."""
    if (version := current(run)) and not storage.exists(f"{run}/run.json") and (record := record_of(run, version)):
        _describe(run, version, record, _page(folders.read_current(SavedModel, run), record))


def _switch(run: str, digests: dict[str, str], format: int, record: Record | None, page: str | None) -> None:
    try:
        for name in ("run.json", "metrics.json", "report.html"):
            storage.remove(f"{run}/{name}")
        folders.point_to(digests, f"{run}/model", format)
        _describe(run, folders.version_of(digests), record, page)
    except Exception:
        with contextlib.suppress(Exception):  # The first failure is the one to report.
            mend(run)
        raise


def publish(
    run: str, model: SavedModel, record: Record | None, learned: bytes | None = None, keeps_history: bool = True
) -> None:
    """Make the model the current version, with the one that it replaces as its parent. The caller holds the lock."""
    page = _page(model, record)  # Before anything is written, so that a failure here leaves the old run whole.
    parent, folder = current(run), f"{run}/model"
    if parent and keeps_history:
        _archive(run, parent)
    digests = folders.write_version(model, folder)
    version = folders.version_of(digests)
    lineage = {"parent": parent}
    if version == parent:  # It replaces nothing, and so keeps the parent that it has.
        lineage = {key: value for key, value in folders.read_measurements(folder, version).items() if key == "parent"}
    measurements = {key: value for key, value in model.measurements.items() if key != "parent"}
    folders.write_measurements(f"{folder}/{version}", measurements | lineage, datetime.now(UTC))
    if record and keeps_history:
        storage.write_json(f"{run}/history/{version}.json", record | {"version": version})
    if learned and keeps_history:
        storage.write(f"{run}/history/{version}.safetensors", learned)
    _switch(run, digests, serialization.FORMAT, record, page)
    model.origin = run, version


def _check_base(model: SavedModel, run: str) -> None:
    """An edit or a calibration replaces the version that it was made from, or one whose changes it includes."""
    if not model.origin or storage.identity(model.origin[0]) != storage.identity(run) or not current(run):
        return
    if not (model.edits or model.calibrations) or folders.name_of(model) in (model.origin[1], current(run)):
        return  # Saving a stored version again is a way to go back to it.
    now = folders.read_measurements(f"{run}/model", str(current(run)))
    theirs = {name: now[name] for name in ("edits", "calibrations") if now.get(name)}
    has_theirs = all(getattr(model, name)[: len(changes)] == changes for name, changes in theirs.items())
    if not (theirs and has_theirs and now.get("parent") == model.origin[1]):
        require_current(run, model.origin[1], "edit" if model.edits else "calibration")


def publish_copy(model: SavedModel, run: str) -> None:
    """Publish a loaded or edited model, with what can still be found of the run that it came from."""
    record, learned = (record_of(*model.origin), learned_rows(*model.origin)) if model.origin else (None, None)
    if record and (model.edits or model.calibrations):
        kept = [{model.parts.encoder.names[i] for i in each} for each in model.parts.exact_explainer().interacting]
        record |= {name: model.measurements[name] for name in ("results", "points")}
        record |= {"shipped": model.measurements["saved"], "examples": []}
        record["interactions"] = [
            pair for pair in record["interactions"] if any(each.issuperset(pair["columns"]) for each in kept)
        ]
    publish(run, model, record, learned)


def save(model: SavedModel, run: str) -> None:
    if storage.exists(f"{run}/{folders.POINTER}"):
        raise InputError(f"{run} is the inner folder of a saved model. Give the folder above it, or a new one.")
    ownership.check_run(run, is_gated=False)
    with alone_in(run):
        _check_base(model, run)
        publish_copy(model, run)


def listed(run: str) -> list[Version]:
    """The oldest comes first."""
    folder = folders.model_folder(run)
    current, found = folders.read_pointer(folder)["version"], []
    for name in storage.entries(folder):
        if re.fullmatch("[0-9a-f]{16}", name) and storage.exists(f"{folder}/{name}/{ARRAYS}"):
            measurements = folders.read_measurements(folder, name)
            stated = measurements.get("saved_at")
            saved_at = datetime.fromisoformat(stated) if stated else storage.modified(f"{folder}/{name}/{ARRAYS}")
            found.append(Version(name, saved_at, name == current, measurements))
    return sorted(found, key=lambda each: each.saved_at)


def _chosen(run: str, wanted: str | None) -> str:
    versions = listed(run)
    if wanted is None:
        at = next((i for i, each in enumerate(versions) if each.is_current), len(versions))
        # If a version names no parent, the one saved before it stands in.
        before = versions[at - 1].name if at else None
        parent = versions[at].measurements.get("parent", before) if at < len(versions) else before
        if parent not in [each.name for each in versions]:
            raise InputError(f"{run} has no version before the current one. `tnt versions` lists those that it has.")
        return str(parent)
    matches = [each.name for each in versions if each.name.startswith(wanted.lower())]
    if len(matches) != 1:
        how_many = "several versions that start with" if matches else "no version"
        raise InputError(f"{run} has {how_many} {shown(wanted)}. `tnt versions` lists those that it has.")
    return matches[0]


def go_back(run: str, wanted: str | None) -> str:
    """Make a stored version the current one, and give its name. None is the one that the current one replaced."""
    folder = folders.model_folder(run)
    if not folder.endswith("/model"):
        raise InputError(f"{run} is a model without its run. Put it in a folder of its own, under the name model.")
    run = folder.removesuffix("/model")
    ownership.check_run(run, is_gated=False)
    with alone_in(run):
        version = _chosen(run, wanted)
        model, digests = folders.read_version(SavedModel, folder, version)
        record = record_of(run, version)
        page = _page(model, record)
        if replaced := current(run):
            _archive(run, replaced)
        _switch(run, digests, storage.read_json(f"{folder}/{version}/{DESCRIPTION}")["format"], record, page)
    return version
