"""What the training tests run on workers."""

import time

import numpy as np
import torch

from tnt import tasks
from tnt.errors import InputError
from tnt.runtime import shards
from tnt.runtime.shards import Shard
from tnt.training import loop
from tnt.training.batches import WorkerRows
from tnt.training.learner import Learner
from tnt.training.optimizer import DistributedAdam
from tnt.training.steps import stepper
from tnt.training.tables import DENSE_LIMIT, EmbeddingTable

COLUMNS = ["key", "fields", "features", "label", "weight"]


def write_shards(work):
    """Unequal shards, of which the first holds one class only."""
    random, first = np.random.default_rng(0), 0
    written = [Shard("train", 0, 700), Shard("train", 1, 13), Shard("train", 2, 288), Shard("validation", 0, 301)]
    for shard in written:
        x = random.normal(size=(shard.rows, 3)).astype(np.float32)
        labels = np.ones(shard.rows) if shard is written[0] else x[:, 0] + random.normal(size=shard.rows) > 0
        columns = {
            "key": first + np.arange(shard.rows),
            "fields": random.integers(0, 50, (shard.rows, 2)).astype(np.int32),
            "features": x,
            "label": labels.astype(np.float32)[:, None],
            "weight": random.uniform(0.5, 1.5, shard.rows).astype(np.float32),
        }
        shards.write(shard.path(f"{work}/encode"), columns)
        first += shard.rows
    return written[:3], written[3:]


class Small(Learner):
    """One table big enough to be exchanged sparsely, and one dense layer. It notes the rows it trains on."""

    def __init__(self, rate=0.05):
        super().__init__(tasks.BINARY)
        torch.manual_seed(0)
        self.table, self.linear = EmbeddingTable(DENSE_LIMIT + 1, 1, 0.01), torch.nn.Linear(3, 1)
        self.rate, self.seen = rate, []

    def forward(self, batch):
        if self.training:
            self.seen += batch["key"][batch["weight"] > 0].tolist()
        return self.linear(batch["features"]) + self.table(batch["fields"]).sum(dim=1)

    def parameter_groups(self):
        return [
            {"params": [self.table.weight], "lr": self.rate, "weight_decay": 1e-3},
            {"params": list(self.linear.parameters()), "lr": self.rate},
        ]


def train(
    work, parts, process_group, epochs=1, batch_size=50, rate=0.05, progress=lambda *_: None, name="checkpoint", **more
):
    learner = Small(rate)
    rows = [
        WorkerRows(work, part, COLUMNS, process_group.rank, process_group.size, device=process_group.device)
        for part in parts
    ]
    schedule = loop.Schedule(
        "teacher",
        batch_size,
        epochs,
        (0,),
        f"{work}/{name}",
        0 if process_group.size == 1 or process_group.team else 1e9,
        **more,
    )
    curve = loop.fit(learner, *rows, process_group, schedule, progress)
    weights = torch.cat([learner.table.weight[:50].flatten(), learner.linear.weight.flatten(), learner.linear.bias])
    return {
        "weights": weights.detach().cpu().numpy(),
        "seen": learner.seen,
        "curve": curve,
        "loss": loop.validation_loss(learner, rows[1], process_group),
    }


def each_way(work, parts, process_group):
    """In small batches, in one batch that holds every row, and in steps that each worker takes alone."""
    whole = train(work, parts[::-1][:1] * 2, process_group, epochs=5, batch_size=302)
    alone = train(work, parts[:1] * 2, process_group, epochs=3, local_steps=6)
    return train(work, parts, process_group), whole, alone, agreed(process_group)


def agreed(process_group):
    """A worker's state after a step of its own, and after the workers have agreed. Both touch row 9 of the table."""
    learner, rank = Small(), process_group.rank
    optimizer = DistributedAdam(learner, process_group, 10)
    batch = {"fields": torch.tensor([[rank, 9]]), "features": torch.full((1, 3), 1.0 - 3 * rank)}
    batch |= {"label": torch.tensor([[1.0 * rank]]), "weight": torch.ones(1), "key": torch.zeros(1)}
    stepper(learner, optimizer, 1, is_alone=True)(batch)

    def state():
        rows = torch.cat([learner.table.weight, optimizer.tables[0].moments.flatten(1)], dim=1)[:10]
        dense = torch.cat([learner.linear.weight, *optimizer.groups[0].moments[0][:2], optimizer.average[0]])
        return rows.detach().numpy(), dense.detach().numpy()

    before = state()
    optimizer.agree()
    return before, state()


def refuse(process_group):
    """The first worker notices nothing, like one that waits in NCCL."""
    if process_group.rank == 1:
        raise InputError("Only worker 1 objects.")
    time.sleep(1000)


def count(process_group):
    return int(process_group.sum(torch.ones(1)))


def stall(process_group):
    """The second worker lives, but never comes to the exchange."""
    time.sleep(120 * process_group.rank)
    process_group.sum(torch.ones(1))
