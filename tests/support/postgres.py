"""A real PostgreSQL server in a folder, which listens only on a socket there."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
from helpers import need

_TYPES = {"f": "float8", "i": "bigint", "b": "boolean", "M": "timestamp", "O": "text"}


def _programs():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    need(found, "PostgreSQL")
    return Path(found).resolve().parent


def _array_type(cells):
    return {str: "text[]", int: "bigint[]", float: "float8[]"}[type(cells.explode().dropna().iloc[0])]


def _array(items):
    return "{" + json.dumps(items, ensure_ascii=False)[1:-1] + "}"


class Server:
    def __init__(self, folder):
        self.folder = folder

    def execute(self, statements):
        """What they print. The session's settings are as awkward as they can be."""
        awkward = "SET DateStyle = 'German'; SET TimeZone = 'Asia/Tokyo'; SET standard_conforming_strings = off;"
        command = _programs() / "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-h", self.folder, "-U", "tnt", "postgres"
        environment = os.environ | {"PGCLIENTENCODING": "UTF8"}
        done = subprocess.run(command, input=awkward + statements, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise RuntimeError(done.stderr[:1000])
        return done.stdout

    def create(self, name, frame, types=None):
        def quoted(text):
            return '"' + text.replace('"', '""') + '"'

        lists = {name: _array_type(cells) for name, cells in frame.items() if any(type(each) is list for each in cells)}
        types = {column: _TYPES[dtype.kind] for column, dtype in frame.dtypes.items()} | lists | (types or {})
        frame = frame.assign(**{name: frame[name].map(_array, na_action="ignore") for name in lists})
        columns = ", ".join(f"{quoted(column)} {types[column]}" for column in frame)
        self.execute(
            f"DROP TABLE IF EXISTS {quoted(name)}; CREATE TABLE {quoted(name)} ({columns});\n"
            f"COPY {quoted(name)} FROM STDIN (FORMAT csv);\n{frame.to_csv(index=False, header=False)}\\.\n"
        )

    def query(self, text):
        lines = self.execute(f"SELECT to_json(result) FROM ({text}) AS result;").splitlines()
        return pd.DataFrame(map(json.loads, lines))


@contextlib.contextmanager
def server():
    # PostgreSQL refuses to run as root. In a user namespace of its own, root can go by another number.
    user = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] * (os.geteuid() == 0)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.

        def run(program, *arguments):
            command = [*user, _programs() / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=folder)

        run("initdb", "-U", "tnt", "-E", "UTF8", "--locale=C", "--no-sync")
        run("pg_ctl", "-l", f"{folder}/log", "-o", f"-c listen_addresses= -k {folder} -c fsync=off", "start")
        try:
            yield Server(folder)
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
