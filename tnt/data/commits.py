"""Leaving out the files that a writer began but never committed, or has since replaced.

Spark's streaming sink and Databricks write their files in place, and then list those that count. What a failed or a
repeated task left behind lies beside them, and holds the same rows again.
"""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from tnt.errors import InputError
from tnt.runtime import storage

_SINK_LOG = re.compile(r"(.*)/_spark_metadata/(\d+)(\.compact)?")
_MARKER = re.compile(r"_(started|committed)_(.+)")


def _entries(path: str, skipped_lines: int) -> list[Any]:
    try:
        return [json.loads(line) for line in storage.read(path).splitlines()[skipped_lines:] if line.strip()]
    except ValueError:
        raise InputError(
            f"{path} lists the committed files, but is damaged. Let its writer finish, or repair it."
        ) from None


def _outside_sink_logs(paths: list[str], logs: list[str]) -> Iterator[str]:
    """A log has a file for each batch, with a version on its first line. A compact one stands for all before it."""
    by_sink = defaultdict(list)
    for found in filter(None, map(_SINK_LOG.fullmatch, logs)):
        by_sink[found[1]].append((int(found[2]), bool(found[3]), found[0]))
    for sink, batches in by_sink.items():
        first = max((number for number, is_compact, _ in batches if is_compact), default=0)
        entries = [entry for number, _, path in batches if number >= first for entry in _entries(path, 1)]
        # The log has whole URIs, but the folder may have moved since. The names alone are unique.
        listed = {posixpath.basename(unquote(entry["path"])) for entry in entries}
        yield from (path for path in paths if path.startswith(f"{sink}/") and posixpath.basename(path) not in listed)


def _outside_transactions(paths: list[str]) -> Iterator[str]:
    """Databricks names each file after its transaction. One whose markers have been cleared away was committed."""
    known, added, removed = set(), set[str](), set[str]()
    for folder, name in map(posixpath.split, paths):
        if marker := _MARKER.fullmatch(name):
            known.add((folder, marker[2]))
            for commit in _entries(f"{folder}/{name}", 0) if marker[1] == "committed" else ():
                added.update(f"{folder}/{each}" for each in commit.get("added", ()))
                removed.update(f"{folder}/{each}" for each in commit.get("removed", ()))
    for path in paths if known else ():
        transaction = re.search(r"-tid-(\d+)-", posixpath.basename(path))
        if path in removed or (
            transaction and (posixpath.dirname(path), transaction[1]) in known and path not in added
        ):
            yield path


def committed(paths: list[str], logs_above: list[str]) -> list[str]:
    """`paths` are all of a folder's files, hidden ones too. If it is a partition, its table may have `logs_above`."""
    dropped = {*_outside_sink_logs(paths, [*paths, *logs_above]), *_outside_transactions(paths)}
    return [path for path in paths if path not in dropped]
