"""Adam across workers: gradients are exchanged, applied, and the weights averaged over recent steps."""

from typing import Any

import torch
from torch import nn

from tnt.runtime.process_group import ProcessGroup
from tnt.training.learner import Learner
from tnt.training.tables import distinct


class RowAdam:
    """Adam on only those rows of a big table that a step touched, weight decay included."""

    def __init__(self, group: dict[str, Any]) -> None:
        self.table, self.rate, self.decay = group["params"][0], group["lr"], group.get("weight_decay", 0)
        # A row's two moments lie side by side, so that one memory read fetches both.
        self.moments = self.table.new_zeros(len(self.table), 2, self.table.shape[1])

    def step(self, process_group: ProcessGroup, number: int) -> None:
        ids, gradient = self.table.grad._indices()[0], self.table.grad._values()
        self.table.grad = None
        # One exchange carries both: an id's bits ride along as a float's.
        pairs = process_group.gather(torch.cat([ids.int().view(torch.float32)[:, None], gradient], dim=1))
        ids, positions = distinct(pairs[:, 0].view(torch.int32))
        weights, moments = self.table.index_select(0, ids), self.moments.index_select(0, ids)
        gradient = (weights * self.decay).index_put_((positions.long(),), pairs[:, 1:], accumulate=True)
        mean, square = moments[:, 0].lerp(gradient, 0.1), moments[:, 1].lerp(gradient.square(), 0.001)
        self.moments.index_copy_(0, ids, torch.stack([mean, square], dim=1))
        rate = self.rate * (1 - 0.999**number) ** 0.5 / (1 - 0.9**number)
        self.table.index_copy_(0, ids, weights.addcdiv_(mean, square.sqrt_().add_(1e-8), value=-rate))


class DistributedAdam:
    """Every worker applies the same summed gradients, so their weights stay identical.

    Big tables are left out of the running average, so that a step's cost does not grow with the vocabulary.
    """

    def __init__(self, learner: Learner, process_group: ProcessGroup, memory_steps: float) -> None:
        self.process_group, self.memory_steps, self.steps = process_group, memory_steps, 0
        big = {module.weight for module in learner.modules() if isinstance(module, nn.Embedding) and module.sparse}
        groups = [group for group in learner.parameter_groups() if any(p.numel() for p in group["params"])]
        dense, sparse = (
            [group for group in groups if (group["params"][0] in big) == wanted] for wanted in (False, True)
        )
        self.adam, self.tables = torch.optim.Adam(dense, fused=True), list(map(RowAdam, sparse))
        self.dense = [parameter for group in dense for parameter in group["params"]]
        self.average = [parameter.detach().clone() for parameter in self.dense]

    @torch.no_grad()
    def step(self) -> None:
        if self.process_group.size > 1:
            gradients = [parameter.grad for parameter in self.dense if parameter.grad is not None]
            summed = self.process_group.sum(torch.cat([gradient.flatten() for gradient in gradients]))
            for gradient, total in zip(gradients, summed.split([g.numel() for g in gradients]), strict=True):
                gradient.copy_(total.view_as(gradient))
        self.steps += 1
        for table in self.tables:
            table.step(self.process_group, self.steps)
        self.adam.step()
        self.adam.zero_grad()
        # The memory is short at first, so that the untrained weights are soon forgotten.
        torch._foreach_lerp_(self.average, self.dense, 1 / min(self.memory_steps, 1 + self.steps / 3))

    def swap_average(self) -> None:
        """Put the averaged weights into the learner, or the working ones back."""
        for i, parameter in enumerate(self.dense):
            parameter.data, self.average[i] = self.average[i], parameter.data

    def slow_down(self, factor: float) -> None:
        for group in self.adam.param_groups:
            group["lr"] *= factor
        for table in self.tables:
            table.rate *= factor

    def state(self) -> dict[str, Any]:
        tables = [(table.rate, table.moments) for table in self.tables]
        return {"steps": self.steps, "average": self.average, "adam": self.adam.state_dict(), "tables": tables}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self.average = state["steps"], state["average"]
        self.adam.load_state_dict(state["adam"])
        for table, saved in zip(self.tables, state["tables"], strict=True):
            table.rate, table.moments = saved
