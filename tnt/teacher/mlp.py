"""The plain teachers: an MLP, and Wide & Deep."""

import torch
from torch import nn

from tnt import settings
from tnt.teacher.base import Deep, Pass, Teacher, head
from tnt.teacher.inputs import Columns, Inputs
from tnt.training.learner import Batch


class MLP(Teacher):
    """A subclass can put `extra` more numbers beside the row's, which it works out in `more`."""

    def __init__(self, inputs: Inputs, config: settings.Teacher, extra: int = 0) -> None:
        super().__init__(inputs, config)
        self.columns = Columns(inputs, config)
        self.reads = self.columns.reads
        self.deep = Deep(self.columns.width + extra, config)
        # Under torch's own start, the signal fades in a few narrow layers.
        for layer in self.deep.modules():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        self.head = head(self.deep.width, inputs)

    def more(self, batch: Batch) -> list[torch.Tensor]:
        return []

    def score(self, layers: list[torch.Tensor]) -> torch.Tensor:
        return torch.as_tensor(self.head(layers[-1]))

    def run(self, batch: Batch) -> Pass:
        x, error = self.columns(batch)
        layers = self.deep(torch.cat([x, *self.more(batch)], dim=1), self.mixed_precision)
        return Pass(self.score(layers), layers[1:], error)


class WideAndDeep(MLP):
    """The paper's 16 wide nodes have no activation, so together they are this one linear map."""

    def __init__(self, inputs: Inputs, config: settings.Teacher) -> None:
        super().__init__(inputs, config)
        self.wide = nn.Linear(self.columns.width, len(inputs.prior), bias=False)
        nn.init.zeros_(self.wide.weight)

    def score(self, layers: list[torch.Tensor]) -> torch.Tensor:
        return torch.as_tensor(super().score(layers) + self.wide(layers[0]))
