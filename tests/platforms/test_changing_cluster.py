"""Executors that are lost for good, executors that are added, and stages that ask for GPUs or do without."""

import os
import sys

import pytest
import torch
from services import ROOT, started


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Runs a function of changing_cluster.py, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "tests/support")]))

    def run(*arguments):
        command = sys.executable, ROOT / "tests/support/changing_cluster.py", *arguments
        with started(*command, log=tmp_path / "log") as process:
            code = process.wait()
        print(printed := (tmp_path / "log").read_text())
        assert code == 0
        return printed

    return run


@pytest.mark.parametrize(
    "stages", [("split", "encode", "forest", "embed"), ("teacher", "student", "evaluate")], ids=min
)
def test_an_executor_is_lost_in_each_stage(program, stages):
    assert program("pipeline", *stages).count("lost an executor in") == len(stages)


@pytest.mark.parametrize(("backend", "allocation"), [("ddp", "fixed"), ("ddp", "dynamic"), ("horovod", "fixed")])
def test_the_workers_that_are_left_go_on_and_more_join(program, request, backend, allocation):
    if backend == "horovod":
        request.getfixturevalue("horovod")
    printed = program("regrouping", backend, allocation)
    assert "workers: [2, 1, 2]" in printed and "room for only 1 of 2" in printed and "has grown" in printed


def test_dynamic_allocation_is_given_a_reason_to_grow(program):
    assert "executors: 2" in program("growing")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_only_the_workers_take_gpus(program):
    printed = program("gpus")
    assert "CPU tasks: 4 [[], [], [], []]" in printed and "shuffled: {0: b'', 1: b''}" in printed
    # The workers were granted their GPUs, and each has looked for it in a process of its own.
    assert "room: [2, 4]" in printed and "has no GPU of its own: torch" in printed
