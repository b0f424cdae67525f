"""What a teacher is, and the layers that teachers share."""

from typing import Any, NamedTuple

import torch
from torch import nn

from tnt import settings
from tnt.teacher.inputs import Inputs, Leaves
from tnt.training.learner import Batch, Learner
from tnt.training.tables import EmbeddingTable


class Pass(NamedTuple):
    scores: torch.Tensor  # (n, outputs)
    hidden: list[torch.Tensor]  # (n, width) each: the layers that a student may read
    penalty: torch.Tensor  # (n,) added to each row's training loss


class Teacher(Learner):
    """A subclass sets `reads` and defines `run`."""

    head: nn.Linear  # the last layer
    mixed_precision = False

    def __init__(self, inputs: Inputs, config: settings.Teacher) -> None:
        super().__init__(inputs.task)
        self.config = config

    def run(self, batch: Batch) -> Pass:
        raise NotImplementedError

    def forward(self, batch: Batch) -> torch.Tensor:
        return self.run(batch).scores

    def top(self, result: Pass) -> torch.Tensor:
        """The last hidden layer, at about unit scale."""
        return result.hidden[-1]

    def losses(self, batch: Batch) -> torch.Tensor:
        result = self.run(batch)
        return self.label_losses(result.scores, batch) + result.penalty

    def parameter_groups(self) -> list[dict[str, Any]]:
        rate, decay = self.config.learning_rate, self.config.weight_decay
        tables = [each.weight for each in self.modules() if isinstance(each, EmbeddingTable)]
        unlabelled = {each.table.weight for each in self.modules() if isinstance(each, Leaves) and not each.one_hot}
        rest = [each for each in self.parameters() if each not in set(tables)]
        return [
            *({"params": [table], "lr": rate, "weight_decay": 0 if table in unlabelled else decay} for table in tables),
            {"params": rest, "lr": rate, "weight_decay": 1e-5},
        ]


class Dropout(nn.Dropout):
    """Cuts four 16-bit draws from each random number, since a CPU makes those slowly."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not self.training or not self.p:
            return input
        numbers = input.new_empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = numbers.view(torch.int16)[: input.numel()].view(input.shape)
        return input * (draws >= int(self.p * 2**16) - 2**15).to(input.dtype).div_(1 - self.p)


class Deep(nn.Module):
    """The layers of `teacher.hidden`. Gives its input, and then each layer's output."""

    def __init__(self, width: int, config: settings.Teacher) -> None:
        super().__init__()
        self.layers, self.width = nn.ModuleList(), width
        for hidden in config.hidden:
            self.layers.append(nn.Sequential(nn.Linear(self.width, hidden), nn.ReLU(True), Dropout(config.dropout)))
            self.width = hidden

    def forward(self, x: torch.Tensor, mixed_precision: bool) -> list[torch.Tensor]:
        outputs = [x]
        # Only the hidden layers, where the time goes. bfloat16 has float32's range, so the loss needs no scaling.
        with torch.autocast(x.device.type, torch.bfloat16, enabled=mixed_precision):
            for layer in self.layers:
                outputs.append(layer(outputs[-1]))
        return [output.float() for output in outputs]


def head(width: int, inputs: Inputs) -> nn.Linear:
    """A last layer that starts out near the prior."""
    layer = nn.Linear(width, len(inputs.prior))
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias.data.copy_(torch.tensor(inputs.prior))
    return layer
