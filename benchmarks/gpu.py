"""Training on one GPU, on generated rows and the local engine: python benchmarks/gpu.py [ROWS]"""

import copy
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import generated
import pyarrow as pa
import torch
from measure import best_seconds, print_row, timed

import tnt
from tnt.kernels.eager_trees import eager_trees
from tnt.runtime.process_group import ProcessGroup
from tnt.student import dgbdt
from tnt.training import batches, loop
from tnt.training.optimizer import DistributedAdam
from tnt.training.steps import stepper

GPU = torch.device("cuda", 0)
BATCH_SIZES = 2048, 8192  # The defaults at 1M rows, and from 10M on.


def whole_run(table, out, device):
    """Prints the run's figures. Gives each stage's first learner, with its training rows."""
    given = {"training.device": device, "training.cuda_graphs": True, "report": False}
    with mock.patch.object(loop, "fit", wraps=loop.fit) as fit:
        tnt.train(table, "label", out, settings=given, quiet=True)
    metrics = json.loads(Path(out, "metrics.json").read_text())
    seconds, aucs = (f"{metrics['seconds'][name]:.0f}" for name in ("teacher", "student")), metrics["test"]
    print_row(device, *seconds, *(f"{aucs[name]['auc']:.4f}" for name in ("network", "student")))
    return {call.args[4].name: call.args[:2] for call in reversed(fit.call_args_list)}


def tnt_step(learner, batch_size):
    learner = copy.deepcopy(learner).train()
    return stepper(learner, DistributedAdam(learner, ProcessGroup(device=GPU), 100), batch_size)


def eager_step(student):
    """The same student with its trees in plain torch operations, and torch's own fused Adam."""
    student = copy.deepcopy(student).train()
    student.offsets.sparse = False
    adam = torch.optim.Adam(student.parameter_groups(), fused=True)

    def step(batch):
        student.losses(batch).mean().backward()
        adam.step()
        adam.zero_grad()

    return step


def run_steps(step, some_batches):
    for batch in some_batches:
        step(batch)
    torch.cuda.synchronize()


def step_cost(step, some_batches):
    """Milliseconds a step, and the most megabytes that one takes."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    seconds = best_seconds(lambda: run_steps(step, some_batches), 4)
    return 1000 * seconds / len(some_batches), (torch.cuda.max_memory_allocated() - before) / 1e6


def student_steps(student, rows):
    shape = f"{len(student.leaves)} trees of depth {student.leaves.shape[1].bit_length() - 1}"
    print_row(f"student's step, {shape}", "ms", "MB", "eager, ms", "MB", "lead", heading=True)
    for size in BATCH_SIZES:
        some = list(rows.epoch(size, (0,)))[:-1][:50]
        ours = step_cost(tnt_step(student, size), some)
        with mock.patch.object(dgbdt, "trees_for", lambda _: eager_trees):
            eager = step_cost(eager_step(student), some)
        figures = (f"{ms:.2f} | {megabytes:,.0f}" for ms, megabytes in (ours, eager))
        print_row(f"{size:,} rows", *figures, f"{eager[0] / ours[0]:.1f}")


def feeding(name, learner, rows):
    """Three epochs' rate with real input, over that of the same steps on batches that are ready on the device."""
    for size in BATCH_SIZES:
        step, ready = tnt_step(learner, size), list(rows.epoch(size, (0,)))
        fastest = 3 * best_seconds(lambda step=step, ready=ready: run_steps(step, ready), 3)
        shares = []
        for keep_bytes in (rows._keep_bytes, 0):
            fresh = batches.WorkerRows(
                rows.work, [shard for shard, _ in rows.parts] * 3, rows.columns, 0, 1, device=GPU
            )
            fresh._keep_bytes = keep_bytes
            run_steps(step, fresh.epoch(size, (0,)))
            shares.append(fastest / timed(lambda s=step, f=fresh, n=size: run_steps(s, f.epoch(n, (1,))))[0])
        print_row(f"{name}, {size:,} rows", f"{3 * rows.total / fastest:,.0f}", *(f"{each:.0%}" for each in shares))


if __name__ == "__main__":
    rows = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    table = pa.Table.from_batches([generated.rows(0, rows)])
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    with tempfile.TemporaryDirectory() as out:
        print_row("device", "teacher stage, s", "student stage, s", "network's AUC", "student's AUC", heading=True)
        learners = whole_run(table, f"{out}/cuda", "cuda")
        student_steps(*learners["student"])
        print_row("input", "rows/s with none", "rows kept on the card", "rows read from Parquet", heading=True)
        for name, (learner, train) in learners.items():
            feeding(name, learner, train)
        whole_run(table, f"{out}/cpu", "cpu")
