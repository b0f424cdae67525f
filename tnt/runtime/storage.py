"""Paths and URIs. Only whole files are written, since object stores can neither append nor rename a folder."""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from tnt.errors import InputError, shown
from tnt.runtime.remote import FILES_AT_ONCE, RemoteFile, retried

Answer = TypeVar("Answer")
_AZURE, _HADOOP = ("abfs", "abfss"), ("hdfs", "viewfs")
_GOOGLE = ("gs://", "gcs://")
_SCHEMES = ("s3", "s3a", "gs", "gcs", *_AZURE, *_HADOOP)


def is_local(path: str) -> bool:
    return "://" not in path


def is_posix(path: str) -> bool:
    """Whether files here can be renamed, appended to and locked. Databricks mounts object stores at these paths."""
    return is_local(path) and not (sys.platform == "linux" and path.startswith(("/Volumes/", "/dbfs/")))


def absolute(path: str | os.PathLike[str]) -> str:
    """A spelling of the path that means the same in every process."""
    text = os.fspath(path)
    uri = re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]+):(/+)(.*)", text, re.DOTALL)
    if uri is None:
        return os.path.abspath(os.path.expanduser(text))
    scheme, slashes, rest = uri[1].lower(), uri[2], uri[3]
    if scheme == "file":
        return os.path.abspath("/" + (rest.removeprefix("localhost/") if slashes == "//" else rest))
    if scheme == "dbfs":
        return _mounted(text, rest)
    if scheme not in _SCHEMES:
        raise InputError(
            f"TNT cannot open {shown(text)}: it knows the schemes {', '.join((*_SCHEMES, 'dbfs', 'file'))}. "
            "Use one of those, or a path that every node has mounted."
        )
    if slashes != "//" and scheme not in _HADOOP:
        raise InputError(f"{shown(text)} needs two slashes before its bucket or container: {scheme}://{rest}")
    return f"{scheme}://{'' if slashes == '//' else '/'}{rest}".rstrip("/")


def _mounted(uri: str, rest: str) -> str:
    """Databricks mounts its volumes at /Volumes, and the rest of DBFS at /dbfs."""
    path = os.path.abspath(f"/{rest}" if rest.startswith("Volumes/") else f"/dbfs/{rest}")
    if not os.path.isdir(mount := f"/{path.split('/')[1]}"):
        raise InputError(
            f"TNT opens {shown(uri)} through {mount}, which is not mounted here. "
            "Run on a Databricks cluster, or give the storage's own URI."
        )
    return path


def locate(path: str) -> tuple[fs.FileSystem, str]:
    if is_local(path):
        return fs.LocalFileSystem(), path
    scheme, _, rest = path.partition("://")
    host, slash, key = rest.partition("/")
    system, root = _connect("s3" if scheme == "s3a" else scheme, host, os.getpid())
    return system, root.rstrip("/") + slash + key


@cache
def _connect(scheme: str, host: str, process: int) -> tuple[fs.FileSystem, str]:
    """Once for each bucket, since it costs a request; and for each process, since a fork cannot share a client."""
    try:
        if scheme in _HADOOP and not host:
            # Arrow would take "hdfs://" for the server's name. This asks for fs.defaultFS of core-site.xml.
            return fs.HadoopFileSystem("default", 0), ""
        if scheme in _AZURE and (secrets := os.environ.get("AZURE_STORAGE_CONNECTION_STRING")):
            container, _, server = host.partition("@")
            return _azure(secrets, server.partition(".")[0]), container
        # An S3 client opens as many connections as Arrow has threads for files, or 25. Idle threads are not started.
        pa.set_io_thread_count(max(pa.io_thread_count(), FILES_AT_ONCE))
        return retried(f"{scheme}://{host}", lambda: fs.FileSystem.from_uri(f"{scheme}://{host}/"))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot open {scheme}://{host}: {error}") from None


def _azure(connection_string: str, account: str) -> fs.FileSystem:
    """Arrow finds Azure's identities by itself, but not an account's key or another endpoint."""
    parts = dict(part.partition("=")[::2] for part in connection_string.split(";"))
    if "AccountName" not in parts or "AccountKey" not in parts:
        raise InputError("AZURE_STORAGE_CONNECTION_STRING needs AccountName and AccountKey. Add them, or unset it.")
    if account and account.lower() != parts["AccountName"].lower():
        raise InputError(
            f"The URI names the Azure account {shown(account)}, but AZURE_STORAGE_CONNECTION_STRING is for "
            f"{shown(parts['AccountName'])}. Correct one of them, or unset it to use Azure's default identity."
        )
    endpoint = urlsplit(parts.get("BlobEndpoint", ""))
    options: dict[str, str] = {}
    for service in ("blob", "dfs") if endpoint.netloc and not endpoint.netloc.endswith(".windows.net") else ():
        options |= {f"{service}_storage_authority": endpoint.netloc, f"{service}_storage_scheme": endpoint.scheme}
    return fs.AzureFileSystem(parts["AccountName"], account_key=parts["AccountKey"], **options)


def _ask(path: str, request: Callable[[fs.FileSystem, str], Answer]) -> Answer:
    system, inner = locate(path)
    return request(system, inner) if is_local(path) else retried(path, lambda: request(system, inner))


def _info(path: str) -> fs.FileInfo:
    return _ask(path, lambda system, inner: system.get_file_info(inner))


def _listed(folder: str, recursive: bool) -> list[fs.FileInfo]:
    return _ask(folder, lambda system, inner: list(system.get_file_info(fs.FileSelector(inner, True, recursive))))


def exists(path: str) -> bool:
    return bool(_info(path).type != fs.FileType.NotFound)


def is_file(path: str) -> bool:
    return bool(_info(path).is_file)


def size(path: str) -> int:
    return int(_info(path).size)


def modified(path: str) -> datetime:
    moment: datetime = _info(path).mtime
    return moment


def identity(path: str) -> Any:
    """Something that is equal for two paths to one file, whatever links lead there."""
    if not is_local(path):
        return path.replace("s3a://", "s3://", 1)
    with contextlib.suppress(OSError):
        found = os.stat(path)
        if is_posix(path) and found.st_ino:
            return found.st_dev, found.st_ino
    return os.path.realpath(path)


def is_inside(path: str, folder: str) -> bool:
    """Whether this is the folder or lies below it, by name or once links are followed."""
    real = (os.path.realpath(each) if is_local(each) else identity(each) for each in (path, folder))
    return any(f"{inner}/".startswith(f"{outer}/") for inner, outer in ((path, folder), real))


def entries(folder: str) -> list[str]:
    """The names of the files and folders directly in a folder."""
    if folder.startswith(_GOOGLE):  # Arrow lists a folder there only if it has a marker, so the files are asked.
        return sorted({path[len(folder) + 1 :].partition("/")[0] for path in files(folder)} - {""})
    return sorted(info.base_name for info in _listed(folder or "/", recursive=False))


def sizes(path: str) -> dict[str, int]:
    """The bytes of the file itself, or of every file below the folder, in name order."""
    if (own := _info(path)).is_file:
        return {path: own.size}
    skipped = len(locate(path)[1])
    return dict(sorted((path + info.path[skipped:], info.size) for info in _listed(path, True) if info.is_file))


def files(path: str) -> list[str]:
    return list(sizes(path))


def remove(path: str) -> None:
    """Remove a file or folder if it is there."""

    def delete(system: fs.FileSystem, inner: str) -> None:
        kind = system.get_file_info(inner).type
        if kind == fs.FileType.Directory:
            # On Google's store a folder may be only a prefix of its files' names, and deleting it by name then fails.
            if path.startswith(_GOOGLE):
                system.delete_dir_contents(inner, missing_dir_ok=True)
            if exists(path):
                system.delete_dir(inner)
        elif kind == fs.FileType.File:
            system.delete_file(inner)

    _ask(path, delete)


def remove_empty_folders(path: str, up_to: str) -> None:
    """Remove the folders that held `path`, as long as they are empty. `up_to` is the last of them."""
    while path != up_to and not entries(path := path.rpartition("/")[0]):
        remove(path)


def move(source: str, target: str) -> None:
    """The target's folder must exist. Making it would ask a store for rights to every folder above."""
    if is_posix(target):
        fs.LocalFileSystem().move(source, target)
    else:
        _ask(target, lambda system, inner: system.copy_file(locate(source)[1], inner))
        remove(source)


def open_remote(path: str) -> RemoteFile:
    system, inner = locate(path)
    return RemoteFile(path, lambda: system.open_input_file(inner))


def open_file(path: str) -> pa.NativeFile:
    return fs.LocalFileSystem().open_input_file(path) if is_local(path) else pa.PythonFile(open_remote(path), "r")


def is_draft(path: str) -> bool:
    """Whether this is the name under which `create` writes, which a killed process leaves behind."""
    return bool(re.fullmatch(r"\..+\.[0-9a-f]{8}", os.path.basename(path)))


def _draft_of(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}")


def _upload(content: IO[bytes], path: str) -> None:
    """S3 and Google show a file only once it is closed. Azure and HDFS empty it when it is opened, so need a draft."""
    target = locate(path)[1]
    first = _draft_of(target) if path.partition("://")[0] in (*_AZURE, *_HADOOP) else target

    def send(system: fs.FileSystem, inner: str) -> None:
        content.seek(0)
        with system.open_output_stream(first, compression=None) as upload:
            shutil.copyfileobj(content, upload, 2**22)
        if first != inner:
            try:
                system.move(first, inner)
            except pa.ArrowNotImplementedError:  # An account without a hierarchical namespace can only copy.
                system.copy_file(first, inner)
                system.delete_file(first)

    _ask(path, send)


@contextlib.contextmanager
def create(path: str) -> Iterator[pa.NativeFile]:
    """Open a file that readers see whole or not at all."""
    system, inner = locate(path)
    if is_posix(path):
        inner = os.path.realpath(inner)  # A link stays a link, and the file that it leads to is replaced.
    draft = inner
    if is_local(path):
        os.makedirs(os.path.dirname(inner), exist_ok=True)
        if is_posix(path):
            draft = _draft_of(inner)
    if draft == inner:
        # Closing would publish the part written so far, in place of the old object. So it is spooled first.
        with tempfile.NamedTemporaryFile() as spool:
            with pa.OSFile(spool.name, "wb") as stream:
                yield stream
            _upload(spool, path)
        return
    try:
        with system.open_output_stream(draft, compression=None) as stream:
            yield stream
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


def read_json(path: str, fix: str = "Restore it from a copy, or run `tnt train` again.") -> Any:
    try:
        return json.loads(read(path))
    except ValueError as error:
        raise InputError(f"{path} is damaged or cut short ({error}). {fix}") from None


def write_json(path: str, value: Any) -> None:
    write(path, json.dumps(value, indent=1, allow_nan=False).encode())
