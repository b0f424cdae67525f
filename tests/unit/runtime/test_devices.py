"""Choosing devices. Workers are threads here, and torch is told that the host has some GPUs."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from helpers import QUICK_FLAGS, mixed_table

from tnt.errors import InputError
from tnt.runtime import devices

needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "why_no_gpu", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda number: SimpleNamespace(uuid=f"card {number}"))


def chosen(wanted, grants):
    """Each worker's device, or its error."""
    barrier, values = threading.Barrier(len(grants), timeout=10), [None] * len(grants)

    def work(rank):
        def all_gather(value):
            barrier.wait()
            values[rank] = value
            barrier.wait()
            return list(values)

        try:
            return str(devices.choose(wanted, grants[rank], rank, all_gather, len(grants)))
        except InputError as error:
            return str(error)

    with ThreadPoolExecutor(len(grants)) as pool:
        return list(pool.map(work, range(len(grants))))


def test_each_worker_gets_a_gpu_of_its_own(two_gpus, monkeypatch):
    assert chosen("auto", [["1"], ["0"]]) == ["cuda:1", "cuda:0"]
    assert chosen("cuda", [[], []]) == ["cuda:0", "cuda:1"]
    assert chosen("auto", [None]) == ["cuda:0"]
    assert chosen("auto", [[], []]) == chosen("cpu", [["1"], ["0"]]) == ["cpu", "cpu"]
    assert chosen("auto", [["GPU-card 1"], ["GPU-card 0"]]) == ["cuda:1", "cuda:0"]


def test_on_one_machine_the_workers_take_its_gpus_if_there_are_enough(two_gpus):
    assert chosen("auto", [None] * 2) == ["cuda:0", "cuda:1"] and chosen("auto", [None] * 3) == ["cpu"] * 3


@pytest.mark.parametrize(
    ("visible", "addresses", "numbers"),
    [("1,2", "01", "01"), ("1,0", "0", "0"), ("GPU-a,GPU-b", "10", "10"), ("1,2", "12", "01"), ("2, 3", "3", "1")],
)
def test_an_address_is_a_place_among_the_visible_gpus_or_else_a_name(
    two_gpus, monkeypatch, visible, addresses, numbers
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert chosen("auto", [[address] for address in addresses]) == [f"cuda:{number}" for number in numbers]
    assert "gave it GPU 7, which it cannot see" in chosen("auto", [["7"]])[0]


@pytest.mark.parametrize(("grants", "cause"), [([["0"], ["0"]], "that of worker 0"), ([[], [], []], "sees only 2")])
def test_all_workers_refuse_together_to_share_a_gpu(two_gpus, grants, cause):
    (message,) = set(chosen("cuda", grants))
    assert cause in message and "training.workers" in message


@needs_no_gpu
def test_cuda_without_a_gpu_is_refused_before_any_work(cli, tmp_path):
    mixed_table(300).to_parquet(tmp_path / "rows.parquet")
    command = "train", tmp_path / "rows.parquet", "--label", "y", "--out", tmp_path / "run", "--engine", "local"
    code, _, printed = cli(*command, "--set", "training.device=cuda")
    assert code == 2 and "GPU" in printed and devices.why_no_gpu() in printed
    assert not (tmp_path / "run/work/split").exists()
    code, _, printed = cli(*command, *QUICK_FLAGS, "--set", "report=false")
    assert code == 0 and printed.count("Worker 0 trains on the CPU") == 2
