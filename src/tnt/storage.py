"""Paths and URIs. Only whole files are written, since object stores can neither append nor rename a folder."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import fs

from tnt.errors import InputError


def is_local(path: str) -> bool:
    return "://" not in path


def absolute(path: str | os.PathLike[str]) -> str:
    """A spelling of the path that means the same in every process."""
    text = os.fspath(path).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(text)) if is_local(text) else text.rstrip("/")


def locate(path: str) -> tuple[fs.FileSystem, str]:
    if is_local(path):
        return fs.LocalFileSystem(), path
    try:
        return fs.FileSystem.from_uri(path.replace("s3a://", "s3://", 1))
    except pa.ArrowException as error:
        raise InputError(f"Cannot open {path}: {error}") from None


def exists(path: str) -> bool:
    system, inner = locate(path)
    return bool(system.get_file_info(inner).type != fs.FileType.NotFound)


def files(path: str) -> list[str]:
    """The file itself, or every file below the folder, in name order."""
    system, inner = locate(path)
    if system.get_file_info(inner).is_file:
        return [path]
    found = system.get_file_info(fs.FileSelector(inner, recursive=True, allow_not_found=True))
    return sorted(path + info.path[len(inner) :] for info in found if info.is_file)


def remove(path: str) -> None:
    """Remove a file or folder if it is there."""
    system, inner = locate(path)
    kind = system.get_file_info(inner).type
    if kind == fs.FileType.Directory:
        system.delete_dir(inner)
    elif kind == fs.FileType.File:
        system.delete_file(inner)


def move(source: str, target: str) -> None:
    system, inner = locate(target)
    system.create_dir(inner.rpartition("/")[0])
    system.move(locate(source)[1], inner)


def open_file(path: str) -> pa.NativeFile:
    system, inner = locate(path)
    return system.open_input_file(inner)


@contextlib.contextmanager
def create(path: str) -> Iterator[pa.NativeFile]:
    """Open a file that readers see whole or not at all."""
    system, inner = locate(path)
    # An object appears only when its upload ends, so it needs no draft.
    draft = inner
    if is_local(path):
        folder, name = os.path.split(inner)
        os.makedirs(folder, exist_ok=True)
        draft = os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}")
    try:
        with system.open_output_stream(draft, compression=None) as stream:
            yield stream
        if draft != inner:
            os.replace(draft, inner)
    except BaseException:
        with contextlib.suppress(OSError):
            system.delete_file(draft)
        raise


def read(path: str) -> bytes:
    with open_file(path) as stream:
        return bytes(stream.read())


def write(path: str, content: bytes) -> None:
    with create(path) as stream:
        stream.write(content)


def read_json(path: str) -> Any:
    return json.loads(read(path))


def write_json(path: str, value: Any) -> None:
    write(path, json.dumps(value, indent=1, allow_nan=False).encode())
