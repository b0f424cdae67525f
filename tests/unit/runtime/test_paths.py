"""The spellings of a path, and hosts that are less kind than a laptop."""

import os
import sys
import threading

import pytest
from helpers import ROOT, mixed_table, prepared
from services import run

from tnt.errors import InputError
from tnt.runtime import storage
from tnt.runtime.rendezvous import Rendezvous


@pytest.mark.parametrize("given", ["file:/a/b", "file:///a/b/", "FILE://localhost/a/b", "/a/b"])
def test_file_uris_are_paths(given):
    assert storage.absolute(given) == "/a/b"


def test_dbfs_is_its_mount(monkeypatch):
    with pytest.raises(InputError, match="/dbfs, which is not mounted"):
        storage.absolute("dbfs:/tmp/run")
    monkeypatch.setattr(os.path, "isdir", lambda _: True)
    assert storage.absolute("dbfs:/tmp/run") == storage.absolute("dbfs:///tmp/run") == "/dbfs/tmp/run"
    assert storage.absolute("dbfs:/Volumes/a/b") == "/Volumes/a/b"


@pytest.mark.parametrize(
    ("given", "cause"), [("wasbs://a@b/c", "schemes"), ("adl:/a", "schemes"), ("s3:/a", "slashes")]
)
def test_other_schemes_never_become_folders(given, cause):
    with pytest.raises(InputError, match=cause):
        storage.absolute(given)


def test_a_connection_string_serves_only_its_own_account(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=ours;AccountKey=dGVzdA==")
    with pytest.raises(InputError, match=r"account 'theirs', but .* is for 'ours'"):
        storage.locate("abfss://data@theirs.dfs.core.windows.net/rows")


def test_hdfs_without_a_host_is_hadoops_default(monkeypatch):
    monkeypatch.setattr(storage.fs, "HadoopFileSystem", lambda *place: place)
    monkeypatch.setattr(storage, "_connect", storage._connect.__wrapped__)
    assert storage.absolute("hdfs:/a/b") == storage.absolute("hdfs:///a/b/") == "hdfs:///a/b"
    assert storage.locate("hdfs:///a/b") == (("default", 0), "/a/b")


def test_a_killed_tasks_draft_is_no_shard(tmp_path, monkeypatch):
    from tnt.pipeline.preparation import landing

    land = landing.land_batches

    def after_a_killed_task(folder, *arguments):
        storage.write(f"{folder}/.part-00000.parquet.0123abcd", b"PAR1 and no more")
        land(folder, *arguments)

    monkeypatch.setattr(landing, "land_batches", after_a_killed_task)
    assert sum(shard.rows for shard in prepared(mixed_table(200), tmp_path)[1].shards) == 200


def test_kernels_compile_where_nothing_can_be_cached(namespaces, tmp_path):
    read_only = 'for each in "$0" "$HOME"; do mount --rbind "$each" "$each" && mount -o remount,ro,bind "$each"; done'
    program = "from tnt.forest.shrinkage import pull; print(pull(13, 100.0, 1.0))"
    environment = {
        name: value for name, value in os.environ.items() if name not in ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR")
    }
    command = (
        "unshare",
        "--mount",
        "--map-root-user",
        "sh",
        "-c",
        f'{read_only}; exec "$@"',
        ROOT / "tnt",
        sys.executable,
    )
    assert run(*command, "-c", program, env=environment | {"HOME": str(tmp_path)}) == "0.1\n"


def test_workers_meet_through_files_or_say_how_many_came(tmp_path):
    late = threading.Timer(0.1, Rendezvous(str(tmp_path), 1, 2, 30), ["second"])
    late.start()
    assert Rendezvous(str(tmp_path), 0, 2, 30)("first") == ["first", "second"]
    late.join()
    with pytest.raises(InputError, match="Only 1 of 2 workers"):
        Rendezvous(str(tmp_path / "other"), 0, 2, 0)("alone")
