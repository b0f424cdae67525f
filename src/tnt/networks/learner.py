"""What the training loop asks of a teacher or student."""

from typing import Any

import torch
from torch import nn

Batch = dict[str, torch.Tensor]


def row_losses(task: str, scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """(n, outputs) twice, to each row's squared error or cross-entropy (n,)."""
    if task == "regression":
        return (scores - labels).square().sum(dim=1)
    if task == "binary":
        return nn.functional.binary_cross_entropy_with_logits(scores, labels, reduction="none")[:, 0]
    return nn.functional.cross_entropy(scores, labels, reduction="none")


class Learner(nn.Module):
    """`forward` takes a batch with the columns in `reads`, and gives logits or values (n, outputs)."""

    reads: tuple[str, ...]

    def __init__(self, task: str) -> None:
        super().__init__()
        self.task = task

    def losses(self, batch: Batch) -> torch.Tensor:
        """Each row's training loss (n,)."""
        return row_losses(self.task, self(batch), batch["label"])

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Groups for Adam, each with its `lr`."""
        raise NotImplementedError

    def constrain(self) -> None:
        """Called after each step."""
