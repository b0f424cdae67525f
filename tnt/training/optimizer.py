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
_MOMENTS = "step", "exp_avg", "exp_avg_sq"
_ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


class DenseAdam:
    """torch's fused Adam, without `torch.optim.Adam`, whose first use spends two seconds on importing the compiler.

    A saved state has that class's layout.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        self.groups = groups
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        self.moments = {
            each: {"step": each.new_zeros(()), "exp_avg": torch.zeros_like(each), "exp_avg_sq": torch.zeros_like(each)}
            for each in self.parameters
        }

    def apply(self, gradients: dict[torch.Tensor, torch.Tensor]) -> None:
        for group in self.groups:
            used = [each for each in group["params"] if each in gradients]
            steps, means, squares = ([self.moments[each][name] for each in used] for name in _MOMENTS)
            rates = {"lr": group["lr"], "weight_decay": group.get("weight_decay", 0), **_ADAM}
            adam(used, [gradients[each] for each in used], means, squares, [], steps, fused=True, **rates)

    def state(self) -> dict[str, Any]:
        rates = [{"lr": group["lr"]} for group in self.groups]
        return {"state": dict(enumerate(self.moments.values())), "param_groups": rates}

    def restore(self, state: dict[str, Any]) -> None:
        self.moments |= {self.parameters[i]: saved for i, saved in state["state"].items()}
        for group, saved in zip(self.groups, state["param_groups"], strict=True):
            group["lr"] = saved["lr"]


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


class RowAdam:
    """Adam on only those rows of a big table that a step touched, weight decay included."""

    def __init__(self, group: dict[str, Any]) -> None:
        self.table, self.rate, self.decay = group["params"][0], group["lr"], group.get("weight_decay", 0)
        # A row's two moments lie side by side, so that one memory read fetches both.
        self.moments = self.table.new_zeros(len(self.table), 2, self.table.shape[1])

    def take_gradient(self) -> torch.Tensor:
        """(rows touched, 1 + width). An id's bits ride along as a float's, so that one exchange carries both."""
        ids, gradient = self.table.grad._indices()[0], self.table.grad._values()
        self.table.grad = None
        return torch.cat([ids.int().view(torch.float32)[:, None], gradient], dim=1)

    def apply(self, pairs: torch.Tensor, number: torch.Tensor) -> None:
        """`pairs` has every worker's gradient, and `number` counts this step."""
        ids, gradient = summed_by_id(pairs[:, 0].view(torch.int32), pairs[:, 1:])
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


class DistributedAdam:
    """Every worker applies the same summed gradients, so their weights stay identical.

    Big tables are left out of the running average, so that a step's cost does not grow with the vocabulary.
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
        self.adam, self.tables = DenseAdam(dense), list(map(RowAdam, sparse))
        self.dense = self.adam.parameters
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
        self.adam.apply(
            {each: gradients[name] for i, each in enumerate(self.dense) if (name := f"dense {i}") in gradients}
        )
        # The memory is short at first, so that the untrained weights are soon forgotten.
        share = (1 / (1 + self._number / 3).clamp(max=self.memory_steps)).float()
        for average, parameter in zip(self.average, self.dense, strict=True):
            average.lerp_(parameter, share)

    def swap_average(self) -> None:
        """Put the averaged weights into the learner, or the working ones back."""
        for i, parameter in enumerate(self.dense):
            parameter.data, self.average[i] = self.average[i], parameter.data

    def slow_down(self, factor: float) -> None:
        for group in self.adam.groups:
            group["lr"] *= factor
        for table in self.tables:
            table.rate *= factor

    def state(self) -> dict[str, Any]:
        tables = [(table.rate, table.moments) for table in self.tables]
        return {"steps": self._number, "average": self.average, "adam": self.adam.state(), "tables": tables}

    def restore(self, state: dict[str, Any]) -> None:
        self._number, self.average = state["steps"], state["average"]
        self.adam.restore(state["adam"])
        for table, saved in zip(self.tables, state["tables"], strict=True):
            table.rate, table.moments = saved
