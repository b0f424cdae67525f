"""Which files a path stands for, and in which format."""

import contextlib
import posixpath
import re
from typing import NamedTuple

from tnt.data import layouts
from tnt.data.commits import committed
from tnt.errors import InputError
from tnt.runtime import storage

FORMATS = ("csv", "criteo", "parquet", "json", "orc", "images")
_ENDINGS = {
    **dict.fromkeys(("csv", "tsv", "txt", "tab", "data", "dat"), "csv"),
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("json", "jsonl", "ndjson"), "json"),
    "orc": "orc",
}
_ADVICE = {
    "arff": layouts.ARFF,
    **dict.fromkeys(("libsvm", "svm", "svmlight"), layouts.LIBSVM),
    **dict.fromkeys(("xlsx", "xlsm", "xls", "ods"), "is a spreadsheet. Save the sheet as CSV, and give that file."),
    **dict.fromkeys(("zip", "7z", "rar", "tar", "tgz", "xz"), "is an archive. Unpack it, and give what was in it."),
}
# What editors, downloads and careful people leave beside a data file.
_BACKUP = re.compile(
    r"(\.(bak|backup|old|orig|save|swp|tmp|temp|part|partial|crdownload)[\d._-]*(\.(gz|bz2|zst))?|~|#|/~\$[^/]*)$", re.I
)
# The files of these tables include rows that were since changed or deleted, which only their own logs can tell.
_TABLE_FORMATS = {"delta": r"/_delta_log/", "hudi": r"/\.hoodie", "iceberg": r"/metadata/[^/]*\.metadata\.json$"}
_PARTITIONS = r"(/[^/=]+=[^/]*)+$"


class Listing(NamedTuple):
    paths: list[str]
    format: str
    notes: list[str]


def normal_format(name: str | None) -> str | None:
    return _ENDINGS.get(name.lower(), name) if name else None


def is_visible(root: str, path: str) -> bool:
    """Spark and Hive mark files that hold no rows with a leading _ or dot, and so does a draft of ours.

    On an object store, Hadoop and EMR put an empty NAME_$folder$ beside each folder.
    """
    return not re.search(r"/[_.][^/=]*(/|$)|/[_.][^/]*$|_\$folder\$$", path[len(root) :])


def data_files(root: str) -> list[str]:
    return [path for path in storage.files(root) if is_visible(root, path)]


def _ending(path: str) -> str:
    return posixpath.splitext(re.sub(r"\.(gz|bz2|zst)$", "", path.lower()))[1][1:]


def _refuse_table_formats(root: str, paths: list[str]) -> None:
    """`root` may be such a table, hold one, or be one of its partitions."""
    table, above = re.sub(_PARTITIONS, "", root), []
    with contextlib.suppress(OSError):  # One may be allowed to read a partition, and not the folder above it.
        if table != root and storage.exists(f"{table}/_delta_log"):
            above.append(f"{table}/_delta_log/")
        if table.endswith("/data") and storage.exists(metadata := f"{table.removesuffix('/data')}/metadata"):
            above += [f"{metadata}/{name}" for name in storage.entries(metadata)]
    for format, pattern in _TABLE_FORMATS.items():
        if any(re.search(pattern, path) for path in [*above, *(path[len(root) :] for path in paths)]):
            raise InputError(
                f"{root} has files of a {format.title()} table, which include changed and deleted rows. "
                f"Give the table's own folder, with --format {format}."
            )


def _sink_log_above(root: str) -> list[str]:
    table = re.sub(_PARTITIONS, "", root)
    with contextlib.suppress(OSError):  # As above, the folder may be closed to us.
        return storage.files(f"{table}/_spark_metadata") if table != root else []
    return []


def _format_by_name(root: str, paths: list[str]) -> str:
    formats = {_ENDINGS[_ending(path)] for path in paths if _ending(path) in _ENDINGS}
    if not formats:
        raise InputError(f"Cannot tell the format of {root}. Give --format, one of {', '.join(FORMATS)}.")
    format = next(_ENDINGS[_ending(path)] for path in paths if _ending(path) in _ENDINGS)
    for path in paths:
        if _ending(path) and _ENDINGS.get(_ending(path)) != format:
            raise InputError(
                f"{root} holds {format} files, but also {path}. Move that file out of the folder, "
                f"or give --format {format} if it holds more of the same rows."
            )
    return format


def find(path: str, format: str | None) -> Listing:
    root = storage.absolute(path)
    if not storage.exists(root):
        if re.search(r"[*?\[{]", path):
            raise InputError(f"TNT does not expand patterns such as {path}. Give a folder that holds just those files.")
        raise InputError(f"There is no file or folder {path}. For a catalog table, add --format table.")
    paths, notes = storage.files(root), []
    if paths != [root]:
        _refuse_table_formats(root, paths)
        paths = [each for each in committed(paths, _sink_log_above(root)) if is_visible(root, each)]
        if backups := [each for each in paths if _BACKUP.search(each)]:
            notes.append(f"Files that are named like backups are left out: {len(backups):,}, such as {backups[0]}.")
            paths = sorted(set(paths) - set(backups))
    if not paths:
        raise InputError(f"The folder {path} holds no data files.")
    for each in paths:
        if _ending(each) in _ADVICE:
            raise InputError(f"{each} {_ADVICE[_ending(each)]}")
    return Listing(paths, normal_format(format) or _format_by_name(root, paths), notes)
