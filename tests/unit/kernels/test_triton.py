"""The GPU's kernels, as far as they can be tested without one."""

import importlib.util
import os
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, need
from services import run

from tnt.kernels import agreement, eager_trees

# Only torch, Triton and NumPy can be imported, as on a bare GPU machine. With few programs, each has several turns.
BARE = """
import sys
sys.modules.update(dict.fromkeys(["numba", "pandas", "pyarrow", "pydantic", "rich", "safetensors", "typer", "yaml"]))
from tnt.kernels import agreement, triton_trees
triton_trees._PROGRAMS = 3
agreement.main()
"""


@pytest.fixture
def triton():
    need(importlib.util.find_spec("triton"), "Triton")
    return importlib.import_module("triton")


@pytest.mark.slow
def test_the_interpreted_kernels_agree_with_the_definition(triton):
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", BARE], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("differs by") == len(agreement.SMALL_SHAPES)


@pytest.mark.slow
def test_the_kernels_compile_for_an_a100_and_an_h100(triton, tmp_path):
    environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path)}
    printed = run(sys.executable, ROOT / "tests/support/compile_kernels.py", 1, 7, env=environment)
    assert printed.count("compiled on") == 8


def test_triton_is_used_only_if_its_backward_kernel_works_too(triton, monkeypatch):
    from tnt.kernels import triton_trees
    from tnt.student.devices import trees_for

    class Card(str):
        type = "cuda"

    class OnlyForward(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *arguments):
            return eager_trees.eager_trees(*arguments)

    monkeypatch.setattr(triton_trees, "TritonTrees", OnlyForward)
    with pytest.warns(UserWarning, match="backward"), torch.no_grad():
        assert trees_for.__wrapped__(Card("cpu")) is eager_trees.eager_trees_in_pieces


def test_trees_in_pieces_are_the_same_trees(monkeypatch):
    monkeypatch.setattr(eager_trees, "_CELLS_AT_ONCE", 1000)
    assert agreement.difference(eager_trees.eager_trees_in_pieces, torch.device("cpu"), (3, 4, 3, 131)) < 1e-5


def test_a_wrong_kernel_is_noticed():
    def without_missing(x, feature, missing, *learned):
        return eager_trees.eager_trees(x, feature, torch.zeros_like(missing), *learned)

    assert agreement.difference(without_missing, torch.device("cpu"), (3, 4, 3, 131)) > 100 * agreement.TOLERANCE
