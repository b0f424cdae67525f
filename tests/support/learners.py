"""The teacher and the student as a real run builds them, caught before their first step."""

import copy
import tempfile
from typing import NamedTuple
from unittest import mock

import torch

import tnt
from tnt.training import loop
from tnt.training.batches import WorkerRows
from tnt.training.learner import Learner
from tnt.training.optimizer import DistributedAdam
from tnt.training.steps import stepper


class Caught(NamedTuple):
    learner: Learner  # on the CPU
    batches: list  # the first epoch's, on the CPU


def catch(frame, label, settings, batch_size=256):
    """The first teacher and the first student of a run on the CPU, by name."""
    caught, fit = {}, loop.fit

    def spy(learner, train: WorkerRows, validation, group, schedule, progress):
        caught.setdefault(schedule.name, Caught(copy.deepcopy(learner), list(train.epoch(batch_size, (0,)))))
        return fit(learner, train, validation, group, schedule, progress)

    with mock.patch.object(loop, "fit", spy), tempfile.TemporaryDirectory() as out:
        tnt.train(frame, label, out, settings=settings | {"training.device": "cpu", "report": False}, quiet=True)
    return caught


def moved(batches, device):
    return [{name: values.to(device) for name, values in batch.items()} for batch in batches]


def ready(learner, group, own_rows=256):
    """A copy of the learner on the group's device, and the function that makes it take a step."""
    learner = copy.deepcopy(learner).to(group.device).train()
    return learner, stepper(learner, DistributedAdam(learner, group, memory_steps=20), own_rows)


def flat_weights(learner):
    return torch.cat([parameter.detach().flatten().cpu() for parameter in learner.parameters()])
