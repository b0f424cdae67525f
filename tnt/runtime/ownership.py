"""Telling TNT's own files from other people's, so that it deletes or replaces only what it wrote.

A file is known by how it begins, since that holds for the files of every release, and after copying.
"""

import re

from tnt.errors import InputError
from tnt.runtime import storage

_SIGNATURE_BYTES = 2**20  # A CSV's header may be long.
MODEL_POINTER = rb'\{\s*"format":\s*\d+,\s*"version":\s*"[0-9a-f]{16}"'
_PUBLISHED = {
    "run.json": rb'\{\s*"format":\s*\d+,\s*"rows":\s*\{\s*"train"',
    "metrics.json": rb'\{\s*"validation":\s*\{\s*"(forest|network|teacher|student)":\s*\{\s*"rows"',
    "report.html": rb"(?s)\s*<!doctype html>.{0,400}<title>TNT report: ",
    "model/current.json": MODEL_POINTER,
}
_MANIFEST = rb'\{\s*"key":\s*"[0-9a-f]{64}"'
_WORK_MARKER = "_tnt"
_STAGES = ("examples", "split", "encode", "forest", "embed", "terms", "teacher", "student", "evaluate", "catch_up")
_SCRATCH = re.compile(r"input|_settings\.json|_(prepared|teacher)\.\w+|_preflight|_source-[0-9a-f]{8}")
_LANDED = re.compile(r"/(train|test|validation)/part-\d{5,}\.parquet")
_VERSION_FILE = re.compile(r"/[0-9a-f]{16}/(model\.json|arrays\.safetensors|measured\.json)")


def begins_with(path: str, signature: bytes) -> bool:
    if not storage.is_file(path):
        return False
    with storage.open_file(path) as stream:
        return bool(re.match(signature, stream.read(_SIGNATURE_BYTES)))


def is_replaceable(path: str, signature: bytes) -> bool:
    """An empty file holds nothing to lose. Programs often make one to reserve a name."""
    return not storage.exists(path) or begins_with(path, rb"\Z") or begins_with(path, signature)


def clash(path: str) -> InputError:
    return InputError(f"TNT would replace {path}, which it did not write. Move it, or choose another --out.")


def require_replaceable(path: str, signature: bytes) -> None:
    if not is_replaceable(path, signature):
        raise clash(path)


def check_report(run: str) -> None:
    require_replaceable(f"{run}/report.html", _PUBLISHED["report.html"])


def check_run(run: str, is_gated: bool) -> None:
    """Refuse a folder in which publishing a model, or a rejected one, would harm something."""
    for folder in (run, f"{run}/rejected") if is_gated else (run,):
        for path in (folder, f"{folder}/model", f"{folder}/history"):
            if storage.is_file(path):
                raise clash(path)
        for name, signature in _PUBLISHED.items():
            require_replaceable(f"{folder}/{name}", signature)


def remove_rejected(run: str) -> None:
    """Remove a rejected model, and leave anything else that is in its folder."""
    folder = f"{run}/rejected"
    published = [f"{folder}/{name}" for name, mark in _PUBLISHED.items() if begins_with(f"{folder}/{name}", mark)]
    if published:
        versions = [path for path in storage.files(f"{folder}/model") if _VERSION_FILE.search(path)]
        for path in [*versions, *published]:
            storage.remove(path)
            storage.remove_empty_folders(path, up_to=folder)


def _is_stage(folder: str) -> bool:
    """A stage writes its manifest before any other file."""
    return begins_with(f"{folder}/_manifest.json", _MANIFEST)


def _whole_files(folder: str) -> list[str]:
    return [path for path in storage.files(folder) if not storage.is_draft(path)]


def check_work(run: str, inputs: list[str], writes_log: bool) -> None:
    """Refuse a work folder that is someone else's, and inputs that lie where the stages clear their old results."""
    work = f"{run}/work"
    # A work folder of the first release has no marker.
    is_ours = storage.exists(f"{work}/{_WORK_MARKER}") or any(_is_stage(f"{work}/{name}") for name in _STAGES)
    landed = [path for path in _whole_files(f"{work}/input") if _LANDED.fullmatch(path[len(f"{work}/input") :])]
    if not is_ours and set(_whole_files(work)) - set(landed):
        raise InputError(f"TNT keeps its work files in {work}, which holds others. Move them, or choose another --out.")
    for name in _STAGES:
        # A manifest that was cut short still shows whose folder this is.
        if not storage.exists(f"{work}/{name}/_manifest.json") and _whole_files(f"{work}/{name}"):
            raise clash(f"{work}/{name}")
    for path in set(_whole_files(f"{work}/input")) - set(landed):
        raise clash(path)
    for path in inputs:
        if any(storage.is_inside(path, f"{work}/{name}") for name in ("input", *_STAGES)):
            raise InputError(f"The input {path} lies in {work}, which this run clears. Choose another --out.")
    if writes_log and not (is_ours or begins_with(f"{run}/run.json", _PUBLISHED["run.json"])):
        require_replaceable(f"{run}/spark.log", rb"(?s).*(Using Spark's default log4j|Setting default log level)")


def mark_work(run: str) -> None:
    storage.write(f"{run}/work/{_WORK_MARKER}", b"TNT keeps the work files of a run in this folder.\n")


def remove_stage(folder: str) -> None:
    """The manifest goes last, so that a folder left half removed is still known as TNT's."""
    for name in storage.entries(folder):
        if name != "_manifest.json":
            storage.remove(f"{folder}/{name}")
    storage.remove(folder)


def remove_work(run: str) -> None:
    """Remove the work files, and leave anything else that is in their folder."""
    work = f"{run}/work"
    for name in storage.entries(work):
        if name in _STAGES:
            remove_stage(f"{work}/{name}")
        elif _SCRATCH.fullmatch(name) or storage.is_draft(name):
            storage.remove(f"{work}/{name}")
    if storage.entries(work) == [_WORK_MARKER]:
        storage.remove(work)
