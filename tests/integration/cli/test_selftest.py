"""`tnt selftest` on the local engine. tests/system/test_hosts.py runs it on a cluster."""

import pytest
from helpers import QUICK_FLAGS

from tnt.kernels.eager_trees import eager_trees
from tnt.student import devices


@pytest.mark.slow
def test_it_times_each_stage_and_leaves_nothing(cli, tmp_path):
    code, printed, _ = cli("selftest", "--engine", "local", "--out", tmp_path, *QUICK_FLAGS, "--set", "gate.min_auc=1")
    assert code == 0 and printed.endswith("All checks passed.\n") and not list(tmp_path.iterdir())
    timed = [line.split()[1] for line in printed.splitlines() if line.endswith("rows/s")]
    assert timed == ["prepare", "forest", "embed", "terms", "teacher", "student", "evaluate"]


@pytest.mark.parametrize("fault", [1.001, float("nan")])
@pytest.mark.slow
def test_a_wrong_kernel_is_named(cli, monkeypatch, fault):
    monkeypatch.setattr(devices, "trees_for", lambda _: lambda *arguments: fault * eager_trees(*arguments))
    code, _, printed = cli("selftest", "--engine", "local")
    assert code == 1 and "kernels give wrong results" in printed
