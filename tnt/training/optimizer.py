"""Adam across workers: gradients are exchanged, applied, and the weights averaged over recent steps."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim.adam import adam

from tnt.kernels.compiled import fast_kernel
from tnt.runtime.process_group import ProcessGroup
from tnt.training.learner import Learner
from tnt.training.tables import summed_by_id

# Keyed by the position of a dense parameter, such as "dense 3", or of a big table, such as "table 0".
Gradients = dict[str, torch.Tensor]
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


class DenseAdam:
    """torch's fused Adam for one group of parameters.

    The class `torch.optim.Adam` calls the same function, but its first use takes 1.5 s to import torch's compiler.
    """

    def __init__(self, group: dict[str, Any]) -> None:
        self.parameters, self.rate, self.decay = group["params"], group["lr"], group.get("weight_decay", 0)
        # For each parameter: the mean of its gradient, the mean of the gradient's square, and its count of steps.
        self.moments = [
            (torch.zeros_like(each), torch.zeros_like(each), each.new_zeros(())) for each in self.parameters
        ]

    def apply(self, gradients: dict[torch.Tensor, torch.Tensor]) -> None:
        used = [i for i, each in enumerate(self.parameters) if each in gradients]
        weights = [self.parameters[i] for i in used]
        means, squares, steps = ([self.moments[i][part] for i in used] for part in range(3))
        slopes = [gradients[each] for each in weights]
        adam(weights, slopes, means, squares, [], steps, fused=True, lr=self.rate, weight_decay=self.decay, **_ADAM)


@fast_kernel
def _step_rows(
    table: np.ndarray, moments: np.ndarray, ids: np.ndarray, gradient: np.ndarray, decay: np.float32, rate: np.float32
) -> None:
    """`RowAdam.apply` on a CPU, in place. The `ids` all differ, and each one's row is fetched from memory only once."""
    f = np.float32
    for i in range(len(ids)):
        row = np.uint64(ids[i])
        for k in range(table.shape[1]):
            slope = gradient[i, k] + decay * table[row, k]
            mean = moments[row, 0, k] = moments[row, 0, k] + f(0.1) * (slope - moments[row, 0, k])
            square = moments[row, 1, k] = moments[row, 1, k] + f(0.001) * (slope * slope - moments[row, 1, k])
            table[row, k] -= rate * mean / (np.sqrt(square) + f(1e-8))


def _as_floats(ids: torch.Tensor) -> torch.Tensor:
    """(n, 1). An id's bits ride along as a float's, so that one exchange carries both."""
    return ids.int().view(torch.float32)[:, None]


class RowAdam:
    """Adam on only those rows of a big table that a step touched, weight decay included.

    On a CPU, a step on 20,000 rows takes 1.0 ms. `torch.optim.SparseAdam`, which has no weight decay, takes 12 ms, and
    the operations that a GPU uses below take 3.3 ms.
    """

    def __init__(self, group: dict[str, Any]) -> None:
        self.table, self.rate, self.decay = group["params"][0], group["lr"], group.get("weight_decay", 0)
        # A row's two moments lie side by side, so that one memory read fetches both.
        self.moments = self.table.new_zeros(len(self.table), 2, self.table.shape[1])
        self._touched = self.table.new_zeros(len(self.table), dtype=torch.bool)

    def take_gradient(self) -> torch.Tensor:
        """(rows touched, 1 + width), with the ids first."""
        ids, gradient = self.table.grad._indices()[0], self.table.grad._values()
        self.table.grad = None
        return torch.cat([_as_floats(ids), gradient], dim=1)

    def apply(self, pairs: torch.Tensor, number: torch.Tensor) -> None:
        """`pairs` has every worker's gradient, and `number` counts this step."""
        ids, gradient = summed_by_id(pairs[:, 0].view(torch.int32), pairs[:, 1:])
        self._touched.index_fill_(0, ids, True)
        rate = self.rate * (1 - 0.999**number) ** 0.5 / (1 - 0.9**number)
        if ids.is_cpu:
            table, moments = self.table.detach().numpy(), self.moments.numpy()
            _step_rows(table, moments, ids.numpy(), gradient.numpy(), np.float32(self.decay), np.float32(rate.item()))
            return
        weights, moments = self.table.index_select(0, ids), self.moments.index_select(0, ids)
        gradient.add_(weights, alpha=self.decay)
        mean, square = moments[:, 0].lerp(gradient, 0.1), moments[:, 1].lerp(gradient.square(), 0.001)
        self.moments.index_copy_(0, ids, torch.stack([mean, square], dim=1))
        self.table.index_copy_(0, ids, weights.addcdiv_(mean.mul_(-rate), square.sqrt_().add_(1e-8)))

    def agree(self, process_group: ProcessGroup) -> None:
        """Each row and its moments become their mean over the workers that have touched it since the last time."""
        ids = self._touched.nonzero()[:, 0]
        self._touched.zero_()
        own = [self.table.index_select(0, ids), self.moments.index_select(0, ids).flatten(1)]
        rows = process_group.gather(torch.cat([_as_floats(ids), own[0].new_ones(len(ids), 1), *own], dim=1))
        ids, sums = summed_by_id(rows[:, 0].view(torch.int32), rows[:, 1:])
        means = (sums[:, 1:] / sums[:, :1]).view(len(ids), 3, self.table.shape[1])
        self.table.index_copy_(0, ids, means[:, 0])
        self.moments.index_copy_(0, ids, means[:, 1:])


class DistributedAdam:
    """Every worker applies the same summed gradients, so their weights stay identical, or its own until they `agree`.

    Big tables are left out of the running average, so that a step's cost does not grow with the vocabulary.
    `torch.optim.swa_utils.AveragedModel` would copy them, and average them whole.
    """

    def __init__(self, learner: Learner, process_group: ProcessGroup, memory_steps: float) -> None:
        self.process_group, self.memory_steps = process_group, memory_steps
        # The steps so far. They are counted on the device, where a replayed step can see them.
        self._number = torch.zeros((), dtype=torch.float64, device=process_group.device)
        big = {module.weight for module in learner.modules() if isinstance(module, nn.Embedding) and module.sparse}
        groups = [group for group in learner.parameter_groups() if any(p.numel() for p in group["params"])]
        dense, sparse = (
            [group for group in groups if (group["params"][0] in big) == wanted] for wanted in (False, True)
        )
        self.groups, self.tables = list(map(DenseAdam, dense)), list(map(RowAdam, sparse))
        self._adams: list[DenseAdam | RowAdam] = [*self.groups, *self.tables]
        self.dense = [parameter for group in self.groups for parameter in group.parameters]
        self.average = [parameter.detach().clone() for parameter in self.dense]

    def take_gradients(self) -> Gradients:
        """This worker's, from the last backward pass. A parameter that the loss did not use has none."""
        dense = {f"dense {i}": each.grad for i, each in enumerate(self.dense) if each.grad is not None}
        for each in self.dense:
            each.grad = None
        return dense | {f"table {i}": table.take_gradient() for i, table in enumerate(self.tables)}

    def exchange(self, own: Gradients, same_shapes: bool) -> Gradients:
        """Those of all workers. `same_shapes` says that each has as many rows of every table."""
        if self.process_group.size == 1:
            return own
        dense = {name: gradient for name, gradient in own.items() if name.startswith("dense")}
        summed = self.process_group.sum(torch.cat([gradient.flatten() for gradient in dense.values()]))
        parts = zip(dense, summed.split([gradient.numel() for gradient in dense.values()]), strict=True)
        tables = {name: self.process_group.gather(own[name], same_shapes) for name in own if name not in dense}
        return {name: total.view_as(own[name]) for name, total in parts} | tables

    @torch.no_grad()
    def apply(self, gradients: Gradients) -> None:
        self._number += 1
        for i, table in enumerate(self.tables):
            table.apply(gradients[f"table {i}"], self._number)
        dense = {each: gradients[name] for i, each in enumerate(self.dense) if (name := f"dense {i}") in gradients}
        for group in self.groups:
            group.apply(dense)
        # The memory is short at first, so that the untrained weights are soon forgotten.
        share = (1 / (1 + self._number / 3).clamp(max=self.memory_steps)).float()
        for average, parameter in zip(self.average, self.dense, strict=True):
            average.lerp_(parameter, share)

    @torch.no_grad()
    def agree(self) -> None:
        """After steps on their own gradients, the workers take the mean of their weights and of Adam's moments."""
        moments = (moment for group in self.groups for own in group.moments for moment in own[:2])
        state = [*self.dense, *self.average, *moments]
        means = self.process_group.sum(torch.cat([each.flatten() for each in state])) / self.process_group.size
        for each, mean in zip(state, means.split([each.numel() for each in state]), strict=True):
            each.copy_(mean.view_as(each))
        for table in self.tables:
            table.agree(self.process_group)

    def swap_average(self) -> None:
        """Put the averaged weights into the learner, or the working ones back."""
        for i, parameter in enumerate(self.dense):
            parameter.data, self.average[i] = self.average[i], parameter.data

    def scale_rates(self, factor: float) -> None:
        for each in self._adams:
            each.rate *= factor

    def state(self) -> dict[str, Any]:
        adams = [(each.rate, each.moments) for each in self._adams]
        return {"steps": self._number, "average": self.average, "adams": adams}

    def restore(self, state: dict[str, Any]) -> None:
        self._number, self.average = state["steps"], state["average"]
        for each, saved in zip(self._adams, state["adams"], strict=True):
            each.rate, each.moments = saved
