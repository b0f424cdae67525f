"""Where scores may be written: never over the input, and never over a file that is not an earlier output of TNT's.

What a file looks like does not say who wrote it. A Parquet file of TNT's has a mark in its footer. CSV has no room for
one, so a hidden file beside it holds its digest.
"""

import hashlib
import json
import re
import uuid

import pyarrow as pa
import pyarrow.parquet as pq

from tnt.data import listing
from tnt.errors import InputError
from tnt.runtime import ownership, storage

MARK = b"tnt.columns"
_PART = re.compile(r"part-\d{5,}(-[0-9a-f]{8})?\.parquet")


def is_one_file(out: str) -> bool:
    return out.lower().endswith((".csv", ".parquet"))


def mark_for(names: list[str]) -> str:
    """Libraries carry metadata along into a user's own table. Tied to the columns, it no longer holds there."""
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:16]


def record_path(csv: str) -> str:
    folder, _, name = csv.rpartition("/")
    return f"{folder}/.{name}.tnt"


def _is_own_parquet(path: str) -> bool:
    """TNT writes no statistics, and other writers do. So those show that someone has saved the table again."""
    try:
        with storage.open_file(path) as stream:
            metadata = pq.read_metadata(stream)
    except (pa.ArrowException, OSError):
        return False
    first = metadata.row_group(0) if metadata.num_row_groups else None
    has_statistics = first is not None and any(first.column(i).is_stats_set for i in range(first.num_columns))
    mark = mark_for(metadata.schema.to_arrow_schema().names).encode()
    return (metadata.metadata or {}).get(MARK) == mark and not has_statistics


def _is_own_csv(path: str) -> bool:
    if not storage.is_file(record_path(path)):
        return False
    with storage.open_file(path) as stream:
        digest = hashlib.file_digest(stream, "sha256")
    return digest.hexdigest().encode() in storage.read(record_path(path)).split()


def is_replaceable(path: str) -> bool:
    is_own = _is_own_csv if path.lower().endswith(".csv") else _is_own_parquet
    return ownership.is_replaceable(path, rb"\Z") or (storage.is_file(path) and is_own(path))


def require_replaceable(path: str) -> None:
    if not is_replaceable(path):
        raise InputError(
            f"TNT would replace {path}, which it did not write, or which has changed since. Move it, choose another "
            "--out, or add --overwrite."
        )


def earlier_parts(out: str) -> list[str]:
    return [f"{out}/{name}" for name in storage.entries(out) if _PART.fullmatch(name)]


def check(out: str, source: str, inputs: list[str], overwrite: bool) -> None:
    """`inputs` are the files that the path `source` stands for."""
    replaced = [out] if is_one_file(out) else earlier_parts(out)
    read = set(map(storage.identity, [source, *inputs]))
    for path in [out, *replaced]:
        if storage.identity(path) in read:
            raise InputError(f"--out would replace {path}, which is the input itself. Choose another path.")
    if is_one_file(out) and storage.exists(out) and not storage.is_file(out):
        raise InputError(f"{out} is a folder. Choose another --out.")
    # Whoever reads a folder of scores would take any other Parquet file in it for more of them.
    beside = [] if is_one_file(out) else [path for path in storage.files(out) if _is_visible_table(out, path)]
    for path in sorted(set(beside) - set(replaced)):
        raise InputError(
            f"{out} holds other data, such as {path}. Give --out a new folder, or a name that ends in .csv or .parquet."
        )
    for path in [] if overwrite else replaced:
        require_replaceable(path)
    if storage.is_inside(out, source) and listing.is_visible(source, f"{out}/part" if not is_one_file(out) else out):
        raise InputError(
            f"{out} lies in the input folder, and would be read as more of its rows. Choose another --out."
        )


def _is_visible_table(out: str, path: str) -> bool:
    return path == out or bool(re.fullmatch(r"(/[^_./][^/]*)+\.parquet", path[len(out) :], re.I))


def staging_folder(out: str) -> str:
    """A new hidden folder, in which Spark's tasks write until the whole job has finished.

    It lies inside a folder of scores, since a job may have rights to nothing else.
    """
    parent, _, name = out.rpartition("/")
    return f"{parent if is_one_file(out) else out}/_tnt-{name}-{uuid.uuid4().hex[:8]}"


def remove_leftovers(out: str) -> None:
    """Remove what killed runs left of their attempts at this output."""
    parent, _, name = out.rpartition("/")
    folder = parent if is_one_file(out) else out
    for entry in storage.entries(folder):
        drafted = entry[1:].rpartition(".")[0] if storage.is_draft(entry) else ""
        is_own_draft = drafted == name if is_one_file(out) else _PART.fullmatch(drafted)
        if is_own_draft or re.fullmatch(rf"_tnt-{re.escape(name)}-[0-9a-f]{{8}}", entry):
            storage.remove(f"{folder}/{entry}")
