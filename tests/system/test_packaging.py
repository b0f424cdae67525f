"""The wheel, installed outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig

import pandas as pd
import pytest
from helpers import ROOT, hard_rows

import tnt

pytestmark = pytest.mark.slow


def test_a_base_install_scores_and_with_the_extras_it_runs_the_demo(runs, tmp_path):
    def run(*command, check=True):
        return subprocess.run(command, cwd=tmp_path, check=check, capture_output=True, text=True)

    source = tmp_path / "source"
    for folder in ("tnt", "conf"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", "dist", source)
    run(sys.executable, "-m", "venv", "env")
    run(
        "env/bin/pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", *tmp_path.glob("dist/*.whl")
    )
    assert not {"torch", "pyspark", "matplotlib"} & set(run("env/bin/pip", "list").stdout.split())

    hard_rows().to_parquet(tmp_path / "rows.parquet")
    run("env/bin/tnt", "score", runs("binary"), "rows.parquet", "--out", "scores.parquet", "--reasons", "2")
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "scores.parquet"), tnt.load(runs("binary")).score(hard_rows(), 2)
    )
    refused = run(
        "env/bin/tnt", "train", "rows.parquet", "--label", "age", "--out", "run", "--config", "criteo", check=False
    )
    assert refused.returncode == 2 and "'train' extra" in refused.stderr

    # The extras are lent from this environment, whose own TNT comes later on the path.
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "extras.pth").write_text(sysconfig.get_path("purelib"))
    # So are its compiled kernels, which numba takes only for the same source. Scoring above compiled its own.
    for cached in (ROOT / "tnt").rglob("*.nb[ic]"):
        target = packages / cached.relative_to(ROOT)
        target.parent.mkdir(exist_ok=True)
        shutil.copy(cached, target)
    assert str(packages) in run("env/bin/python", "-c", "import tnt; print(tnt.__file__)").stdout
    assert "Most probable paths" in run("env/bin/tnt", "demo").stdout and (tmp_path / "tnt-demo/report.html").exists()


def test_help_imports_nothing_heavy():
    program = "import sys, tnt.cli.main; print(sorted({'numpy', 'pyarrow', 'numba', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
