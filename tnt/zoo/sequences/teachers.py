"""Teachers that read each example's last steps in order, beside its columns and leaves."""

import torch
from torch import nn

from tnt import settings
from tnt.teacher.inputs import Inputs, Squash
from tnt.teacher.mlp import MLP
from tnt.training.learner import Batch

_STATE = 32
_SCALES, _FILTERS = (3, 6, 12), 16


class _Sequential(MLP):
    def __init__(self, inputs: Inputs, config: settings.Teacher, extra: int) -> None:
        super().__init__(inputs, config, extra)
        self.squash, self.channels = Squash(inputs.standard), inputs.standard.shape[1]
        self.reads = (*self.reads, "signal")

    def steps(self, batch: Batch) -> torch.Tensor:
        """(n, steps, 2 * channels): each channel's latest known value, and whether it was measured at that step."""
        values = batch["signal"].view(torch.float32).unflatten(1, (-1, self.channels))
        known = ~values.isnan()
        latest = (known * torch.arange(values.shape[1], device=values.device)[:, None]).cummax(dim=1).values
        return torch.cat([self.squash(values).gather(1, latest), known], dim=2)


def ranking_losses(scores: torch.Tensor, labels: torch.Tensor, moments: torch.Tensor) -> torch.Tensor:
    """Rank_LSTM's max(0, -(difference of scores) * (difference of labels)), for each row against one of its moment.

    A batch is a random sample, so the next row of the same moment is a random partner. A row without one gets 0.
    """
    order = moments.argsort(stable=True)
    partner = torch.empty_like(order).scatter_(0, order, order.roll(-1))
    clash = -(scores - scores[partner]) * (labels - labels[partner])
    return clash.relu().sum(dim=1) * (moments == moments[partner])


class RankLSTM(_Sequential):
    """From "Temporal Relational Ranking for Stock Prediction", without its relations."""

    def __init__(self, inputs: Inputs, config: settings.Teacher) -> None:
        super().__init__(inputs, config, _STATE)
        self.lstm = nn.LSTM(2 * self.channels, _STATE, batch_first=True)
        self.reads, self.rank_weight = (*self.reads, "moment"), config.rank_weight * inputs.ranked

    def more(self, batch: Batch) -> list[torch.Tensor]:
        return [self.lstm(self.steps(batch))[0][:, -1]]

    def losses(self, batch: Batch) -> torch.Tensor:
        scores, _, penalty = self.run(batch)
        ranking = ranking_losses(scores, batch["label"], batch["moment"])
        return self.task.torch_losses(scores, batch["label"]) + penalty + self.rank_weight * ranking


class ConvNet(_Sequential):
    """After "ISeeU: Visually interpretable deep learning for mortality prediction inside the ICU": filters that span
    3, 6 and 12 steps. Each is pooled over the thirds of the sequence, which keeps a rough sense of when."""

    def __init__(self, inputs: Inputs, config: settings.Teacher) -> None:
        super().__init__(inputs, config, 3 * _FILTERS * len(_SCALES))
        self.filters = nn.ModuleList(
            nn.Conv1d(2 * self.channels, _FILTERS, span, padding=span // 2) for span in _SCALES
        )

    def more(self, batch: Batch) -> list[torch.Tensor]:
        steps = self.steps(batch).transpose(1, 2)
        return [nn.functional.adaptive_avg_pool1d(each(steps).relu(), 3).flatten(1) for each in self.filters]
