"""The process that a worker on a GPU trains in."""

import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
import worker_jobs

from tnt.errors import InputError
from tnt.runtime import own_process, storage
from tnt.runtime.rendezvous import Rendezvous
from tnt.settings import Training
from tnt.spark import ddp


def test_results_refusals_and_deaths_come_back():
    assert not psutil.pid_exists(own_process.call(pickle.dumps(os.getpid)))
    with pytest.raises(InputError, match="schemes"):
        own_process.call(pickle.dumps(partial(storage.absolute, "wasbs://a/b")))
    with pytest.raises(RuntimeError, match="code 9"):
        own_process.call(pickle.dumps(partial(os._exit, 9)))


def test_it_ends_when_spark_kills_its_parent():
    waiting = pickle.dumps(partial(time.sleep, 1000))
    program = f"from tnt.runtime import own_process; own_process.call({waiting!r})"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        while not psutil.Process(parent.pid).children():
            time.sleep(0.02)
        parent.kill()
        # The child holds the other end of the pipe, so this ends only with it.
        assert parent.communicate(timeout=30)[0] == b""


@pytest.mark.platform
def test_two_such_workers_meet_through_files_and_train(tmp_path):
    """All of a GPU worker's way but the GPU."""
    team = ddp._Team(worker_jobs.count, Training(workers=2, device="cpu"), str(tmp_path), False, "", True)
    calls = [partial(team._train, rank, None, [], Rendezvous(str(tmp_path), rank, 2, 60)) for rank in range(2)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(own_process.call, map(pickle.dumps, calls))) == [2, 2]
