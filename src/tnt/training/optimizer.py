"""Adam over a team: gradients are exchanged, applied, and the weights averaged over recent steps."""

from typing import Any

import torch
from torch import nn

from tnt.networks.learner import Learner
from tnt.training.team import Team


class TeamAdam:
    """Every worker applies the same summed gradients, so their weights stay identical.

    Big tables exchange and update only the rows that a step touched, weight decay included, and are left out of the
    running average, so that a step's cost does not grow with the vocabulary.
    """

    def __init__(self, learner: Learner, team: Team, memory_steps: float) -> None:
        self.team, self.memory_steps, self.steps = team, memory_steps, 0
        big = {module.weight for module in learner.modules() if isinstance(module, nn.Embedding) and module.sparse}
        groups = [group for group in learner.parameter_groups() if any(p.numel() for p in group["params"])]
        dense, sparse = (
            [group for group in groups if (group["params"][0] in big) == wanted] for wanted in (False, True)
        )
        self.optimizers: list[torch.optim.Optimizer] = [torch.optim.Adam(dense, fused=True)]
        if sparse:
            self.optimizers.append(torch.optim.SparseAdam(sparse))
        self.tables = [(group["params"][0], group.get("weight_decay", 0)) for group in sparse]
        self.dense = [parameter for group in dense for parameter in group["params"]]
        self.average = [parameter.detach().clone() for parameter in self.dense]

    @torch.no_grad()
    def step(self) -> None:
        if self.team.size > 1:
            gradients = [parameter.grad for parameter in self.dense if parameter.grad is not None]
            summed = self.team.sum(torch.cat([gradient.flatten() for gradient in gradients]))
            for gradient, total in zip(gradients, summed.split([g.numel() for g in gradients]), strict=True):
                gradient.copy_(total.view_as(gradient))
        for table, decay in self.tables:
            own = table.grad.coalesce()
            ids, values = self.team.gather(own.indices()[0]), self.team.gather(own.values())
            table.grad = torch.sparse_coo_tensor(ids[None], values, table.shape, check_invariants=False).coalesce()
            table.grad.values().add_(table[table.grad.indices()[0]], alpha=decay)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        self.steps += 1
        # The memory is short at first, so that the untrained weights are soon forgotten.
        torch._foreach_lerp_(self.average, self.dense, 1 / min(self.memory_steps, 1 + self.steps / 3))

    def swap_average(self) -> None:
        """Put the averaged weights into the learner, or the working ones back."""
        for i, parameter in enumerate(self.dense):
            parameter.data, self.average[i] = self.average[i], parameter.data

    def slow_down(self, factor: float) -> None:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] *= factor

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, "average": self.average, "adam": [each.state_dict() for each in self.optimizers]}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self.average = state["steps"], state["average"]
        for optimizer, saved in zip(self.optimizers, state["adam"], strict=True):
            optimizer.load_state_dict(saved)
